use crate::evidence::socket::{Socket, State};
use crate::evidence::tcp_summary::Suspicion;
use crate::rules::culprit::by_culprit;
use crate::rules::prelude::*;
use crate::rules::queue_drain::{NO_PROGRESS_FOR, drains_slowly, pace, pace_line, queued};

pub(crate) static RULE: Rule = Rule {
    cause: "A local process reads slowly or not at all.",
    fires_when: "16 KiB or half the buffer is unread in both samples, and would take it over \
                 200 ms to read.",
    remedy: "Profile the process. A larger buffer only hides it.",
    detectors: &[Detector::Host(&[Command::Conns], on_host)],
    not_checked: Some(|window| window.now.tcp.as_ref().ok()?.mptcp_error.clone()),
    ..Rule::DEFAULT
};

/// With nothing but the queue to go by: about what a default buffer holds.
const A_FULL_BUFFER: u32 = 64 << 10;

fn on_host(window: &Window) -> Known<Vec<Finding>> {
    let summary = window.now.tcp.as_ref()?;
    let slow = summary
        .suspects(Suspicion::Unread)
        .into_iter()
        .filter(|socket| socket.state != State::CloseWait)
        .filter_map(|socket| {
            let pace = pace(window, socket, |socket, info| {
                info.bytes_received?.checked_sub(socket.recv_q.into())
            });
            let still = socket.info.as_ref().map_or(socket.recv_q >= A_FULL_BUFFER, |info| {
                info.since_data_received >= NO_PROGRESS_FOR
            });
            let was_behind = window
                .earlier_tcp()
                .and_then(|earlier| earlier.suspect(socket.cookie))
                .is_some_and(Socket::has_unread_backlog);
            match pace {
                Some(pace) if was_behind => drains_slowly(socket.recv_q, pace),
                _ => still,
            }
            .then_some((socket, pace))
        });
    let findings = by_culprit(summary, slow).into_iter().map(|((owner, service), sockets)| {
        let stopped = sockets.iter().all(|(_, pace)| *pace == Some(0.0));
        let how = if stopped { "has stopped reading" } else { "is too slow to read" };
        let inspect = owner
            .map(|owner| format!(" (`top -H -p {}`, a thread dump)", owner.pid))
            .unwrap_or_default();
        Finding::new(
            Severity::Warning,
            window.ongoing(),
            format!("{} {how} its connections {service}", who(owner)),
        )
        .evidence(format!("unread: {}", queued(&sockets, |socket| socket.recv_q)))
        .evidence(pace_line("read", &sockets))
        .subjects(sockets.iter().map(|(socket, _)| Subject::socket(socket)))
        .fix(format!(
            "The network has delivered the data. Find what the process is busy with or waiting \
             for{inspect}; a larger buffer only hides it"
        ))
    });
    Ok(findings.collect())
}
