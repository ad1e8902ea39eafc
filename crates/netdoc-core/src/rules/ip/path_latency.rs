use crate::analysis::path::typical;
use crate::evidence::path::Path;
use crate::rules::path_words::in_pasted_paths;
use crate::rules::prelude::*;

pub(crate) static RULE: Rule = Rule {
    cause: "One part of the path adds a large share of the round-trip time.",
    fires_when: "At one hop, the round-trip time rises by at least 20 ms and by at least a third \
                 of its total, and it stays that high up to the destination. It is always info, \
                 because a long distance has the same effect.",
    remedy: "If the hops are not far apart, look for a full queue or a detour there.",
    detectors: &[
        Detector::Path(in_path),
        Detector::Pasted(&[], |window| in_pasted_paths(window, in_path)),
    ],
    ..Rule::DEFAULT
};

fn in_path(path: &Path) -> Option<Finding> {
    let ((stretch, rise), destination) = (path.delay()?, path.destination()?);
    let (usual, fastest) = (typical(destination)?, destination.rtt.min);
    let is_queue = fastest.is_some_and(|fastest| fastest + rise / 2 < usual);
    let title = format!(
        "the round-trip time to {} rises by {} {}",
        path.target_words(),
        show::duration(rise),
        path.stretch_words(stretch)
    );
    let finding = path
        .finding(Severity::Info, title)
        .evidence(format!(
            "all later hops have this delay too, and the round-trip time to the destination is {}",
            show::duration(usual)
        ))
        .evidence(fastest.filter(|_| is_queue).map(|fastest| {
            format!(
                "the fastest probe took {}, so the rest of the time is spent waiting in a queue, \
                 not covering distance",
                show::duration(fastest)
            )
        }))
        .evidence(
            "the delay may also be on the return path, which cannot be seen from this end"
                .to_owned(),
        )
        .subjects(stretch.subjects());
    Some(finding.fix(if is_queue {
        "Look for a saturated link between those hops. Less traffic, or a qdisc such as \
         fq_codel, shortens its queue"
    } else {
        "Each 100 km of fibre adds 1 ms. If those hops are not that far apart, look for a detour \
         or a link that is always saturated"
    }))
}
