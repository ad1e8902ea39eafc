//! `--all-netns` names the namespaces that it cannot examine, and a gate does not pass then.

use std::fs;

use nix::sys::signal::Signal;

use super::*;
use crate::lab::{NETDOC, Run};

const GATE: &str = "--all-netns --interval 100ms --fail-on warning";

fn without_ptrace(lab: &Lab, arguments: &str) -> Run {
    Run::of(
        lab.client.command("setpriv", &format!("--bounding-set -sys_ptrace {NETDOC} {arguments}")),
    )
}

#[track_caller]
fn is_incomplete(run: Run, words: &str) {
    assert!(run.stdout.starts_with("This report is incomplete"), "{run:?}");
    assert_eq!(run.stdout.matches("This report is incomplete").count(), 1, "{run:?}");
    run.expect(2).says(words);
}

#[test]
fn without_ptrace_the_namespaces_of_other_processes_are_named_in_each_kind_of_report() {
    lab(|lab| {
        let container = lab.client.container(2);
        let _process = container.holder("shop-api", vec![container.udp((container.v4, 53))], None);
        lab.client.netdoc(&format!("doctor {GATE}")).expect(0).says("No fault was found");
        for command in ["doctor", "drops"] {
            is_incomplete(without_ptrace(lab, &format!("{command} {GATE}")), "shop-api with pid");
        }
        let watch = without_ptrace(lab, &format!("--json doctor --watch -c 2 {GATE}")).expect(2);
        assert!(watch.records("summary")[0]["not_examined"].to_string().contains("CAP_SYS_PTRACE"));
        without_ptrace(lab, &format!("doctor --watch -c 1 {GATE}")).expect(2).says("incomplete");
        without_ptrace(lab, &format!("--format prometheus {ALL}"))
            .expect(0)
            .says(r#"netdoc_namespaces_incomplete{command="doctor"} 1"#);

        without_ptrace(lab, &format!("doctor {GATE} -o /run/report")).expect(2);
        let report = fs::read_to_string("/run/report").unwrap();
        assert!(report.starts_with("This report is incomplete"), "{report}");

        without_ptrace(lab, "snapshot --all-netns --interval 100ms -o /run/all.json").expect(0);
        without_ptrace(lab, "record --all-netns --dir /run/rec --interval 100ms --for 200ms")
            .expect(0)
            .says("the recording is incomplete");
        for saved in ["/run/all.json", "/run/rec", "/run/rec --at now"] {
            let run = lab.client.netdoc(&format!("doctor --fail-on warning --from {saved}"));
            is_incomplete(run, "CAP_SYS_PTRACE");
        }
    });
}

#[test]
fn without_ptrace_a_gate_passes_if_every_namespace_has_a_name() {
    lab(|lab| {
        let web = named(lab, "web", 2);
        let _processes = [&web, &lab.client]
            .map(|host| host.holder("shop-api", vec![host.udp((host.v4, 53))], None));
        lab.client.ip("netns attach test 1");
        without_ptrace(lab, &format!("doctor {GATE}")).expect(0).says("2 other namespaces");
    });
}

#[test]
fn a_veth_into_an_unseen_namespace_is_named_until_a_mount_leads_there() {
    lab(|lab| {
        let container = lab.client.container(2);
        is_incomplete(lab.client.netdoc(&format!("doctor {GATE}")), "namespace behind veth2 (");
        fs::write("/run/ingress_sbox", "").unwrap();
        lab.client.tool(&format!("mount --bind {} /run/ingress_sbox", container.path()));
        lab.client.netdoc(&format!("doctor {GATE}")).expect(0).says("ingress_sbox");
    });
}

#[test]
fn a_namespace_that_comes_and_goes_does_not_make_a_watch_incomplete() {
    lab(|lab| {
        let mut watch = lab.client.start("--json doctor --watch --all-netns --interval 20ms");
        for _ in 0..10 {
            lab.client.ip("netns add brief\nlink add veth9 type veth peer name eth0 netns brief");
            watch.await_record(|round| round["namespaces"].to_string().contains("veth9"));
            lab.client.ip("netns del brief");
            watch.await_record(|round| !round["namespaces"].to_string().contains("brief"));
            crate::lab::wait_until("the veth to go", || {
                !lab.client.tool("ip link").contains("veth9")
            });
        }
        let run = watch.stop(Signal::SIGINT).expect(0);
        assert_eq!(run.records("summary")[0]["not_examined"], json!([]));
    });
}

#[test]
#[ignore = "needs runsc"]
fn gvisor_does_not_pass_a_gate_on_all_namespaces() {
    lab(|lab| {
        let sandbox = "--rootless --root /run/runsc --network=none --ignore-cgroups do";
        let run =
            Run::of(lab.client.command("runsc", &format!("{sandbox} {NETDOC} doctor {GATE}")));
        is_incomplete(run, "gVisor");
    });
}
