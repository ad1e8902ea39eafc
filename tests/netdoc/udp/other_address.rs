//! Services that answer from another address or port than they were asked at.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::time::Duration;

use serde_json::{Value, json};

use crate::fixes::Advice;
use crate::lab::traffic::Load;
use crate::lab::{Lab, etc, lab};

const ID: &str = "reply-from-other-address";

/// For each family: the wildcard, the server's usual address, and a second one that the kernel does
/// not choose as a source.
fn second_addresses(lab: &Lab) -> [[IpAddr; 3]; 2] {
    lab.server
        .ip("addr add 10.0.2.3/24 dev eth0\naddr add fd00:2::3/64 dev eth0 nodad preferred_lft 0");
    [["0.0.0.0", "10.0.2.2", "10.0.2.3"], ["::", "fd00:2::2", "fd00:2::3"]]
        .map(|family| family.map(|address| address.parse().unwrap()))
}

fn serve(
    lab: &Lab,
    socket: UdpSocket,
    mut answer: impl FnMut(&UdpSocket, &mut [u8], SocketAddr) + Send + 'static,
) -> Load {
    socket.set_read_timeout(Some(Duration::from_millis(50))).unwrap();
    lab.server.every(0, move || {
        let mut buffer = [0; 2000];
        if let Ok((length, from)) = socket.recv_from(&mut buffer) {
            answer(&socket, &mut buffer[..length], from);
        }
    })
}

/// A DNS server that has every name, with the address 10.9.0.1.
fn dns_server(lab: &Lab, address: IpAddr) -> Load {
    serve(lab, lab.server.udp((address, 53)), |socket, query, from| {
        let is_a = query.ends_with(&[0, 1, 0, 1]);
        query[2..8].copy_from_slice(&[0x81, 0x80, 0, 1, 0, is_a.into()]);
        let record: &[u8] =
            if is_a { &[0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 9, 0, 4, 10, 9, 0, 1] } else { &[] };
        socket.send_to(&[query, record].concat(), from).unwrap();
    })
}

fn connected_client_gets_reply(lab: &Lab, to: SocketAddr, timeout: Duration) -> bool {
    let socket = lab.client.udp((if to.is_ipv4() { lab.client.v4 } else { lab.client.v6 }, 0));
    socket.connect(to).and_then(|()| socket.set_read_timeout(Some(timeout))).unwrap();
    socket.send(b"hello").and_then(|_| socket.recv(&mut [0; 9])).is_ok()
}

fn udp(lab: &Lab, arguments: &str, status: i32) -> Value {
    lab.client.unprivileged(&format!("udp --json {arguments}")).expect(status).json()
}

fn findings(report: &Value) -> Value {
    let all = report["findings"].as_array().unwrap();
    all.iter().map(|finding| json!([finding["id"], finding["severity"]])).collect()
}

#[test]
fn a_port_that_answers_from_another_address_is_not_open_until_it_is_bound() {
    lab(|lab| {
        for [any, usual, second] in second_addresses(lab) {
            let echo = lab.server.udp_echo((any, 7));
            assert!(!connected_client_gets_reply(lab, (second, 7).into(), Duration::from_secs(1)));
            for flags in ["", "--payload hello", "-c 5 --payload hello", "-c 5"] {
                let report = udp(lab, &format!("-W 2 {flags} {second} 7"), 1);
                let result = &report["results"][0];
                assert_eq!(findings(&report), json!([[ID, "critical"]]), "{report}");
                assert_eq!(result["state"], "other-address");
                assert_eq!(result["replied_from"], json!(SocketAddr::new(usual, 7)));
                if flags.starts_with("-c") {
                    assert_eq!([&result["received"], &result["other_address_replies"]], [0, 5]);
                }
                let advice = Advice(report["findings"][0].clone());
                advice.first_says(&format!("Bind the service to {second} and not to {any}"));
                advice.run(&lab.client, &format!("point the clients at {usual}"));
            }
            drop(echo);
            let _bound = lab.server.udp_echo((second, 7));
            assert!(connected_client_gets_reply(lab, (second, 7).into(), Duration::from_mins(1)));
            assert_eq!(findings(&udp(lab, &format!("-c 5 {second} 7"), 0)), json!([]));
        }
    });
}

