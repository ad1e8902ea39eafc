use crate::rules::prelude::*;

pub(crate) static RULE: Rule = Rule {
    cause: "The kernel rejects packets because of their TCP timestamps (the PAWS check).",
    fires_when: "PAWSPassive or PAWSActive rises, or PAWSEstab reaches 5% of the segments \
                 received.",
    remedy: "Turn tcp_tw_recycle off. If the kernel has no such setting, look for a NAT that \
             reuses ports too soon.",
    detectors: &[Detector::Host(&[Command::Drops], on_host)],
    ..Rule::DEFAULT
};

fn on_host(window: &Window) -> Known<Vec<Finding>> {
    const HANDSHAKES: [&str; 2] = ["TcpExtPAWSPassive", "TcpExtPAWSActive"];
    const ESTABLISHED: &str = "TcpExtPAWSEstab";
    let rejects = window.sum(&HANDSHAKES).or_else(|missing| {
        window.counter(ESTABLISHED).map(|_| Reading::default()).or(Err(missing))
    })?;
    let opens = window.traffic(&["TcpPassiveOpens", "TcpActiveOpens"]).plus(rejects);
    // On an open connection the cause is usually a reordered ACK, so the threshold is high.
    let on_open = Tolerance {
        events: 20,
        per_s: 10.0,
        share: 0.05,
        past_share: 0.05,
        worst: Severity::Warning,
    };
    let verdict =
        judge(rejects, opens, Tolerance { events: 2, past_share: 0.001, ..Tolerance::NONE })
            .or_else(|| {
                judge(window.or_zero(ESTABLISHED), window.traffic(&["TcpInSegs"]), on_open)
            });
    let Some(verdict) = verdict else { return Ok(Vec::new()) };
    let recycle = window.now.sysctl::<u8>("net.ipv4.tcp_tw_recycle").ok();
    let by_recycle = recycle.map_or(window.or_zero(HANDSHAKES[0]).total > 0, |value| value == 1);
    let finding = verdict
        .finding(
            "the kernel rejects TCP packets because of their timestamps",
            "the kernel has rejected TCP packets because of their timestamps",
        )
        .evidence_lines(counter_lines(window, &[HANDSHAKES[0], HANDSHAKES[1], ESTABLISHED]))
        .evidence(recycle.map(|value| format!("tcp_tw_recycle is {value}")))
        .fix(if by_recycle {
            text!("Turn off tcp_tw_recycle, which rejects clients that share an address behind NAT: {}", sysctl::set("net.ipv4.tcp_tw_recycle", 0))
        } else {
            "Look for a NAT or load balancer that reuses ports too soon, or rewrites TCP \
             timestamps".into()
        });
    Ok(vec![finding])
}
