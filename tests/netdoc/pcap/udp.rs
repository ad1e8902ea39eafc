//! UDP and DNS in scripted captures: each fault, and healthy traffic that looks like it.

use std::net::SocketAddr;

use serde_json::{Value, json};

use super::frames::{
    self, COOKED_V2, Frames, RAW, cooked, dns, end, file, icmp, udp, vxlan, wrapped,
};
use super::{assert_near, diagnosis_text, report_on, run_on, warnings};

const NOERROR: u16 = 0;
const SERVFAIL: u16 = 2;
const NXDOMAIN: u16 = 3;
const REFUSED: u16 = 5;
const RESOLVER: &str = "10.0.0.53:53";
const PORT_UNREACHABLE: [u8; 2] = [3, 3];

/// When a query is sent and when its responses come, in milliseconds after its start.
type Times = (&'static [f64], &'static [f64]);
const QUICK: Times = (&[0.0], &[20.0]);
const SILENT: Times = (&[0.0], &[]);

fn client(number: u16) -> SocketAddr {
    ([10, 0, 0, 1], 40_000 + number).into()
}

/// A query every 100 ms, for A and AAAA in turn, each from its own port.
fn lookups_at(server: &str, count: u16, outcome: impl Fn(u16) -> (Times, u16)) -> Frames {
    let mut frames = Frames::new();
    for number in 0..count {
        let (((tries, responses), code), start) = (outcome(number), f64::from(number) * 100.0);
        let message = |code| {
            dns(number, code, &format!("host{number}.example"), [1, 28][usize::from(number % 2)])
        };
        frames.extend(
            tries.iter().map(|ms| (start + ms, udp(client(number), end(server), &message(None)))),
        );
        frames.extend(
            responses
                .iter()
                .map(|ms| (start + ms, udp(end(server), client(number), &message(Some(code))))),
        );
    }
    frames
}

fn lookups(count: u16, times: impl Fn(u16) -> Times) -> Frames {
    lookups_at(RESOLVER, count, |number| (times(number), NOERROR))
}

/// Adds a packet that shows that the capture went on for 20 s.
fn lasting(mut frames: Frames) -> Frames {
    frames.push((20_000.0, frames::in_v4(2, &[0x11; 8])));
    frames
}

fn refused(frames: &Frames, sender: &str, start: [u8; 2]) -> Frames {
    let errors = frames.iter().map(|(ms, packet)| (ms + 1.0, icmp(sender, start, 0, packet)));
    frames.iter().cloned().chain(errors).collect()
}

fn metrics(from: &str, to: &str, count: u16) -> Frames {
    (0..count)
        .map(|number| (f64::from(number) * 100.0, udp(end(from), end(to), b"hits:1|c")))
        .collect()
}

fn statsd() -> Frames {
    metrics("10.0.0.1:41000", "10.0.0.9:8125", 10)
}

fn to_ports(ports: std::ops::Range<u16>) -> Frames {
    ports.flat_map(|port| metrics("10.0.0.1:41000", &format!("10.0.0.9:{port}"), 2)).collect()
}

const ALL_DNS: &[&str] = &["dns-server-down", "dns-query-dropped", "dns-errors", "dns-slow"];
const ALL_UDP: &[&str] = &["udp-no-listener", "path-rejected"];

