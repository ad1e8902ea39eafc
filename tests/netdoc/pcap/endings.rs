//! Connections that end with a reset or in silence, and whether anything was lost.

use super::failures::findings;
use super::run_on;
use super::script::{ACK, CLIENT, DATA, FIN, RST, SERVER};
use super::stories::nearby;

#[test]
fn a_reset_that_acknowledges_the_whole_response_is_harmless() {
    for (missing, expected) in [(0, "info connection-reset"), (300, "warning connection-reset")] {
        let mut script = nearby();
        script.exchanges(1, 1.0, 1.0);
        script.send(0.1, CLIENT, RST | ACK, 0).ack -= missing;
        assert_eq!(findings(&script), [expected]);
    }
}

#[test]
fn a_request_that_crosses_the_server_s_notice_is_lost_unless_the_client_left_first() {
    for notice_start in [[23, 3, 3, 0, 19], *b"421 T"] {
        for (unheard, expected) in [(0, "warning idle-close-race"), (24, "info connection-reset")] {
            let mut script = nearby();
            script.exchanges(3, 1.0, 1.0);
            script.send(0.1, CLIENT, ACK, 0);
            let request = *script.send(1000.0, CLIENT, DATA, 84);
            let notice = script.send(0.1, SERVER, DATA, 24);
            (notice.ack, notice.payload_start) = (request.seq, notice_start);
            script.send(0.1, CLIENT, FIN, 0).ack -= unheard;
            script.send(0.1, SERVER, FIN, 0).ack = request.seq;
            script.send(0.1, SERVER, RST, 0);
            assert_eq!(findings(&script), [expected]);
        }
    }
}

#[test]
fn silence_after_idle_time_points_to_a_nat_and_after_large_segments_to_the_mtu() {
    for (idle_ms, length) in [(3500.0, 15), (3500.0, 1448), (1.0, 15), (1.0, 1448)] {
        let mut script = nearby();
        script.exchanges(3, 1.0, 1.0);
        script.send(0.1, CLIENT, ACK, 0);
        let query = *script.send(idle_ms, CLIENT, DATA, length);
        for wait in [200.0, 400.0, 800.0, 1600.0] {
            script.again(wait, query);
        }
        assert_eq!(findings(&script), ["warning peer-not-acking"]);
        let report = run_on(&script.pcap(), &["--json"]).json().to_string();
        let has = ["idle for 3.5s", "keepalives", "netdoc mtu"].map(|it| report.contains(it));
        assert_eq!(has, [idle_ms > 1.0, idle_ms > 1.0, length > 15], "{report}");
    }
}
