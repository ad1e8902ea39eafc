//! A name from outside stays one argument of a printed command, whatever characters it has.

use std::collections::BTreeSet;
use std::net::{SocketAddr, TcpStream};
use std::process::Command;
use std::time::Duration;

use netdoc_core::engine::{self, diagnose, diagnose_other_namespace};
use netdoc_core::evidence::capture::Capture;
use netdoc_core::finding::{Finding, ShellCommand, Site, Text};
use netdoc_core::store::snapshot::Saved;
use serde_json::{Value, json};

use crate::fixes::Advice;
use crate::fixtures;
use crate::lab::{Host, Run, lab, offline};

const ODD_PIECES: [&str; 24] = [
    "`id`",
    "`",
    "$(id)",
    "'",
    "\"",
    "\\",
    "\\'",
    ";",
    "&&",
    "|",
    ">x",
    "*",
    "~",
    "#",
    "!!",
    "{a,b}",
    "$0",
    "%s",
    "=",
    "(",
    " ",
    "\n.",
    "\u{1b}[2J",
    "é\u{202e}",
];
/// The fields of a snapshot whose text someone else chooses.
const NAME_FIELDS: [&str; 12] = [
    "name",
    "dev",
    "interface",
    "carrier",
    "unforwarded_on",
    "table",
    "chain",
    "comment",
    "program",
    "path",
    "systemd_unit",
    "id",
];

fn odd_ending(random: &mut fastrand::Rng) -> String {
    (0..random.usize(1..4)).filter_map(|_| random.choice(ODD_PIECES)).collect()
}

fn rename(value: &mut Value, ending: &str) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| rename(item, ending)),
        Value::Object(fields) => {
            for (key, field) in fields {
                match field {
                    Value::String(name) if NAME_FIELDS.contains(&key.as_str()) => *name += ending,
                    other => rename(other, ending),
                }
            }
        }
        _ => {}
    }
}

fn findings_of(Capture { window, namespaces, .. }: &Capture, namespace: &str) -> Vec<Finding> {
    let mut own = diagnose(window, engine::Command::Doctor).findings;
    let others = namespaces.iter().flatten().flat_map(|(identity, window)| {
        diagnose_other_namespace(identity, window, engine::Command::Doctor, &own).findings
    });
    let others: Vec<_> = others.collect();
    let site = Site { namespace: Some(namespace.into()), is_saved: false };
    for finding in &mut own {
        finding.locate(&site);
    }
    [own, others].concat()
}

/// Each command as a user would copy it, with the arguments that it stands for.
fn commands_with_odd_names() -> BTreeSet<(String, Vec<String>)> {
    let (mut random, mut all) = (fastrand::Rng::with_seed(27), BTreeSet::new());
    for name in fixtures::snapshot_names() {
        let clean: Value = fixtures::snapshot(&name).parse().unwrap();
        for _ in 0..3 {
            let (mut saved, ending) = (clean.clone(), odd_ending(&mut random));
            rename(&mut saved, &ending);
            let capture = Saved::open(&saved.to_string()).unwrap().unwrap();
            for finding in findings_of(&capture, &format!("/run/netns/a{ending}")) {
                assert!(!finding.title.contains('`'), "{finding:#?}");
                for text in finding.fix.iter().chain(&finding.evidence) {
                    let printed = text.printed();
                    let copied: Vec<_> = printed.split('`').skip(1).step_by(2).collect();
                    for command in text.commands() {
                        assert!(copied.contains(&&*command.line()), "{printed}");
                        all.extend(argv(command).map(|argv| (command.line(), argv)));
                    }
                    let is_ours = |code: &&str| {
                        text.commands().any(|command| command.line() == *code)
                            || !code.contains(&ending)
                            || ending.trim().len() < 3
                    };
                    assert!(copied.iter().all(is_ours), "{printed}");
                }
            }
        }
    }
    assert!(all.len() > 100, "{}", all.len());
    all
}

