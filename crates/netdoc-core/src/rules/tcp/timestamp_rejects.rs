use crate::detect::prelude::*;

pub(crate) static RULE: Rule = Rule {
    cause: "The kernel rejects packets because of their TCP timestamps (the PAWS check).",
    fires_when: "PAWSPassive or PAWSActive rises, or PAWSEstab reaches 5% of the segments \
                 received.",
    remedy: "Turn tcp_tw_recycle off. If the kernel has no such setting, look for a NAT that \
             reuses ports too soon.",
    detectors: &[&on(Host, on_host)],
    also_in: &[Command::Drops],
    explains: &[Claim::Reasons("TCP_RFC7323_*"), Claim::Anywhere(EFFECTS_OF_LOSS)],
    ..Rule::DEFAULT
};

const RECYCLE: &str = "net.ipv4.tcp_tw_recycle";

struct Rejects {
    verdict: Verdict,
    of_handshakes: bool,
    by_recycle: bool,
}

impl Fault for Rejects {
    fn harm(&self) -> Harm {
        if self.of_handshakes { self.verdict.loss() } else { self.verdict.disturbance() }
    }

    fn title(&self) -> String {
        let verb = self.verdict.tense("rejects", "has rejected");
        format!("the kernel {verb} TCP packets because of their timestamps")
    }

    fn fixes(&self) -> Vec<Text> {
        lines![if self.by_recycle {
            text!(
                "Turn off tcp_tw_recycle, which rejects clients that share an address behind NAT: {}",
                sysctl::set(RECYCLE, 0)
            )
        } else {
            "Look for a NAT or load balancer that reuses ports too soon, or rewrites TCP timestamps"
                .into()
        }]
    }
}

fn on_host(window: &Window) -> Known<Option<Finding>> {
    let names @ [passive, active, established] =
        ["TcpExtPAWSPassive", "TcpExtPAWSActive", "TcpExtPAWSEstab"];
    let rejects = window.sum(&[passive, active]).or_else(|missing| {
        window.counter(established).map(|_| Reading::default()).or(Err(missing))
    })?;
    let opens = window.traffic(&["TcpPassiveOpens", "TcpActiveOpens"]).plus(rejects);
    let in_handshakes =
        judge(rejects, opens, Tolerance { events: 2, past_share: 0.001, ..Tolerance::NONE });
    // On an open connection the cause is usually a reordered ACK, so the threshold is high.
    let high = Tolerance { events: 20, per_s: 10.0, share: 0.05, past_share: 0.05 };
    let on_open = judge(window.or_zero(established), window.traffic(&["TcpInSegs"]), high);
    let Some(verdict) = in_handshakes.or(on_open) else { return Ok(None) };
    let recycle = window.now.sysctl::<u8>(RECYCLE).ok();
    let by_recycle = recycle.map_or(window.or_zero(passive).total > 0, |value| value == 1);
    let finding = verdict
        .finding(&Rejects { verdict, of_handshakes: in_handshakes.is_some(), by_recycle })
        .evidence(counter_lines(window, &names));
    Ok(Some(finding.evidence(recycle.map(|value| format!("tcp_tw_recycle is {value}")))))
}
