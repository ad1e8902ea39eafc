use crate::rules::kernel_table::{Table, both, refusals_unknown, with_largest};
use crate::rules::prelude::*;

pub(crate) static RULE: Rule = Rule {
    cause: "There are too many orphans (closed sockets that still have data to send), so the \
            kernel resets them.",
    fires_when: "The number of orphans reaches 90% of tcp_max_orphans, or TCPAbortOnMemory rises \
                 while TCP is not short of memory. The limit cannot be read inside a namespace. \
                 It is also reported when the kernel logs that there are too many orphaned sockets.",
    remedy: "Find the peers that do not read their data. If the workload needs that many \
             orphans, raise tcp_max_orphans.",
    detectors: &[
        Detector::Host(&[Command::Drops], on_host),
        Detector::KernelLog(&[Command::Drops], in_kernel_log),
    ],
    not_checked: Some(|window| refusals_unknown(window, KILLED)),
    is_host_wide: true,
    ..Rule::DEFAULT
};

const KILLED: &str = "TcpExtTCPAbortOnMemory";

fn tcp_memory_is_short(window: &Window) -> bool {
    both(window.now.tcp_memory_pages(), window.now.sysctl_field("net.ipv4.tcp_mem", 1))
        .is_ok_and(|(pages, pressure)| pages >= pressure)
}

fn on_host(window: &Window) -> Known<Vec<Finding>> {
    let fill = both(window.now.level("TCP.orphan"), window.now.sysctl("net.ipv4.tcp_max_orphans"));
    // The same counter rises when TCP is out of memory.
    let refusals =
        if tcp_memory_is_short(window) { Reading::default() } else { window.or_zero(KILLED) };
    let table = Table {
        name: "the quota for orphans (closed sockets with data still to send)",
        fill,
        refusals,
    };
    let describe = |finding: Finding| {
        let finding = finding
            .evidence(table.line("the host has", "orphans", "tcp_max_orphans"))
            .evidence_lines(counter_lines(window, &[KILLED]));
        let finding = with_largest(
            finding,
            window,
            |tally| tally.orphans.into(),
            |count| show::plural(count, "orphan"),
        );
        finding.fixes(fixes(table.raised(65_536)))
    };
    Ok(table.judge(window)?.map(describe).into_iter().collect())
}

fn fixes(wanted: Option<u64>) -> [Text; 2] {
    [
        text!(
            "Find the peers that do not read their data: {}",
            look!(Examined, "netdoc conns --state fin-wait-1,last-ack --group-by peer")
        ),
        text!(
            "If the workload needs that many, raise the limit on the host: {}. An orphan can hold \
             64 KiB of memory or more",
            raise("net.ipv4.tcp_max_orphans", wanted)
        ),
    ]
}

fn in_kernel_log(window: &Window) -> Vec<Finding> {
    let Some(logged) = Logged::by_kernel(window, &[KernelMessage::TooManyOrphans]) else {
        return Vec::new();
    };
    let limit = window.now.sysctl("net.ipv4.tcp_max_orphans").ok();
    vec![
        logged
            .finding(
                Severity::Warning,
                "there have been too many orphans (closed sockets with data still to send), and \
                 the kernel reset some",
                "'too many orphaned sockets'",
            )
            .fixes(fixes(limit.map(|limit| with_headroom(limit, 65_536)))),
    ]
}
