use crate::advice::ip_for;
use crate::analysis::check::ConnectCause;
use crate::analysis::check::Side;
use crate::evidence::device::Link;
use crate::evidence::routing::{LOCAL_TABLE, MAIN_TABLE, NoRoute, PolicyAction, RouteKind};
use crate::rules::failed_connect::FailedConnect;
use crate::rules::prelude::*;

pub(crate) static RULE: Rule = Rule {
    cause: "Packets cannot be sent, because there is no route to their destination.",
    fires_when: "OutNoRoutes rises more than once per second. IPv6 failures are ignored on a \
                 host that has only IPv4. It is also reported when a program logs 'network is \
                 unreachable', and when `netdoc check` finds that the kernel has no route for the \
                 connection.",
    remedy: "Add the default route, or bring its interface up.",
    detectors: &[
        Detector::Host(&[Command::Drops, Command::Load], on_host),
        Detector::Pasted(&[], in_program_log),
        Detector::Connect(in_connect),
    ],
    ..Rule::DEFAULT
};

fn on_host(window: &Window) -> Known<Vec<Finding>> {
    window.counter("IpOutNoRoutes")?;
    let families = [
        ("IPv4", "IpOutNoRoutes", "IpOutRequests", words!("ip")),
        ("IPv6", "Ip6OutNoRoutes", "Ip6OutRequests", words!("ip -6")),
    ];
    let judge_family = |(family, failures, sent, ip): (&str, &str, &str, Words)| {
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
        // Pasted text does not say whether the host has IPv6.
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
                format!("{family} packets cannot be sent, because they have no route"),
                format!("{family} packets could not be sent, because they had no route"),
            )
            .evidence(failed.describe(failures))
            .evidence(
                missing.then(|| format!("the main routing table has no {family} default route")),
            )
            .evidence_lines(down.iter().map(|link| {
                format!(
                    "{} has sent packets before but is now down, so its routes are gone",
                    link.name
                )
            }))
            .subjects(down.iter().map(|link| Subject::interface(&link.name)))
            .fix_if(
                missing,
                text!(
                    "Add a default route with {}, or renew the DHCP lease",
                    change!(Examined, "{} route add default via <GATEWAY>", ip.clone())
                ),
            )
            .fix_if(
                !missing,
                text!(
                    "Look for an unreachable route or a policy rule: {}, {}",
                    look!(Examined, "{} route get <ADDRESS>", ip.clone()),
                    look!(Examined, "{} rule", ip)
                ),
            );
        Some(finding)
    };
    Ok(families.into_iter().filter_map(judge_family).collect())
}

fn in_program_log(window: &Window) -> Option<Vec<Finding>> {
    let logged = program_errors(window, &[ProgramError::NetworkUnreachable])?;
    let (host, _) = logged.host_and_port();
    let is_ipv6 = logged.host().is_some_and(|host| host.contains(':'));
    let title =
        format!("a program found that this host had no route{}", logged.addresses_after("to"));
    Some(vec![
        logged
            .finding(
                if is_ipv6 { Severity::Info } else { Severity::Warning },
                title,
                "'network is unreachable'",
            )
            .fix(text!(
                "{} shows whether the route is still missing. Add a default route, or bring up the \
             interface that has it",
                look!(Examined, "ip route get {}", host)
            ))
            .fix_if(
                is_ipv6,
                "If the host is not meant to have IPv6, this is harmless as long as the program \
                 then tries IPv4",
            ),
    ])
}

