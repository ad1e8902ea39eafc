use crate::rules::prelude::*;
use crate::rules::side_effects::enough_to_explain;

pub(crate) static RULE: Rule = Rule {
    cause: "Some IP fragments do not arrive, so their datagrams are lost.",
    fires_when: "ReasmFails rises, or the number of incomplete datagrams grows. An incomplete \
                 datagram waits 30 seconds before it counts as a failure.",
    remedy: "Keep datagrams under the MTU, or let all fragments through the firewall, not only \
             the first.",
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
    // A failure is counted only after a timeout of 30 s. The waiting datagrams show it at once.
    let is_growing = incomplete.total >= FEWEST_WAITING
        && incomplete.is_rising()
        && incomplete.total > incomplete.rise();
    let datagrams = window.traffic(&["IpReasmOKs", "Ip6ReasmOKs"]).plus(failures);
    let (present, past) = (
        "some IP fragments do not arrive, so their datagrams are lost",
        "some IP fragments have not arrived",
    );
    let finding =
        match judge(failures, datagrams, Tolerance { past_share: 0.001, ..Tolerance::NONE }) {
            Some(verdict) if verdict.active == Some(true) || !is_growing => {
                verdict.finding(present, past)
            }
            _ if is_growing => Finding::new(Severity::Warning, Some(true), present),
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
                "the waiting fragments fill the memory limit ipfrag_high_thresh ({}), so the \
                 kernel also refuses datagrams whose fragments all arrive",
                show::bytes(limit)
            )
        }))
        .fix("Keep datagrams under the path's MTU (for DNS, an EDNS size of 1232), or use TCP")
        .fix(
            "Look for a firewall or load balancer that drops all fragments after the first. Only \
             the first fragment has the port numbers",
        );
    Ok(vec![finding])
}
