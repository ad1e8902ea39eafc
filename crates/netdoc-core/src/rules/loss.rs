//! TCP segments that get lost, on the path or on arrival.

use super::judge::{Tolerance, counter_lines, judge, socket_drops, who};
use super::stalls;
use crate::Known;
use crate::evidence::socket::Socket;
use crate::evidence::tcp_summary::{Census, Service, Suspicion, Tally};
use crate::evidence::window::{Reading, Window};
use crate::finding::{Finding, Severity, Subject};
use crate::util::units::show;

/// Congestion control finds a link's limit by losing a little, and tail loss probes resend a few.
const RESENDS: Tolerance =
    Tolerance { events: 3, per_s: 1.0, share: 0.005, past_share: 0.01, worst: Severity::Critical };

/// Segments of data that were resent because they were lost, as far as the counters tell.
fn lost_segments(window: &Window) -> Known<Reading> {
    let needless = window
        .listed("TcpExtTCPDSACKRecvSegs")
        .unwrap_or_else(|| window.or_zero("TcpExtTCPDSACKRecv"));
    let mut lost = window
        .counter("TcpRetransSegs")?
        .minus(window.or_zero("TcpExtTCPSynRetrans"))
        .minus(needless);
    // A peer that answers nothing is another finding.
    let resent =
        |socket: &Socket| socket.info.as_ref().map_or(0, |info| u64::from(info.retransmits));
    for socket in window.now.tcp.iter().flat_map(|census| stalls::stalled(window, census)) {
        let before = window.earlier_tcp().and_then(|earlier| earlier.suspect(socket.cookie));
        lost = lost.minus(window.reading(resent(socket), |_| Some(before.map_or(0, resent))));
    }
    Ok(lost)
}

/// Each service's resent and sent segments, with the connections that closed meanwhile.
fn by_service(window: &Window) -> Vec<(Service, Reading, Reading)> {
    let Ok(census) = &window.now.tcp else { return Vec::new() };
    let earlier = window
        .earlier_tcp()
        .map(|earlier| earlier.merged(|group, _| Some(group.service)))
        .unwrap_or_default();
    let mut services = census.merged(|group, _| Some(group.service));
    for service in window.closures.iter().flat_map(|closures| closures.0.keys()) {
        services.entry(*service).or_default();
    }
    let readings = |(service, now): (Service, Tally)| {
        let (before, closed) = (
            earlier.get(&service).cloned().unwrap_or_default(),
            window.closed(service).unwrap_or_default(),
        );
        let resent = window
            .reading(now.resent + closed.resent, |_| window.earlier_tcp().map(|_| before.resent));
        let sent = window.reading(now.data_segments_out + closed.data_segments_out, |_| {
            Some(before.data_segments_out)
        });
        (service, resent, sent)
    };
    services.into_iter().map(readings).filter(|(_, resent, _)| resent.total > 0).collect()
}

pub(super) fn retransmits(window: &Window) -> Known<Vec<Finding>> {
    let is_retrying = |census: &Census| {
        census.merged(|_, _| Some(())).values().any(|tally| tally.syn_retrying > 0)
    };
    if window.now.tcp.as_ref().is_ok_and(is_retrying) {
        // Without it, their SYNs would count as lost data.
        window.counter("TcpExtTCPSynRetrans")?;
    }
    let lost = lost_segments(window)?;
    let sent = window
        .listed("TcpExtTCPOrigDataSent")
        .map_or_else(|| window.counter("TcpOutSegs"), Ok)?
        .plus(lost);
    let mut services = by_service(window);
    services.sort_by_key(|(_, resent, _)| std::cmp::Reverse((resent.rise(), resent.total)));
    // Heavy traffic elsewhere must not hide one lossy path.
    let lossy_path = services.iter().find_map(|&(_, resent, sent)| {
        let proven = resent.minus(resent.minus(lost));
        judge(proven, sent, Tolerance { events: 5, share: 0.01, ..RESENDS })
            .filter(|verdict| verdict.active == Some(true))
    });
    let overall = judge(lost, sent, RESENDS);
    let Some(verdict) =
        overall.filter(|verdict| verdict.active == Some(true)).or(lossy_path).or(overall)
    else {
        return Ok(Vec::new());
    };
    services.retain(|&(_, resent, sent)| {
        verdict.count(resent) > 0
            && verdict.count(resent) as f64 >= RESENDS.share * verdict.count(sent) as f64
    });
    services.truncate(3);
    let line = |&(service, resent, sent): &(Service, Reading, Reading)| {
        let (resent, sent) = (show::count(verdict.count(resent)), show::count(verdict.count(sent)));
        format!("{} {service} resent {resent} of {sent} segments", who(window.owner_of(service)))
    };
    let share = show::share(verdict.share);
    let whereto = services
        .first()
        .filter(|_| services.len() == 1)
        .map(|(service, ..)| format!(" {service}"))
        .unwrap_or_default();
    let peer = services.iter().find_map(|(service, ..)| {
        matches!(service, Service::Outbound(_)).then(|| service.address().ip())
    });
    let finding = verdict
        .finding(
            format!("the path loses {share} of the data sent{whereto}"),
            format!("{share} of the data sent has had to be resent"),
        )
        .evidence_lines(counter_lines(window, &["TcpRetransSegs"]))
        .evidence(window.counter("TcpExtTCPSynRetrans").is_err().then(|| {
            "without TCPSynRetrans, retried connects cannot be told from lost data".to_owned()
        }))
        .evidence_lines(services.iter().map(line))
        .subjects(
            services
                .iter()
                .map(|&(service, ..)| Subject::service(service, window.owner_of(service))),
        )
        .fix(match peer {
            Some(peer) => format!(
                "Measure the path with `netdoc ping -c 500 -i 20ms {peer}`, and run `netdoc \
                 drops` there"
            ),
            None => {
                "See which peers it hits: `netdoc conns --sort retransmits --top 10`".to_owned()
            }
        })
        .fix(
            "Loss only under load points to a full link or a policer; loss at any rate, to a \
             faulty link",
        );
    Ok(vec![finding])
}