fn in_connect(failed: &FailedConnect<'_>) -> Option<Finding> {
    let ConnectCause::NoRoute(side, no_route) = failed.cause else { return None };
    let (place, to) = (
        failed.place(side),
        no_route.map_or(failed.to().ip(), |no_route| no_route.flow.destination),
    );

    let Some(NoRoute { flow, routing, marked_by, .. }) = no_route else {
        return Some(failed.finding(format!("{place} has no route to {to}")).fix(text!(
            "{} and {} show the routes and the policy rules",
            look!(side.place(), "{} route show table all", ip_for(to)),
            look!(side.place(), "{} rule", ip_for(to))
        )));
    };
    let finding = match routing
        .decide(flow)
        .map(|(rule, route)| (rule, rule.action, route.map(|route| (route, route.kind))))
    {
        Some((rule, PolicyAction::Refuse(_), _)) => failed
            .finding(format!("a policy rule on {place} refuses packets to {to}"))
            .evidence(format!("the rule is '{}'", rule.words()))
            .fix(text!(
                "A VPN can add such a rule to stop traffic while it is down. If the rule is not \
                 intended, delete it: {}",
                change!(side.place(), "{} rule del priority {}", ip_for(to), rule.priority)
            )),
        Some((rule, _, Some((route, RouteKind::Refuses(refusal))))) => {
            let is_main = route.table == MAIN_TABLE;
            let table = if is_main { Words::default() } else { words!("table {}", route.table) };
            failed
                .finding(format!("a route on {place} refuses packets to {to}"))
                .evidence(format!(
                    "the route is '{} {}' in {}",
                    refusal.name(),
                    route.network,
                    routing.table_words(route.table)
                ))
                .evidence(
                    (!is_main)
                        .then(|| format!("policy rule '{}' chooses that table", rule.words())),
                )
                .fix(text!(
                    "A VPN or a routing daemon can add such a route while the real route is \
                     missing. If this route is not intended, delete it: {}",
                    change!(
                        side.place(),
                        "{} route del {} {} {}",
                        ip_for(to),
                        refusal.name(),
                        route.network,
                        table
                    )
                ))
        }
        _ => missing_route(failed, side, no_route?),
    };
    Some(finding.evidence(marked_by.clone()))
}

fn missing_route(failed: &FailedConnect<'_>, side: Side<'_>, no_route: &NoRoute) -> Finding {
    let NoRoute { flow, routing, down_interfaces, addressed_interfaces, .. } = no_route;
    let (place, to) = (failed.place(side), flow.destination);
    let family = if to.is_ipv6() { "IPv6" } else { "IPv4" };
    let unused = routing
        .routes
        .iter()
        .find(|route| route.kind == RouteKind::Usable && route.table != LOCAL_TABLE);
    let finding = failed.finding(format!("{place} has no route to {to}"));
    match (down_interfaces.first(), unused) {
        (Some(down), _) => finding
            .evidence(format!("{down} is administratively down, so its routes are gone"))
            .subject(Subject::interface(down))
            .fix(text!(
                "If the connection should use that interface, bring it up: {}. Routes through a \
                 gateway must then be added again",
                change!(side.place(), "ip link set dev {} up", down)
            )),
        (None, Some(route)) => finding
            .evidence(format!(
                "{} has a route to {}, but no policy rule sends this connection to that table",
                routing.table_words(route.table),
                route.network
            ))
            .fix(match routing.vrfs.get(&route.table) {
                Some(vrf) => text!(
                    "Start the program in that VRF: {}",
                    change!(side.place(), "ip vrf exec {} <COMMAND>", vrf)
                ),
                None => text!(
                    "If the connection should use that table, add a rule: {}",
                    change!(
                        side.place(),
                        "{} rule add to {} lookup {}",
                        ip_for(to),
                        to,
                        route.table
                    )
                ),
            }),
        (None, None) if addressed_interfaces.is_empty() => finding
            .evidence(format!("no interface has an {family} address that can reach other networks"))
            .fix(format!(
                "Give {place} an {family} address and a default route, or connect with the other \
                 IP version"
            )),
        (None, None) => finding
            .evidence(format!(
                "no route covers that address, and there is no {family} default route"
            ))
            .fix(text!(
                "Add a default route with {}, or renew the DHCP lease",
                change!(side.place(), "{} route add default via <GATEWAY>", ip_for(to))
            )),
    }
}
