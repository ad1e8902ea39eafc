use crate::analysis::pcap::Kind;
use crate::rules::pcap_incidents::ServiceIncidents;
use crate::rules::prelude::*;

pub(crate) static RULE: Rule = Rule {
    cause: "Connections end with a reset.",
    fires_when: "A TCP reset (RST) comes before both sides have sent a FIN. It is a warning if a \
                 request or data was still pending, and otherwise info.",
    remedy: "Look for a crash or a timeout in the log of the side that sent the reset. If the \
             reset has a different TTL than that side's other packets, suspect a firewall or a \
             load balancer.",
    detectors: &[Detector::Pcap(in_pcap)],
    ..Rule::DEFAULT
};

fn in_pcap(found: &ServiceIncidents<'_>) -> Option<Finding> {
    let (Kind::Reset(side) | Kind::IdleReset(side)) = found.kind else { return None };
    let reset = format!("{} reset {}", found.who(side), found.connections());
    Some(if found.kind == Kind::Reset(side) {
        found.finding(true, format!("{reset} while a request or data was still pending")).fix(
            format!(
                "Unless the {} abandons transfers on purpose, look in its log for a crash or a \
                 timeout",
                side.name()
            ),
        )
    } else {
        found.finding(false, format!("{reset} while no request or data was pending")).fix(
            "This is harmless if the program always closes with a reset, as health checks do. A \
             reset after a long idle period means an idle timeout",
        )
    })
}
