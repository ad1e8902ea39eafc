//! The recorder, and what `doctor` and the other commands read from its folder.

mod reading;
mod survival;

use std::fs;
use std::os::unix::fs::MetadataExt;

use jiff::Timestamp;
use nix::mount::{MsFlags, mount};
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::faults::begin_connects;
use crate::lab::{Lab, Running, lab, wait_for, wait_until};

const DIR: &str = "/run/recording";
const VERSION_1: &[u8] =
    include_bytes!("../../fixtures/recording-v1/netdoc-000001-20261226T204255Z.rec");

fn recorder(lab: &Lab, flags: &str) -> Running {
    recorder_every(lab, "200ms", flags)
}

fn recorder_every(lab: &Lab, interval: &str, flags: &str) -> Running {
    let mut running =
        lab.client.start(&format!("--json record --dir {DIR} --interval {interval} {flags}"));
    running.await_line("start");
    running
}

#[track_caller]
fn history_when(lab: &Lab, what: &str, is_ready: impl Fn(&Value) -> bool) -> Value {
    wait_for(what, || {
        let run = lab.client.netdoc(&format!("--json doctor --from {DIR}"));
        if run.code == Some(0) && is_ready(&run.json()) { Ok(run.json()) } else { Err(run.stdout) }
    })
}

fn time(value: &Value) -> Timestamp {
    value.as_str().unwrap().parse().unwrap()
}

fn recorded_up_to_now(lab: &Lab) -> Value {
    let now = Timestamp::now();
    history_when(lab, "the next sample", |history| time(&history["last_at"]) > now)
}

fn own_files() -> Vec<fs::DirEntry> {
    let all = fs::read_dir(DIR).unwrap().flatten();
    all.filter(|file| file.file_name().to_string_lossy().starts_with("netdoc-0")).collect()
}

#[test]
fn a_fault_between_two_quiet_periods_outlasts_its_process_and_a_killed_recorder() {
    lab(|lab| {
        lab.client.ip("netns add other");
        let running = recorder(lab, "--all-netns");
        let quiet = recorded_up_to_now(lab);
        assert_eq!(quiet["episodes"], json!([]));

        let (began, at) = (Timestamp::now(), (lab.client.v4, 80));
        let mut holder = lab.client.holder("shop-api", vec![lab.client.listen(at, 1)], None);
        let connects = begin_connects(&lab.server, at, 8);
        history_when(lab, "the fault", |history| {
            history["episodes"][0]["samples"].as_u64() >= Some(3)
        });
        let going_on = Timestamp::now();
        drop(connects);
        holder.kill().and_then(|()| holder.wait()).unwrap();
        let ended = time(&recorded_up_to_now(lab)["last_at"]);
        recorded_up_to_now(lab);
        running.stop(Signal::SIGKILL);

        let history = lab.client.json(&format!("doctor --from {DIR}"));
        let episodes = history["episodes"].as_array().unwrap();
        let [episode] = &episodes
            .iter()
            .filter(|episode| episode["severity"] != "info")
            .collect::<Vec<_>>()[..]
        else {
            panic!("{history:#}")
        };
        assert_eq!(
            [&episode["id"], &episode["subjects"][0]["process"], &episode["ended"]],
            [&json!("accept-queue-overflow"), &json!("shop-api"), &json!(true)]
        );
        let (first, last) = (time(&episode["first_at"]), time(&episode["last_at"]));
        assert!(
            began < first
                && first < going_on
                && first < last
                && last <= ended
                && history["gaps"] == json!([]),
            "{history:#}"
        );

        let worst = format!("--from {DIR} --at {}", episode["worst_at"].as_str().unwrap());
        for command in ["doctor", "drops"] {
            assert_eq!(
                lab.client.json(&format!("{command} {worst}"))["findings"][0]["title"],
                episode["title"]
            );
        }
        for (command, words) in [
            ("conns -p", "shop-api"),
            ("portcalc", "ports allow"),
            ("cpu", "time zone"),
            ("keepalive", "time zone"),
            ("limits", "time zone"),
        ] {
            lab.client.netdoc(&format!("{command} {worst}")).expect(0).says(words);
        }
        let before = quiet["last_at"].as_str().unwrap();
        assert_eq!(
            lab.client.json(&format!("doctor --from {DIR} --at {before}"))["findings"],
            json!([])
        );
        assert_eq!(
            lab.client.json(&format!("doctor --from {DIR} --before {before}"))["episodes"],
            json!([])
        );
        lab.client
            .netdoc(&format!("doctor --from {DIR} --fail-on warning"))
            .expect(1)
            .says("#")
            .says("--at '");
        lab.client
            .netdoc(&format!("doctor --from {DIR} --at 2020-01-01T00:00:00Z"))
            .expect(2)
            .says("nothing was recorded");
        lab.client.netdoc(&format!("drops --from {DIR}")).expect(2).says("needs a time");
        if let Ok(folder) = std::env::var("NETDOC_RECORD") {
            lab.client.tool(&format!("cp -r {DIR} {folder}"));
        }
    });
}

