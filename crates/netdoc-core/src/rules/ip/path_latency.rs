use crate::analysis::path::typical;
use crate::evidence::path::Path;
use crate::rules::path_words::in_pasted_paths;
use crate::rules::prelude::*;

pub(crate) static RULE: Rule = Rule {
    cause: "One stretch of the path adds much of the round trip.",
    fires_when: "The round trip rises by 20 ms and a third of its total at one hop, and stays that high up to the destination. It is always info, because distance does the same.",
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
        "the round trip to {} rises by {} {}",
        path.target_words(),
        show::duration(rise),
        path.stretch_words(stretch)
    );
    let finding = path
        .finding(Severity::Info, title)
        .evidence(format!(
            "it stays that high up to the destination, where it is {}",
            show::duration(usual)
        ))
        .evidence(fastest.filter(|_| is_queue).map(|fastest| {
            format!(
                "the fastest probe took {}, so the rest is spent waiting and not travelling",
                show::duration(fastest)
            )
        }))
        .evidence(
            "the way back cannot be seen from this end, and the delay may be there".to_owned(),
        )
        .subjects(stretch.subjects());
    Some(finding.fix(if is_queue {
        "Look for a link there that is full. Less traffic, or a qdisc such as fq_codel, shortens its queue"
    } else {
        "Each 100 km of fibre adds 1 ms. If those hops are not that far apart, look for a detour or a link that is always full"
    }))
}
