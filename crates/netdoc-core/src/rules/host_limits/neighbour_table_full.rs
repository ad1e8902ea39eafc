use crate::rules::kernel_table::{Table, both};
use crate::rules::prelude::*;

pub(crate) static RULE: Rule = Rule {
    cause: "The host's neighbour table (the ARP or NDP cache, which all namespaces share) is \
            full or nearly full.",
    fires_when: "The kernel counts entries that it could not add. It is also reported when the table \
                 holds 90% of gc_thresh3, not counting permanent entries, and has had to evict \
                 some. In logs, it is reported when the kernel reports a table overflow, or a program \
                 reports that connect() failed with ENOBUFS.",
    remedy: "Raise gc_thresh2 and gc_thresh3 on the host.",
    detectors: &[
        Detector::Host(&[Command::Drops], on_host),
        Detector::KernelLog(&[Command::Drops], in_kernel_log),
        Detector::Pasted(&[], in_program_log),
    ],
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
        let level = |name: &str| window.now.level(&format!("{prefix}.{name}"));
        // From Linux 5.0, permanent entries do not count against the limit.
        let exempts_permanent = window.now.kernel_version().is_none_or(|version| version >= (5, 0));
        let exempt = level("permanent").ok().filter(|_| exempts_permanent).unwrap_or(0);
        let fill = both(level("entries").map(|all| all.saturating_sub(exempt)), level("limit"));
        // The permanent entries of other namespaces cannot be seen, so the count may be too high.
        // A table that is really filling up has had to evict entries.
        if level("forced_collections") == Ok(0) && window.or_zero(&refused).total == 0 {
            continue;
        }
        let table = Table { name, fill, refusals: window.or_zero(&refused) };
        let Ok(Some(finding)) = table.judge(window) else { continue };
        let (key, Some(limit)) =
            (format!("net.{family}.neigh.default.gc_thresh"), table.raised(8192))
        else {
            continue;
        };
        findings.push(
            finding
                .evidence(table.line("the table holds", "entries for all namespaces", "gc_thresh3"))
                .evidence_lines(counter_lines(window, &[&refused]))
                .fix(text!(
                    "Raise the limits on the host: {}. An entry takes about 500 bytes",
                    change!(ItsHost, "sysctl -w {}3={} {}2={}", &key, limit, &key, limit / 2)
                )),
        );
    }
    Ok(findings)
}

fn doubling(family: &str) -> Text {
    let [hard, soft] =
        [3, 2].map(|number| raise(&format!("net.{family}.neigh.default.gc_thresh{number}"), None));
    text!("Double the limits on the host: {} and {}. An entry takes about 500 bytes", hard, soft)
}

fn in_kernel_log(window: &Window) -> Vec<Finding> {
    let tables = [(KernelMessage::ArpTableFull, "IPv4"), (KernelMessage::NdiscTableFull, "IPv6")];
    let finding = |(message, family): (_, &str)| {
        let title = format!("the {family} neighbour table has been full");
        Some(
            Logged::by_kernel(window, &[message])?
                .finding(Severity::Warning, title, "'neighbor table overflow'")
                .fix(doubling(&family.to_lowercase())),
        )
    };
    tables.into_iter().filter_map(finding).collect()
}

fn in_program_log(window: &Window) -> Option<Vec<Finding>> {
    let logged = program_errors(window, &[ProgramError::NoBufferToConnect])?;
    let finding = logged.finding(
        Severity::Warning,
        "connection attempts have failed for lack of buffer space, probably because the \
         neighbour table is full",
        "ENOBUFS",
    );
    Some(vec![
        finding
            .fix(text!(
                "Run {} on the host to confirm this",
                look!(ItsHost, "sh -c {}", "dmesg | grep 'table overflow'")
            ))
            .fix(doubling("ipv4")),
    ])
}
