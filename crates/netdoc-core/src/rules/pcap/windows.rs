//! Transfers in a capture that move a fixed amount of data in each round trip, for `window-limit`.

use crate::analysis::pcap::{Ceiling, Facts, Side};
use crate::analysis::speed::FAST_BYTES_PER_S;
use crate::detect::prelude::*;

struct Limited<'a> {
    found: &'a ServiceIncidents<'a>,
    /// The receiver whose window is full, or else the sender.
    side: Side,
    is_window_full: bool,
    ceiling: Ceiling,
}

impl Fault for Limited<'_> {
    fn harm(&self) -> Harm {
        Harm::hurts_if(self.is_window_full && (self.ceiling.bytes_per_s as f64) < FAST_BYTES_PER_S)
    }

    fn title(&self) -> String {
        let (who, rate) = (self.found.who(self.side), show::bandwidth(self.ceiling.bytes_per_s));
        if self.is_window_full {
            format!("the receive window of {who} limits a transfer to {rate}")
        } else {
            let bytes = show::bytes(self.ceiling.bytes);
            format!("{who} keeps only {bytes} in flight, which limits a transfer to {rate}")
        }
    }

    fn fixes(&self) -> Vec<Text> {
        let (option, sysctl) = if self.is_window_full {
            ("SO_RCVBUF", "net.ipv4.tcp_rmem")
        } else {
            ("SO_SNDBUF", "net.ipv4.tcp_wmem")
        };
        lines![text!(
            "If the {} sets {option}, remove that, so that the kernel can grow the buffer. \
             Otherwise raise the last value of {sysctl} there. {} on that host shows which applies \
             during a transfer",
            self.side.name(),
            look!(OtherHost, "netdoc doctor")
        )]
    }
}

pub(crate) fn in_pcap(found: &ServiceIncidents<'_>) -> Option<Finding> {
    let (Kind::WindowLimit(side) | Kind::FlightLimit(side)) = found.kind else { return None };
    let Facts::Ceiling(ceiling) = found.incidents.facts? else { return None };
    let is_window_full = found.kind == Kind::WindowLimit(side);
    let finding = found
        .finding(&Limited { found, side, is_window_full, ceiling })
        .evidence(format!(
            "{} in each round trip of {} is {}",
            show::bytes(ceiling.bytes),
            show::duration(ceiling.rtt),
            show::bandwidth(ceiling.bytes_per_s)
        ))
        .evidence_if(
            is_window_full && ceiling.is_scale_derived,
            "the capture has no handshake, so netdoc derived the window scale from the data in flight",
        )
        .evidence_if(
            !is_window_full,
            "the receive window has room, the path is idle and nothing is lost. The capture cannot \
             tell whether the send buffer, the congestion control or the program sets that amount",
        );
    Some(finding)
}
