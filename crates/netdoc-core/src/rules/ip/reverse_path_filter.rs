use crate::evidence::device::Link;
use crate::rules::prelude::*;
use crate::util::text::shell_word;

pub(crate) static RULE: Rule = Rule {
    cause: "rp_filter discards packets, because the way back to their source is another \
            interface.",
    fires_when: "IPReversePathFilter rises more than once a second. The larger of 'all' and \
                 the interface's setting applies.",
    remedy: "Add the route back, or use loose mode (2).",
    detectors: &[Detector::Host(&[Command::Drops], on_host)],
    ..Rule::DEFAULT
};

fn on_host(window: &Window) -> Known<Vec<Finding>> {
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
            "If routes are asymmetric on purpose: `sysctl -w {}`. That also lets in more packets with forged sources",
            shell_word(&format!("{}=2", key(&link.name)))
        ));
    }
    Ok(vec![finding])
}
