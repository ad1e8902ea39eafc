use super::kernel_table::{Fill, Table, level_of};
use crate::detect::prelude::*;

pub(crate) static RULE: Rule = Rule {
    cause: "The host's neighbour table (the ARP or NDP cache, which all namespaces share) is \
            full or nearly full.",
    fires_when: "The kernel counts entries that it could not add. It is also reported when the table \
                 holds 90% of gc_thresh3, not counting permanent entries, and has had to evict \
                 some. In logs, it is reported when the kernel reports a table overflow, or a program \
                 reports that connect() failed with ENOBUFS.",
    remedy: "Raise gc_thresh2 and gc_thresh3 on the host.",
    detectors: &[
        &on(Host, on_host),
        &on(KernelLog(&[KernelMessage::ArpTableFull]), |logged| in_kernel_log(logged, 4)),
        &on(KernelLog(&[KernelMessage::NdiscTableFull]), |logged| in_kernel_log(logged, 6)),
        &on(ProgramLog(ProgramError::NoBufferToConnect), |logged| {
            logged.finding(&FullTable { fill: None, ip_version: 4, wanted: None }, "ENOBUFS")
        }),
    ],
    also_in: &[Command::Drops],
    is_host_wide: true,
    explains: &[Claim::Reasons("NEIGH_CREATEFAIL IpOutDiscards")],
    ..Rule::DEFAULT
};

struct FullTable {
    /// None if a program's error only suggests that it is full.
    fill: Option<Fill>,
    ip_version: u8,
    wanted: Option<u64>,
}

impl Fault for FullTable {
    fn harm(&self) -> Harm {
        self.fill.map_or(Harm::Hurts, Fill::harm)
    }

    fn title(&self) -> String {
        let probable = "connection attempts have failed for lack of buffer space, probably because \
                        the neighbour table is full";
        let table = format!("the IPv{} neighbour table", self.ip_version);
        self.fill.map_or(probable.into(), |fill| fill.title(&table))
    }

    fn fixes(&self) -> Vec<Text> {
        let [hard, soft] =
            [3, 2].map(|n| format!("net.ipv{}.neigh.default.gc_thresh{n}", self.ip_version));
        let change =
            match self.wanted.and_then(|it| sysctl::set_all(&[(&hard, it), (&soft, it / 2)])) {
                Some(command) => text!("Raise the limits on the host: {}", command),
                None => text!(
                    "Double the limits on the host: {} and {}",
                    raise(&hard, None),
                    raise(&soft, None)
                ),
            };
        let log = look!(ItsHost, "sh -c {}", "dmesg | grep 'table overflow'");
        lines![
            self.fill.is_none().then_some(text!("Run {} on the host to confirm this", log)),
            text!("{}. An entry takes about 500 bytes", change)
        ]
    }
}

fn on_host(window: &Window) -> Known<Vec<Finding>> {
    window.now.level("Arp.entries")?;
    let judge_table = |(prefix, ip_version): (&str, u8)| {
        let refused = format!("{prefix}TableFulls");
        let level = |name: &str| window.now.level(&format!("{prefix}.{name}"));
        // From Linux 5.0, permanent entries do not count against the limit.
        let exempts_permanent = window.now.kernel_version().is_none_or(|version| version >= (5, 0));
        let exempt = level("permanent").ok().filter(|_| exempts_permanent).unwrap_or(0);
        let entries = level("entries").map(|all| all.saturating_sub(exempt));
        let table =
            Table { level: level_of(entries, level("limit")), refusals: window.or_zero(&refused) };
        // The permanent entries of other namespaces cannot be seen, so the count may be too high.
        // A table that is really filling up has had to evict entries.
        let is_filling = level("forced_collections") != Ok(0) || table.refusals.total > 0;
        let wanted = Some(table.raised(8192).filter(|_| is_filling)?);
        let finding = table
            .judge(window, |fill| FullTable { fill: Some(fill), ip_version, wanted })
            .ok()??;
        let line = table.line("the table holds", "entries for all namespaces", "gc_thresh3");
        Some(finding.evidence(line).evidence(counter_lines(window, &[&refused])))
    };
    Ok([("Arp", 4), ("Ndisc", 6)].into_iter().filter_map(judge_table).collect())
}

fn in_kernel_log(logged: &Logged<'_>, ip_version: u8) -> Finding {
    let fault = FullTable { fill: Some(Fill::Logged), ip_version, wanted: None };
    logged.finding(&fault, "'neighbor table overflow'")
}