#[test]
fn a_mix_of_sources_is_loss_and_an_extra_reply_is_not() {
    lab(|lab| {
        let [[_, usual, second], _] = second_addresses(lab);
        for (port, also_right) in [(7, false), (8, true)] {
            let (other, mut count) = (lab.server.udp((usual, port)), 0);
            let _server = serve(lab, lab.server.udp((second, port)), move |socket, bytes, from| {
                count += 1;
                if count % 2 == 1 {
                    other.send_to(bytes, from).unwrap();
                }
                if count % 2 == 0 || also_right {
                    socket.send_to(bytes, from).unwrap();
                }
            });
            let arguments = format!("-W 30 -c 10 --fail-on warning {second} {port}");
            let report = udp(lab, &arguments, (!also_right).into());
            let figures = ["state", "received", "other_address_replies"]
                .map(|field| &report["results"][0][field]);
            let expected = if also_right {
                json!([["open", 10, 0], []])
            } else {
                json!([["open", 5, 5], [[ID, "warning"]]])
            };
            assert_eq!(json!([figures, findings(&report)]), expected);
        }
    });
}

#[test]
fn another_port_is_a_fault_only_where_the_protocol_forbids_it() {
    lab(|lab| {
        for (port, status, expected) in
            [(69, 0, json!([])), (7, 0, json!([[ID, "info"]])), (123, 1, json!([[ID, "critical"]]))]
        {
            let other = lab.server.udp((lab.server.v4, 0));
            let _server =
                serve(lab, lab.server.udp((lab.server.v4, port)), move |_, bytes, from| {
                    other.send_to(bytes, from).unwrap();
                });
            assert_eq!(findings(&udp(lab, &format!("-W 2 10.0.2.2 {port}"), status)), expected);
        }
    });
}

#[test]
fn the_members_of_a_multicast_group_answer_from_their_own_addresses() {
    lab(|lab| {
        let _v4 = lab.router.udp_echo((Ipv4Addr::UNSPECIFIED, 7));
        let _v6 = lab.router.udp_echo((Ipv6Addr::UNSPECIFIED, 8));
        for target in ["224.0.0.1 7", "ff02::1 8"] {
            let run =
                lab.client.netdoc(&format!("udp --json -W 30 -c 3 --payload hi -I eth0 {target}"));
            let report = run.expect(0).json();
            assert_eq!(
                json!([report["results"][0]["received"], findings(&report)]),
                json!([3, []])
            );
        }
        lab.client.netdoc("udp 10.0.1.255 7").expect(1).says("broadcast");
    });
}

#[test]
fn a_dns_server_that_answers_from_another_address_is_named_and_both_fixes_work() {
    lab(|lab| {
        etc("nsswitch.conf", "hosts: files dns\n");
        let use_server = |address| {
            etc("resolv.conf", &format!("nameserver {address}\noptions timeout:1 attempts:1\n"))
        };
        let look_up = |status| lab.client.unprivileged("dns --json db.test.").expect(status).json();
        for [any, usual, second] in second_addresses(lab) {
            let server = dns_server(lab, any);
            use_server(second);
            let report = look_up(1);
            assert_eq!(findings(&report), json!([[ID, "critical"]]), "{report}");
            assert_eq!(report["servers"][0]["addresses"], json!([]));
            let advice = Advice(report["findings"][0].clone());
            advice.first_says(&format!("Bind the service to {second}"));
            advice.line(&format!("replace {second} with {usual} in /etc/resolv.conf"));
            lab.client.netdoc("check db.test.:80").expect(1).says(ID);

            use_server(usual);
            assert_eq!(findings(&look_up(0)), json!([]));
            drop(server);
            let _bound = dns_server(lab, second);
            use_server(second);
            assert_eq!(look_up(0)["system"]["addresses"], json!(["10.9.0.1"]));
        }
    });
}
