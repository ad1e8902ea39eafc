//! Recordings with odd times, and with parts that cannot be read.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use netdoc_core::engine::{Command, diagnose};
use netdoc_core::finding::Severity;
use netdoc_core::store::recording::{Decoder, Encoder, Sample, Span};

use super::*;
use crate::lab::{NETDOC, Run};

const FAULT: &str = "accept-queue-overflow";

/// Writes a file for each sample, which is given by its start, lasts 10 s, and is sick or healthy.
fn recording(samples: &[(&str, bool)]) -> Vec<PathBuf> {
    let mut real = Vec::new();
    Decoder::new(VERSION_1).unwrap().read(|_| true, |sample| real.push(sample.clone()));
    let is_sick = |sample: &Sample| {
        diagnose(&sample.capture.window, Command::Doctor).worst() > Some(Severity::Info)
    };
    fs::remove_dir_all(DIR).ok();
    fs::create_dir(DIR).unwrap();
    let write = |(number, &(start, sick)): (u32, &(&str, bool))| {
        let start: Timestamp = start.parse().unwrap();
        let span =
            Span { start_us: start.as_microsecond(), end_us: start.as_microsecond() + 10_000_000 };
        let sample = real.iter().find(|sample| is_sick(sample) == sick).unwrap();
        let path = format!("{DIR}/netdoc-{number:06}-{}.rec", start.strftime("%Y%m%dT%H%M%SZ"));
        fs::write(&path, Encoder::default().encode(&Sample { span, ..sample.clone() }).unwrap())
            .unwrap();
        path.into()
    };
    (1..).zip(samples).map(write).collect()
}

/// In a zone whose summer time ends on 2026-10-25, at 01:00 UTC.
fn doctor(lab: &Lab, arguments: &[&str]) -> Run {
    let mut command = lab.client.command(NETDOC, &format!("doctor --from {DIR}"));
    command.args(arguments).env("TZ", "CET-1CEST,M3.5.0,M10.5.0/3");
    Run::of(command)
}

#[test]
fn the_printed_time_shows_the_fault_when_a_time_occurs_twice() {
    lab(|lab| {
        for (first, second) in [
            ("2026-10-25T00:30:00.5Z", "2026-10-25T01:30:00.5Z"),
            ("2026-10-25T00:30:00.5Z", "2026-10-25T00:30:00.5Z"),
            ("2026-10-25T00:30:00.5Z", "2026-10-25T00:30:03Z"),
            ("2026-10-25T00:30:03Z", "2026-10-25T00:30:00.5Z"),
        ] {
            for is_first_sick in [true, false] {
                recording(&[(first, is_first_sick), (second, !is_first_sick)]);
                let list = doctor(lab, &[]).expect(0).stdout.replace('\n', " ");
                let printed = list.split("--at '").nth(1).unwrap().split('\'').next().unwrap();
                let history = doctor(lab, &["--json"]).json();
                let of_json = history["episodes"][0]["worst_at"].as_str().unwrap();
                for typed in [printed, of_json, "02:30:05", "2026-10-25 02:30", "2026-10-25"] {
                    doctor(lab, &["--at", typed, "--fail-on", "warning"]).expect(1).says(FAULT);
                }
                doctor(lab, &["--after", "02:20", "--before", "02:40"]).expect(0).says(FAULT);
            }
        }
    });
}

#[test]
fn an_offset_chooses_one_pass_and_a_date_has_all_its_hours() {
    lab(|lab| {
        recording(&[("2026-10-25T00:30:00Z", false), ("2026-10-25T01:30:00Z", true)]);
        doctor(lab, &[]).says("--at '2026-10-25 02:30:10+01:00'");
        doctor(lab, &["--at", "2026-10-25 02:30:10+02:00", "--fail-on", "warning"]).expect(0);
        recording(&[("2026-10-25T12:00:00Z", false), ("2026-10-25T22:30:00Z", true)]);
        doctor(lab, &["--at", "2026-10-25"]).expect(0).says(FAULT);
    });
}

const THREE_HOURS: [&str; 3] =
    ["2026-06-01T01:00:00Z", "2026-06-01T02:00:00Z", "2026-06-01T03:00:00Z"];

#[test]
fn a_file_that_cannot_be_read_is_named_first_and_fails_a_gate() {
    lab(|lab| {
        let cut = |bytes: u64| {
            move |path: &Path| fs::File::options().write(true).open(path)?.set_len(bytes)
        };
        let append = |path: &Path| fs::write(path, [fs::read(path)?, b"NDRF".into()].concat());
        let later = |path: &Path| fs::write(path, b"NDRF\x09 of a later release");
        let private = |path: &Path| fs::set_permissions(path, fs::Permissions::from_mode(0o0));
        let pipe = |path: &Path| {
            fs::remove_file(path)?;
            Ok(nix::unistd::mkfifo(path, nix::sys::stat::Mode::S_IRWXU)?)
        };
        for (harm, reason) in [
            (&cut(0) as &dyn Fn(&Path) -> std::io::Result<()>, "the file is empty"),
            (&cut(100), "it is damaged or cut off"),
            (&append, "it is damaged or cut off in 1 place"),
            (&later, "it is a recording in format version 9"),
            (&private, "permission denied"),
            (&pipe, "it is not a regular file"),
        ] {
            let read =
                |flags: &str| lab.client.unprivileged(&format!("doctor --from {DIR} {flags}"));
            for (index, hour) in THREE_HOURS.iter().enumerate() {
                let file = &recording(&THREE_HOURS.map(|start| (start, false)))[index];
                harm(file).unwrap();
                let named = format!("{} ({reason}", file.file_name().unwrap().display());
                let report = read("").expect(0).says(&named);
                assert!(report.stdout.starts_with("This report is incomplete"), "{report:?}");
                read("--fail-on warning").expect(2).says(&named);
                read(&format!("--fail-on warning --at {}", hour.replace(":00Z", "Z")))
                    .expect(2)
                    .says(&named);
            }
            let files = recording(&THREE_HOURS.map(|start| (start, start == THREE_HOURS[1])));
            harm(&files[0]).unwrap();
            read("--fail-on warning").expect(1).says("incomplete").says(FAULT);
            read("--fail-on warning --after 2026-06-01T02:30Z").expect(0);
            read("--fail-on warning --at 2026-06-01T03:00Z").expect(0);
        }
    });
}

#[test]
fn a_folder_that_cannot_be_read_is_not_called_empty() {
    lab(|lab| {
        recording(&[(THREE_HOURS[0], true)]);
        for mode in [0o000, 0o100, 0o400] {
            fs::set_permissions(DIR, fs::Permissions::from_mode(mode)).unwrap();
            for command in ["doctor", "doctor --at 03:00", "doctor --after 03:00", "conns --at now"]
            {
                let run = lab.client.unprivileged(&format!("{command} --from {DIR}"));
                run.expect(2).says("permission denied");
            }
        }
    });
}
