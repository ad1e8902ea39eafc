use crate::rules::kernel_table::{Table, both};
use crate::rules::prelude::*;

pub(crate) static RULE: Rule = Rule {
    cause: "The host's neighbour table is full or nearly so.",
    fires_when: "It holds 90% of gc_thresh3, or the kernel counts refusals. All namespaces \
                 share it.",
    remedy: "Raise gc_thresh2 and gc_thresh3 on the host.",
    detectors: &[Detector::Host(&[Command::Drops], on_host)],
    is_host_wide: true,
    ..Rule::DEFAULT
};

fn on_host(window: &Window) -> Known<Vec<Finding>> {
    window.now.level("Arp.entries")?;
    let mut findings = Vec::new();
    for (prefix, family, name) in
        [("Arp", "ipv4", "the IPv4 neighbour table"), ("Ndisc", "ipv6", "the IPv6 neighbour table")]
    {
        let refused = format!("{prefix}TableFulls");
        let fill = both(
            window.now.level(&format!("{prefix}.entries")),
            window.now.level(&format!("{prefix}.limit")),
        );
        let table = Table { name, fill, refusals: window.or_zero(&refused) };
        let Ok(Some(finding)) = table.judge(window) else { continue };
        let (key, limit) = (format!("net.{family}.neigh.default.gc_thresh"), table.raised(8192));
        findings.push(
            finding
                .evidence(table.line("entries in all namespaces", "gc_thresh3"))
                .evidence_lines(counter_lines(window, &[&refused]))
                .fix(format!("On the host: `sysctl -w {key}3={limit} {key}2={}`", limit / 2)),
        );
    }
    Ok(findings)
}