#[test]
fn a_pause_a_restart_and_a_reboot_are_gaps_and_show_no_burst() {
    lab(|lab| {
        let running = recorder(lab, "");
        recorded_up_to_now(lab);
        lab.client
            .netdoc(&format!("--json record --dir {DIR}"))
            .expect(2)
            .says("conflict")
            .says("another recorder");
        let trouble = || {
            let (socket, before) =
                (lab.server.udp((lab.server.v4, 0)), lab.client.counter("UdpNoPorts"));
            (0..100).for_each(|_| _ = socket.send_to(b"x", (lab.client.v4, 9)));
            wait_until("the datagrams", || lab.client.counter("UdpNoPorts") >= before + 100);
        };
        running.signal(Signal::SIGSTOP);
        // The pause is the fault, so it must last.
        std::thread::sleep(std::time::Duration::from_secs(2));
        trouble();
        std::thread::sleep(std::time::Duration::from_secs(2));
        running.signal(Signal::SIGCONT);
        recorded_up_to_now(lab);
        assert_eq!(
            running.stop(Signal::SIGTERM).expect(0).records("summary")[0]["lost_samples"],
            0
        );
        trouble();
        recorder(lab, "--for 400ms").finish().expect(0);
        fs::write("/run/boot_id", "another\n").unwrap();
        lab.client.tool("mount --bind /run/boot_id /proc/sys/kernel/random/boot_id");
        recorder(lab, "--for 400ms").finish().expect(0);

        let history = lab.client.json(&format!("doctor --from {DIR}"));
        let gaps = history["gaps"].as_array().unwrap();
        let mut causes: Vec<&Value> = gaps.iter().map(|gap| &gap["cause"]).collect();
        causes.dedup();
        assert!(
            causes == ["samples-missing", "not-running", "reboot"]
                && history["episodes"] == json!([]),
            "{history:#}"
        );
        let in_gap = time(&gaps[0]["first_at"]) + jiff::SignedDuration::from_millis(1001);
        lab.client
            .netdoc(&format!("doctor --from {DIR} --at {in_gap:.6}"))
            .expect(2)
            .says("nothing was recorded");
    });
}

#[test]
fn the_folder_is_bounded_and_private_and_keeps_other_files() {
    lab(|lab| {
        recorder(lab, "--for 200ms").finish().expect(0);
        assert_eq!(
            [fs::metadata(DIR), own_files()[0].metadata()]
                .map(|found| found.unwrap().mode() & 0o777),
            [0o700, 0o600]
        );
        let foreign = ["notes.txt", "netdoc-old.rec"].map(|name| format!("{DIR}/{name}"));
        for limit in ["--max-size 40kB", "--keep 1s"] {
            for path in &foreign {
                fs::write(path, vec![0; 50_000]).unwrap();
            }
            let (oldest, running) = (own_files(), recorder(lab, limit));
            wait_until("the old files to go", || oldest.iter().all(|file| !file.path().exists()));
            running.stop(Signal::SIGINT).expect(0);
            let bytes: u64 = own_files().iter().map(|file| file.metadata().unwrap().len()).sum();
            assert!(
                (bytes <= 40_000 || limit.contains("keep"))
                    && foreign.iter().all(|path| fs::exists(path).unwrap())
            );
            assert_eq!(lab.client.json(&format!("doctor --from {DIR}"))["notes"], json!([]));
        }
    });
}

#[test]
fn a_full_disk_and_a_damaged_file_cost_only_their_own_samples() {
    lab(|lab| {
        fs::create_dir(DIR).unwrap();
        mount(Some("tmpfs"), DIR, Some("tmpfs"), MsFlags::empty(), Some("size=256k")).unwrap();
        let mut running = recorder(lab, "");
        history_when(lab, "some samples", |history| history["samples"].as_u64() >= Some(4));
        fs::write(format!("{DIR}/filler"), vec![0; 1 << 20]).unwrap_err();
        running.await_line("no space left");
        fs::remove_file(format!("{DIR}/filler")).unwrap();
        recorded_up_to_now(lab);
        running.stop(Signal::SIGINT).expect(1);
        let whole = lab.client.json(&format!("doctor --from {DIR}"));
        assert!(
            whole["gaps"][0]["cause"] == "samples-missing" && whole["notes"] == json!([]),
            "{whole:#}"
        );

        let first = own_files().iter().map(fs::DirEntry::path).min().unwrap();
        let mut bytes = fs::read(&first).unwrap();
        *bytes.last_mut().unwrap() ^= 1;
        fs::write(first, bytes).unwrap();
        let damaged = lab
            .client
            .netdoc(&format!("--json doctor --from {DIR}"))
            .expect(0)
            .says("is damaged or cut off")
            .json();
        assert_eq!(damaged["samples"], whole["samples"].as_u64().unwrap() - 1);
    });
}

#[test]
fn a_period_or_a_namespace_that_cannot_be_meant_is_refused() {
    lab(|lab| {
        let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/recording-v1");
        for (arguments, words) in [
            ("doctor --after 20:42 --before 20:42", "must be later"),
            ("doctor --after 20:43 --before 20:41", "must be later"),
            ("doctor --after 20:58", "nothing was recorded in that period"),
            ("--netns 1 conns --at 20:43", "cannot choose one in a recording"),
        ] {
            let mut command = lab.client.command(crate::lab::NETDOC, arguments);
            command.args(["--from", folder]).env("TZ", "UTC");
            crate::lab::Run::of(command).expect(2).says(words);
        }
    });
}
