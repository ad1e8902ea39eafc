//! Help, completions, wrong arguments and other manners.

use std::fs::File;

use crate::lab::{Run, lab, offline};

fn subcommands(path: &[&str]) -> Vec<String> {
    let help = offline(&[path, &["--help"]].concat()).expect(0).says("Examples: netdoc").stdout;
    let listed = help
        .lines()
        .skip_while(|line| *line != "Commands:")
        .skip(1)
        .take_while(|line| !line.is_empty());
    let names = listed
        .filter(|line| !line.starts_with("   "))
        .filter_map(|line| line.split_whitespace().next());
    names.filter(|name| *name != "help").map(str::to_owned).collect()
}

#[test]
fn every_help_has_examples() {
    let commands = subcommands(&[]);
    assert!(commands.len() >= 8, "{commands:?}");
    for command in &commands {
        for nested in subcommands(&[command]) {
            subcommands(&[command, &nested]);
        }
    }
}

#[test]
fn completions_are_fresh() {
    for (shell, file) in [("bash", "netdoc.bash"), ("zsh", "_netdoc"), ("fish", "netdoc.fish")] {
        let stored =
            std::fs::read_to_string(format!("{}/completions/{file}", env!("CARGO_MANIFEST_DIR")))
                .unwrap();
        let fresh = offline(&["completions", shell]).expect(0).stdout == stored;
        assert!(fresh, "run: cargo run -- completions {shell} > completions/{file}");
    }
}

#[test]
#[ignore = "needs zsh and fish"]
fn the_shells_accept_the_completions() {
    for (shell, file) in [("bash", "netdoc.bash"), ("zsh", "_netdoc"), ("fish", "netdoc.fish")] {
        let mut check = std::process::Command::new(shell);
        check.args(["-n", &format!("{}/completions/{file}", env!("CARGO_MANIFEST_DIR"))]);
        Run::of(check).expect(0);
    }
}

#[test]
fn a_wrong_value_exits_2_with_the_value_the_reason_and_an_example() {
    lab(|lab| {
        for (arguments, value, reason) in [
            ("netem add --delay 2", "'2'", "needs a unit"),
            ("netem add --delay -2ms", "'-2ms'", "cannot be negative"),
            ("netem add --delay 1,500ms", "'1,500ms'", "1500 or 1.5"),
            ("netem add --loss 120%", "'120%'", "more than 100%"),
            ("portcalc --range 60000-10000", "'60000-10000'", "above its end"),
            ("ping -c 0 10.0.2.2", "'0'", "at least 1"),
            ("udp 10.0.2.2 70000", "'70000'", "1 to 65535"),
            ("drops --interval soon", "'soon'", "does not start with a number"),
        ] {
            let run =
                lab.client.netdoc(arguments).expect(2).says(value).says(reason).says("Example: ");
            assert_eq!(run.stdout, "");
            let error =
                &lab.client.netdoc(&format!("{arguments} --json")).expect(2).json()["error"];
            assert_eq!(error["kind"], "usage");
            assert!(error["message"].as_str().unwrap().contains(reason));
        }
    });
}

#[test]
fn the_format_may_come_before_or_after_the_command() {
    let before = offline(&["--format", "json", "portcalc", "--range", "1-10"]).json();
    assert_eq!(before, offline(&["portcalc", "--range", "1-10", "--json"]).json());
    assert_eq!(before["command"], "portcalc");
}

#[test]
fn colour_comes_only_on_a_terminal_or_on_request() {
    assert!(!offline(&["portcalc", "--range", "1-10"]).stdout.contains('\x1b'));
    assert!(
        offline(&["portcalc", "--range", "1-10", "--color", "always"]).stdout.contains("\x1b[1m")
    );
}

#[test]
fn a_closed_pipe_ends_quietly_and_a_full_disk_does_not() {
    lab(|lab| {
        let mut ping = lab.client.start("ping -i 5ms -w 30 10.0.2.2");
        ping.await_line("seq 1");
        assert_eq!(ping.hang_up().expect(0).stderr, "");

        let mut full = lab.client.command(env!("CARGO_BIN_EXE_netdoc"), "drops --interval 0");
        full.stdout(File::create("/dev/full").unwrap());
        Run::of(full).expect(2).says("cannot write the output");
    });
}

#[test]
fn no_command_needs_another_program() {
    lab(|lab| {
        for arguments in [
            "drops --interval 0",
            "conns -p",
            "keepalive",
            "portcalc",
            "ping -c 1 10.0.2.2",
            "netem add --delay 1ms",
            "netem del",
        ] {
            let mut command = lab.client.command(env!("CARGO_BIN_EXE_netdoc"), arguments);
            command.env("PATH", "/nonexistent");
            Run::of(command).expect(0);
        }
    });
}
