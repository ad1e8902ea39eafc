//! Transfers in a capture that move a fixed amount of data in each round trip, for `window-limit`.

use crate::analysis::pcap::{Ceiling, Facts, Side};
use crate::analysis::speed::FAST_BYTES_PER_S;
use crate::detect::prelude::*;

struct Limited<'a> {
    found: &'a ServiceIncidents<'a>,
    /// The receiver whose window is full, or else the sender.
    side: Side,
    ceiling: Ceiling,
}

impl Fault for Limited<'_> {
    fn harm(&self) -> Harm {
        let is_slow = (self.ceiling.bytes_per_s as f64) < FAST_BYTES_PER_S;
        Harm::hurts_if(is_slow && self.found.kind == Kind::WindowLimit(self.side))
    }

    fn title(&self) -> String {
        let (who, rate) = (self.found.who(self.side), show::bandwidth(self.ceiling.bytes_per_s));
        match self.found.kind {
            Kind::WindowLimit(_) => {
                format!("the receive window of {who} limits a transfer to {rate}")
            }
            Kind::FullWindow(_) => {
                format!("the receive window of {who} is full, and may limit a transfer to {rate}")
            }
            _ => {
                let bytes = show::bytes(self.ceiling.bytes);
                format!("{who} keeps only {bytes} in flight, which limits a transfer to {rate}")
            }
        }
    }

    fn fixes(&self) -> Vec<Text> {
        let (option, sysctl) = match self.found.kind {
            Kind::FlightLimit(_) => ("SO_SNDBUF", "net.ipv4.tcp_wmem"),
            _ => ("SO_RCVBUF", "net.ipv4.tcp_rmem"),
        };
        let compare = matches!(self.found.kind, Kind::FullWindow(_)).then(|| {
            text!(
                "Run {} on the client while nothing is transferred. If the round trip is still \
                 about {}, the window is the limit. If it is much shorter, the link is",
                look!(OtherHost, "netdoc ping {}", self.found.server().ip()),
                show::duration(self.ceiling.rtt)
            )
        });
        lines![
            compare,
            text!(
                "If the {} sets {option}, remove that, so that the kernel can grow the buffer. \
                 Otherwise raise the last value of {sysctl} there. {} on that host shows which \
                 applies during a transfer",
                self.side.name(),
                look!(OtherHost, "netdoc doctor")
            )
        ]
    }
}

pub(crate) fn in_pcap(found: &ServiceIncidents<'_>) -> Option<Finding> {
    let (side, doubt) = match found.kind {
        Kind::WindowLimit(side) => (side, None),
        Kind::FullWindow(side) => (
            side,
            Some(
                "the data flows evenly and the capture has no handshake, so it cannot tell whether \
             that round trip is the path's own, or a queue in front of a full link",
            ),
        ),
        Kind::FlightLimit(side) => (
            side,
            Some(
                "the receive window has room, the path is idle and nothing is lost. The capture cannot \
             tell whether the send buffer, the congestion control or the program sets that amount",
            ),
        ),
        _ => return None,
    };
    let Facts::Ceiling(ceiling) = found.incidents.facts? else { return None };
    let finding = found
        .finding(&Limited { found, side, ceiling })
        .evidence(format!(
            "{} in each round trip of {} is {}",
            show::bytes(ceiling.bytes),
            show::duration(ceiling.rtt),
            show::bandwidth(ceiling.bytes_per_s)
        ))
        .evidence_if(
            ceiling.is_scale_derived && found.kind == Kind::WindowLimit(side),
            "the capture has no handshake, so netdoc derived the window scale from the data in flight",
        );
    Some(finding.evidence(doubt))
}
