use std::collections::BTreeSet;
use std::io::Write;
use std::net::{IpAddr, Ipv6Addr, SocketAddr, TcpStream};
use std::time::Duration;

use serde_json::{Value, json};
use socket2::{SockRef, TcpKeepalive};

use crate::lab::traffic::connection;
use crate::lab::{Host, Run, lab, wait_until};

pub(crate) fn sockets(host: &Host, arguments: &str) -> Vec<Value> {
    host.json(arguments)["sockets"].as_array().unwrap().clone()
}

pub(crate) fn row_of(host: &Host, arguments: &str, stream: &TcpStream) -> Value {
    let (local, peer) = (json!(stream.local_addr().unwrap()), json!(stream.peer_addr().unwrap()));
    sockets(host, arguments)
        .into_iter()
        .find(|row| row["local"] == local && row["peer"] == peer)
        .unwrap()
}

pub(crate) fn keep_alive(stream: &TcpStream, idle_s: u64) {
    SockRef::from(stream)
        .set_tcp_keepalive(&TcpKeepalive::new().with_time(Duration::from_secs(idle_s)))
        .unwrap();
}

#[test]
fn the_listing_agrees_with_ss() {
    lab(|lab| {
        let mut held = Vec::new();
        for address in lab.server.addresses() {
            let (mut unread, server, listener) = connection(lab, (address, 80));
            unread.write_all(&[0; 777]).unwrap();
            let (half_closed, closer, _) = connection(lab, (address, 81));
            let (client, first_to_close, _) = connection(lab, (address, 82));
            drop((closer, first_to_close, client));
            held.push((unread, server, half_closed, lab.client.connect((address, 80)), listener));
        }
        let from_ss = |host: &Host| -> BTreeSet<String> {
            let row = |line: &str| {
                line.to_lowercase()
                    .replace("estab ", "established ")
                    .split_whitespace()
                    .collect::<Vec<_>>()
                    .join(" ")
            };
            host.tool("ss -Htan")
                .lines()
                .map(|line| row(line).replace("0.0.0.0:*", "null").replace("[::]:*", "null"))
                .collect()
        };
        wait_until("the closes", || {
            from_ss(&lab.server)
                .iter()
                .filter(|row| {
                    row.starts_with("time-wait")
                        || row.starts_with("fin-wait-2")
                        || row.contains(" 777 ")
                })
                .count()
                == 6
        });
        wait_until("the acks", || {
            from_ss(&lab.client).iter().all(|row| row.split(' ').nth(2) == Some("0"))
        });
        for host in [&lab.client, &lab.server] {
            let row = |row: &Value| {
                let queues = if row["state"] == "listen" {
                    ["accept_queue", "backlog"]
                } else {
                    ["recv_q_bytes", "send_q_bytes"]
                };
                ["state", queues[0], queues[1], "local", "peer"]
                    .map(|field| row[field].to_string().replace('"', ""))
                    .join(" ")
            };
            let ours: BTreeSet<String> = sockets(host, "conns").iter().map(row).collect();
            assert!(ours.len() >= 6);
            assert_eq!(ours, from_ss(host));
        }
    });
}

#[test]
fn keepalive_is_on_off_or_unknown() {
    lab(|lab| {
        let (on, off, _listener) = connection(lab, (lab.server.v6, 80));
        keep_alive(&on, 600);
        let row = row_of(&lab.client, "keepalive", &on);
        assert_eq!(
            (&row["keepalive"], &row["timer"], &row["pid"]),
            (&"on".into(), &"keepalive".into(), &1.into())
        );
        assert!(row["timer_s"].as_f64().unwrap() <= 600.0 && row["idle_s"].is_number(), "{row}");
        assert_eq!(row_of(&lab.server, "keepalive", &off)["keepalive"], "off");

        // Data in flight hides the keepalive timer.
        lab.router.ip("link set to-server down");
        (&on).write_all(b"anyone there?").unwrap();
        let row = row_of(&lab.client, "keepalive --no-events", &on);
        assert_eq!((&row["keepalive"], &row["send_q_bytes"]), (&"unknown".into(), &13.into()));
    });
}

