//! Requests and responses in a capture that wait in a standing queue, for `queue-delay`.

use crate::analysis::pcap::{Facts, Queue};
use crate::detect::prelude::*;

/// A busy service always has a few clients on a congested link.
const USUAL_SHARE: f64 = 0.01;
const FEWEST_MESSAGES: u64 = 3;

struct Delay<'a> {
    found: &'a ServiceIncidents<'a>,

    queue: Queue,
    median: Duration,
}

impl Fault for Delay<'_> {
    fn harm(&self) -> Harm {
        let (delayed, all) = (self.found.incidents.count, self.found.service.timed_messages);
        Harm::hurts_if(delayed >= FEWEST_MESSAGES && delayed as f64 >= USUAL_SHARE * all as f64)
    }

    fn title(&self) -> String {
        format!(
            "a queue between the capture point and {} adds {} to the round trips of {}",
            self.queue.host,
            show::duration(self.median),
            self.found.server()
        )
    }

    fn fixes(&self) -> Vec<Text> {
        let host = self.queue.host;
        lines![
            match self.queue.filler {
                Some(filler) => format!(
                    "Limit the transfer from {} to {}, so that the queue stays empty",
                    filler.from,
                    show::bandwidth(filler.bytes_per_s / 5 * 4)
                ),
                None => "Capture without a filter, to see which traffic fills the link".into(),
            },
            text!(
                "Find the queue while it stands. {} on the host that sends most shows one there, and {} \
                 the hop at which the delay begins. There, use fq_codel or cake, or shorten the queue",
                look!(OtherHost, "netdoc doctor"),
                look!(Examined, "netdoc path {}", host)
            )
        ]
    }
}

pub(crate) fn in_pcap(found: &ServiceIncidents<'_>) -> Option<Finding> {
    let Kind::QueueDelay(side) = found.kind else { return None };
    let Facts::Queue(queue) = found.incidents.facts? else { return None };
    let waits = found.service.queue_waits[side as usize].spread()?;
    let [lowest, usual, most] = [Duration::ZERO, waits.median, waits.max]
        .map(|wait| show::duration(queue.lowest_rtt + wait));
    let filler = match queue.filler {
        Some(filler) => format!(
            "a transfer from {} to {} runs at {} through the same queue, and probably fills it",
            filler.from,
            filler.to,
            show::bandwidth(filler.bytes_per_s)
        ),
        None => "no TCP transfer in the capture fills the queue, and a change to a longer route \
                 would look the same"
            .into(),
    };
    let finding = found
        .finding(&Delay { found, queue, median: waits.median })
        .evidence(format!(
            "the round trip to the {} rose from {lowest} to {usual}, and at most {most}, for {}",
            side.name(),
            show::plural(found.incidents.count, "message")
        ))
        .evidence(filler);
    Some(finding)
}
