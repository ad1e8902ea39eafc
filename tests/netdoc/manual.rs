//! The commands in the README and the docs, and the scripts in examples/.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use crate::lab::{Lab, NETDOC, Run, etc, lab};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
/// Where the commands run.
const WORK_DIR: &str = "/run/work";

fn files(folder: &str, extension: &str) -> Vec<PathBuf> {
    let all =
        fs::read_dir(Path::new(ROOT).join(folder)).unwrap().map(|entry| entry.unwrap().path());
    let mut found: Vec<PathBuf> =
        all.filter(|path| path.extension().is_some_and(|found| found == extension)).collect();
    found.sort();
    found
}

fn pages() -> Vec<(PathBuf, String)> {
    let paths = [files(".", "md"), files("docs", "md")].concat();
    paths.into_iter().map(|path| (path.clone(), fs::read_to_string(path).unwrap())).collect()
}

fn blocks<'a>(page: &'a str, language: &'a str) -> impl Iterator<Item = &'a str> {
    page.split("```")
        .skip(1)
        .step_by(2)
        .filter_map(move |block| block.strip_prefix(language)?.strip_prefix('\n'))
}

fn shell(lab: &Lab, line: &str) -> Run {
    let mut command = lab.client.command("bash", "-o pipefail -c");
    command
        .arg(line)
        .current_dir(WORK_DIR)
        .env("PATH", format!("{WORK_DIR}:/usr/sbin:/usr/bin:/sbin:/bin"));
    Run::of(command)
}

