use std::time::Duration;

use crate::analysis::pcap::{Kind, Pattern};
use crate::rules::pcap_incidents::ServiceIncidents;
use crate::rules::prelude::*;

pub(crate) static RULE: Rule = Rule {
    cause: "A few responses take far longer than the rest.",
    fires_when: "The capture has at least 20 responses, and some take more than 100 ms and ten \
                 times the median to begin. It is a warning if the slow responses take a quarter \
                 of the total response time, and either there are several of them or one takes \
                 half a second.",
    remedy: "Look in the server for what happens at those moments: garbage collection, a lock, a \
             disk flush or a slow kind of request.",
    detectors: &[Detector::Pcap(in_pcap)],
    ..Rule::DEFAULT
};

/// Fewer responses do not give a reliable median.
const FEWEST_RESPONSES: u64 = 20;
const TIMES_THE_MEDIAN: u32 = 10;
const SHARE_THAT_MATTERS: f64 = 0.25;
/// Longer than one resend that the capture did not see.
const LONG_STALL: Duration = Duration::from_millis(500);

fn in_pcap(found: &ServiceIncidents<'_>) -> Option<Finding> {
    let (Kind::SlowResponse, service) = (found.kind, found.service) else { return None };
    let (all, usual, slow) =
        (service.responses.count(), service.responses.spread()?, service.slow_responses.spread()?);
    let least = slow.min.max(usual.median * TIMES_THE_MEDIAN);
    let count = service.slow_responses.count_from(least);
    if all < FEWEST_RESPONSES || count == 0 || service.pattern() != Some(Pattern::Requests) {
        return None;
    }
    let in_slow_ones_s = if least == slow.min {
        found.incidents.lasted.as_secs_f64()
    } else {
        (least * u32::try_from(count - 1).ok()? + slow.max).as_secs_f64()
    };
    let share = in_slow_ones_s / (usual.average.as_secs_f64() * all as f64);
    let title = format!(
        "{} usually answers in {}, but took up to {} for {} of {} requests",
        found.server(),
        show::duration(usual.median),
        show::duration(slow.max),
        show::count(count),
        show::count(all)
    );
    let finding = found
        .finding(share >= SHARE_THAT_MATTERS && (count > 1 || slow.max >= LONG_STALL), title)
        .evidence(format!(
            "those slow responses take at least {} of the total response time",
            show::share(share.min(1.0))
        ))
        .evidence((service.retransmits > 0).then(|| {
            "the capture also has retransmissions, and a response that was lost before it \
             reached the capture point would look slow too"
                .to_owned()
        }));
    Some(finding.fix(
        "Unless those are long polls or heavier requests, look in the server for garbage \
         collection, a lock or a disk flush at those moments",
    ))
}
