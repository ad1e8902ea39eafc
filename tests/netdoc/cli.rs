//! Help, completions, schemas and wrong arguments.

use serde_json::Value;

use crate::lab::{Run, lab, offline, schemas};

/// Their pages are named after them.
pub(crate) fn commands() -> Vec<String> {
    let dir = tempfile::tempdir().unwrap();
    offline(&["man", "--dir", dir.path().to_str().unwrap()]).expect(0);
    let pages = std::fs::read_dir(dir.path()).unwrap();
    let names = pages.map(|page| page.unwrap().file_name().into_string().unwrap());
    names
        .filter_map(|name| {
            Some(name.strip_prefix("netdoc-")?.strip_suffix(".1")?.replace('-', " "))
        })
        .collect()
}

#[test]
fn the_help_lists_every_command_on_one_line_and_each_has_examples() {
    let (help, commands) = (offline(&["--help"]).expect(0).stdout, commands());
    assert!(commands.len() > 20, "{commands:?}");
    for command in &commands {
        let words: Vec<&str> = command.split(' ').chain(["--help"]).collect();
        offline(&words).expect(0).says("Examples: netdoc");
        let line = help.lines().find(|line| line.starts_with(&format!("  {} ", words[0])));
        assert!(line.is_some_and(|line| line.len() <= 80), "{command}:\n{help}");
    }
    offline(&[]).expect(2).says("Where to start: netdoc doctor");
}

#[test]
fn a_schema_refuses_what_the_command_does_not_print() {
    let report = offline(&["portcalc", "--range", "1-10", "--json"]).json();
    let edits: [fn(&mut Value); 4] = [
        |report| report["ports"] = "ten".into(),
        |report| report["command"] = "drops".into(),
        |report| report["unheard_of"] = 1.into(),
        |report| drop(report.as_object_mut().unwrap().remove("findings")),
    ];
    let mut reports = vec![report; edits.len() + 1];
    edits.iter().zip(&mut reports).for_each(|(edit, report)| edit(report));
    assert_eq!(schemas::violations("portcalc", &reports).len(), edits.len());
}

/// The names of the fields that have no description, anywhere in a schema.
fn undescribed(schema: &Value) -> Vec<String> {
    let fields = schema["properties"].as_object().into_iter().flatten();
    let own = fields.filter(|(_, field)| field["description"].as_str().is_none_or(str::is_empty));
    let nested = schema.as_object().into_iter().flat_map(|object| object.values());
    let nested = nested.chain(schema.as_array().into_iter().flatten());
    own.map(|(name, _)| name.clone()).chain(nested.flat_map(undescribed)).collect()
}

#[test]
fn every_field_of_every_schema_has_a_description() {
    let without_schema = ["schema", "completions", "man"];
    for command in commands() {
        if !command.contains(' ') && !without_schema.contains(&command.as_str()) {
            let run = Run::of({
                let mut schema = std::process::Command::new(crate::lab::NETDOC);
                schema.args(["schema", &command]);
                schema
            });
            let schema: Value = run.expect(0).stdout.parse().unwrap();
            assert_eq!(undescribed(&schema), [""; 0], "{command}");
        }
    }
}

#[test]
fn a_report_opens_with_its_verdict_and_names_skipped_checks_on_request() {
    let ticket = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/captures/ticket.txt");
    for (command, opening) in [
        ("doctor", "netdoc found 2 warnings."),
        ("drops", "Problem: shop-api[34]"),
        ("conns", "Problem: shop-api[34]"),
        ("keepalive", "netdoc found 9 open connections."),
    ] {
        let brief = offline(&[command, "--from", ticket]).expect(0).stdout;
        assert!(brief.starts_with(opening) && !brief.contains("\n\n\n"), "{brief}");
        let unwrapped = brief.replace("\n         ", " ");
        let skipped: Vec<&str> =
            unwrapped.lines().filter(|line| line.starts_with("skipped")).collect();
        assert!(matches!(skipped[..], [line] if line.ends_with("--show-skipped.")), "{brief}");
        offline(&[command, "--from", ticket, "--show-skipped"]).says("lacks the output of");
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
fn a_stream_ends_quietly_when_its_reader_goes() {
    lab(|lab| {
        let mut ping = lab.client.start("ping -i 5ms -w 300 10.0.2.2");
        ping.await_line("seq 1");
        assert_eq!(ping.hang_up().expect(0).stderr, "");
    });
}
