use crate::analysis::pcap::Kind;
use crate::rules::pcap_incidents::ServiceIncidents;
use crate::rules::prelude::*;

pub(crate) static RULE: Rule = Rule {
    cause: "Connections end with a reset.",
    fires_when: "A reset comes before both FINs. It is a warning if a request or data was \
                 still waiting, and else info.",
    remedy: "Look in that side's log for a crash or a timeout. A TTL unlike its other \
             packets' points to a firewall or balancer.",
    detectors: &[Detector::Pcap(in_pcap)],
    ..Rule::DEFAULT
};

fn in_pcap(found: &ServiceIncidents<'_>) -> Option<Finding> {
    let (Kind::Reset(side) | Kind::IdleReset(side)) = found.kind else { return None };
    let reset = format!("{} reset {}", found.who(side), found.connections());
    Some(if found.kind == Kind::Reset(side) {
        found.finding(true, format!("{reset} with work still waiting")).fix(format!(
            "unless the {} abandons transfers on purpose, look in its log for a crash or a timeout",
            side.name()
        ))
    } else {
        found.finding(false, format!("{reset} with nothing waiting")).fix(
            "this is harmless if the program closes that way, as health checks do. After a long \
             quiet, it is an idle timeout",
        )
    })
}
