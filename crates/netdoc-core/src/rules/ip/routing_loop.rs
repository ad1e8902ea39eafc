use crate::analysis::check::ConnectCause;
use crate::analysis::path::Fault;
use crate::evidence::check::Ending;
use crate::evidence::path::{Node, Path};
use crate::rules::failed_connect::FailedConnect;
use crate::rules::path_words::{in_pasted_paths, subjects};
use crate::rules::prelude::*;

pub(crate) static RULE: Rule = Rule {
    cause: "Routers pass the packets to each other until their TTL runs out.",
    fires_when: "Probes meet the same router at three or more hops, or a router reports that the \
                 TTL of an ordinary packet ran out.",
    remedy: "Correct the route on one of those routers.",
    detectors: &[
        Detector::Connect(in_connect),
        Detector::Path(in_path),
        Detector::Pasted(&[], |window| in_pasted_paths(window, in_path)),
    ],
    ..Rule::DEFAULT
};

fn in_connect(failed: &FailedConnect<'_>) -> Option<Finding> {
    let ConnectCause::Loop(routers) = &failed.cause else { return None };
    let host = failed.to().ip();
    let reporter = if let Ending::Icmp(error) = &failed.attempt.ending { error.from } else { None };
    let routers = if routers.is_empty() { Vec::from_iter(reporter) } else { routers.clone() };
    let names: Vec<String> = routers.iter().map(ToString::to_string).collect();
    let hops: Vec<String> = failed
        .attempt
        .investigation
        .hops
        .iter()
        .take(8)
        .map(|hop| hop.map_or("*".into(), |hop| hop.to_string()))
        .collect();
    let finding = failed
        .finding(title(&host.to_string(), &names))
        .evidence((!hops.is_empty()).then(|| format!("the first hops are {}", hops.join(", "))))
        .subjects(routers.iter().map(|router| Subject::peer((*router, 0).into())))
        .fix(fix(host.into()));
    Some(finding)
}

fn in_path(path: &Path) -> Option<Finding> {
    let Fault::Loop(routers) = path.fault()? else { return None };
    let names: Vec<String> = routers.iter().map(Node::word).collect();
    let first = path.hops.iter().find(|hop| hop.nodes.first() == routers.first())?;
    let finding = path
        .finding(Severity::Critical, title(&path.target_words(), &names))
        .evidence(format!("from hop {} on, the same routers answer repeatedly", first.ttl))
        .subjects(subjects(&routers));
    Some(finding.fix(fix(path.target_argument())))
}

fn title(host: &str, routers: &[String]) -> String {
    format!("packets to {host} are caught in a routing loop through {}", show::list(routers))
}

fn fix(host: Words) -> Text {
    text!(
        "Compare {} on those routers. Usually one has lost its route to that network, and \
             sends the packets back by its default route",
        look!(OtherHost, "ip route get {}", host)
    )
}
