//! Packets that the IP layer cannot deliver.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::Duration;

use super::judge::{Tolerance, counter_lines, judge};
use crate::Known;
use crate::evidence::device::Link;
use crate::evidence::host::Neighbour;
use crate::evidence::window::Window;
use crate::finding::{Finding, Severity, Subject};
use crate::util::text::shell_word;
use crate::util::units::show;

const RECEIVED: [&str; 2] = ["IpInReceives", "Ip6InReceives"];
/// A neighbour that is there answers in milliseconds.
const SLOW_TO_RESOLVE: Duration = Duration::from_millis(500);
/// While packets for it keep coming, a failed entry is tried again every three seconds.
const JUST_FAILED: Duration = Duration::from_secs(3);
const FAILED_LATELY: Duration = Duration::from_mins(1);

pub(super) fn reverse_path(window: &Window) -> Known<Vec<Finding>> {
    const DISCARDS: &str = "TcpExtIPReversePathFilter";
    let discards = window.counter(DISCARDS)?;
    // A public address gets a trickle of forged sources, which is what the filter is for.
    let tolerance = Tolerance { past_share: 0.001, ..Tolerance::OCCASIONAL };
    let Some(verdict) = judge(discards, window.traffic(&["IpInReceives"]), tolerance) else {
        return Ok(Vec::new());
    };
    let key = |name: &str| format!("net.ipv4.conf.{}.rp_filter", name.replace('.', "/"));
    let mode = |link: &Link| {
        [key("all"), key(&link.name)]
            .iter()
            .filter_map(|key| window.now.sysctl::<u8>(key).ok())
            .max()
            .unwrap_or(0)
    };
    // The two counters are read a moment apart, so the link may be a few packets behind.
    let had_the_packets = |link: &&Link| {
        window
            .link_counter(link, "rx_packets")
            .is_some_and(|packets| verdict.count(packets) * 2 >= verdict.count(discards))
    };
    let links: Vec<&Link> = window
        .now
        .links
        .iter()
        .flatten()
        .filter(|link| mode(link) > 0)
        .filter(had_the_packets)
        .take(5)
        .collect();
    let place = if let [link] = links[..] { format!(" on {}", link.name) } else { String::new() };
    let mut finding = verdict
        .finding(
            format!("rp_filter discards packets{place}"),
            format!("rp_filter has discarded packets{place}"),
        )
        .evidence_lines(counter_lines(window, &[DISCARDS]))
        .evidence_lines(links.iter().map(|link| {
            format!("{} is in {} mode", link.name, if mode(link) == 1 { "strict" } else { "loose" })
        }))
        .subjects(links.iter().map(|link| Subject::interface(&link.name)))
        .fix(
            "Add a route back to their source through the interface they arrive on. `sysctl -w \
             net.ipv4.conf.all.log_martians=1` logs the sources",
        );
    for link in links.iter().filter(|link| mode(link) == 1) {
        finding = finding.fix(format!(
            "If routes are asymmetric on purpose: `sysctl -w {}`",
            shell_word(&format!("{}=2", key(&link.name)))
        ));
    }
    Ok(vec![finding])
}

pub(super) fn no_route(window: &Window) -> Known<Vec<Finding>> {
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

pub(super) fn neighbour_unreachable(window: &Window) -> Known<Vec<Finding>> {
    let earlier =
        window.earlier.iter().flat_map(|earlier| &earlier.unresolved_neighbours).flatten();
    let earlier: std::collections::HashSet<_> =
        earlier.map(|neighbour| neighbour.address).collect();
    let mut groups: BTreeMap<(bool, &str), Vec<&Neighbour>> = BTreeMap::new();
    for neighbour in window.now.unresolved_neighbours.as_ref()? {
        let wanted_now = if neighbour.failed {
            neighbour.since_change <= JUST_FAILED
        } else {
            neighbour.since_change >= SLOW_TO_RESOLVE || earlier.contains(&neighbour.address)
        };
        if wanted_now || neighbour.failed && neighbour.since_change <= FAILED_LATELY {
            groups.entry((!wanted_now, &neighbour.dev)).or_default().push(neighbour);
        }
    }
    let is_gateway = |neighbour: &Neighbour| {
        window
            .now
            .default_routes
            .iter()
            .flatten()
            .any(|route| route.gateway == Some(neighbour.address))
    };
    let findings = groups.into_iter().map(|((past, dev), mut silent)| {
        silent.sort_by_key(|neighbour| (!is_gateway(neighbour), neighbour.address));
        let (first, gateway) = (silent[0].address, is_gateway(silent[0]));
        let verb = if past { "did not answer" } else { "does not answer" };
        let role = if gateway { "the gateway " } else { "" };
        let no_carrier =
            window.now.links.iter().flatten().any(|link| link.name == dev && !link.carrier);
        let subject = |neighbour: &&Neighbour| Subject {
            peer: Some(SocketAddr::new(neighbour.address, 0)),
            ..Subject::interface(dev)
        };
        let active = if past { Some(false) } else { window.ongoing() };
        Finding::new(
            if gateway { Severity::Critical } else { Severity::Warning },
            active,
            format!("{role}{first} {verb} on {dev}"),
        )
        .evidence(format!(
            "{} gets no reply",
            if first.is_ipv4() { "ARP" } else { "neighbour discovery" }
        ))
        .evidence(
            (silent.len() > 1)
                .then(|| format!("nor does it for {} more", show::count(silent.len() as u64 - 1))),
        )
        .evidence(no_carrier.then(|| format!("{dev} has no carrier")))
        .subjects(silent.iter().map(subject))
        .fix(if no_carrier {
            format!("Check the cable, or the port at the other end of {dev}")
        } else {
            format!(
                "Check that {first} is up and on this VLAN, and that the prefix length on {dev} \
                 is right"
            )
        })
    });
    Ok(findings.collect())
}

pub(super) fn reassembly(window: &Window) -> Known<Vec<Finding>> {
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

pub(super) fn checksums(window: &Window) -> Known<Vec<Finding>> {
    const ERRORS: [&str; 6] = [
        "TcpInCsumErrors",
        "UdpInCsumErrors",
        "Udp6InCsumErrors",
        "IpExtInCsumErrors",
        "IcmpInCsumErrors",
        "Icmp6InCsumErrors",
    ];
    let errors = window.sum(&ERRORS)?;
    let Some(verdict) = judge(errors, window.traffic(&RECEIVED), Tolerance::NONE) else {
        return Ok(Vec::new());
    };
    let had_the_packets = |link: &&Link| {
        window.link_counter(link, "rx_packets").is_some_and(|packets| {
            verdict.count(packets) >= verdict.count(errors) - verdict.count(errors) / 4
        })
    };
    let links: Vec<&Link> = window.now.links.iter().flatten().filter(had_the_packets).collect();
    let only = if let [link] = links[..] { Some(link.name.as_str()) } else { None };
    let place = only.map(|name| format!(" on {name}")).unwrap_or_default();
    let finding = verdict
        .finding(
            format!("damaged packets arrive{place}"),
            format!("damaged packets have arrived{place}"),
        )
        .evidence_lines(counter_lines(window, &ERRORS))
        .evidence(verdict.share_of("the packets received"))
        .subjects(only.map(Subject::interface))
        .fix(format!(
            "Find the sender: `tcpdump -nvv -Q in -i {}` marks bad checksums",
            shell_word(only.unwrap_or("any"))
        ))
        .fix(
            "The link's own CRC passed, so suspect checksum offload at the sender or in a tunnel, \
             or a faulty router",
        );
    Ok(vec![finding])
}
