use crate::analysis::pcap::Pattern;
use crate::detect::prelude::*;

pub(crate) static RULE: Rule = Rule {
    cause: "A few responses take far longer than the rest.",
    fires_when: "The capture has at least 20 responses, and some take more than 100 ms and ten \
                 times the median to begin. It is a warning if the slow responses take a quarter \
                 of the total response time, and either there are several of them or one takes \
                 half a second. Responses that look like long polls do not count toward a \
                 warning: most requests of their connection take the same time, of a second or more.",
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
    /// How many of the slow ones look like long polls.
    polls: u64,
    is_harmful: bool,
}

impl Fault for Tail {
    fn harm(&self) -> Harm {
        Harm::hurts_if(self.is_harmful)
    }

    fn title(&self) -> String {
        let [median, longest] = [self.median, self.longest].map(show::duration);
        let (server, [slow, all]) = (self.server, [self.slow, self.all].map(show::count));
        let polls = if self.polls == self.slow { ", which look like long polls" } else { "" };
        format!(
            "{server} usually answers in {median}, but took up to {longest} for {slow} of {all} requests{polls}"
        )
    }

    fn fixes(&self) -> Vec<Text> {
        if self.polls == self.slow {
            return lines![
                "This is harmless if those clients wait for events, as with BLPOP in Redis. If \
                 they do not, look in the server for a timeout of that length"
            ];
        }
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
    let (polls, in_polls) = Some(service.long_polls)
        .filter(|&(polls, time)| {
            (1..=slow).contains(&polls) && time.div_f64(polls as f64) >= least.mul_f64(0.9)
        })
        .unwrap_or_default();
    let (their_share, longest) = if polls == 0 {
        (share, tail.max)
    } else {
        let in_others = found.incidents.lasted.saturating_sub(in_polls);
        let total = usual.average.mul_f64(all as f64).saturating_sub(in_polls);
        (in_others.div_duration_f64(total), in_others)
    };
    let is_harmful = slow > polls
        && their_share >= SHARE_THAT_MATTERS
        && (slow - polls > 1 || longest >= LONG_STALL);
    let finding = found
        .finding(&Tail {
            server: found.server(),
            median: usual.median,
            longest: tail.max,
            slow,
            all,
            polls,
            is_harmful,
        })
        .evidence(format!(
            "those slow responses take at least {} of the total response time",
            show::share(share)
        ))
        .evidence_if(
            polls > 0,
            format!(
                "{} of them are on connections where most requests take the same time, as a long \
             poll does until its timeout",
                show::count(polls)
            ),
        );
    Some(finding.evidence_if(
        service.retransmits > 0,
        "the capture also has retransmissions, and a response that was lost before it reached the \
         capture point would look slow too",
    ))
}
