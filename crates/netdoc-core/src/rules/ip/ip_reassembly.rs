use crate::rules::prelude::*;
use crate::rules::side_effects::enough_to_explain;

pub(crate) static RULE: Rule = Rule {
    cause: "Fragments go missing, so their datagrams are lost.",
    fires_when: "ReasmFails rises, or incomplete datagrams pile up in the half minute before \
                 they time out.",
    remedy: "Keep datagrams under the MTU, or let later fragments through the firewall.",
    detectors: &[Detector::Host(&[Command::Drops], on_host)],
    caused_by: &[(RuleId::SoftnetBacklog, enough_to_explain)],
    ..Rule::DEFAULT
};

fn on_host(window: &Window) -> Known<Vec<Finding>> {
    const FAILURES: [&str; 2] = ["IpReasmFails", "Ip6ReasmFails"];
    /// A few datagrams may be half-way through arriving at any moment.
    const FEWEST_WAITING: u64 = 3;
    let failures = window.sum(&FAILURES)?;
    let waiting = |host: &crate::evidence::snapshot::Snapshot| {
        host.level("FRAG.inuse").unwrap_or(0) + host.level("FRAG6.inuse").unwrap_or(0)
    };
    let incomplete = window.reading(waiting(&window.now), |earlier| Some(waiting(earlier)));
    // A failure is counted only when it times out, half a minute later; the pile shows it at once.
    let piling_up = incomplete.total >= FEWEST_WAITING
        && incomplete.is_rising()
        && incomplete.total > incomplete.rise();
    let datagrams = window.traffic(&["IpReasmOKs", "Ip6ReasmOKs"]).plus(failures);
    let (present, past) =
        ("fragments go missing, so their datagrams are lost", "fragments have gone missing");
    let finding =
        match judge(failures, datagrams, Tolerance { past_share: 0.001, ..Tolerance::NONE }) {
            Some(verdict) if verdict.active == Some(true) || !piling_up => {
                verdict.finding(present, past)
            }
            _ if piling_up => Finding::new(Severity::Warning, Some(true), present),
            _ if incomplete.total >= 3 * FEWEST_WAITING && !incomplete.is_rising() => {
                Finding::new(Severity::Warning, incomplete.delta.map(|_| false), past)
            }
            _ => return Ok(Vec::new()),
        };
    let limit = window.now.sysctl::<u64>("net.ipv4.ipfrag_high_thresh").ok();
    let full = limit
        .filter(|&limit| window.now.level("FRAG.memory").is_ok_and(|used| used * 10 >= limit * 9));
    let finding = finding
        .evidence(
            (incomplete.total > 0).then(|| incomplete.describe("datagrams waiting for a fragment")),
        )
        .evidence_lines(counter_lines(window, &FAILURES))
        .evidence(full.map(|limit| {
            format!(
                "they fill ipfrag_high_thresh ({}), so whole ones are refused too",
                show::bytes(limit)
            )
        }))
        .fix("Keep datagrams under the path's MTU (for DNS, an EDNS size of 1232), or use TCP")
        .fix(
            "Look for a firewall or balancer that drops fragments after the first, which carry no \
             port",
        );
    Ok(vec![finding])
}
