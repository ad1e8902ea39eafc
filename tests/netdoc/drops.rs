use serde_json::Value;

use crate::lab::{Lab, lab, wait_until};

fn counter<'a>(report: &'a Value, name: &str) -> &'a Value {
    let found = report["counters"].as_array().unwrap().iter().find(|row| row["name"] == name);
    found.unwrap_or_else(|| panic!("no {name} in {report:#}"))
}

fn send_to_closed_ports(lab: &Lab, datagrams: u64) {
    for (from, to) in lab.client.addresses().into_iter().zip(lab.server.addresses()) {
        let socket = lab.client.udp((from, 0));
        (0..datagrams).for_each(|_| assert!(socket.send_to(b"x", (to, 9)).is_ok()));
    }
    wait_until("the datagrams", || {
        lab.server.counter("UdpNoPorts") + lab.server.counter("Udp6NoPorts") == 2 * datagrams
    });
}

#[test]
fn a_quiet_host_without_events_says_what_was_checked_and_what_was_not_seen() {
    lab(|lab| {
        let run = lab.server.netdoc("drops --no-events --interval 100ms").expect(0);
        let run = run.says("No counter shows a drop. checked snmp, snmp6, netstat, softnet");
        assert!(run.stdout.starts_with("netdoc did not watch kernel events"), "{}", run.stdout);
    });
}

#[test]
#[ignore = "needs root on the host"]
fn a_healthy_host_says_that_the_kernel_dropped_nothing() {
    lab(|lab| {
        let _echo = lab.server.udp_echo((lab.server.v4, 7));
        let _load = lab.client.keep_sending((lab.server.v4, 7), 1, 1);
        // The first multicast packets of IPv6 are dropped, as routine.
        wait_until("a sample without drops", || {
            let run = lab.server.netdoc("drops --for 300ms").expect(0);
            assert!(!run.stdout.contains("DROPPED"), "{}", run.stdout);
            run.stdout.contains("the kernel dropped nothing. No drops were found.")
        });
    });
}

#[test]
fn every_counter_agrees_with_nstat() {
    lab(|lab| {
        send_to_closed_ports(lab, 25);
        let nstat = || {
            serde_json::from_str::<Value>(&lab.server.tool("nstat -aszj")).unwrap()["kernel"]
                .clone()
        };
        let (before, report, after) =
            (nstat(), lab.server.json("drops --all --interval 0"), nstat());
        assert!(before.as_object().unwrap().len() > 200);
        for (name, low) in
            before.as_object().unwrap().iter().filter(|(name, _)| !name.ends_with("CurrEstab"))
        {
            let total = counter(&report, name)["total"].as_u64();
            assert!(
                (low.as_u64()..=after[name].as_u64()).contains(&total),
                "{name}: {total:?}, nstat {low}"
            );
        }
        assert_eq!(counter(&report, "Udp6NoPorts")["total"], 25);
        assert_eq!(counter(&report, "UdpNoPorts")["per_s"], Value::Null);
    });
}

#[test]
fn old_trouble_has_a_total_and_a_meaning_but_no_rate() {
    lab(|lab| {
        send_to_closed_ports(lab, 7);
        let report = lab.server.json("drops --interval 100ms");
        assert_eq!(counter(&report, "UdpNoPorts")["delta"], 0);
        assert!(
            report["counters"]
                .as_array()
                .unwrap()
                .iter()
                .all(|row| row["total"] != 0 && row["meaning"].is_string())
        );
        lab.server
            .unprivileged("drops --interval 100ms")
            .expect(0)
            .says("UdpNoPorts 7 0 A datagram arrived for a port");
    });
}

#[test]
fn qdisc_and_interface_drops_have_a_rate() {
    lab(|lab| {
        lab.client.tool("tc qdisc add dev eth0 root tbf rate 1mbit burst 3000 limit 3000");
        lab.router.ip("link set to-client mtu 1280");
        let (socket, to) = (lab.client.udp((lab.client.v4, 0)), (lab.server.v4, 9));
        let _load =
            lab.client.every(1, move || (0..5).for_each(|_| drop(socket.send_to(&[0; 1400], to))));
        let report = lab.client.json("drops");
        for name in ["eth0:qdisc_drops", "eth0:tx_dropped"] {
            let row = counter(&report, name);
            let expected = row["delta"].as_f64().unwrap() / report["interval_s"].as_f64().unwrap();
            assert!(
                expected > 0.0 && (row["per_s"].as_f64().unwrap() - expected).abs() < 1e-6,
                "{row}"
            );
        }
        let table = lab.client.netdoc("drops --interval 200ms").stdout;
        assert!(table.lines().all(|line| line.len() <= 80 || line.contains('`')), "{table}");
    });
}
