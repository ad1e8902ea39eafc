use std::net::IpAddr;

use crate::analysis::path::{BadFlows, Fault, Loss, NOTICEABLE_LOSS, likely_shares};
use crate::evidence::excerpts::PingResult;
use crate::evidence::path::{Hop, Node, Path, Protocol, Tally};
use crate::rules::path_words::{hop_words, in_pasted_paths, subjects};
use crate::rules::prelude::*;

pub(crate) static RULE: Rule = Rule {
    cause: "The path to a host loses packets.",
    fires_when: "At least 1% of the probes to the destination are lost, in a path trace or a \
                 pasted ping log, or the ping log shows an outage. It is a warning if two or more \
                 probes are lost. Loss at a router counts only if it continues to the \
                 destination.",
    remedy: "Find the hop where the loss begins.",
    detectors: &[
        Detector::Path(in_path),
        Detector::Pasted(&[], |window| in_pasted_paths(window, in_path)),
        Detector::Pasted(&[], in_ping_log),
    ],
    ..Rule::DEFAULT
};

fn in_ping_log(window: &Window) -> Option<Vec<Finding>> {
    let pings = Some(&window.now.excerpts.pings).filter(|pings| !pings.is_empty())?;
    Some(pings.iter().filter_map(judge_ping).collect())
}

fn judge_ping(ping: &PingResult) -> Option<Finding> {
    let PingResult { target, sent, lost, outages, error, is_error_local } = ping;
    let share = *lost as f64 / *sent.max(&1) as f64;
    if share < NOTICEABLE_LOSS && *outages == 0 {
        return None;
    }
    let (title, fix) = match (is_error_local, lost == sent) {
        (true, _) => (
            format!("this host could not send its pings to {target}"),
            text!(
                "The pings never reached the network, so look for the cause on this host: {}",
                look!(Examined, "netdoc doctor")
            ),
        ),
        (_, true) => (
            format!("{target} answered no ping"),
            text!(
                "The host is down, the path is broken, or a firewall drops ICMP. {} probes a TCP port \
             instead of using ICMP",
                look!(Examined, "netdoc ping --tcp <PORT> {}", target)
            ),
        ),
        _ => (
            format!("the path to {target} has lost {} of its pings", show::share(share)),
            text!(
                "{} shows when the pings were lost. {} finds the hop where the loss begins",
                look!(ItsHost, "netdoc ping --from <FILE>"),
                look!(Examined, "netdoc path {}", target)
            ),
        ),
    };
    let severity = if *lost > 1 && !is_error_local { Severity::Warning } else { Severity::Info };
    let finding = Finding::new(severity, None, title)
        .evidence(format!(
            "{} of {} got no reply",
            show::count(*lost),
            show::plural(*sent, "probe")
        ))
        .evidence((*outages > 0 && lost < sent).then(|| {
            format!(
                "the log has {} in which two or more probes in a row were lost",
                show::plural(*outages, "outage")
            )
        }))
        .evidence(error.as_ref().map(|error| format!("the last error was: {error}")))
        .subjects(target.parse::<IpAddr>().map(|address| Subject::peer((address, 0).into())));
    Some(finding.fix(fix))
}

fn in_path(path: &Path) -> Option<Finding> {
    match path.fault()? {
        Fault::Unanswered(last) => Some(unanswered(path, last)),
        Fault::SomeFlows(bad) => Some(on_some_flows(path, &bad)),
        Fault::Loss(loss) => Some(on_all_flows(path, &loss)),
        Fault::Loop(_) | Fault::Rejected(_) => None,
    }
}

fn lost_words(tally: Tally) -> String {
    let share = show::share(tally.lost_share().unwrap_or_default());
    format!("{} of {} ({share})", show::count(tally.lost), show::plural(tally.sent, "probe"))
}

fn unanswered(path: &Path, last: Option<&Hop>) -> Finding {
    let (target, argument) = (path.target_words(), path.target_argument());
    let title = match last {
        Some(last) => {
            format!("{target} does not answer, and the last hop that does is {}", hop_words(last))
        }
        None => format!("neither {target} nor any router on the way answers"),
    };
    if let Some(last) = last.filter(|last| path.hops.last() == Some(last)) {
        let title = format!("the probes end at {}, before they reach {target}", hop_words(last));
        return path
            .finding(Severity::Info, title)
            .fix("Allow more hops with -m, or let the trace run for longer");
    }
    // Most firewalls drop UDP to a closed port, and many services ignore what they do not understand.
    let severity =
        if path.protocol == Some(Protocol::Udp) { Severity::Info } else { Severity::Warning };
    let finding =
        path.finding(severity, title).subjects(subjects(last.iter().flat_map(|last| &last.nodes)));
    if path.protocol == Some(Protocol::Tcp) {
        return finding
            .evidence(
                "the host is down, the path or the return path is broken, or a firewall drops \
                 packets for this port. netdoc also misses an answer that takes more than 0.95 s"
                    .to_owned(),
            )
            .fix(
                "Check the firewall and the routes on that hop, on the next hop and on the \
                 server. Check security groups too",
            );
    }
    finding
        .evidence(
            "the host is down, the path is broken, or a firewall drops only this kind of probe \
             while the service works"
                .to_owned(),
        )
        .fix(text!(
            "Probe the port of the service, which firewalls let through: {}",
            look!(Examined, "netdoc path --tcp <PORT> {}", argument)
        ))
}

