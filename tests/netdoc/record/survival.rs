//! What the recorder does when its clock, its folder, its disk or its log fails.

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::{Duration, SystemTime};

use nix::fcntl::{FcntlArg, fcntl};
use nix::sys::signal::kill;
use nix::unistd::Pid;

use super::*;
use crate::lab::NETDOC;

fn small_disk(path: &str, size: &str) {
    fs::create_dir(path).unwrap();
    mount(Some("tmpfs"), path, Some("tmpfs"), MsFlags::empty(), Some(&*format!("size={size}")))
        .unwrap();
}

/// Files that a recorder wrote in 2001, as their names and their times of change say.
fn earlier_files(contents: &[&[u8]]) -> Vec<PathBuf> {
    fs::create_dir_all(DIR).unwrap();
    let write = |(number, bytes): (u32, &&[u8])| {
        let path = PathBuf::from(format!("{DIR}/netdoc-{number:06}-20010909T014640Z.rec"));
        let mut file = File::create(&path).unwrap();
        file.write_all(bytes).unwrap();
        file.set_modified(SystemTime::UNIX_EPOCH + Duration::from_secs(1_000_000_000)).unwrap();
        path
    };
    (1..).zip(contents).map(write).collect()
}

#[test]
fn a_clock_that_is_far_ahead_of_the_files_deletes_none() {
    lab(|lab| {
        let files = earlier_files(&[VERSION_1; 3]);
        recorder(lab, "--for 400ms").finish().expect(0);
        assert!(files.iter().all(|path| path.exists()) && own_files().len() > 3);
    });
}

#[test]
fn files_of_an_unknown_version_outlast_every_limit() {
    lab(|lab| {
        small_disk(DIR, "368k");
        let later = [&b"NDRF\x09"[..], &vec![7; 300_000]].concat();
        let files = earlier_files(&[&later, b"not a recording", VERSION_1]);
        for limit in ["", "--max-size 40kB", "--keep 1s"] {
            let running = recorder_every(lab, "10ms", limit);
            recorded_up_to_now(lab);
            let own = own_files().iter().map(fs::DirEntry::path).max().unwrap();
            wait_until("the known files to go", || !files[2].exists() && !own.exists());
            running.stop(Signal::SIGINT).expect(0);
            assert!(fs::read(&files[0]).unwrap() == later && files[1].exists(), "{limit}");
        }
    });
}

#[test]
fn a_small_disk_that_only_the_recording_fills_loses_the_oldest_samples() {
    lab(|lab| {
        small_disk(DIR, "96k");
        let running = recorder_every(lab, "10ms", "");
        recorded_up_to_now(lab);
        let first = own_files().iter().map(fs::DirEntry::path).min().unwrap();
        wait_until("the first file to go", || !first.exists());
        recorded_up_to_now(lab);
        let run = running.stop(Signal::SIGINT).expect(0);
        assert!(run.records("write-failed").is_empty() && own_files().len() >= 4, "{run:?}");
    });
}

#[test]
fn a_program_that_keeps_filling_the_disk_does_not_wipe_out_the_recording() {
    lab(|lab| {
        small_disk(DIR, "8m");
        let files = earlier_files(&[VERSION_1; 8]);
        let mut filler = File::create(format!("{DIR}/filler")).unwrap();
        while filler.write_all(&[0; 4096]).is_ok() {}
        std::thread::spawn(move || {
            loop {
                if filler.write_all(&[0; 4096]).is_err() {
                    std::thread::sleep(Duration::from_millis(1));
                }
            }
        });
        let mut running = recorder_every(lab, "10ms", "");
        running.await_line("no space left");
        running.stop(Signal::SIGINT).expect(1);
        let bytes: u64 = own_files().iter().map(|file| file.metadata().unwrap().len()).sum();
        assert!(bytes >= 4 * VERSION_1.len() as u64 && !files[0].exists(), "{bytes}");
    });
}

#[test]
fn removed_files_are_reported_and_the_recording_starts_again() {
    lab(|lab| {
        let only_file = || own_files().iter().map(fs::DirEntry::path).max().unwrap();
        let harms: [&dyn Fn(); 4] = [
            &|| fs::remove_dir_all(DIR).unwrap(),
            &|| fs::rename(DIR, "/run/moved").unwrap(),
            &|| fs::remove_file(only_file()).unwrap(),
            &|| drop(File::create(only_file()).unwrap()),
        ];
        for harm in harms {
            let mut running = recorder(lab, "");
            recorded_up_to_now(lab);
            running.signal(Signal::SIGSTOP);
            harm();
            running.signal(Signal::SIGCONT);
            running.await_line("files-removed");
            recorded_up_to_now(lab);
            lab.client.netdoc(&format!("record --dir {DIR}")).expect(2).says("another recorder");
            let summary = &running.stop(Signal::SIGINT).expect(1).records("summary")[0];
            let history = lab.client.json(&format!("doctor --from {DIR}"));
            assert!(summary["removed_samples"].as_u64() > Some(0), "{summary}");
            assert_eq!(summary["samples"], history["samples"]);
            fs::remove_dir_all(DIR).unwrap();
        }
    });
}

#[test]
fn a_folder_that_cannot_be_made_again_ends_the_recorder_with_an_error() {
    lab(|lab| {
        let running = recorder(lab, "");
        recorded_up_to_now(lab);
        running.signal(Signal::SIGSTOP);
        fs::remove_dir_all(DIR).and_then(|()| fs::write(DIR, "")).unwrap();
        running.signal(Signal::SIGCONT);
        let run = running.finish().expect(2).says("cannot record into");
        assert_eq!(run.records("summary")[0]["samples"], 0);
    });
}

#[test]
fn a_log_that_is_full_closed_or_blocked_does_not_stop_the_recording() {
    lab(|lab| {
        let (_, closed) = std::io::pipe().unwrap();
        let (_reader, mut blocked) = std::io::pipe().unwrap();
        let size = fcntl(&blocked, FcntlArg::F_GETPIPE_SZ).unwrap();
        blocked.write_all(&vec![0; size.try_into().unwrap()]).unwrap();
        let full = File::create("/dev/full").unwrap();
        for (log, code) in
            [(Stdio::from(closed), Some(1)), (full.into(), Some(2)), (blocked.into(), None)]
        {
            let arguments = format!("record --dir {DIR} --interval 100ms");
            let mut child = lab.client.command(NETDOC, &arguments).stdout(log).spawn().unwrap();
            recorded_up_to_now(lab);
            // This makes the recorder print again.
            fs::rename(DIR, format!("/run/moved-{}", child.id())).unwrap();
            recorded_up_to_now(lab);
            recorded_up_to_now(lab);
            kill(Pid::from_raw(child.id().cast_signed()), Signal::SIGTERM).unwrap();
            assert_eq!(child.wait().unwrap().code(), code);
        }
    });
}
