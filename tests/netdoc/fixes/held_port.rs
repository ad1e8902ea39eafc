//! A service that cannot start, because an outgoing connection has its port.

use std::io::Read;
use std::net::{IpAddr, Shutdown, SocketAddr, TcpListener, TcpStream};

use serde_json::json;

use super::Advice;
use crate::faults::wait_for_ss;
use crate::lab::{Lab, lab};

const PORT: u16 = 40000;
const RANGE: &str = "net.ipv4.ip_local_port_range";
const RESERVED: &str = "net.ipv4.ip_local_reserved_ports";
const CHECK: &str = "--json check 127.0.0.1:40000";

/// The database's listener, and a connection to it from the service's port.
fn take_the_port(lab: &Lab, database: IpAddr) -> (TcpListener, TcpStream) {
    let listener = lab.server.listen((database, 5432), 128);
    lab.client.sysctl(RANGE, "40000 40000");
    let connection = lab.client.connect((database, 5432));
    lab.client.sysctl(RANGE, "40000 40009");
    assert!(!service_starts(lab));
    (listener, connection)
}

fn service_starts(lab: &Lab) -> bool {
    lab.client.enter(|| TcpListener::bind(("::", PORT)).is_ok())
}

fn checked(lab: &Lab) -> Advice {
    let report = lab.client.netdoc(CHECK).expect(1).json();
    let [finding] = &report["findings"].as_array().unwrap()[..] else { panic!("{report:#}") };
    assert_eq!([&finding["id"], &finding["severity"]], ["address-in-use", "critical"]);
    Advice(finding.clone())
}

#[test]
#[ignore = "needs procps"]
fn reserving_the_port_and_ending_the_connection_lets_the_service_start() {
    lab(|lab| {
        for (database, before, after) in [
            (lab.server.v4, "\n", "40000"),
            (lab.server.v6, "8000-8010,40005", "8000-8010,40000,40005"),
        ] {
            lab.client.sysctl(RESERVED, before);
            let (_listener, connection) = take_the_port(lab, database);
            let worker = lab.client.holder("worker", vec![connection], None);
            let (peer, listed) =
                (SocketAddr::from((database, 5432)), lab.client.json("conns --port 40000"));
            assert_eq!(listed["findings"][0]["severity"], "info");

            let advice = Advice(listed["findings"][0].clone());
            for finding in [&advice.0, &checked(lab).0] {
                let holder = ["pid", "process", "peer"].map(|field| &finding["subjects"][0][field]);
                assert_eq!(json!(holder), json!([worker.id(), "worker", peer]));
            }

            advice.run(&lab.client, "Reserve the port");
            assert_eq!(lab.client.tool(&format!("sysctl -n {RESERVED}")).trim(), after);
            checked(lab).never_says("Reserve the port").run(&lab.client, "abort the connection");
            let _pool: Vec<_> = (0..8).map(|_| lab.client.connect(peer)).collect();
            assert!(service_starts(lab));
        }
    });
}

#[test]
fn a_connection_in_time_wait_is_named_and_one_that_a_service_left_behind_is_not() {
    lab(|lab| {
        let (listener, mut connection) = take_the_port(lab, lab.server.v4);
        connection.shutdown(Shutdown::Write).unwrap();
        drop(listener.accept().unwrap());
        assert_eq!(connection.read(&mut [0]).unwrap(), 0);
        drop(connection);
        wait_for_ss(&lab.client, "sport = :40000", "TIME-WAIT");
        lab.client.sysctl(RESERVED, "40000");
        let _worker =
            lab.client.holder("worker", vec![lab.client.connect((lab.server.v4, 5432))], None);
        assert!(!service_starts(lab));
        let advice = checked(lab);
        advice.first_says("when the TIME_WAIT has ended");
        assert_eq!(advice.0["subjects"][0]["peer"], "10.0.2.2:5432");
        assert!(
            advice.0["evidence"].to_string().contains("probably made by worker["),
            "{:#}",
            advice.0
        );

        let stopped = lab.client.listen((lab.client.v4, 45000), 8);
        lab.client.sysctl(RANGE, "45000 46000");
        lab.client.sysctl(RESERVED, "45000");
        let _left = (lab.server.connect((lab.client.v4, 45000)), stopped.accept().unwrap());
        drop(stopped);
        lab.client.netdoc("check 10.0.1.2:45000").expect(1).says("[connection-refused]");
    });
}

#[test]
fn a_check_that_is_given_the_port_itself_does_not_take_it_for_a_service() {
    lab(|lab| {
        lab.client.sysctl(RANGE, "40000 40000");
        lab.client.netdoc("check 127.0.0.1:40000").expect(1).says("[connection-refused]");
        assert!(service_starts(lab));
    });
}
