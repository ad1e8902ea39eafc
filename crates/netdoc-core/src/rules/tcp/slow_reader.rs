use crate::evidence::socket::{Socket, State};
use crate::evidence::tcp_summary::Suspicion;
use crate::rules::culprit::{by_culprit, how_to_inspect};
use crate::rules::prelude::*;
use crate::rules::queue_drain::{NO_PROGRESS_FOR, drains_slowly, pace, pace_line, queued_line};

pub(crate) static RULE: Rule = Rule {
    cause: "A local process reads slowly or not at all.",
    fires_when: "In both samples, a connection has 16 KiB or half of its receive buffer unread, \
                 and the process would need over 200 ms to read that.",
    remedy: "Profile the process. A larger buffer only hides the problem.",
    detectors: &[Detector::Host(&[Command::Conns], on_host)],
    not_checked: Some(|window| window.now.tcp.as_ref().ok()?.mptcp_error.clone()),
    ..Rule::DEFAULT
};

/// About what a default buffer holds. It is the threshold when only the queue's length is known.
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
        let inspect = how_to_inspect(owner);
        Finding::new(
            Severity::Warning,
            window.ongoing(),
            format!("{} {how} its connections {service}", who(owner)),
        )
        .evidence(queued_line("unread", &sockets, |socket| socket.recv_q))
        .evidence(pace_line("the process read", &sockets))
        .subjects(sockets.iter().map(|(socket, _)| Subject::socket(socket)))
        .fix(text!(
            "Find what the process is busy with or waiting for{}. The network has \
             delivered the data, and a larger buffer would only hide the problem",
            inspect
        ))
    });
    Ok(findings.collect())
}