fn argv(command: &ShellCommand) -> Option<Vec<String>> {
    command.runnable().map(|runnable| runnable.argv)
}

/// `script` is given a line that prints the command's arguments and does not run it.
fn assert_shell_reads_the_arguments(shell: &str, script: fn(&str) -> String) {
    let commands = commands_with_odd_names();
    let lines = commands.iter().map(|(line, _)| script(&format!("printf '%s\u{1}' {line} \u{2}")));
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("script"), lines.collect::<Vec<_>>().join("\n")).unwrap();
    let mut command = Command::new(shell);
    command.arg("script").current_dir(&folder).env("HOME", folder.path());
    let run = Run::of(command).expect(0);
    let read: Vec<_> = run.stdout.split_terminator("\u{1}\u{2}\u{1}").collect();
    assert_eq!((read.len(), &*run.stderr), (commands.len(), ""));
    for ((line, argv), read) in commands.iter().zip(read) {
        assert_eq!(read.split('\u{1}').collect::<Vec<_>>(), *argv, "{shell}: {line}");
    }
}

#[test]
fn sh_reads_each_name_as_one_argument_also_if_the_backticks_are_pasted_too() {
    assert_shell_reads_the_arguments("sh", str::to_owned);
    assert_shell_reads_the_arguments("sh", |line| format!("all=`{line}`; printf %s \"$all\""));
}

#[test]
#[ignore = "needs bash, zsh and fish"]
fn other_shells_read_each_name_as_one_argument() {
    for shell in ["bash", "zsh", "fish"] {
        assert_shell_reads_the_arguments(shell, str::to_owned);
    }
}

#[test]
fn a_name_in_a_paste_is_no_command_and_no_option() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let commands_for = |name: &str| {
        let log = format!("[ 9000.1] IPv4: martian source 10.0.0.1 from {name}, on dev eth0");
        std::fs::write(&file, log).unwrap();
        let report = offline(&["doctor", "--json", "--from", file.path().to_str().unwrap()]).json();
        assert_eq!(report["findings"][0]["id"], "reverse-path-filter");
        report["findings"][0]["commands"][0].clone()
    };
    assert_eq!(
        commands_for("a`id`b"),
        json!({"argv": ["ip", "route", "get", "a`id`b"], "changes": false, "place": "other-host"})
    );
    assert_eq!(commands_for("--batch")["argv"][0], "sysctl");
}

fn run_argv(host: &Host, argv: &[&str]) {
    let mut command = host.command(argv[0], "");
    command.args(&argv[1..]);
    Run::of(command).expect(0);
}

/// The fix must open this port, and leave the next one closed.
fn assert_fix_opens_the_port(host: &Host, to: SocketAddr) {
    let connects = |to| host.enter(|| TcpStream::connect_timeout(&to, Duration::from_secs(5)));
    let report = host.netdoc(&format!("--json check {to}")).expect(1).json();
    Advice(report["findings"][0].clone()).run(host, "allow it");
    connects(to).unwrap();
    connects(SocketAddr::new(to.ip(), to.port() + 1)).unwrap_err();
}

