//! Kernels that lack a file or a system call: those of RHEL 7 and 8, and gVisor.

use std::fs;
use std::os::unix::fs::symlink;
use std::process::{Child, Stdio};

use nix::libc;
use serde_json::{Value, json};

use crate::lab::{Host, NETDOC, Run, lab, refuse_call, wait_until};

/// Runs netdoc with a /proc that has links to all entries of the real one, except `thread-self`.
fn without_thread_self(host: &Host, arguments: &str) -> Value {
    fs::create_dir_all("/run/real").unwrap();
    let links = tempfile::tempdir_in("/run").unwrap();
    let names = fs::read_dir("/proc").unwrap().map(|entry| entry.unwrap().file_name());
    let newest: u32 =
        fs::read_to_string("/proc/sys/kernel/ns_last_pid").unwrap().trim().parse().unwrap();
    let coming_threads = (newest + 1..newest + 100).map(|id| id.to_string().into());
    for name in names.filter(|name| name != "thread-self").chain(coming_threads) {
        symlink(format!("/run/real/{}", name.display()), links.path().join(name)).unwrap();
    }
    let mut command = host.command("unshare", "--mount sh -c");
    command.arg(format!(
        "mount --rbind /proc /run/real && mount --bind {} /proc && test ! -e /proc/thread-self \
         && exec {NETDOC} --json {arguments}",
        links.path().display()
    ));
    Run::of(command).expect(0).json()
}

#[test]
fn linux_3_10_has_no_thread_self_but_the_same_checks_run() {
    lab(|lab| {
        let _holder = lab.server.holder("web", vec![lab.server.udp((lab.server.v4, 53))], None);
        let arguments = "doctor --interval 0";
        let (old, new) = (without_thread_self(&lab.client, arguments), lab.client.json(arguments));
        assert_eq!(old["skipped"], new["skipped"]);
        assert_eq!(old["other_namespaces"], new["other_namespaces"]);

        lab.client.udp((lab.client.v4, 0)).send_to(b"x", (lab.server.v4, 9)).unwrap();
        wait_until("the datagram", || lab.server.counter("UdpNoPorts") == 1);
        let all = without_thread_self(&lab.client, "drops --all-netns --interval 0");
        let has_the_drop = |report: &&Value| {
            let mut counters = report["counters"].as_array().unwrap().iter();
            counters.any(|row| row["name"] == "UdpNoPorts" && row["total"] == 1)
        };
        let others = all["namespaces"].as_array().unwrap();
        assert_eq!(others.iter().filter(has_the_drop).count(), 1, "{all}");
    });
}

#[test]
fn linux_3_10_has_no_automatic_flow_labels_but_an_ipv6_path_is_traced() {
    lab(|lab| {
        let mut command = lab.client.command(NETDOC, "path -n -c 1 fd00:2::2");
        let option = [(1, libc::IPPROTO_IPV6), (2, libc::IPV6_AUTOFLOWLABEL)];
        refuse_call(&mut command, libc::SYS_setsockopt, &option, libc::ENOPROTOOPT);
        Run::of(command).expect(0).says("fd00:1::1");
    });
}

/// A process with its own /etc, which `setup` fills.
fn container(host: &Host, setup: &str) -> Child {
    fs::remove_file("/run/ready").ok();
    let mut command = host.command("unshare", "--mount sh -c");
    command.arg(format!("mount -t tmpfs tmpfs /etc && {setup} && touch /run/ready && read line"));
    let child = command.stdin(Stdio::piped()).spawn().unwrap();
    wait_until("the container", || fs::exists("/run/ready").unwrap());
    child
}

#[test]
fn linux_4_18_has_no_openat2_but_a_containers_names_are_used() {
    lab(|lab| {
        fs::write("/run/theirs", "10.0.2.2 db\n").unwrap();
        let ping_in = |container: Child| {
            let arguments = format!("--netns {} ping -c 1 db", container.id());
            let mut command = lab.router.command(NETDOC, &arguments);
            refuse_call(&mut command, libc::SYS_openat2, &[], libc::ENOSYS);
            Run::of(command)
        };
        let files_first = "echo 'hosts: files' >/etc/nsswitch.conf";
        ping_in(container(&lab.client, &format!("{files_first} && cp /run/theirs /etc/hosts")))
            .expect(0)
            .says("10.0.2.2");
        crate::lab::etc("nsswitch.conf", "hosts: files\n");
        ping_in(container(&lab.client, "ln -s /run/theirs /etc/hosts"))
            .says("names are resolved with this host's /etc");
    });
}

#[test]
#[ignore = "needs runsc"]
fn gvisor_has_one_namespace_however_many_processes_run() {
    lab(|lab| {
        let options = "--rootless --root /run/runsc --network=none --ignore-cgroups do sh -c";
        let mut command = lab.client.command("runsc", options);
        command.arg(format!("sleep 60 >/dev/null 2>&1 & {NETDOC} --json doctor --interval 0"));
        let report = Run::of(command).expect(0).json();
        assert!(report["checks"].as_u64() > Some(0), "{report}");
        assert_eq!(json!([report["other_namespaces"], report["findings"]]), json!([null, []]));
    });
}
