use crate::evidence::socket::{Memory, Socket};
use crate::rules::culprit::socket_drops;
use crate::rules::prelude::*;

pub(crate) static RULE: Rule = Rule {
    cause: "A UDP socket overflows.",
    fires_when: "RcvbufErrors or MemErrors rises. Each socket's own drop counter names the \
                 culprit.",
    remedy: "Raise SO_RCVBUF and rmem_max for bursts; add readers for a steady excess.",
    detectors: &[Detector::Host(&[Command::Drops, Command::UdpConns], on_host)],
    ..Rule::DEFAULT
};

const OVERFLOWS: [&str; 2] = ["UdpRcvbufErrors", "Udp6RcvbufErrors"];
const NO_MEMORY: [&str; 2] = ["UdpMemErrors", "Udp6MemErrors"];
const READ: [&str; 2] = ["UdpInDatagrams", "Udp6InDatagrams"];
/// Holds a burst of a few thousand datagrams.
const AMPLE_BUFFER_BYTES: u64 = 4 << 20;

fn on_host(window: &Window) -> Known<Vec<Finding>> {
    let names = [OVERFLOWS, NO_MEMORY].concat();
    let read = window.traffic(&READ);
    let Ok(dropped) = window.sum(&names) else { return from_listing_alone(window) };
    let Some(verdict) = judge(dropped, read.plus(dropped), Tolerance::NONE) else {
        return Ok(Vec::new());
    };
    let earlier =
        window.earlier.iter().flat_map(|earlier| &earlier.udp).flat_map(|udp| &udp.troubled);
    let earlier: std::collections::HashMap<u64, &Socket> =
        earlier.map(|socket| (socket.cookie, socket)).collect();
    let sockets = window.now.udp.iter().flat_map(|udp| &udp.troubled);
    let mut culprits: Vec<(&Socket, Reading)> = sockets
        .map(|socket| (socket, socket_drops(window, socket, earlier.get(&socket.cookie).copied())))
        .filter(|(_, drops)| verdict.count(*drops) > 0)
        .collect();
    culprits.sort_by_key(|(_, drops)| std::cmp::Reverse(verdict.count(*drops)));
    let out_of_memory = window
        .sum(&NO_MEMORY)
        .is_ok_and(|refused| verdict.count(refused) * 2 > verdict.count(dropped));
    let describe = |culprit: Option<&(&Socket, Reading)>| {
        let name = culprit.map_or_else(
            || "a UDP socket".to_owned(),
            |(socket, _)| format!("{} on UDP {}", who(socket.owner.as_ref()), socket.local),
        );
        let memory = culprit.and_then(|(socket, _)| socket.memory);
        let reads_nothing = read.delta == Some(0)
            && culprit.is_some_and(|(socket, _)| socket.is_receive_buffer_filling());
        let finding = verdict
            .finding(
                format!("{name} drops datagrams, because its buffer is full"),
                format!("{name} has dropped datagrams"),
            )
            .evidence(culprit.map(|(_, drops)| drops.describe("its drops")))
            .evidence(memory.map(fill_line))
            .evidence_lines(counter_lines(window, &names))
            .subjects(culprit.map(|(socket, _)| Subject::socket(socket)));
        if out_of_memory {
            finding.fix(
                "The kernel refused the memory: raise net.ipv4.udp_mem, or the memory limit of \
                 the process's cgroup",
            )
        } else if reads_nothing {
            finding.fix(
                "It read nothing while sampling, so no buffer is large enough: find why it has \
                 stopped",
            )
        } else {
            let larger =
                larger_buffer(window, memory.map_or(0, |memory| memory.receive_limit.into()));
            finding.fix(larger).fix(
                "That absorbs bursts. If it is behind all the time, it needs more readers \
                 (SO_REUSEPORT) or less work for each datagram",
            )
        }
    };
    Ok(if culprits.is_empty() {
        vec![describe(None)]
    } else {
        culprits.iter().map(Some).map(describe).collect()
    })
}

/// From a listing alone: sockets that have dropped datagrams and are filling up again.
fn from_listing_alone(window: &Window) -> Known<Vec<Finding>> {
    if window.now.udp.as_ref()?.lacks_buffers {
        window.counter(OVERFLOWS[0])?;
    }
    let sockets = window
        .now
        .udp
        .as_ref()?
        .troubled
        .iter()
        .filter(|socket| socket.is_receive_buffer_filling());
    let describe = |socket: &Socket| {
        let memory = socket.memory?;
        let drops = memory.drops.filter(|&drops| drops > 0)?;
        let title = format!(
            "{} on UDP {} has dropped datagrams, and is behind now",
            who(socket.owner.as_ref()),
            socket.local
        );
        let finding = Finding::new(Severity::Warning, None, title)
            .evidence(format!("{} dropped", show::count(drops)));
        Some(
            finding
                .evidence(fill_line(memory))
                .subject(Subject::socket(socket))
                .fix(larger_buffer(window, memory.receive_limit.into())),
        )
    };
    Ok(sockets.filter_map(describe).collect())
}

fn fill_line(memory: Memory) -> String {
    format!(
        "its buffer holds {} of {}",
        show::bytes(memory.receive_used),
        show::bytes(memory.receive_limit)
    )
}

fn larger_buffer(window: &Window, current: u64) -> String {
    let wanted = current.saturating_mul(2).max(AMPLE_BUFFER_BYTES);
    match window.now.sysctl::<u64>("net.core.rmem_max") {
        Ok(cap) if cap >= wanted => {
            format!("Have the program set SO_RCVBUF to {wanted}; rmem_max is {cap} and allows it")
        }
        Ok(cap) => format!(
            "rmem_max caps SO_RCVBUF at {cap}. Run `sysctl -w net.core.rmem_max={wanted}` on the \
             host, then have the program ask for that much"
        ),
        Err(_) => format!(
            "Have the program set SO_RCVBUF to {wanted}; net.core.rmem_max on the host must allow \
             it"
        ),
    }
}