/// Makes the files and stands in for the programs that the examples take for granted.
fn with_example_files(test: impl FnOnce(&Lab)) {
    lab(|lab| {
        fs::create_dir_all(format!("{WORK_DIR}/sosreport-web3")).unwrap();
        symlink(NETDOC, format!("{WORK_DIR}/netdoc")).unwrap();
        symlink(format!("{ROOT}/examples"), format!("{WORK_DIR}/examples")).unwrap();
        for (program, script) in [
            ("sudo", r#"exec "$@""#),
            ("ssh", r#"shift; exec "$@""#),
            ("docker", "echo 1"),
            ("pidof", "echo 1"),
            ("tcpdump", "cat db.pcap"),
            ("load-test", "true"),
        ] {
            let path = format!("{WORK_DIR}/{program}");
            fs::write(&path, format!("#!/bin/sh\n{script}\n")).unwrap();
            fs::set_permissions(path, PermissionsExt::from_mode(0o755)).unwrap();
        }
        etc("resolv.conf", "nameserver 127.0.0.1\n");
        let setup = "netdoc pcap --dev eth0 --for 10ms --save db.pcap
            for copy in before.txt after.txt sosreport-web3/netstat; do cp examples/captures/ticket.txt $copy; done
            netdoc snapshot --interval 0 | tee web1.json > web2.json";
        shell(lab, setup).expect(0);
        test(lab);
    });
}

/// With the lab's names, and over in a moment.
fn shortened(line: &str) -> String {
    let line = line.split(" #").next().unwrap();
    let ending = match line {
        _ if line.contains("netem") || line.contains("--from") => "",
        _ if line.contains("netdoc ping")
            || line.contains("netdoc path")
            || line.contains("--watch") =>
        {
            " -c 1"
        }
        _ if line.contains("netdoc record") => " --for 200ms",
        _ if line.contains("netdoc load URL") => " --for 200ms",
        _ if line.contains("--listen") || line.contains("--trace") => " --for 200ms",
        _ => "",
    };
    [
        ("URL", "http://10.0.2.2/"),
        ("HOST", "10.0.2.2"),
        ("PORT", "53"),
        ("NAME", "db"),
        ("FILE", "db.pcap"),
        ("--for 10s", "--for 200ms"),
        ("--for 1m", "--for 200ms"),
    ]
    .into_iter()
    .fold(line.to_owned() + ending, |line, (from, to)| line.replace(from, to))
}

#[test]
fn every_command_in_the_docs_runs() {
    with_example_files(|lab| {
        let mut ran = 0;
        for (path, page) in pages() {
            let mut lines: Vec<&str> = blocks(&page, "sh").flat_map(str::lines).collect();
            if path.ends_with("README.md") || path.ends_with("troubleshooting.md") {
                let rows = page.lines().filter(|line| line.starts_with('|'));
                lines.extend(rows.flat_map(|row| row.split('`').skip(1).step_by(2)));
            }
            for line in lines.into_iter().filter(|line| line.contains("netdoc ")) {
                let run = shell(lab, &shortened(line));
                // Only the host's real root may trace.
                let lacks_right = line.contains("--trace") && run.stderr.contains("CAP_");
                let writes_a_file =
                    line.contains('>') || line.contains(" -o ") || line.contains(" --dir ");
                // `netem run` leaves stdout to its command.
                let has_result = matches!(run.code, Some(0 | 1))
                    && (writes_a_file || !run.stdout.is_empty() || run.stderr.contains("Removed"));
                assert!(has_result || lacks_right, "{line}: {run:?}");
                ran += 1;
            }
            shell(lab, "netdoc netem del").expect(0);
        }
        assert!(ran > 50, "{ran}");
    });
}

/// What a scenario measures differs in each run, and with it the widths of its columns.
fn without_figures(text: &str) -> String {
    // A number, a time or a timeline, but no address.
    let is_figure = |word: &str| {
        word.starts_with(|c: char| c.is_ascii_digit()) && word.matches('.').count() < 3
            || word.chars().all(|c| ".#".contains(c))
    };
    let word = |word: &str| match word {
        "..." => "...\n".to_owned(),
        _ if is_figure(word.trim_start_matches(['(', '\''])) => "N ".to_owned(),
        _ => format!("{word} "),
    };
    text.split_whitespace().map(word).collect()
}

#[test]
#[ignore = "needs nft"]
fn output_in_the_docs_is_real() {
    with_example_files(|lab| {
        let pages = pages();
        let sessions: Vec<&str> =
            pages.iter().flat_map(|(_, page)| blocks(page, "console")).collect();
        assert!(sessions.len() >= 3);
        for session in sessions {
            let (command, shown) = session.strip_prefix("$ ").unwrap().split_once('\n').unwrap();
            let (mut real, mut shown) = (shell(lab, command).expect(0).stdout, shown.to_owned());
            if command.starts_with("examples/") {
                (real, shown) = (without_figures(&real), without_figures(&shown));
            }
            let is_shown = if shown.contains("...\n") {
                let mut parts = shown.split("...\n").filter(|part| !part.is_empty()).peekable();
                parts.peek().is_some()
                    && parts
                        .try_fold(real.as_str(), |rest, part| Some(rest.split_once(part)?.1))
                        .is_some()
            } else {
                real == shown
            };
            assert!(is_shown, "{command}:\n{real}");
        }
    });
}

#[test]
fn links_lead_somewhere() {
    assert!(pages().iter().any(|(_, page)| page.contains("](")));
    for (path, page) in pages() {
        for target in page.split("](").skip(1).map(|rest| rest.split(')').next().unwrap()) {
            let (file, anchor) = target.split_once('#').unwrap_or((target, ""));
            let file = path.with_file_name(file);
            assert!(file.exists(), "{}: {target}", path.display());
            let is_anchor = |line: &str| {
                line.strip_prefix("## ")
                    .is_some_and(|heading| heading.to_lowercase().replace(' ', "-") == anchor)
            };
            assert!(
                anchor.is_empty() || fs::read_to_string(file).unwrap().lines().any(is_anchor),
                "{target}"
            );
        }
    }
}

#[test]
#[ignore = "needs nft"]
fn each_scenario_shows_what_it_promises() {
    let scenarios = [
        ("black-hole", "[pmtu-blackhole]"),
        ("blocked-port", "10.0.2.2:5432 is reachable"),
        ("container-host", "drops the connects of the namespace web"),
        ("fault-in-the-past", "[qdisc-drops]"),
        ("full-accept-queue", "has stopped accepting connections on [::]:7000"),
        ("http-ceiling", "The knee is at"),
        ("idle-server", "the load is not arriving"),
        ("lossy-path", "the loss begins between 10.0.1.1 (hop 1) and 10.0.2.2 (hop 2)"),
        ("one-way-loss", "there 0% 0 0 back"),
        ("outage", "1 outage:"),
        ("overtaken-fin", "It sent a FIN"),
        ("port-exhaustion", "local ports toward 10.0.2.2:7000 have run out"),
        ("sequence-wrap", "acknowledged 3 of 6 bytes"),
        ("six-recipes", "Removed 20ms delay from eth0"),
    ];
    lab(|lab| {
        let scripts = files("examples", "sh");
        assert_eq!(scripts.len(), scenarios.len());
        for (script, (name, words)) in scripts.iter().zip(scenarios) {
            assert!(script.ends_with(format!("{name}.sh")));
            Run::of(lab.client.command(script.to_str().unwrap(), NETDOC)).expect(0).says(words);
        }
    });
}
