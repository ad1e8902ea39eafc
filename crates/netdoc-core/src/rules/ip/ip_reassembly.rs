use crate::detect::prelude::*;
use crate::evidence::snapshot::Snapshot;

pub(crate) static RULE: Rule = Rule {
    cause: "Some IP fragments do not arrive, so their datagrams are lost.",
    fires_when: "ReasmFails rises, or the number of incomplete datagrams grows. An incomplete \
                 datagram waits 30 seconds before it counts as a failure.",
    remedy: "Keep datagrams under the MTU, or let all fragments through the firewall, not only \
             the first.",
    detectors: &[&on(Host, on_host)],
    also_in: &[Command::Drops],
    caused_by: &[(RuleId::SoftnetBacklog, enough_to_explain)],
    explains: &[Claim::Reasons("FRAG_* IpInDiscards")],
    ..Rule::DEFAULT
};

struct LostFragments {
    is_now: bool,
    /// None if only the waiting datagrams show it.
    verdict: Option<Verdict>,
}

impl Fault for LostFragments {
    fn harm(&self) -> Harm {
        self.verdict.map_or(Harm::Hurts, Verdict::loss)
    }

    fn title(&self) -> String {
        let what = if self.is_now {
            "do not arrive, so their datagrams are lost"
        } else {
            "have not arrived"
        };
        format!("some IP fragments {what}")
    }

    fn fixes(&self) -> Vec<Text> {
        lines![
            "Keep datagrams under the path's MTU (for DNS, an EDNS size of 1232), or use TCP",
            "Look for a firewall or load balancer that drops all fragments after the first. Only \
             the first fragment has the port numbers"
        ]
    }
}

fn on_host(window: &Window) -> Known<Option<Finding>> {
    const FAILURES: [&str; 2] = ["IpReasmFails", "Ip6ReasmFails"];
    /// A few datagrams may be half-way through arriving at any moment.
    const FEWEST_WAITING: u64 = 3;
    let failures = window.sum(&FAILURES)?;
    let waiting = |host: &Snapshot| {
        host.level("FRAG.inuse").unwrap_or(0) + host.level("FRAG6.inuse").unwrap_or(0)
    };
    let incomplete = window.reading(waiting(&window.now), |earlier| Some(waiting(earlier)));
    // A failure is counted only after a timeout of 30 s. The waiting datagrams show it at once.
    let is_growing =
        incomplete.total >= FEWEST_WAITING && (1..incomplete.total).contains(&incomplete.rise());
    let datagrams = window.traffic(&["IpReasmOKs", "Ip6ReasmOKs"]).plus(failures);
    let finding =
        match judge(failures, datagrams, Tolerance { past_share: 0.001, ..Tolerance::NONE }) {
            verdict @ Some(it) if it.is_active() || !is_growing => {
                it.finding(&LostFragments { is_now: it.is_active(), verdict })
            }
            _ if is_growing
                || incomplete.total >= 3 * FEWEST_WAITING && !incomplete.is_rising() =>
            {
                let finding = LostFragments { is_now: is_growing, verdict: None }
                    .seen(is_growing.then_some(true));
                let is_quiet = !is_growing && incomplete.delta.is_some();
                // A datagram that still waits began to arrive a short time ago.
                if is_quiet { finding.only_earlier(Duration::ZERO) } else { finding }
            }
            _ => return Ok(None),
        };
    let limit = window.now.sysctl::<u64>("net.ipv4.ipfrag_high_thresh").ok();
    let full = limit
        .filter(|&limit| window.now.level("FRAG.memory").is_ok_and(|used| used * 10 >= limit * 9));
    let finding = finding
        .evidence_if(incomplete.total > 0, incomplete.describe("datagrams waiting for a fragment"))
        .evidence(counter_lines(window, &FAILURES))
        .evidence(full.map(show::bytes).map(|limit| {
            format!(
                "the waiting fragments fill the memory limit ipfrag_high_thresh ({limit}), so the \
             kernel also refuses datagrams whose fragments all arrive"
            )
        }));
    Ok(Some(finding))
}
