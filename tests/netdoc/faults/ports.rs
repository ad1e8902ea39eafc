use std::io::Read;
use std::net::{SocketAddr, TcpListener, TcpStream};

use nix::errno::Errno;
use serde_json::{Value, json};

use super::{assert_checked, await_finding};
use crate::lab::{lab, wait_for, wait_until};

/// One connection that the client closes first, so that its port goes into TIME_WAIT.
fn visit(listener: &TcpListener) -> std::io::Result<()> {
    drop(TcpStream::connect(listener.local_addr()?)?);
    listener.accept()?.0.read(&mut [0]).map(drop)
}

#[track_caller]
fn assert_ports_are_free(report: &Value) {
    let findings = report["findings"].as_array().unwrap();
    assert!(findings.iter().all(|finding| finding["severity"] == "info"), "{report:#}");
    assert_checked(report, &["port-exhaustion"]);
}

#[test]
fn the_kernel_runs_out_of_ports_where_portcalc_says() {
    lab(|lab| {
        lab.client.sysctl("net.ipv4.ip_local_port_range", "40000 40099");
        lab.client.sysctl("net.ipv4.ip_local_reserved_ports", "40010-40019");
        lab.client.sysctl("net.ipv4.tcp_tw_reuse", "0");
        let _bound = [40_050, 40_051].map(|port| lab.client.listen((lab.client.v4, port), 1));
        assert_eq!(lab.client.json("portcalc")["ports"], 88);
        for address in lab.server.addresses() {
            let to = SocketAddr::from((address, 80));
            let listener = lab.server.listen(to, 16);
            let (made, error) = lab
                .client
                .enter(|| (0..200).find_map(|made| Some((made, visit(&listener).err()?))).unwrap());
            assert_eq!((made, error.raw_os_error()), (88, Some(Errno::EADDRNOTAVAIL as i32)));
        }
        await_finding(&lab.client, "portcalc", "port-exhaustion", &json!({"peer": "10.0.2.2:80"}));
        let fullest = &lab.client.json("portcalc")["destinations"][0];
        assert_eq!(
            json!([fullest["source"], fullest["used"], fullest["used_pct"]]),
            json!(["10.0.1.2", 88, 100.0])
        );

        // The setting raises the ceiling, but proves nothing until a port has been reused.
        lab.client.sysctl("net.ipv4.tcp_tw_reuse", "1");
        assert_eq!(lab.client.json("portcalc")["per_destination_per_s"], 88.0);
        await_finding(&lab.client, "doctor --interval 0", "port-exhaustion", &json!({}));
    });
}

#[test]
fn binding_first_makes_one_pool_for_all_destinations() {
    lab(|lab| {
        lab.client.sysctl("net.ipv4.ip_local_port_range", "40000 40099");
        let listeners = [81, 82, 83, 84].map(|port| lab.server.listen((lab.server.v4, port), 128));
        let bind_then_connect = |listener: &TcpListener| {
            let socket = lab.client.tcp_socket(lab.client.v4);
            socket.bind(&SocketAddr::from((lab.client.v4, 0)).into()).ok()?;
            socket.connect(&listener.local_addr().unwrap().into()).ok().map(|()| socket)
        };
        let sockets: Vec<_> = listeners.iter().cycle().map_while(bind_then_connect).collect();
        assert_eq!(sockets.len(), 100);
        let proxy = lab.client.holder("proxy", sockets, None);
        await_finding(&lab.client, "doctor", "port-exhaustion", &json!({"pid": proxy.id()}));
    });
}

#[test]
fn as_many_connections_without_binding_are_fine() {
    lab(|lab| {
        lab.client.sysctl("net.ipv4.ip_local_port_range", "40000 40099");
        let listeners = [81, 82, 83, 84].map(|port| lab.server.listen((lab.server.v4, port), 128));
        let _sockets: Vec<_> = listeners
            .iter()
            .cycle()
            .take(200)
            .map(|listener| lab.client.connect(listener.local_addr().unwrap()))
            .collect();
        assert_ports_are_free(&lab.client.json("doctor --interval 0"));
    });
}

#[test]
fn short_connections_beside_long_ones() {
    lab(|lab| {
        let to = SocketAddr::from((lab.server.v6, 3306));
        let _long = crate::lab::traffic::connection(lab, (lab.server.v6, 6379));
        let listener = lab.server.listen(to, 16);
        let _load = lab.client.every(20, move || visit(&listener).unwrap());
        await_finding(&lab.client, "doctor", "short-connections", &json!({"peer": to}));
        for (host, process) in [(&lab.client, None), (&lab.server, Some(1))] {
            wait_for("one short and one long group", || {
                let report = host.json("keepalive");
                let has_group = |service: &str, lifetime: &str| {
                    report["groups"].as_array().unwrap().iter().any(|group| {
                        group["service"] == service
                            && group["lifetime"] == lifetime
                            && (lifetime == "long" || group["opens_per_s"].as_f64() > Some(5.0))
                            && process.is_none_or(|pid| group["pid"] == pid)
                    })
                };
                let has_both =
                    has_group("[fd00:2::2]:3306", "short") && has_group("[fd00:2::2]:6379", "long");
                if has_both { Ok(()) } else { Err(format!("{report:#}")) }
            });
        }
    });
}

#[test]
fn a_servers_time_wait_uses_no_port_but_can_fill_its_table() {
    lab(|lab| {
        lab.server.sysctl("net.ipv4.ip_local_port_range", "40000 40019");
        lab.server.sysctl("net.ipv4.tcp_max_tw_buckets", "40");
        let at = SocketAddr::from((lab.server.v4, 3306));
        let listener = lab.server.listen(at, 16);
        let _load = lab.client.every(10, move || {
            let mut client = TcpStream::connect(at).unwrap();
            drop(listener.accept());
            assert_eq!(client.read(&mut [0]).unwrap(), 0);
        });
        wait_until("an overflow", || lab.server.counter("TcpExtTCPTimeWaitOverflow") > 0);
        await_finding(&lab.server, "doctor", "time-wait-overflow", &json!({"local": at}));
        assert_eq!(lab.server.json("portcalc")["destinations"], json!([]));
    });
}
