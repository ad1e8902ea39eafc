use super::kernel_table::{Fill, Table, level_of, with_largest};
use crate::detect::prelude::*;

pub(crate) static RULE: Rule = Rule {
    cause: "All TCP sockets together use too much memory.",
    fires_when: "TCP sockets use 90% of the pressure threshold (the second value of \
                 net.ipv4.tcp_mem), or the kernel counts memory pressure. The threshold cannot \
                 be read inside a namespace. It is also reported when the kernel logs that TCP is out \
                 of memory.",
    remedy: "Find the sockets with large queues. If the workload needs that much memory, raise \
             tcp_mem.",
    detectors: &[
        &on(Host, on_host),
        &on(KernelLog(&[KernelMessage::TcpOutOfMemory]), |logged| {
            logged.finding(&OutOfMemory(Fill::Logged, None), "'out of memory'")
        }),
    ],
    also_in: &[Command::Drops, Command::Load],
    not_checked: Some(|window| refusals_unknown(window, PRESSURES)),
    is_host_wide: true,
    explains: &[Claim::Reasons("PROTO_MEM TCP_ABORT_ON_MEMORY")],
    ..Rule::DEFAULT
};

const PRESSURES: &str = "TcpExtTCPMemoryPressures";
const LIMITS: &str = "net.ipv4.tcp_mem";

/// With the pressure threshold to suggest, and the present hard limit, in pages.
struct OutOfMemory(Fill, Option<(u64, u64)>);

impl Fault for OutOfMemory {
    fn harm(&self) -> Harm {
        self.0.harm()
    }

    fn title(&self) -> String {
        match self.0 {
            Fill::Logged => {
                "TCP has run out of memory, and dropped segments or reset connections".into()
            }
            fill => fill.title("the memory for all TCP sockets"),
        }
    }

    fn fixes(&self) -> Vec<Text> {
        let raise = match self.1 {
            Some((pressure, most)) => {
                let (least, most) = (pressure * 3 / 4, most.max(pressure * 3 / 2));
                text!("the limits: {}", sysctl::set(LIMITS, format!("{least} {pressure} {most}")))
            }
            None => text!(
                "{LIMITS} on the host. {} there suggests the values",
                look!(ItsHost, "netdoc doctor")
            ),
        };
        lines![
            text!(
                "Find the sockets that use the memory: {}",
                look!(Examined, "netdoc conns -p --top 10")
            ),
            text!("If the workload needs that much and RAM is free, raise {}", raise)
        ]
    }
}

fn on_host(window: &Window) -> Known<Option<Finding>> {
    let level = level_of(window.now.tcp_memory_pages(), window.now.sysctl_field(LIMITS, 1));
    let table = Table { level, refusals: window.or_zero(PRESSURES) };
    let most = window.now.sysctl_field(LIMITS, 2).ok();
    let wanted = table.raised(0).map(|pressure| (pressure, most.unwrap_or(0)));
    Ok(table.judge(window, |fill| OutOfMemory(fill, wanted))?.map(|finding| {
        let finding = finding
            .evidence(table.line(
                "TCP sockets use",
                "pages of memory",
                "the pressure threshold of tcp_mem",
            ))
            .evidence(most.map(show::count).map(|most| {
                format!(
                    "above that threshold the kernel shrinks buffers, and at {most} pages it drops \
                 segments"
                )
            }))
            .evidence(counter_lines(window, &[PRESSURES]));
        with_largest(finding, window, |tally| tally.buffered_bytes, show::bytes)
    }))
}
