//! What `check --client` and `doctor` say on a server whose ufw, fail2ban or firewalld keeps a
//! client out.

use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use nix::sys::signal::Signal;

use super::*;
use crate::lab::traffic::Load;
use crate::lab::wait_for;

const SERVICE: &str = "10.0.2.2:2222";
const SERVICE_V6: &str = "[fd00:2::2]:2222";

fn keep_trying(client: &Host) -> Load {
    let to: SocketAddr = SERVICE.parse().unwrap();
    client.every(50, move || drop(TcpStream::connect_timeout(&to, Duration::from_millis(20))))
}

/// It has more flows than a sample keeps, and more packets in each than the client has.
fn scan(lab: &Lab) -> Load {
    let (socket, to) = (lab.router.udp(([0; 4], 0)), lab.server.v4);
    lab.router.every(20, move || (3000..3250).for_each(|port| _ = socket.send_to(b"?", (to, port))))
}

/// Waits for a report that names the client, and checks that the firewall's findings are only info.
#[track_caller]
fn names_client(server: &Host, command: &str) -> Vec<Advice> {
    let found = wait_for("the dropped client", || {
        let report = server.json(&format!("{command} --interval 500ms"));
        let found = report["findings"].as_array().unwrap().clone();
        let is_named =
            |it: &Value| it["title"].as_str().unwrap().contains("10.0.1.2 for TCP port 2222");
        if found.iter().any(is_named) { Ok(found) } else { Err(format!("{report:#}")) }
    });
    assert!(found.iter().all(|finding| finding["severity"] == "info"), "{found:#?}");
    found.into_iter().filter(|finding| finding["id"] == "firewall-drop").map(Advice).collect()
}

#[test]
#[ignore = "needs root on the host, and ufw"]
fn a_client_that_ufw_denies_or_limits_is_named_among_the_packets_of_a_scanner() {
    lab(|lab @ Lab { client, server, .. }| {
        let _listener = server.listen(([0_u16; 8], 2222), 64);
        server.ufw();
        server.shell("ufw deny from fd00:1::2; ufw limit 2222/tcp");
        server.stops(client, SERVICE_V6, "firewall-drop").mentions("source fd00:1::2");
        // ufw rejects the sixth connection within 30 seconds.
        for _ in 0..5 {
            server.accepts(client, SERVICE);
        }
        let advice = server.stops(client, SERVICE, "firewall-drop");
        advice.mentions("because of a rate limit").mentions("6 or more hits within 30s");

        let _scanning = scan(lab);
        let mut watch = server.start("doctor --watch --interval 200ms --for 1m");
        watch.await_line("from 10.0.2.1 for UDP");
        let _trying = keep_trying(client);
        watch.await_line("from 10.0.1.2 for TCP");
        watch.stop(Signal::SIGINT).expect(0);
        let [limited, scanned] = names_client(server, "doctor").try_into().ok().unwrap();
        let limited = limited.mentions("because of a rate limit").mentions("in the recent list");
        assert_eq!(limited.0["subjects"][0]["peer"], "10.0.1.2:0");
        assert_eq!(
            limited.quoted("should get through"),
            ["netdoc check 10.0.2.2:2222 --client 10.0.1.2"]
        );
        scanned.mentions("from 10.0.2.1 to 10.0.2.2, UDP port 3").never_says("10.0.1.2");
    });
}

#[test]
#[ignore = "needs root on the host, and fail2ban"]
fn a_ban_by_fail2ban_is_named() {
    lab(|Lab { client, server, .. }| {
        let _listener = server.listen(([0; 4], 2222), 64);
        let actions = [("tables", "iptables-multiport"), ("sets", "nftables-multiport")];
        server.fail2ban(&actions.map(|(jail, action)| (jail, action, 2222)));
        for (jail, _) in actions {
            server.accepts(client, SERVICE);
            server.tool(&format!("fail2ban-client set {jail} banip 10.0.1.2"));
            let is_banned = || server.shell("nft list ruleset; iptables-save").contains("10.0.1.2");
            crate::lab::wait_until("the ban", is_banned);
            server
                .stops(client, SERVICE, "firewall-drop")
                .mentions("a ban by fail2ban")
                .mentions(jail);
            let trying = keep_trying(client);
            let command = if jail == "sets" { "drops" } else { "doctor" };
            let [banned] = names_client(server, command).try_into().ok().unwrap();
            drop(trying);
            banned.mentions("a ban by fail2ban").mentions(jail).run(server, "unbanip");
            crate::lab::wait_until("the end of the ban", || !is_banned());
        }
    });
}

#[test]
#[ignore = "needs root on the host, and firewalld"]
fn the_zone_of_firewalld_that_a_client_is_in_is_named() {
    lab(|Lab { client, router, server }| {
        let _listener = server.listen(([0_u16; 8], 2222), 64);
        server.firewalld(&[
            ("zones/public.xml", r#"<zone><port port="2222" protocol="tcp"/></zone>"#),
            ("zones/guests.xml", r#"<zone><source address="10.0.1.0/24"/></zone>"#),
        ]);
        server.accepts(client, SERVICE_V6);
        let neighbour = server.json(&format!("check {SERVICE} --client 10.0.2.1"));
        assert_eq!(neighbour["accepted"], true, "{neighbour:#}");
        router.connect((server.v4, 2222));
        server
            .stops(client, SERVICE, "firewall-drop")
            .mentions("guests")
            .mentions("source 10.0.1.0/24");
        let _trying = keep_trying(client);
        let verdict = "The firewall keeps 10.0.1.2 from the service at 10.0.2.2:2222";
        server.netdoc("doctor").expect(0).says(verdict);
        let [outside] = names_client(server, "doctor").try_into().ok().unwrap();
        outside.mentions("guests").mentions("source 10.0.1.0/24");
    });
}
