use crate::evidence::socket::{Memory, Socket};
use crate::rules::culprit::{drops_line, socket_drops, total_drops_line};
use crate::rules::prelude::*;

pub(crate) static RULE: Rule = Rule {
    cause: "A UDP socket drops datagrams, because its receive buffer overflows.",
    fires_when: "RcvbufErrors or MemErrors rises. Each socket's own drop counter shows which \
                 socket is affected. If the socket's buffer stays over half full, the overload \
                 is steady. Otherwise the traffic comes in bursts.",
    remedy: "For bursts, raise SO_RCVBUF and rmem_max. For a steady overload, add readers.",
    detectors: &[
        Detector::Host(&[Command::Drops, Command::UdpConns], on_host),
        Detector::Pasted(&[Command::Drops, Command::UdpConns], without_buffer_sizes),
    ],
    not_checked: Some(ipv6_unknown),
    ..Rule::DEFAULT
};

const OVERFLOWS: [&str; 2] = ["UdpRcvbufErrors", "Udp6RcvbufErrors"];
const NO_MEMORY: [&str; 2] = ["UdpMemErrors", "Udp6MemErrors"];
const READ: [&str; 2] = ["UdpInDatagrams", "Udp6InDatagrams"];
/// Holds a burst of a few thousand datagrams.
const AMPLE_BUFFER_BYTES: u64 = 4 << 20;
const MORE_READERS: &str = "more readers (SO_REUSEPORT), or less work for each datagram";

/// A live host without IPv6 counters has no IPv6, but a paste may only have left them out.
fn ipv6_unknown(window: &Window) -> Option<String> {
    let may_have_ipv6 = window.now.from_text || window.counter("Ip6InReceives").is_ok();
    let is_quiet = window.counter(OVERFLOWS[0]).ok()?.total == 0;
    let missing = window.counter(OVERFLOWS[1]).err().filter(|_| may_have_ipv6 && is_quiet)?;
    Some(format!("only IPv4 was checked: {missing}"))
}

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
    let knows_each_socket =
        !window.now.from_text && window.now.udp.as_ref().is_ok_and(|udp| !udp.lacks_buffers);
    let is_history = verdict.active == Some(false) && knows_each_socket;
    let describe = |culprit: Option<&(&Socket, Reading)>| {
        let name = culprit.map_or_else(
            || "a UDP socket".to_owned(),
            |(socket, _)| format!("{} on UDP {}", who(socket.owner.as_ref()), socket.local),
        );
        let memory = culprit.and_then(|(socket, _)| socket.memory);
        let reads_nothing = read.delta == Some(0)
            && culprit.is_some_and(|(socket, _)| socket.is_receive_buffer_filling());
        let is_steady = culprit
            .filter(|_| verdict.active == Some(true))
            .and_then(|(socket, _)| stays_full(window, socket));
        let why = match is_steady {
            _ if out_of_memory => "the kernel has no memory for them",
            _ if reads_nothing => "it has stopped reading",
            Some(true) => "it reads them more slowly than they arrive",
            Some(false) => "bursts overflow its receive buffer",
            None => "its receive buffer overflows",
        };
        let finding = verdict
            .finding(
                format!("{name} drops datagrams, because {why}"),
                format!("{name} has dropped datagrams"),
            )
            .evidence(culprit.map(|(_, drops)| drops_line(*drops, "datagram")))
            .evidence(memory.map(|memory| fill_line(memory, is_steady)))
            .evidence_lines(counter_lines(window, &names))
            .subjects(culprit.map(|(socket, _)| Subject::socket(socket)));
        let larger = || larger_buffer(window, culprit.map(|(socket, _)| *socket));
        match is_steady {
            _ if culprit.is_none() && is_history => finding
                .evidence("no socket that is still open has dropped any".to_owned())
                .fix(text!(
                    "Nothing needs to be done unless the drops return. {} then names the socket",
                    look!(Examined, "netdoc drops --watch")
                )),
            _ if out_of_memory => {
                finding.fix("Raise net.ipv4.udp_mem, or the memory limit of the process's cgroup")
            }
            _ if reads_nothing => finding.fix(
                "Find why the program has stopped reading. It read nothing during the sample, so \
                 a larger buffer does not help",
            ),
            Some(true) => finding.fix(format!(
                "The program needs {MORE_READERS}. A larger buffer would fill up too, and add \
                 delay"
            )),
            Some(false) => finding.fixes(larger()),
            None if has_ample_default(window, culprit.map(|(socket, _)| *socket)) => {
                finding.fixes(larger())
            }
            None => finding.fixes(larger()).fix(format!(
                "A larger buffer helps only with bursts. If the program always reads too slowly, \
                 it needs {MORE_READERS}"
            )),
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
            "{} on UDP {} has dropped datagrams, and its receive buffer is filling up now",
            who(socket.owner.as_ref()),
            socket.local
        );
        let finding = Finding::new(Severity::Warning, None, title)
            .evidence(total_drops_line(drops.into(), "datagram"));
        Some(
            finding
                .evidence(fill_line(memory, None))
                .subject(Subject::socket(socket))
                .fixes(larger_buffer(window, Some(socket))),
        )
    };
    Ok(sockets.filter_map(describe).collect())
}

