use crate::analysis::path::Trouble;
use crate::detect::paths::subjects;
use crate::detect::prelude::*;
use crate::evidence::check::Ending;
use crate::evidence::path::Node;

pub(crate) static RULE: Rule = Rule {
    cause: "Routers pass the packets to each other until their TTL runs out.",
    fires_when: "Probes meet the same router at three or more hops, or a router reports that the \
                 TTL of an ordinary packet ran out.",
    remedy: "Correct the route on one of those routers.",
    detectors: &[
        &on(Connect, in_connect),
        &on(given::<Path>(), in_path),
        &on(PastedPaths, in_path),
    ],
    ..Rule::DEFAULT
};

struct Loop {
    host: Option<String>,
    routers: Vec<String>,
}

impl Fault for Loop {
    fn harm(&self) -> Harm {
        Harm::Blocks
    }

    fn title(&self) -> String {
        let host = self.host.as_deref().unwrap_or("the destination");
        format!(
            "packets to {host} are caught in a routing loop through {}",
            show::list(&self.routers)
        )
    }

    fn fixes(&self) -> Vec<Text> {
        lines![text!(
            "Compare {} on those routers. Usually one has lost its route to that network, and \
             sends the packets back by its default route",
            look!(OtherHost, "ip route get {}", Words::or_blank(self.host.as_ref(), "HOST"))
        )]
    }
}

fn in_connect(failed: &FailedConnect<'_>) -> Option<Finding> {
    let ConnectCause::Loop(routers) = &failed.cause else { return None };
    let reporter = if let Ending::Icmp(error) = &failed.attempt.ending { error.from } else { None };
    let routers = if routers.is_empty() { reporter.as_slice() } else { routers };
    let hops = failed.attempt.investigation.hops.iter().take(8);
    let hops: Vec<String> = hops.map(|hop| hop.map_or("*".into(), |hop| hop.to_string())).collect();
    let (host, names) = (failed.to().ip().to_string(), routers.iter().map(ToString::to_string));
    let finding = failed
        .finding(&Loop { host: Some(host), routers: names.collect() })
        .evidence_if(!hops.is_empty(), format!("the first hops are {}", hops.join(", ")));
    Some(finding.subjects(routers.iter().map(|router| Subject::peer((*router, 0).into()))))
}

fn in_path(path: &Path) -> Option<Finding> {
    let Trouble::Loop(routers) = path.fault()? else { return None };
    let first = path.hops.iter().find(|hop| hop.nodes.first() == routers.first())?;
    let host = path.target_node().map(Node::word);
    let finding = path
        .finding(&Loop { host, routers: routers.iter().map(Node::word).collect() })
        .evidence(format!("from hop {} on, the same routers answer repeatedly", first.ttl));
    Some(finding.subjects(subjects(&routers)))
}
