use crate::analysis::check::ConnectCause;
use crate::evidence::device::Link;
use crate::rules::failed_connect::FailedConnect;
use crate::rules::prelude::*;

pub(crate) static RULE: Rule = Rule {
    cause: "The reverse path filter (rp_filter) discards packets, because the route back to \
            their source uses another interface.",
    fires_when: "IPReversePathFilter rises more than once per second, or the kernel logs a \
                 martian source. The filter's mode is the larger of the setting for 'all' and the \
                 setting for the interface.",
    remedy: "Add a route back to the source through the same interface, or use loose mode \
             (rp_filter=2).",
    detectors: &[
        Detector::Host(&[Command::Drops], on_host),
        Detector::KernelLog(&[Command::Drops], in_kernel_log),
        Detector::Connect(in_connect),
    ],
    ..Rule::DEFAULT
};

fn on_host(window: &Window) -> Known<Vec<Finding>> {
    const DISCARDS: &str = "TcpExtIPReversePathFilter";
    let discards = window.counter(DISCARDS)?;
    // A public address gets a few packets with forged sources, which is what the filter is for.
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
            format!(
                "rp_filter on {} is now in {} mode",
                link.name,
                if mode(link) == 1 { "strict" } else { "loose" }
            )
        }))
        .subjects(links.iter().map(|link| Subject::interface(&link.name)))
        .fix(text!(
            "Add a route back to the source of the packets, through the interface that they \
             arrive on. To find the sources, run {} and read the kernel's log",
            sysctl::set("net.ipv4.conf.all.log_martians", 1)
        ));
    for link in links.iter().filter(|link| mode(link) == 1) {
        finding = finding.fix(text!(
            "If routes are asymmetric on purpose, use loose mode: {}. That also lets in more \
             packets with forged sources",
            change!(
                Examined,
                "sysctl -w {}",
                sysctl::of_interface(Some(&link.name), "rp_filter=2")
            )
        ));
    }
    Ok(vec![finding])
}

fn in_kernel_log(window: &Window) -> Vec<Finding> {
    let Some(logged) = Logged::by_kernel(window, &[KernelMessage::MartianSource]) else {
        return Vec::new();
    };
    // Broadcasts from hosts that have no address yet, or one of another network, are discarded harmlessly.
    let is_broadcast = |lines: &&crate::evidence::log::Occurrences| {
        lines.details.more.as_deref().is_some_and(|to| to.ends_with(".255"))
            || lines.details.address.as_deref() == Some("0.0.0.0")
    };
    let severity =
        if logged.lines.iter().all(is_broadcast) { Severity::Info } else { Severity::Warning };
    let details = logged.details();
    let dev = details.interface.as_deref().unwrap_or("DEV");
    let title = format!(
        "packets{} failed the source address check on {dev}, probably because of rp_filter",
        logged.addresses_after("from")
    );
    let key = sysctl::of_interface(details.interface.as_deref(), "rp_filter=2");
    let finding = logged
        .finding(severity, title, "a martian source")
        .fix(text!(
            "{} should name {dev}. If it names another interface, add a route back. If it says \
             local, another host uses this host's address",
            look!(Examined, "ip route get {}", Words::or_blank(details.address.as_ref(), "SOURCE"))
        ))
        .fix(text!(
            "If routes are asymmetric on purpose, use loose mode: {}. That also lets in more \
             packets with forged sources",
            change!(Examined, "sysctl -w {}", key)
        ));
    vec![finding]
}

fn in_connect(failed: &FailedConnect<'_>) -> Option<Finding> {
    let ConnectCause::ReversePathFilter(side) = failed.cause else { return None };
    let to = failed.to().ip();
    let finding = failed
        .finding(format!(
            "rp_filter on {} discards the packets of the connection to {to}",
            failed.place(side)
        ))
        .evidence(
            "IPReversePathFilter rose with each probe, and did not rise before or after the \
             probes"
                .to_owned(),
        )
        .evidence(
            "this means that the packets arrive on one interface, and the route back to their \
             sender uses another"
                .to_owned(),
        )
        .fix(text!(
            "Route both directions through one interface. {} shows which interface this end uses",
            look!(side.place(), "ip route get {}", to)
        ))
        .fix(text!(
            "If routes are asymmetric on purpose, use loose mode: {}. That also lets in more \
             packets with forged sources",
            change!(side.place(), "sysctl -w net.ipv4.conf.all.rp_filter=2")
        ));
    Some(finding)
}