/// Each with all of its warnings, and then the rules that it must not set off.
type Case = (&'static str, &'static [&'static str], &'static [&'static str], fn() -> Frames);

pub(super) const CASES: &[Case] = &[
    ("dns-works", &[], ALL_DNS, || lasting(lookups(20, |_| QUICK))),
    ("names-do-not-exist", &[], ALL_DNS, || lookups_at(RESOLVER, 20, |_| (QUICK, NXDOMAIN))),
    ("capture-ends-first", &[], ALL_DNS, || {
        lookups(20, |number| if number < 15 { QUICK } else { SILENT })
    }),
    ("dns-is-silent", &["dns-server-down"], &["dns-query-dropped"], || {
        lookups(3, |_| (&[0.0, 5000.0], &[]))
    }),
    ("only-queries-captured", &[], &["dns-query-dropped"], || lasting(lookups(20, |_| SILENT))),
    ("retries-have-new-ids", &["dns-server-down"], &[], || {
        let query = |id| udp(client(id), end(RESOLVER), &dns(id, None, "db.example", 1));
        lasting(vec![(0.0, query(1)), (5000.0, query(2))])
    }),
    ("first-of-two-servers-is-silent", &["dns-server-down"], &[], || {
        lasting(
            [
                lookups(5, |_| SILENT),
                lookups_at("10.0.0.54:53", 5, |_| ((&[5000.0], &[5020.0]), NOERROR)),
            ]
            .concat(),
        )
    }),
    ("dns-stops", &["dns-server-down"], &["dns-query-dropped"], || {
        lasting(lookups(20, |number| if number < 12 { QUICK } else { SILENT }))
    }),
    ("dns-port-closed", &["dns-server-down"], ALL_UDP, || {
        refused(&lookups(4, |_| SILENT), "10.0.0.53", PORT_UNREACHABLE)
    }),
    ("dns-answers-from-other-address", &["dns-server-down"], &[], || {
        let responses = lookups_at("10.0.0.54:53", 4, |_| ((&[], &[5.0]), NOERROR));
        [lookups(4, |_| SILENT), refused(&responses, "10.0.0.1", PORT_UNREACHABLE)].concat()
    }),
    ("client-retries-after-other-address", &["dns-server-down"], &[], || {
        let responses = lookups_at("10.0.0.54:53", 4, |_| ((&[], &[5.0]), NOERROR));
        [lookups(4, |_| (&[0.0, 5000.0], &[])), responses].concat()
    }),
    // As on the loopback interface of a Docker container.
    ("nat-at-capture-point", &[], ALL_DNS, || {
        let queries = lookups_at("10.0.0.53:41234", 4, |_| (SILENT, NOERROR));
        lasting([queries, lookups(4, |_| (&[], &[5.0]))].concat())
    }),
    ("dns-refuses-all", &["dns-server-down"], &["dns-errors"], || {
        lookups_at(RESOLVER, 6, |_| (QUICK, REFUSED))
    }),
    ("some-queries-lost", &["dns-query-dropped"], &["dns-server-down"], || {
        lasting(lookups(40, |number| if number % 10 == 1 { SILENT } else { QUICK }))
    }),
    ("second-try-works", &["dns-query-dropped"], &["dns-slow"], || {
        lookups(20, |number| if number == 7 { (&[0.0, 5000.0], &[5020.0]) } else { QUICK })
    }),
    ("dns-is-slow", &["dns-slow"], &["dns-query-dropped"], || lookups(10, |_| (&[0.0], &[800.0]))),
    ("slow-dns-answers-each-try", &["dns-slow"], &["dns-query-dropped"], || {
        lookups(10, |_| (&[0.0, 1000.0], &[1500.0, 2500.0]))
    }),
    ("one-slow-name", &[], ALL_DNS, || {
        lookups(50, |number| if number == 3 { (&[0.0], &[900.0]) } else { QUICK })
    }),
    ("some-servfail", &["dns-errors"], &["dns-server-down", "dns-slow"], || {
        lookups_at(RESOLVER, 20, |number| {
            if number % 5 == 0 { ((&[0.0], &[2000.0]), SERVFAIL) } else { (QUICK, NOERROR) }
        })
    }),
    ("multicast-dns", &[], ALL_DNS, || {
        lasting(lookups_at("224.0.0.251:5353", 5, |_| ((&[0.0, 1000.0], &[]), NOERROR)))
    }),
    ("one-way-metrics", &[], ALL_UDP, || lasting(statsd())),
    ("port-closed", &["udp-no-listener"], &["path-rejected"], || {
        refused(&statsd(), "10.0.0.9", PORT_UNREACHABLE)
    }),
    ("ipv6-port-closed", &["udp-no-listener"], &[], || {
        refused(&metrics("[fd00::1]:514", "[fd00::9]:5140", 5), "fd00::9", [1, 4])
    }),
    ("stream-to-closed-port", &["udp-no-listener"], &[], || {
        refused(&metrics("10.0.0.1:5004", "10.0.0.9:41000", 9), "10.0.0.9", PORT_UNREACHABLE)
    }),
    ("tunnel-end-closed", &["udp-no-listener"], &[], || {
        refused(&wrapped(&statsd(), vxlan), "192.0.2.2", PORT_UNREACHABLE)
    }),
    ("late-replies", &[], ALL_UDP, || {
        refused(&lookups(9, |_| (&[], &[0.0])), "10.0.0.1", PORT_UNREACHABLE)
    }),
    ("traceroute", &[], ALL_UDP, || {
        [
            refused(&to_ports(33_434..33_436), "10.0.0.254", [11, 0]),
            refused(&to_ports(33_436..33_438), "10.0.0.9", PORT_UNREACHABLE),
        ]
        .concat()
    }),
    ("port-scan", &[], ALL_UDP, || refused(&to_ports(100..120), "10.0.0.9", PORT_UNREACHABLE)),
    ("firewall-rejects", &["path-rejected"], &["udp-no-listener"], || {
        refused(&statsd(), "10.0.0.254", PORT_UNREACHABLE)
    }),
    ("host-is-down", &["path-rejected"], &["udp-no-listener"], || {
        refused(&statsd(), "10.0.0.254", [3, 1])
    }),
    ("path-mtu-is-learned", &[], ALL_UDP, || {
        [statsd(), vec![(1.0, icmp("10.0.0.254", [3, 4], 1400, &statsd()[0].1))]].concat()
    }),
];

pub(super) fn all_packets() -> Frames {
    CASES.iter().flat_map(|case| case.3()).collect()
}

fn packets(name: &str) -> Frames {
    CASES.iter().find(|case| case.0 == name).unwrap().3()
}

fn report(name: &str) -> Value {
    report_on(&file(RAW, &packets(name)))
}

#[test]
fn each_fault_of_udp_is_named_and_nothing_else_is() {
    for (name, expected, absent, _) in CASES {
        let report = report(name);
        assert!(report["udp_packets"].as_u64().unwrap() > 0, "{name}");
        assert_eq!(warnings(&report), *expected, "{name}: {report}");
        for finding in report["findings"].as_array().unwrap() {
            assert!(absent.iter().all(|id| finding["id"] != *id), "{name}: {finding}");
        }
    }
}

#[test]
fn the_whole_diagnosis_of_each_udp_capture_is_pinned() {
    let reports: Vec<_> = CASES.iter().map(|case| (case.0.to_owned(), report(case.0))).collect();
    insta::with_settings!({ prepend_module_to_snapshot => false, omit_expression => true }, {
        insta::assert_snapshot!("udp", diagnosis_text::of_all(&reports));
    });
}

#[test]
fn dns_has_its_counts_times_and_codes() {
    let figures = |name: &str| {
        let server = report(name)["dns_servers"][0].clone();
        ["queries", "answered", "unanswered", "still_waiting", "repeats", "answered_after_retry"]
            .map(|field| server[field].as_u64().unwrap())
    };
    assert_eq!(figures("dns-works"), [20, 20, 0, 0, 0, 0]);
    assert_eq!(figures("capture-ends-first"), [20, 15, 0, 5, 0, 0]);
    assert_eq!(figures("some-queries-lost"), [40, 36, 4, 0, 0, 0]);
    assert_eq!(figures("second-try-works"), [20, 20, 0, 0, 1, 1]);
    assert_eq!(figures("slow-dns-answers-each-try"), [10, 10, 0, 0, 10, 0]);
    assert_eq!(figures("nat-at-capture-point"), [4, 4, 0, 0, 0, 0]);
    assert_eq!(figures("dns-port-closed"), [4, 0, 4, 0, 0, 0]);
    let server = &report("some-servfail")["dns_servers"][0];
    assert_eq!(server["response_codes"], json!({"NOERROR": 16, "SERVFAIL": 4}));
    assert_near(&server["response_p50_ms"], 20.0, 0.001);
    assert_near(&server["response_p99_ms"], 2000.0, 0.001);
    assert_eq!(report("dns-is-silent")["dns_servers"][0]["response_p50_ms"], Value::Null);
    run_on(&file(RAW, &packets("dns-works")), &["--fail-on", "info"])
        .expect(0)
        .says("answered 20 of 20 queries");
    run_on(&file(RAW, &packets("only-queries-captured")), &[]).says("may hold only one direction");
}

#[test]
fn dns_is_read_on_any_port_and_with_a_short_snap_length() {
    let on_other_port = lookups_at("10.0.0.53:8600", 9, |_| (QUICK, NOERROR));
    let report = report_on(&file(RAW, &on_other_port));
    assert!(
        report["dns_servers"][0]["server"] == "10.0.0.53:8600"
            && report["dns_servers"][0]["answered"] == 9
    );
    let report = report_on(&frames::snapped_file(RAW, &packets("some-queries-lost"), 44));
    assert_eq!(
        [&report["dns_servers"][0]["answered"], &report["dns_servers"][0]["unanswered"]],
        [36, 4]
    );
    assert_eq!(self::report("one-way-metrics")["dns_servers"], json!([]));
}

#[test]
fn a_long_capture_judges_its_early_queries() {
    let frames = lookups(2000, |number| if number % 500 == 1 { SILENT } else { QUICK });
    let report = report_on(&file(RAW, &frames));
    assert_eq!(
        [&report["dns_servers"][0]["unanswered"], &report["udp_flows"][0]["client_ports"]],
        [4, 2000]
    );
    assert_eq!(warnings(&report), ["dns-query-dropped"]);
}

#[test]
fn a_flow_has_its_datagrams_and_its_errors() {
    let mut flow = report("path-mtu-is-learned")["udp_flows"][0].clone();
    assert_near(&flow["duration_s"].take(), 0.9, 0.001);
    let error = json!({
        "kind": "too-big", "sender": "10.0.0.254", "unreached": "server", "count": 1, "mtu_bytes": 1400, "packets": [2],
    });
    let expected = json!({
        "server": "10.0.0.9:8125", "client": "10.0.0.1", "client_port": 41000, "client_ports": 1,
        "client_datagrams": 10, "server_datagrams": 0, "client_bytes": 80, "server_bytes": 0,
        "duration_s": null, "icmp_errors": [error],
    });
    assert_eq!(flow, expected);
    run_on(&file(RAW, &packets("path-mtu-is-learned")), &[])
        .says("1 packet too big (MTU 1400) from 10.0.0.254");
    let both = file(RAW, &[packets("port-closed"), packets("dns-works")].concat());
    let chosen = run_on(&both, &["--json", "--port", "53"]).json();
    assert!(warnings(&chosen).is_empty() && chosen["udp_flows"].as_array().unwrap().len() == 1);
}

#[test]
fn a_datagram_seen_twice_counts_once_and_two_equal_ones_count_twice() {
    for name in ["port-closed", "second-try-works"] {
        let once = packets(name);
        let copies =
            wrapped(&once, |it| cooked(2, &vxlan(it))).into_iter().map(|(ms, it)| (ms + 0.2, it));
        let twice = report_on(&file(
            COOKED_V2,
            &wrapped(&once, |it| cooked(3, it)).into_iter().chain(copies).collect(),
        ));
        assert_eq!(twice["duplicate_packets"], once.len());
        assert_eq!(twice["dns_servers"], report(name)["dns_servers"]);
        assert_eq!(
            twice["udp_flows"][0]["client_datagrams"],
            report(name)["udp_flows"][0]["client_datagrams"]
        );
    }
    let burst = vec![statsd().remove(0); 5];
    assert_eq!(report_on(&file(RAW, &burst))["udp_flows"][0]["client_datagrams"], 5);
}

#[test]
fn too_many_flows_get_a_note_and_do_not_hide_an_error() {
    let from = |port| udp(end("10.0.0.7:41000"), ([10, 0, 0, 8], port).into(), b"");
    let mut frames: Frames = (1..20_000).map(|port| (0.0, from(port))).collect();
    frames.extend(packets("port-closed"));
    let run = run_on(&file(RAW, &frames), &["--fail-on", "warning"]).expect(1);
    run.says("more than 16,384 UDP flows").says("udp-no-listener");
}

#[test]
fn queries_that_still_wait_are_part_of_the_total() {
    let mut frames = lookups(8, |_| SILENT);
    frames.iter_mut().skip(6).for_each(|(ms, _)| *ms += 10_000.0);
    let answered = lookups_at("10.0.0.54:53", 1, |_| (QUICK, NOERROR));
    run_on(&file(RAW, &[answered, frames].concat()), &[])
        .says("left 6 of 8 queries unanswered, and the capture ends too soon to judge 2 more")
        .says("answered 0 of 8 queries. For 2 of the queries, the capture ends");
}