fn on_some_flows(path: &Path, bad: &BadFlows<'_>) -> Finding {
    let (target, ttl) = (path.target_words(), bad.hop.ttl);
    let before = path.answering().into_iter().rfind(|hop| hop.ttl < ttl);
    let last_shared_hop = before.map_or("this host".into(), hop_words);
    let good = bad.hop.nodes.iter().filter(|node| node.address != bad.router).map(Node::word);
    let (title, fix) = match bad.router {
        Some(router) => (
            format!(
                "one of the equal-cost paths to {target} loses packets: the one through {router} \
                 (hop {ttl})"
            ),
            format!(
                "Check {router} and its links. Until it is repaired, take it out of the route on \
                 {last_shared_hop}"
            ),
        ),
        None => (
            format!(
                "some connections to {target} lose their packets after {last_shared_hop}, and \
                 others work"
            ),
            format!(
                "One of several equal-cost paths or bonded links is probably down. Check the \
                 next hops of the route on {last_shared_hop}"
            ),
        ),
    };
    let culprit = bad.router.map(|router| Subject::peer((router, 0).into()));
    path.finding(Severity::Warning, title)
        .evidence(format!(
            "{} of the {} test flows (each has its own source port) lost {}",
            bad.count,
            path.flows.len(),
            lost_words(bad.theirs)
        ))
        .evidence(format!(
            "the flows through {} lost {}",
            show::list(&good.take(4).collect::<Vec<_>>()),
            lost_words(bad.others)
        ))
        .evidence(
            "a connection stays on one path, so some connections fail and others do not".to_owned(),
        )
        .subjects(culprit)
        .subjects(subjects(
            before.filter(|_| bad.router.is_none()).iter().flat_map(|hop| &hop.nodes),
        ))
        .fix(fix)
}

fn on_all_flows(path: &Path, loss: &Loss<'_>) -> Finding {
    let Loss { at_destination, begins, within } = *loss;
    let target = path.target_words();
    let is_only_at_end =
        path.destination() == Some(begins.to) && path.protocol != Some(Protocol::Tcp);
    // Another tool does not say when it sent each probe, and other programs can use up a limit too.
    let may_be_limit = path.is_answered_by_errors
        && (path.tool.is_some() || is_only_at_end && begins.to.within_limit.is_some());
    let severity =
        if at_destination.lost > 1 && !may_be_limit { Severity::Warning } else { Severity::Info };
    let title = if at_destination.lost == 1 {
        format!("one probe to {target} was lost, which is too few for a conclusion")
    } else {
        let verb = if within.is_some() { "probably begins" } else { "begins" };
        format!("packets to {target} are lost, and the loss {verb} {}", path.stretch_words(begins))
    };
    let (least, most) = likely_shares(at_destination);
    let more_probes = text!(
        "Send more probes for a more certain result: {}",
        look!(Examined, "netdoc path -c 100 -i 1.1s {}", path.target_argument())
    );
    let finding = path.finding(severity, title).evidence(format!(
        "the destination did not answer {}, so the true loss rate is probably between {} and {}",
        lost_words(at_destination),
        show::share(least),
        show::share(most)
    ));
    if at_destination.lost == 1 {
        return finding.fix(more_probes);
    }
    let skipped = begins.to.ttl - begins.from.map_or(0, |from| from.ttl) - 1;
    let is_vague = path
        .answering()
        .iter()
        .any(|hop| hop.ttl < begins.to.ttl && hop.ttl + skipped >= begins.to.ttl);
    let has_members = begins.from.into_iter().chain([begins.to]).any(|hop| hop.nodes.len() > 1);
    let place = if begins.from.is_none() && skipped == 0 {
        text!(
            "Check the sender's own link: {} there shows errors and full queues",
            look!(Examined, "netdoc drops")
        )
    } else {
        "Check the links between those hops for errors and full queues. If they are not yours, \
         send this report to their operator"
            .into()
    };
    finding
        .evidence(within.map(|range| {
            format!(
                "with only this many probes, the loss could begin anywhere {}",
                path.stretch_words(range)
            )
        }))
        .evidence((skipped > 0).then(|| {
            "the results from the routers between those two hops do not locate the loss more \
             exactly"
                .to_owned()
        }))
        .evidence_lines((is_only_at_end || may_be_limit).then(|| {
            text!(
                "{target} may only be rate-limiting its answers. Use {} to rule that out",
                look!(Examined, "netdoc path --tcp <PORT> {}", path.target_argument())
            )
        }))
        .evidence(
            (path.destination() == Some(begins.to) && path.protocol == Some(Protocol::Tcp)).then(
                || {
                    format!(
                        "a full listen queue on {target}, or a limit on new connections, would \
                         give the same result"
                    )
                },
            ),
        )
        .evidence(
            "the loss may also be on the return path, which cannot be seen from this end"
                .to_owned(),
        )
        .subjects(begins.subjects())
        .fix(place)
        .fix_if(
            has_members && path.protocol != Some(Protocol::Udp),
            text!(
                "Several routers answer at one hop, and perhaps only one of them loses packets. {} \
             compares them",
                look!(Examined, "netdoc path --udp 33434 -c 100 {}", path.target_argument())
            ),
        )
        .fix(text!(
            "Run {} from {target} to this end too, to see the return path",
            look!(OtherHost, "netdoc path <HOST>")
        ))
        .fix_if(within.is_some() || is_vague, more_probes)
}