#[test]
#[ignore = "needs nftables and iptables"]
fn nft_and_iptables_accept_the_fix_whatever_the_table_and_the_chain_are_called() {
    lab(|lab| {
        let (host, mut random) = (&lab.client, fastrand::Rng::with_seed(27));
        let _listeners = [80, 81]
            .map(|port| lab.server.listen(("::".parse::<std::net::IpAddr>().unwrap(), port), 64));
        let odd = (0..8).map(|_| format!("a{}", odd_ending(&mut random)));
        let fixed = ["x; flush ruleset", "counter", "1st", "-f", "plain"].map(String::from);
        for (round, name) in odd.chain(fixed).enumerate() {
            let to = SocketAddr::new(lab.server.addresses()[round % 2], 80);
            let tcp =
                json!({"match": {"op": "==", "left": {"meta": {"key": "l4proto"}}, "right": 6}});
            let is_request = json!({"match": {"op": ">=", "left": {"payload": {"protocol": "tcp", "field": "sport"}}, "right": 1024}});
            let rules = json!({"nftables": [
                {"flush": {"ruleset": null}},
                {"add": {"table": {"family": "inet", "name": name}}},
                {"add": {"chain": {"family": "inet", "table": name, "name": name, "type": "filter", "hook": "output", "prio": 0}}},
                {"add": {"rule": {"family": "inet", "table": name, "chain": name, "expr": [tcp, is_request, {"reject": {"type": "tcp reset"}}]}}},
            ]});
            run_argv(host, &["nft", "-j", &rules.to_string()]);
            assert_fix_opens_the_port(host, to);
            if name.starts_with('a') && !name.contains(char::is_whitespace) {
                host.tool("nft flush ruleset");
                run_argv(host, &["iptables-nft", "-N", &name]);
                run_argv(
                    host,
                    &["iptables-nft", "-A", "OUTPUT", "-p", "tcp", "--syn", "-j", &name],
                );
                run_argv(host, &["iptables-nft", "-A", &name, "-p", "tcp", "-j", "REJECT"]);
                assert_fix_opens_the_port(host, (lab.server.v4, 80).into());
            }
        }
    });
}

#[test]
fn a_fix_for_an_interface_with_backticks_in_its_name_changes_that_interface() {
    lab(|lab| {
        let (host, name) = (&lab.client, "a`>x`b");
        let container = host.container(2);
        container.ip(&format!("link set eth0 down\nlink set eth0 name {name} mtu 9000 up"));
        std::fs::create_dir_all("/run/netns").unwrap();
        std::fs::write("/run/netns/w`>y`b", "").unwrap();
        host.tool(&format!("mount --bind {} /run/netns/w`>y`b", container.path()));
        std::env::set_current_dir("/run").unwrap();
        let advice = Advice::from(host, "doctor --all-netns", "mtu-mismatch");
        assert_eq!(
            advice.0["commands"][0],
            json!({"changes": true, "place": "here", "argv":
                ["nsenter", "--net=/run/netns/w`>y`b", "ip", "link", "set", "dev", name, "mtu", "1500"]})
        );
        advice.run(host, "mtu 1500");
        assert!(container.tool(&format!("ip link show dev {name}")).contains("mtu 1500"));
        assert!(["x", "y"].iter().all(|file| !std::fs::exists(file).unwrap()));
    });
}

#[test]
fn every_command_of_portcalc_acts_in_the_namespace() {
    lab(|lab| {
        let netns = lab.server.path();
        let report = lab.client.json(&format!("--netns {netns} portcalc --rate 600"));
        let lines = [&report["remedies"], &report["findings"][0]["fix"]];
        let lines = lines.into_iter().flat_map(|lines| lines.as_array().unwrap());
        let commands = lines.flat_map(|line| line.as_str().unwrap().split('`').skip(1).step_by(2));
        let commands: Vec<_> = commands.collect();
        assert_eq!(commands.len(), 4, "{report:#}");
        let start = format!("nsenter --net={netns} sysctl -w ");
        assert!(commands.iter().all(|command| command.starts_with(&start)), "{commands:#?}");
    });
}

#[test]
fn tcpdump_runs_in_the_namespace_and_a_setting_of_the_host_does_not() {
    let lines = |name| {
        let capture = Saved::open(&fixtures::snapshot(name)).unwrap().unwrap();
        let findings = findings_of(&capture, "/n");
        let commands = findings[0].fix.iter().flat_map(Text::commands);
        commands.map(ShellCommand::line).collect::<Vec<_>>()
    };
    assert!(lines("wrong-checksums")[0].starts_with("nsenter --net=/n tcpdump "));
    assert!(lines("conntrack-full")[0].starts_with("sysctl -w net.netfilter.nf_conntrack_max="));
}