#[test]
fn a_dual_stack_socket_shows_plain_ipv4_addresses() {
    lab(|lab| {
        let listener = lab.server.listen((Ipv6Addr::UNSPECIFIED, 80), 5);
        let client = lab.client.connect((lab.server.v4, 80));
        let _server = listener.accept().unwrap();
        let rows = sockets(&lab.server, "conns");
        assert!(rows.iter().any(|row| row["local"] == "10.0.2.2:80"
            && row["peer"] == json!(client.local_addr().unwrap())));
        let listening = rows.iter().find(|row| row["state"] == "listen").unwrap();
        assert_eq!((&listening["backlog"], &listening["recv_q_bytes"]), (&5.into(), &Value::Null));
    });
}

#[test]
fn a_process_name_stays_text() {
    lab(|lab| {
        let at = SocketAddr::new(IpAddr::from([0; 4]), 53);
        let holder = lab.server.holder("a\x1b[2J\n\u{9b}b", vec![lab.server.udp(at)], None);
        let run = lab.server.netdoc("conns -u -p --json");
        let row = &run.json()["sockets"][0];
        assert_eq!(
            (&row["process"], &row["pid"]),
            (&"a\x1b[2J\n\u{9b}b".into(), &holder.id().into())
        );
        let table = lab.server.netdoc("conns -u -p").says(r"a\u{1b}[2J\n\u{9b}b");
        assert!(!(table.stdout + &run.stdout).contains(['\x1b', '\u{9b}']));
    });
}

#[test]
fn a_narrow_terminal_loses_no_column() {
    lab(|lab| {
        let (client, _server, _listener) = connection(lab, (lab.server.v6, 8080));
        keep_alive(&client, 7200);
        let mut command = lab.client.command(env!("CARGO_BIN_EXE_netdoc"), "conns -p");
        command.env("COLUMNS", "80");
        let run = Run::of(command).says("[fd00:2::2]:8080").says("on (2h)").says("[1]");
        assert!(run.stdout.lines().all(|line| line.len() <= 80), "{}", run.stdout);
    });
}

#[test]
fn filters_agree_with_ss() {
    lab(|lab| {
        let dual_stack = lab.server.listen((Ipv6Addr::UNSPECIFIED, 443), 5);
        let mut held = vec![(
            lab.client.connect((lab.server.v4, 443)),
            dual_stack.accept().unwrap().0,
            dual_stack,
        )];
        for address in lab.server.addresses() {
            held.extend([80, 8005, 9000].map(|port| connection(lab, (address, port))));
        }
        let _from_the_router = lab.router.connect((lab.server.v4, 80));
        let client_port = held[1].0.local_addr().unwrap().port();
        for (ours, theirs, count) in [
            ("--state listen", "state listening".into(), 7),
            ("--port 80,8000-8010", "( sport = 80 or sport >= 8000 and sport <= 8010 )".into(), 9),
            (
                &format!("--port {client_port} --peer 10.0.1.2 --state estab") as &str,
                format!("dport = {client_port} and dst 10.0.1.2"),
                1,
            ),
            ("--peer 10.0.1.0/24", "dst 10.0.1.0/24".into(), 4),
            (
                "--peer 10.0.2.1,fd00::/16 --port 80,443",
                "( dst 10.0.2.1 or dst fd00::/16 ) and ( sport = 80 or sport = 443 )".into(),
                2,
            ),
        ] {
            let by_ss = lab.server.tool(&format!("ss -Htan {theirs}")).lines().count();
            assert_eq!(sockets(&lab.server, &format!("conns {ours}")).len(), by_ss, "{ours}");
            assert!(by_ss >= count, "{theirs}");
        }
    });
}