/// Connections that dropped segments between the samples, or ever if there is only one.
fn dropping_sockets(window: &Window) -> Vec<&Socket> {
    let suspects = window.now.tcp.iter().flat_map(|census| census.suspects(Suspicion::Dropping));
    let drops = |socket: &Socket| {
        socket_drops(
            window,
            socket,
            window.earlier_tcp().and_then(|earlier| earlier.suspect(socket.cookie)),
        )
    };
    let mut sockets: Vec<_> = suspects.filter(|socket| drops(socket).delta != Some(0)).collect();
    sockets.sort_by_key(|socket| std::cmp::Reverse((drops(socket).rise(), drops(socket).total)));
    sockets
}

/// Autotuning starts at the default and only grows, so a smaller buffer was set by the program.
pub(super) fn small_receive_buffers(window: &Window) -> Vec<&Socket> {
    let default = window.now.sysctl_field("net.ipv4.tcp_rmem", 1).unwrap_or(0);
    let mut sockets = dropping_sockets(window);
    sockets.retain(|socket| {
        socket.memory.is_some_and(|memory| u64::from(memory.receive_limit) < default)
    });
    sockets
}

pub(super) fn receive_buffer(window: &Window) -> Known<Vec<Finding>> {
    const DROPS: [&str; 5] = [
        "TcpExtTCPRcvQDrop",
        "TcpExtTCPOFODrop",
        "TcpExtTCPZeroWindowDrop",
        "TcpExtOfoPruned",
        "TcpExtTCPBacklogDrop",
    ];
    // RcvPruned counts the same packets as the first two, which old kernels lack.
    let mut names = DROPS.to_vec();
    names.extend(window.listed(DROPS[0]).is_none().then_some("TcpExtRcvPruned"));
    let tolerance = Tolerance { share: 0.001, past_share: 0.001, ..Tolerance::NONE };
    let Some(verdict) = judge(window.sum(&names)?, window.traffic(&["TcpInSegs"]), tolerance)
    else {
        return Ok(Vec::new());
    };
    let small = small_receive_buffers(window);
    let sockets = if small.is_empty() { dropping_sockets(window) } else { small.clone() };
    let line = |socket: &&Socket| {
        Some(format!(
            "{} on {} has a buffer of {}",
            who(socket.owner.as_ref()),
            socket.local,
            show::bytes(socket.memory?.receive_limit)
        ))
    };
    let name =
        sockets.first().map_or_else(|| "this host".to_owned(), |socket| who(socket.owner.as_ref()));
    let largest = window
        .now
        .sysctl_field("net.ipv4.tcp_rmem", 2)
        .map(|bytes| format!(" up to {}", show::bytes(bytes)))
        .unwrap_or_default();
    let finding = verdict
        .finding(
            format!("{name} drops TCP segments for lack of socket memory"),
            "TCP segments have been dropped for lack of socket memory",
        )
        .evidence_lines(counter_lines(window, &names))
        .evidence_lines(sockets.iter().take(3).filter_map(line))
        .subjects(sockets.iter().map(|socket| Subject::socket(socket)))
        .fix(format!(
            "Remove any fixed SO_RCVBUF from the program, so that the kernel can grow the \
             buffer{largest}"
        ))
        .fix_if(
            small.is_empty(),
            "Otherwise check that it reads promptly, and the memory limit of its cgroup",
        );
    Ok(vec![finding])
}

pub(super) fn timestamp_rejects(window: &Window) -> Known<Vec<Finding>> {
    const HANDSHAKES: [&str; 2] = ["TcpExtPAWSPassive", "TcpExtPAWSActive"];
    const ESTABLISHED: &str = "TcpExtPAWSEstab";
    let rejects = window.sum(&HANDSHAKES).or_else(|missing| {
        window.counter(ESTABLISHED).map(|_| Reading::default()).or(Err(missing))
    })?;
    let opens = window.traffic(&["TcpPassiveOpens", "TcpActiveOpens"]).plus(rejects);
    // On an open connection it is mostly a reordered ACK, so it takes a great many.
    let on_open = Tolerance {
        events: 20,
        per_s: 10.0,
        share: 0.05,
        past_share: 0.05,
        worst: Severity::Warning,
    };
    let verdict =
        judge(rejects, opens, Tolerance { events: 2, past_share: 0.001, ..Tolerance::NONE })
            .or_else(|| {
                judge(window.or_zero(ESTABLISHED), window.traffic(&["TcpInSegs"]), on_open)
            });
    let Some(verdict) = verdict else { return Ok(Vec::new()) };
    let recycle = window.now.sysctl::<u8>("net.ipv4.tcp_tw_recycle").ok();
    let by_recycle = window.or_zero(HANDSHAKES[0]).total > 0 || recycle == Some(1);
    let finding = verdict
        .finding(
            "TCP packets are rejected for their timestamps",
            "TCP packets have been rejected for their timestamps",
        )
        .evidence_lines(counter_lines(window, &[HANDSHAKES[0], HANDSHAKES[1], ESTABLISHED]))
        .evidence(recycle.map(|value| format!("tcp_tw_recycle is {value}")))
        .fix(if by_recycle {
            "tcp_tw_recycle turns away clients that share an address behind NAT: `sysctl -w \
             net.ipv4.tcp_tw_recycle=0`"
        } else {
            "Look for a NAT or balancer that reuses ports too soon, or rewrites TCP timestamps"
        });
    Ok(vec![finding])
}
