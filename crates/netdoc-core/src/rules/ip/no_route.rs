use crate::evidence::device::Link;
use crate::rules::prelude::*;

pub(crate) static RULE: Rule = Rule {
    cause: "Sends fail for lack of a route.",
    fires_when: "OutNoRoutes rises more than once a second. IPv6 is left out on a host that \
                 has only IPv4. \
                 Or a program logs that the network is unreachable.",
    remedy: "Add the default route, or bring its interface up.",
    detectors: &[
        Detector::Host(&[Command::Drops, Command::Load], on_host),
        Detector::Pasted(&[], in_program_log),
    ],
    ..Rule::DEFAULT
};

fn on_host(window: &Window) -> Known<Vec<Finding>> {
    window.counter("IpOutNoRoutes")?;
    let families = [
        ("IPv4", "IpOutNoRoutes", "IpOutRequests", "ip"),
        ("IPv6", "Ip6OutNoRoutes", "Ip6OutRequests", "ip -6"),
    ];
    let judge_family = |(family, failures, sent, ip): (&str, &str, &str, &str)| {
        let ipv6 = family == "IPv6";
        let has_default = |ipv6| {
            window
                .now
                .default_routes
                .as_ref()
                .ok()
                .map(|routes| routes.iter().any(|route| route.ipv6 == ipv6))
        };
        // On a host without IPv6, every program tries it first and falls back.
        if ipv6 && window.now.level("Ip6.addresses") == Ok(0) && has_default(false) == Some(true) {
            return None;
        }
        // A capture does not say whether it is such a host.
        let worst = if ipv6 && window.now.from_text { Severity::Info } else { Severity::Critical };
        let failed = window.counter(failures).ok()?;
        let verdict = judge(
            failed,
            window.traffic(&[sent]).plus(failed),
            Tolerance { worst, ..Tolerance::OCCASIONAL },
        )?;
        let down: Vec<&Link> = window
            .now
            .links
            .iter()
            .flatten()
            .filter(|link| !link.up && link.counters.get("tx_packets") > Some(&0))
            .collect();
        let missing = has_default(ipv6) == Some(false);
        let finding = verdict
            .finding(
                format!("{family} sends fail for lack of a route"),
                format!("{family} sends have failed for lack of a route"),
            )
            .evidence(failed.describe(failures))
            .evidence(missing.then(|| format!("the main table has no {family} default route")))
            .evidence_lines(down.iter().map(|link| {
                format!("{} has carried traffic but is down, which removes its routes", link.name)
            }))
            .subjects(down.iter().map(|link| Subject::interface(&link.name)))
            .fix_if(
                missing,
                format!("`{ip} route add default via GATEWAY`, or renew the DHCP lease"),
            )
            .fix_if(
                !missing,
                format!(
                    "Look for an unreachable route or a policy rule: `{ip} route get ADDRESS`, \
                     `{ip} rule`"
                ),
            );
        Some(finding)
    };
    Ok(families.into_iter().filter_map(judge_family).collect())
}

fn in_program_log(window: &Window) -> Option<Vec<Finding>> {
    let logged = program_errors(window, &[ProgramError::NetworkUnreachable])?;
    let (host, _) = logged.host_and_port();
    let is_ipv6 = host.contains(':');
    let title = format!("this host has had no route{}", logged.addresses_after("to"));
    Some(vec![logged.finding(if is_ipv6 { Severity::Info } else { Severity::Warning }, title, "'network is unreachable'").fix(format!("`ip route get {host}` confirms it. Add a default route, or bring up the interface that has it")).fix_if(is_ipv6, "If the host is not meant to have IPv6, this is harmless where the program then tries IPv4")])
}
