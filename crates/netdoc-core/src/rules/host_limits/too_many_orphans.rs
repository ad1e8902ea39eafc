use super::kernel_table::{Fill, Table, level_of, with_largest};
use crate::detect::prelude::*;

pub(crate) static RULE: Rule = Rule {
    cause: "There are too many orphans (closed sockets that still have data to send), so the \
            kernel resets them.",
    fires_when: "The number of orphans reaches 90% of tcp_max_orphans, or TCPAbortOnMemory rises \
                 while TCP is not short of memory. The limit cannot be read inside a namespace. \
                 It is also reported when the kernel logs that there are too many orphaned sockets.",
    remedy: "Find the peers that do not read their data. If the workload needs that many \
             orphans, raise tcp_max_orphans.",
    detectors: &[&on(Host, on_host), &on(KernelLog(&[KernelMessage::TooManyOrphans]), in_log)],
    also_in: &[Command::Drops],
    not_checked: Some(|window| refusals_unknown(window, KILLED)),
    is_host_wide: true,
    explains: &[Claim::Reasons("TCP_ABORT_ON_MEMORY")],
    ..Rule::DEFAULT
};

const KILLED: &str = "TcpExtTCPAbortOnMemory";
const LIMIT: &str = "net.ipv4.tcp_max_orphans";

/// With the limit to suggest.
struct TooMany(Fill, Option<u64>);

impl Fault for TooMany {
    fn harm(&self) -> Harm {
        self.0.harm()
    }

    fn title(&self) -> String {
        self.0.title("the quota for orphans (closed sockets with data still to send)")
    }

    fn fixes(&self) -> Vec<Text> {
        let list = look!(Examined, "netdoc conns --state fin-wait-1,last-ack --group-by peer");
        lines![
            text!("Find the peers that do not read their data: {}", list),
            text!(
                "If the workload needs that many, raise the limit on the host: {}. An orphan can \
                 hold 64 KiB of memory or more",
                raise(LIMIT, self.1)
            )
        ]
    }
}

fn on_host(window: &Window) -> Known<Option<Finding>> {
    let memory =
        level_of(window.now.tcp_memory_pages(), window.now.sysctl_field("net.ipv4.tcp_mem", 1));
    // The same counter rises when TCP is out of memory.
    let is_short = memory.is_ok_and(|(pages, pressure)| pages >= pressure);
    let refusals = if is_short { Reading::default() } else { window.or_zero(KILLED) };
    let table = Table {
        level: level_of(window.now.level("TCP.orphan"), window.now.sysctl(LIMIT)),
        refusals,
    };
    Ok(table.judge(window, |fill| TooMany(fill, table.raised(65_536)))?.map(|finding| {
        let finding = finding
            .evidence(table.line("the host has", "orphans", "tcp_max_orphans"))
            .evidence(counter_lines(window, &[KILLED]));
        with_largest(finding, window, |it| it.orphans.into(), |count| show::plural(count, "orphan"))
    }))
}

fn in_log(logged: &Logged<'_>) -> Finding {
    let wanted = logged.window.now.sysctl(LIMIT).ok().map(|limit| with_headroom(limit, 65_536));
    let finding = logged.finding(&TooMany(Fill::Logged, wanted), "'too many orphaned sockets'");
    finding.evidence("the kernel resets such sockets when the quota is full")
}
