//! Datagrams that arrive and go nowhere.

use super::judge::{Tolerance, counter_lines, judge, socket_drops, who};
use crate::Known;
use crate::evidence::host::Stray;
use crate::evidence::socket::{Memory, Socket};
use crate::evidence::window::{Reading, Window};
use crate::finding::{Finding, Severity, Subject};
use crate::util::units::show;

const OVERFLOWS: [&str; 2] = ["UdpRcvbufErrors", "Udp6RcvbufErrors"];
const NO_MEMORY: [&str; 2] = ["UdpMemErrors", "Udp6MemErrors"];
const NO_PORTS: [&str; 2] = ["UdpNoPorts", "Udp6NoPorts"];
const READ: [&str; 2] = ["UdpInDatagrams", "Udp6InDatagrams"];
/// Holds a burst of a few thousand datagrams.
const AMPLE_BUFFER_BYTES: u64 = 4 << 20;

pub(super) fn receive_buffer(window: &Window) -> Known<Vec<Finding>> {
    let names = [OVERFLOWS, NO_MEMORY].concat();
    let read = window.traffic(&READ);
    let Ok(dropped) = window.sum(&names) else { return overflowing_at_a_glance(window) };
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
fn overflowing_at_a_glance(window: &Window) -> Known<Vec<Finding>> {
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

/// The ports that take most of the strays. A late reply finds a different closed port each time.
fn targets(window: &Window) -> Vec<&Stray> {
    let is_bound = |port| window.now.udp.as_ref().is_ok_and(|udp| udp.ports.contains(port));
    let mut strays: Vec<&Stray> = window
        .strays
        .iter()
        .flatten()
        .filter(|stray| stray.datagrams > 1 && !is_bound(stray.local.port()))
        .collect();
    strays.sort_by_key(|stray| std::cmp::Reverse(stray.datagrams));
    strays.truncate(3);
    strays
}

pub(super) fn no_listener(window: &Window) -> Known<Vec<Finding>> {
    let strays = window.sum(&NO_PORTS)?;
    let Some(mut verdict) =
        judge(strays, window.traffic(&READ).plus(strays), Tolerance::OCCASIONAL)
    else {
        return Ok(Vec::new());
    };
    let targets = if verdict.active == Some(true) { targets(window) } else { Vec::new() };
    if targets.is_empty() {
        verdict.severity = Severity::Info;
    }
    let place = targets
        .first()
        .map_or_else(|| "UDP ports".to_owned(), |stray| format!("UDP port {}", stray.local.port()));
    let finding = verdict
        .finding(
            format!("datagrams keep arriving at {place}, where nothing listens"),
            "datagrams have arrived at closed UDP ports",
        )
        .evidence_lines(counter_lines(window, &NO_PORTS))
        .evidence_lines(targets.iter().map(|stray| {
            format!(
                "{} seen for {}, the last from {}",
                show::count(stray.datagrams),
                stray.local,
                stray.from
            )
        }))
        .subjects(targets.iter().map(|stray| Subject {
            local: Some(stray.local),
            peer: Some(stray.from),
            ..Subject::default()
        }))
        .fix("Start the service that should listen there, or correct the sender")
        .fix_if(
            targets.is_empty(),
            "If the port differs each time, they are late replies (DNS, mostly) or a scan",
        );
    Ok(vec![finding])
}

pub(super) fn unseen_ports(window: &Window) -> Option<String> {
    let missing = window
        .strays
        .as_ref()
        .err()
        .filter(|_| window.sum(&NO_PORTS).is_ok_and(Reading::is_rising))?;
    Some(format!("the port is not known: {missing}"))
}
