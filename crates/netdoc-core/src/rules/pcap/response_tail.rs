use crate::analysis::pcap::Pattern;
use crate::detect::prelude::*;

pub(crate) static RULE: Rule = Rule {
    cause: "A few responses take far longer than the rest.",
    fires_when: "The capture has at least 20 responses, and some take more than 100 ms and ten \
                 times the median to begin. It is a warning if the slow responses take a quarter \
                 of the total response time, and either there are several of them or one takes \
                 half a second.",
    remedy: "Look in the server for what happens at those moments: garbage collection, a lock, a \
             disk flush or a slow kind of request.",
    detectors: &[&on(Pcap, in_pcap)],
    ..Rule::DEFAULT
};

/// Fewer responses do not give a reliable median.
const FEWEST_RESPONSES: u64 = 20;
const TIMES_THE_MEDIAN: u32 = 10;
const SHARE_THAT_MATTERS: f64 = 0.25;
/// Longer than one resend that the capture did not see.
const LONG_STALL: Duration = Duration::from_millis(500);

struct Tail {
    server: SocketAddr,
    median: Duration,
    longest: Duration,
    slow: u64,
    all: u64,
    /// Of the total response time.
    share: f64,
}

impl Fault for Tail {
    fn harm(&self) -> Harm {
        Harm::hurts_if(
            self.share >= SHARE_THAT_MATTERS && (self.slow > 1 || self.longest >= LONG_STALL),
        )
    }

    fn title(&self) -> String {
        let [median, longest] = [self.median, self.longest].map(show::duration);
        let (server, [slow, all]) = (self.server, [self.slow, self.all].map(show::count));
        format!(
            "{server} usually answers in {median}, but took up to {longest} for {slow} of {all} requests"
        )
    }

    fn fixes(&self) -> Vec<Text> {
        lines![
            "Unless those are long polls or heavier requests, look in the server for garbage \
             collection, a lock or a disk flush at those moments"
        ]
    }
}

fn in_pcap(found: &ServiceIncidents<'_>) -> Option<Finding> {
    let (Kind::SlowResponse, service) = (found.kind, found.service) else { return None };
    let (usual, tail) = (service.responses.spread()?, service.slow_responses.spread()?);
    let least = tail.min.max(usual.median * TIMES_THE_MEDIAN);
    let (all, slow) = (service.responses.count(), service.slow_responses.count_from(least));
    if all < FEWEST_RESPONSES || slow == 0 || service.pattern() != Some(Pattern::Requests) {
        return None;
    }
    let at_least = least * u32::try_from(slow - 1).ok()? + tail.max;
    let in_slow_ones = if least == tail.min { found.incidents.lasted } else { at_least };
    let share = (in_slow_ones.div_duration_f64(usual.average) / all as f64).min(1.0);
    let finding = found
        .finding(&Tail {
            server: found.server(),
            median: usual.median,
            longest: tail.max,
            slow,
            all,
            share,
        })
        .evidence(format!(
            "those slow responses take at least {} of the total response time",
            show::share(share)
        ));
    Some(finding.evidence_if(
        service.retransmits > 0,
        "the capture also has retransmissions, and a response that was lost before it reached the \
         capture point would look slow too",
    ))
}