/// None if the buffer was full in each sample, but was not watched between the samples.
fn stays_full(window: &Window, socket: &Socket) -> Option<bool> {
    if !socket.is_receive_buffer_filling() {
        return Some(false);
    }
    // A socket that was not watched was under half full at the start.
    let lowest = window.lowest_udp_fill.as_ref()?.get(&socket.cookie).copied().unwrap_or(0);
    Some(lowest >= socket.memory?.receive_limit / 2)
}

fn fill_line(memory: Memory, is_steady: Option<bool>) -> String {
    let (used, size) = (show::bytes(memory.receive_used), show::bytes(memory.receive_limit));
    match is_steady {
        Some(true) => {
            format!("its receive buffer of {size} was over half full during the whole sample")
        }
        Some(false) => {
            format!(
                "its receive buffer of {size} drains between the drops, so on average the \
                 program reads fast enough"
            )
        }
        None if memory.receive_used == 0 => {
            format!("the drops happened earlier; its receive buffer of {size} is empty now")
        }
        None if memory.receive_used < memory.receive_limit / 2 => {
            format!(
                "the drops happened earlier; at this moment, its receive buffer of {size} holds \
                 only {used}"
            )
        }
        None => format!("at this moment, its receive buffer of {size} holds {used}"),
    }
}

/// The buffer's size is unknown, and the default size is already large.
fn has_ample_default(window: &Window, socket: Option<&Socket>) -> bool {
    socket.and_then(|socket| socket.memory).is_none()
        && window.now.sysctl("net.core.rmem_default").is_ok_and(|size| AMPLE_BUFFER_BYTES <= size)
}

fn larger_buffer(window: &Window, socket: Option<&Socket>) -> Vec<Text> {
    const CAP: &str = "net.core.rmem_max";
    let current =
        socket.and_then(|socket| socket.memory).map(|memory| u64::from(memory.receive_limit));
    let setting = |key| window.now.sysctl::<u64>(key).unwrap_or(0);
    if has_ample_default(window, socket) {
        let size = show::bytes(setting("net.core.rmem_default"));
        return vec![text!(
            "The program needs {MORE_READERS}. Its buffer is probably {size} already, because \
             that is rmem_default"
        )];
    }
    // A buffer of unknown size may already be as large as rmem_max.
    let wanted =
        current.map_or(setting(CAP), |current| current.saturating_mul(2)).max(AMPLE_BUFFER_BYTES);
    let size = if current.is_some() { wanted.to_string() } else { format!("{wanted} or more") };
    let in_program = match window.now.sysctl::<u64>(CAP) {
        Ok(cap) if cap >= wanted => {
            text!(
                "Set SO_RCVBUF to {size} in the program. rmem_max is {cap}, which allows that \
                 size"
            )
        }
        Ok(cap) => text!(
            "Run {} on the host, then set SO_RCVBUF to that size in the program. At present, \
             rmem_max limits SO_RCVBUF to {cap}",
            raise(CAP, Some(wanted))
        ),
        Err(_) => {
            text!(
                "Set SO_RCVBUF to {size} in the program. {CAP} on the host must be at least as \
                 large"
            )
        }
    };
    let uses_default =
        current.is_some() && window.now.sysctl("net.core.rmem_default").ok() == current;
    let by_default = uses_default.then(|| {
        text!(
            "If the program has no such setting, run {} on the host and restart the program. \
             Every new UDP socket may then use that much memory",
            raise("net.core.rmem_default", Some(wanted))
        )
    });
    let own = own_setting(
        socket.and_then(|socket| socket.owner.as_ref()),
        Setting::UdpReceiveBuffer,
        wanted,
    );
    [in_program].into_iter().chain(own).chain(by_default).collect()
}

fn without_buffer_sizes(window: &Window) -> Option<Vec<Finding>> {
    const USUAL_DEFAULT_BYTES: u64 = 212_992;
    /// Fewer drops can come from a single burst when the program starts.
    const MANY_DROPS: u64 = 1000;
    let default = window.now.sysctl("net.core.rmem_default").unwrap_or(USUAL_DEFAULT_BYTES);
    let finding = |(socket, drops): &(Socket, Option<u64>)| {
        let is_full = u64::from(socket.recv_q) >= default / 10 * 9;
        let (name, place) = (who(socket.owner.as_ref()), socket.local);
        let title = match drops {
            Some(_) => format!("{name} on UDP {place} has dropped datagrams"),
            None if is_full => {
                format!(
                    "{name} on UDP {place} is not reading fast enough, and probably drops \
                     datagrams"
                )
            }
            None => return None,
        };
        let severity =
            if is_full || *drops >= Some(MANY_DROPS) { Severity::Warning } else { Severity::Info };
        let finding = Finding::new(severity, None, title)
            .evidence(drops.map(|drops| total_drops_line(drops, "datagram")))
            .evidence(format!(
                "at this moment, its receive queue holds {}; the buffer size is {} unless the \
                 program has set another",
                show::bytes(socket.recv_q),
                show::bytes(default)
            ))
            .subject(Subject::socket(socket));
        Some(if is_full {
            finding.fix(text!(
                "Run {} to see the socket's buffer size and drops. If the queue stays full, the \
             program has stopped reading, or it needs {MORE_READERS}",
                look!(Examined, "ss -uanpm")
            ))
        } else {
            finding.fixes(larger_buffer(window, Some(socket)))
        })
    };
    Some(window.now.excerpts.udp_sockets.iter().filter_map(finding).collect::<Vec<_>>())
        .filter(|findings| !findings.is_empty())
}
