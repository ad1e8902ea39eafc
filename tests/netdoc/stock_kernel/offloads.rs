//! Both engines impair packets as they are on the wire, and not whole GSO or GRO buffers.

use std::process::Command;
use std::time::Duration;

use nix::sys::socket::{setsockopt, sockopt};

use crate::lab::traffic::connection;
use crate::lab::{Host, lab, wait_until};

const PORT: u16 = 9000;
const BUFFERS: u16 = 20;
const PACKETS_IN_BUFFER: u16 = 40;
const PACKET_BYTES: usize = 1400;

fn packet(number: u16) -> Vec<u8> {
    number.to_be_bytes().repeat(PACKET_BYTES / 2)
}

/// The numbers of the packets that arrived intact, in the order of their arrival.
fn arrivals(from: &Host, to: &Host, all_arrive: bool) -> Vec<u16> {
    let (sender, receiver) = (from.udp((from.v4, 0)), to.udp((to.v4, PORT)));
    setsockopt(&receiver, sockopt::RcvBufForce, &(8 << 20)).unwrap();
    setsockopt(&sender, sockopt::SndBufForce, &(8 << 20)).unwrap();
    setsockopt(&sender, sockopt::UdpGsoSegment, &i32::try_from(PACKET_BYTES).unwrap()).unwrap();
    receiver.set_read_timeout(Some(Duration::from_millis(20))).unwrap();
    let send = |bytes: &[u8]| sender.send_to(bytes, (to.v4, PORT)).unwrap();
    let (mut numbers, mut bytes) = (Vec::new(), [0; PACKET_BYTES]);
    for first in (0..BUFFERS).map(|buffer| buffer * PACKETS_IN_BUFFER) {
        let end = first + PACKETS_IN_BUFFER;
        send(&(first..end).map(packet).collect::<Vec<_>>().concat());
        // Where packets may be missing, a short one marks the end of the buffer.
        wait_until("the buffer", || {
            if !all_arrive {
                send(&end.to_be_bytes());
            }
            while let Ok(length) = receiver.recv(&mut bytes) {
                let number = u16::from_be_bytes([bytes[0], bytes[1]]);
                numbers.extend((bytes[..length] == packet(number)).then_some(number));
                if if all_arrive {
                    numbers.len() == usize::from(end)
                } else {
                    length == 2 && number == end
                } {
                    return true;
                }
            }
            false
        });
    }
    numbers
}

/// How many packets of each buffer were missing, came twice or overtook another.
fn affected(arrivals: &[u16]) -> Vec<usize> {
    let mut is_affected = vec![true; usize::from(BUFFERS * PACKETS_IN_BUFFER)];
    for (at, &number) in arrivals.iter().enumerate() {
        is_affected[usize::from(number)] =
            arrivals[..at].contains(&number) || arrivals[at..].iter().any(|&later| later < number);
    }
    let count = |buffer: &[bool]| buffer.iter().filter(|&&it| it).count();
    is_affected.chunks(PACKETS_IN_BUFFER.into()).map(count).collect()
}

#[test]
#[ignore = "needs the stock kernel"]
fn both_engines_impair_single_packets_of_a_buffer() {
    // The userspace engine needs it to duplicate inbound packets, and nothing loads it here.
    super::require_emulated_machine();
    assert!(Command::new("modprobe").arg("tun").status().unwrap().success());
    lab(|lab| {
        let (client, server) = (&lab.client, &lab.server);
        // A veth pair hands a buffer over whole, so an inbound one looks as if GRO had made it.
        for engine in ["kernel", "userspace"] {
            client.json(&format!(
                "netem add --engine {engine} --delay 1ms --proto udp --direction both"
            ));
            // 30% of 800 is 240, with a standard deviation of 13. The kernel engine may corrupt
            // the Ethernet header, and those packets arrive intact.
            for (effect, expected) in [
                ("--delay 0 --loss 30%", 170..310),
                ("--loss 0 --duplicate 30%", 170..310),
                ("--duplicate 0 --corrupt 30%", 90..310),
                ("--corrupt 0 --delay 30ms --reorder 30%", 160..310),
            ] {
                client.json(&format!("netem change {effect}"));
                for (way, from, to) in [("out", client, server), ("in", server, client)] {
                    let counts = affected(&arrivals(from, to, effect.contains("reorder")));
                    let total: usize = counts.iter().sum();
                    let in_part = counts.iter().filter(|count| (1..30).contains(*count)).count();
                    println!("{engine} {way} {effect}: {total} packets, {counts:?}");
                    assert!(expected.contains(&total) && in_part >= 17);
                }
            }
            client.json("netem del");
        }
        // netem alone loses whole buffers, which shows that they reach the client's qdiscs unsplit.
        for (host, dev, from, to) in
            [(client, "eth0", client, server), (&lab.router, "to-client", server, client)]
        {
            host.tool(&format!("tc qdisc add dev {dev} root netem loss 30%"));
            let counts = affected(&arrivals(from, to, false));
            assert!(counts.iter().all(|count| [0, 40].contains(count)), "{counts:?}");
        }
    });
}

#[test]
#[ignore = "needs the stock kernel"]
fn tcp_loses_the_share_that_was_asked_for() {
    lab(|lab| {
        let (client, server, _listener) = connection(lab, (lab.server.v4, 5201));
        lab.client.json("netem add --engine kernel --loss 3%");
        let counters = || {
            let shown = lab.client.json("netem show");
            ["sent_packets", "dropped_packets"]
                .map(|it| shown["impairments"][0][it].as_f64().unwrap())
        };
        let loads = (lab.server.keep_reading(server, 1 << 20, 0), lab.client.keep_writing(client));
        wait_until("3,000 packets", || counters()[0] > 3000.0);
        // The tbf qdisc counts netem's drops too, but it is no shaper.
        let said = lab.client.netdoc("doctor --interval 300ms").says("eth0 adds 3% loss").stdout;
        assert!(!said.contains("tbf"), "{said}");
        drop(loads);
        let [sent, dropped] = counters();
        assert!((0.015..0.045).contains(&(dropped / (sent + dropped))), "{dropped} of {sent}");

        lab.client.ip("link set eth0 mtu 9000");
        lab.client.netdoc("netem show").says("the MTU of eth0 was raised");
    });
}
