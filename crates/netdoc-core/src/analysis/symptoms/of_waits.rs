//! Requests that are only late: in a queue, or unread at their server.

use crate::analysis::speed::path_queues::standing_queues;
use crate::analysis::speed::stalls::stalls;
use crate::evidence::events::Times;
use crate::evidence::firewall::TCP;
use crate::evidence::window::Window;
use crate::finding::{Harm, Subject, Symptom, SymptomKind};

pub(super) fn find(window: &Window) -> Vec<Symptom> {
    let symptom = |kind, count, service, owner, longest_wait| Symptom {
        subject: Subject::service(service, owner),
        service: Some(service),
        protocol: Some(TCP),
        harm: Harm::Hurts,
        longest_wait,
        ..Symptom::new(kind, count)
    };
    let (stalls, mut all) = (stalls(window), Vec::new());
    for stall in stalls.values().flatten() {
        let count = stall.connections.into();
        let times = stall.began_at.and_then(|first_at| {
            Some(Times { count, first_at, last_at: first_at.checked_add(stall.waited)? })
        });
        let unread =
            symptom(SymptomKind::Unread, count, stall.service, stall.owner(), stall.waited);
        all.push(Symptom { times, ..unread });
    }
    for queue in standing_queues(window) {
        for waiting in &queue.waiting {
            let (count, owner) = (waiting.sockets.len() as u64, waiting.sockets[0].owner.as_ref());
            let mut queued =
                symptom(SymptomKind::Queued, count, waiting.service, owner, queue.delay);
            queued.subject.interface = queue.here.map(|here| here.qdisc.dev.clone());
            all.push(Symptom { of: Some(count.max(waiting.of.into())), ..queued });
        }
    }
    all
}
