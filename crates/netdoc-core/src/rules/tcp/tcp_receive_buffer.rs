use crate::evidence::socket::Socket;
use crate::evidence::tcp_summary::Suspicion;
use crate::rules::culprit::socket_drops;
use crate::rules::prelude::*;
use crate::rules::side_effects::same_local;

pub(crate) static RULE: Rule = Rule {
    cause: "The kernel drops incoming TCP segments because their socket has no memory left for \
            them.",
    fires_when: "The kernel's counters of such drops reach 0.1% of the segments received. A rise \
                 of PruneCalled alone does not mean that data was lost.",
    remedy: "Remove any fixed SO_RCVBUF from the program, because it turns off the kernel's \
             buffer autotuning.",
    detectors: &[Detector::Host(&[Command::Drops], on_host)],
    caused_by: &[(RuleId::SlowReader, buffer_is_not_to_blame), (RuleId::TcpMemory, |_, _, _| true)],
    ..Rule::DEFAULT
};

/// Connections that dropped segments between the samples, or ever if there is only one.
fn dropping_sockets(window: &Window) -> Vec<&Socket> {
    let suspects = window.now.tcp.iter().flat_map(|summary| summary.suspects(Suspicion::Dropping));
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
fn small_receive_buffers(window: &Window) -> Vec<&Socket> {
    let default = window.now.sysctl_field("net.ipv4.tcp_rmem", 1).unwrap_or(0);
    let mut sockets = dropping_sockets(window);
    sockets.retain(|socket| {
        socket.memory.is_some_and(|memory| u64::from(memory.receive_limit) < default)
    });
    sockets
}

fn on_host(window: &Window) -> Known<Vec<Finding>> {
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
            "{} on {} has a receive buffer of {}",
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
            "If the program does not set SO_RCVBUF, check that it reads promptly, and check the \
             memory limit of its cgroup",
        );
    Ok(vec![finding])
}

fn buffer_is_not_to_blame(window: &Window, cause: &Finding, effect: &Finding) -> bool {
    same_local(window, cause, effect) && small_receive_buffers(window).is_empty()
}
