//! Phrases that both the steps and the findings of a check use.

use crate::evidence::check::{Attempt, Ending, Response};
use crate::evidence::routing::Route;
use crate::util::units::show;

/// `via 10.0.1.1 on eth0, from 10.0.1.2`
pub(crate) fn route_words(route: &Route) -> String {
    if route.is_local {
        return "the address belongs to this host".into();
    }
    let parts = [
        Some(route.gateway.map_or(format!("directly on {}", route.interface), |gateway| {
            format!("via {gateway} on {}", route.interface)
        })),
        route.source.map(|source| format!("from {source}")),
        route.policy.as_ref().map(|policy| format!("in {policy}")),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}

/// `10.0.2.2:80: no answer in 3.5s`
pub(crate) fn ending_words(attempt: &Attempt) -> String {
    let what = match &attempt.ending {
        Ending::Connected { resent_syns: 0 } => return attempt.to.to_string(),
        Ending::Connected { resent_syns } => {
            format!("accepted after the SYN was resent {}", show::plural(*resent_syns, "time"))
        }
        Ending::Reset => "refused with a reset".into(),
        Ending::Icmp(error) => match error.from {
            Some(from) => format!("ICMP '{}' from {from}", error.words),
            None => format!("ICMP '{}'", error.words),
        },
        Ending::Silence => format!("no answer in {}", show::duration(attempt.took)),
        Ending::NeverSent => "the SYN did not leave this host".into(),
        Ending::NoRoute => "no route".into(),
        Ending::NoLocalPort => "no local port is free".into(),
        Ending::Forbidden => "this process may not connect".into(),
        Ending::Other(words) => words.clone(),
    };
    format!("{}: {what}", attempt.to)
}

/// `503 Service Unavailable`
pub(crate) fn status_words(response: &Response) -> String {
    format!("{} {}", response.status, response.reason).trim_end().to_owned()
}