#[test]
fn sockets_are_sorted_grouped_and_picked_by_process() {
    lab(|lab| {
        let mut held = Vec::new();
        for (port, bytes) in [(80, 10), (81, 3000), (82, 200)] {
            let (mut client, server, listener) = connection(lab, (lab.server.v4, port));
            client.write_all(&vec![0; bytes]).unwrap();
            wait_until("the data", || server.peek(&mut [0; 4000]).unwrap() == bytes);
            held.push((
                client,
                lab.server.holder(&format!("app{port}"), vec![server], None),
                listener,
            ));
        }
        let queues = |arguments| {
            json!(
                sockets(&lab.server, arguments)
                    .iter()
                    .map(|row| &row["recv_q_bytes"])
                    .collect::<Vec<_>>()
            )
        };
        assert_eq!(queues("conns --top 2"), json!([3000, 200]));
        assert_eq!(queues("conns --sort local --state established"), json!([10, 3000, 200]));
        assert_eq!(queues(&format!("conns --pid {}", held[2].1.id())), json!([200]));
        lab.server.netdoc("conns --pid 999999").expect(2).says("process 999999");

        let groups = |host: &Host, by: &str| {
            let report = host.json(&format!("conns --group-by {by}"));
            json!(
                report["groups"]
                    .as_array()
                    .unwrap()
                    .iter()
                    .map(|group| [&group["key"], &group["count"]])
                    .collect::<Vec<_>>()
            )
        };
        assert_eq!(groups(&lab.server, "state"), json!([["established", 3], ["listen", 3]]));
        assert_eq!(groups(&lab.client, "port"), json!([["80", 1], ["81", 1], ["82", 1]]));
        assert_eq!(groups(&lab.client, "peer"), json!([["10.0.2.2", 3]]));
        assert_eq!(
            groups(&lab.server, "process --state established --top 1"),
            json!([["app80", 1]])
        );
    });
}

#[test]
fn the_details_agree_with_ss() {
    lab(|lab| {
        let (mut client, _server, _listener) = connection(lab, (lab.server.v4, 80));
        client.write_all(&[0; 5000]).unwrap();
        wait_until("the ack", || row_of(&lab.client, "conns", &client)["send_q_bytes"] == 0);
        let (row, ss) = (row_of(&lab.client, "conns -i", &client), lab.client.tool("ss -tnim"));
        for (field, before) in [
            ("cwnd_segments", " cwnd:"),
            ("mss_bytes", " mss:"),
            ("recv_buffer_bytes", ",rb"),
            ("send_buffer_bytes", ",tb"),
            ("drops", ",d"),
        ] {
            assert!(ss.contains(&format!("{before}{}", row[field])), "{field}: {row} {ss}");
        }
        std::fs::write("/run/ss.txt", ss).unwrap();
        let pasted = row_of(&lab.client, "conns -i --from /run/ss.txt", &client);
        assert!(
            row["congestion_control"].is_string()
                && row["delivery_rate_bytes_per_s"].as_u64() > Some(0),
            "{row}"
        );
        assert_eq!(pasted["congestion_control"], row["congestion_control"]);
        lab.client.netdoc("conns -i").says("CWND");
    });
}

#[test]
fn resends_to_a_silent_peer_do_not_end_its_idle_time() {
    lab(|lab| {
        let (mut client, _server, _listener) = connection(lab, (lab.server.v4, 80));
        lab.router.ip("route add blackhole 10.0.2.2/32");
        let since = std::time::Instant::now();
        client.write_all(b"x").unwrap();
        wait_until("resends", || lab.client.counter("TcpRetransSegs") >= 3);
        let silent_s = since.elapsed().as_secs_f64();
        let row = row_of(&lab.client, "conns", &client);
        assert!(row["idle_s"].as_f64() > Some(silent_s - 0.05), "{row} after {silent_s}");
    });
}

#[test]
fn a_connection_with_a_heartbeat_is_not_told_that_it_would_die() {
    lab(|lab| {
        let (mut beating, server, _listener) = connection(lab, (lab.server.v4, 80));
        let _reading = lab.server.keep_reading(server, 100, 0);
        let _heartbeat = lab.client.every(100, move || beating.write_all(b"x").unwrap());
        let check = "keepalive --idle-timeout 10m";
        wait_until("the heartbeat to be seen", || {
            lab.client.json(check)["groups"][0]["kept_alive_by_traffic"] == 1
        });
        lab.client.netdoc(&format!("{check} --fail-on info")).expect(0).says("only if busy");
        let _silent = connection(lab, (lab.server.v4, 81));
        lab.client.netdoc(check).says("1 connection would not survive");
    });
}
