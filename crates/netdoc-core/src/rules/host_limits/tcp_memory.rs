use crate::rules::kernel_table::{Table, both, refusals_unknown, with_largest};
use crate::rules::prelude::*;

pub(crate) static RULE: Rule = Rule {
    cause: "All TCP sockets together use too much memory.",
    fires_when: "TCP sockets use 90% of the pressure threshold (the second value of \
                 net.ipv4.tcp_mem), or the kernel counts memory pressure. The threshold cannot \
                 be read inside a namespace. It is also reported when the kernel logs that TCP is out \
                 of memory.",
    remedy: "Find the sockets with large queues. If the workload needs that much memory, raise \
             tcp_mem.",
    detectors: &[
        Detector::Host(&[Command::Drops, Command::Load], on_host),
        Detector::KernelLog(&[Command::Drops], in_kernel_log),
    ],
    not_checked: Some(|window| refusals_unknown(window, PRESSURES)),
    is_host_wide: true,
    ..Rule::DEFAULT
};

const PRESSURES: &str = "TcpExtTCPMemoryPressures";

fn on_host(window: &Window) -> Known<Vec<Finding>> {
    let marks = [0, 1, 2].map(|index| window.now.sysctl_field("net.ipv4.tcp_mem", index));
    let table = Table {
        name: "the memory for all TCP sockets",
        fill: both(window.now.tcp_memory_pages(), marks[1].clone()),
        refusals: window.or_zero(PRESSURES),
    };
    let describe = |finding: Finding| {
        let pressure = table.raised(0);
        let finding = finding
            .evidence(table.line(
                "TCP sockets use",
                "pages of memory",
                "the pressure threshold of tcp_mem",
            ))
            .evidence(marks[2].as_ref().ok().map(|most| {
                format!(
                    "above that threshold the kernel shrinks buffers, and at {} pages it drops \
                     segments",
                    show::count(*most)
                )
            }))
            .evidence_lines(counter_lines(window, &[PRESSURES]));
        with_largest(finding, window, |tally| tally.buffered_bytes, show::bytes)
            .fix(text!(
                "Find the sockets that use the memory: {}",
                look!(Examined, "netdoc conns -p --top 10")
            ))
            .fix(match pressure {
                None => {
                    "If the workload needs that much and RAM is free, raise net.ipv4.tcp_mem on \
                     the host"
                        .into()
                }
                Some(pressure) => text!(
                    "If the workload needs that much and RAM is free, raise the limits: {}",
                    sysctl::set(
                        "net.ipv4.tcp_mem",
                        format!(
                            "{} {pressure} {}",
                            pressure * 3 / 4,
                            (pressure * 3 / 2).max(marks[2].clone().unwrap_or(0))
                        )
                    )
                ),
            })
    };
    Ok(table.judge(window)?.map(describe).into_iter().collect())
}

fn in_kernel_log(window: &Window) -> Vec<Finding> {
    let Some(logged) = Logged::by_kernel(window, &[KernelMessage::TcpOutOfMemory]) else {
        return Vec::new();
    };
    vec![
        logged
            .finding(
                Severity::Warning,
                "TCP has run out of memory, and dropped segments or reset connections",
                "'out of memory'",
            )
            .fix(text!("Find the sockets that use the memory: {}", look!(Examined, "netdoc conns -p --top 10")))
            .fix(
                text!("If the workload needs that much and RAM is free, raise net.ipv4.tcp_mem on the host. \
             {} there suggests the values", look!(ItsHost, "netdoc doctor")),
            ),
    ]
}
