//! What `-o` must leave as it was.

use std::ffi::OsStr;
use std::fs;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown, symlink};

use nix::mount::{MsFlags, mount};
use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify};
use nix::sys::signal::Signal;

use crate::lab::{NETDOC, Run, lab};

#[test]
fn a_name_for_an_open_descriptor_is_written_to_and_not_replaced() {
    lab(|lab| {
        for (name, descriptor) in
            [("/dev/stdout", 1), ("/dev/stderr", 2), ("/proc/self/fd/3", 3), ("/run/log", 1)]
        {
            fs::write("/run/log", "kept\n").unwrap();
            let mut shell = lab.client.command("sh", "-c");
            shell.arg(format!(
                "{NETDOC} portcalc --range 1001-2000 -o {name} {descriptor}>>/run/log"
            ));
            Run::of(shell).expect(0);
            assert!(
                fs::read_to_string("/run/log").unwrap().starts_with("kept\n1,000 ports"),
                "{name}"
            );
        }
    });
}

#[test]
#[ignore = "needs root"]
fn a_replaced_file_keeps_its_owner_group_and_mode() {
    lab(|lab| {
        fs::write("/run/netdoc.prom", "old").unwrap();
        chown("/run/netdoc.prom", Some(1234), Some(5678)).unwrap();
        fs::set_permissions("/run/netdoc.prom", fs::Permissions::from_mode(0o640)).unwrap();
        lab.client.netdoc("portcalc --format prometheus -o /run/netdoc.prom").expect(0);
        let new = fs::metadata("/run/netdoc.prom").unwrap();
        assert_eq!(
            (new.uid(), new.gid(), new.mode() & 0o777, new.len() > 3),
            (1234, 5678, 0o640, true)
        );
    });
}

fn mode_of(path: &str) -> u32 {
    fs::metadata(path).unwrap().mode() & 0o777
}

#[test]
fn only_its_owner_may_read_a_new_snapshot() {
    lab(|lab| {
        nix::sys::stat::umask(nix::sys::stat::Mode::empty());
        lab.client.netdoc("snapshot --interval 0 -o /run/snapshot").expect(0);
        lab.client.netdoc("portcalc --format prometheus -o /run/metrics").expect(0);
        assert_eq!(["/run/snapshot", "/run/metrics"].map(mode_of), [0o600, 0o644]);
    });
}

#[test]
fn a_link_is_followed_only_if_the_kernel_follows_it() {
    lab(|lab| {
        fs::create_dir("/run/strict").unwrap();
        let no_links = MsFlags::from_bits_retain(nix::libc::MS_NOSYMFOLLOW);
        mount(Some("tmpfs"), "/run/strict", Some("tmpfs"), no_links, None::<&str>).unwrap();
        fs::write("/run/own", "kept").unwrap();
        for link in ["/run/strict/link", "/run/link"] {
            symlink("/run/own", link).unwrap();
        }
        lab.client.netdoc("portcalc -o /run/strict/link").expect(2).says("cannot write");
        assert_eq!(fs::read_to_string("/run/own").unwrap(), "kept");
        lab.client.netdoc("portcalc -o /run/link").expect(0);
        assert!(fs::read_to_string("/run/own").unwrap().contains("ports"));
        assert!(fs::symlink_metadata("/run/link").unwrap().is_symlink());
    });
}

#[test]
fn a_link_that_appears_during_the_run_gets_no_say() {
    lab(|lab| {
        fs::write("/run/other", "kept").unwrap();
        fs::set_permissions("/run/other", fs::Permissions::from_mode(0o666)).unwrap();
        nix::unistd::mkfifo("/run/input", nix::sys::stat::Mode::S_IRWXU).unwrap();
        let run = lab.client.start("doctor --from /run/input -o /run/report");
        // This returns when netdoc opens its input, which is after it has looked at its output.
        let mut input = fs::File::create("/run/input").unwrap();
        symlink("/run/other", "/run/report").unwrap();
        input.write_all(crate::fixtures::snapshot("healthy-whole-host").as_ref()).unwrap();
        drop(input);
        run.finish().expect(0);
        assert_eq!(fs::read_to_string("/run/other").unwrap(), "kept");
        assert_eq!(mode_of("/run/report") & 0o022, 0);
    });
}

#[test]
fn a_signal_while_the_file_is_replaced_leaves_no_other_file() {
    lab(|lab| {
        fs::create_dir("/run/out").unwrap();
        for _ in 0..20 {
            let folder = Inotify::init(InitFlags::IN_CLOEXEC).unwrap();
            folder.add_watch("/run/out", AddWatchFlags::IN_CREATE).unwrap();
            let run = lab.client.start("schema doctor -o /run/out/file");
            folder.read_events().unwrap();
            run.stop(Signal::SIGTERM);
            let left: Vec<_> =
                fs::read_dir("/run/out").unwrap().map(|entry| entry.unwrap().file_name()).collect();
            assert_eq!(left, ["file"]);
        }
    });
}

#[test]
fn interface_names_that_are_not_utf_8_give_different_series() {
    lab(|lab| {
        for (name, peer, net) in [(b"v\xfe", "p1", 7), (b"v\xff", "p2", 8)] {
            let script = format!(
                "ip link add {peer} mtu 1500 type veth peer name \"$0\" mtu 100; ip link set \"$0\" up; ip link set {peer} up; ip addr add 10.{net}.0.1/24 dev {peer}; ip neigh add 10.{net}.0.2 dev {peer} lladdr 02:00:00:00:00:01"
            );
            let mut shell = lab.client.command("sh", "-ec");
            shell.arg(script).arg(OsStr::from_bytes(name));
            Run::of(shell).expect(0);
            lab.client
                .udp(([10, net, 0, 1], 0))
                .send_to(&[0; 1000], (std::net::Ipv4Addr::new(10, net, 0, 2), 9))
                .unwrap();
        }
        let metrics = lab.client.netdoc("drops --interval 0 --format prometheus").expect(0);
        metrics
            .says(r#"interface="v\\xfe",name="rx_dropped""#)
            .says(r#"interface="v\\xff",name="rx_dropped""#);
    });
}
