use std::time::Duration;

use nix::sys::signal::Signal;

use super::probe;
use crate::lab::{Lab, Running, lab, wait_until};

fn listener(lab: &Lab, end: &str) -> Running {
    let mut listener = lab.server.start(&format!("udp --json --listen {end}"));
    listener.await_line("listening");
    listener
}

#[test]
fn it_answers_on_port_53_too_and_from_the_address_that_was_asked() {
    lab(|lab| {
        lab.server.ip("addr add 10.0.2.3/24 dev eth0\naddr add fd00:2::3/64 dev eth0 nodad");
        let listener = listener(lab, "53");
        for end in ["10.0.2.2:53", "10.0.2.3:53", "[fd00:2::2]:53", "[fd00:2::3]:53"] {
            let result = probe(lab, end);
            assert_eq!([&result["service"], &result["replied_from"]], ["netdoc", end]);
        }
        lab.server.netdoc("udp --listen 53").expect(2).says("the port is in use");
        lab.server.unprivileged("udp --listen 54").expect(2).says("needs root");
        let run = listener.stop(Signal::SIGTERM).expect(0);
        let first = &run.records("arrival")[0];
        assert!(
            first["source"].as_str().unwrap().starts_with("10.0.1.2:")
                && first["answered"] == false
        );
        assert_eq!(run.records("summary")[0]["received"], run.records("arrival").len());
    });
}

#[test]
fn it_answers_only_probes_and_with_no_more_than_it_got() {
    lab(|lab| {
        let _listener = listener(lab, "10.0.2.2:4789");
        let socket = lab.client.udp((lab.client.v4, 0));
        socket.set_read_timeout(Some(Duration::from_secs(20))).unwrap();
        let padded = |start: &[u8], length| [start, &vec![0; length - start.len()]].concat();
        let sent = [
            vec![],
            padded(b"hello", 50),
            padded(b"netdoc1?", 35),
            padded(b"netdoc1!", 60),
            padded(b"netdoc1?", 77),
        ];
        for datagram in sent {
            socket.send_to(&datagram, (lab.server.v4, 4789)).unwrap();
        }
        assert_eq!(socket.recv(&mut [0; 999]).unwrap(), 77);
    });
}

#[test]
#[ignore = "needs nftables"]
fn a_train_tells_loss_on_the_way_there_from_loss_on_the_way_back() {
    lab(|lab| {
        let _listener = listener(lab, "4789");
        // By the sequence number, which is the fifth word of the probe.
        lab.router.firewall("forward", "udp dport 4789 @th,192,32 10-19 drop");
        lab.router.firewall("forward", "udp sport 4789 @th,192,32 82-99 drop");
        for address in lab.server.addresses() {
            let result = probe(lab, &format!("-c 100 -i 1ms -s 1200 {address} 4789"));
            let figures = ["forward_loss_pct", "return_loss_pct", "loss_pct"]
                .map(|field| result[field].as_f64().unwrap());
            assert_eq!(figures, [10.0, 20.0, 28.0]);
            assert!(result["duplicates"] == 0 && result["jitter_ms"].is_number());
        }
    });
}

#[test]
fn against_a_plain_echo_the_direction_is_unknown() {
    lab(|lab| {
        let _echo = lab.server.udp_echo((lab.server.v4, 7));
        let result = probe(lab, "-c 20 -i 1ms 10.0.2.2 7");
        assert!(result["received"] == 20 && result["forward_loss_pct"].is_null(), "{result}");
    });
}

#[test]
fn a_port_that_closes_during_a_train_is_not_put_down_to_loss() {
    lab(|lab| {
        let mut listener = listener(lab, "4789");
        let train = lab.client.start("udp -c 6000 -i 10ms 10.0.2.2 4789");
        listener.await_line(r#""seq":5"#);
        listener.stop(Signal::SIGINT);
        wait_until("refusals", || lab.client.counter("IcmpInDestUnreachs") >= 3);
        train.stop(Signal::SIGINT).says("also got an error: port unreachable");
    });
}
