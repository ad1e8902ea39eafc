//! The stalls of servers that are long enough to be a fault.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::evidence::socket::Socket;
use crate::evidence::stalls::{SHORTEST_WAIT, Stall};
use crate::evidence::tcp_summary::Service;
use crate::evidence::window::Window;

/// A server reads a request within a millisecond. One that is only short of CPU rarely takes this
/// long.
const LONG_WAIT: Duration = Duration::from_millis(800);

/// This many requests in the accept queue mean that all workers are busy.
const A_LINE: u32 = 3;

/// By service, oldest first. Where the sockets were not polled, the samples stand in.
pub(crate) fn stalls(window: &Window) -> BTreeMap<Service, Vec<Stall>> {
    let seen = window.stalls.as_ref().map_or_else(|| of_samples(window), |log| log.stalls.clone());
    let mut by_service = BTreeMap::<_, Vec<_>>::new();
    for mut stall in seen.into_iter().filter(is_fault) {
        let of_service = || window.owner_of(stall.service).cloned();
        stall.socket.owner = stall.socket.owner.clone().or_else(of_service);
        by_service.entry(stall.service).or_default().push(stall);
    }
    by_service
}

fn is_fault(stall: &Stall) -> bool {
    let is_hindered = stall.activity.as_ref().is_some_and(|it| it.hindrance.is_some());
    let socket = &stall.socket;
    let has_answered = socket.info.as_ref().is_some_and(|info| info.data_segments_out > Some(0));
    match socket.recv_q {
        _ if is_hindered => stall.waited >= SHORTEST_WAIT,
        // Nothing shows that this client waits for anything.
        0 => false,
        // That is an upload and not a request, so `slow-reader` reports it.
        _ if socket.has_unread_backlog() && !has_answered => false,
        _ if socket.is_unaccepted() && stall.connections >= A_LINE => stall.waited >= LONG_WAIT / 2,
        _ => stall.waited >= LONG_WAIT,
    }
}

fn of_samples(window: &Window) -> Vec<Stall> {
    let (Ok(summary), Ok(active)) = (&window.now.tcp, window.now.active_connections()) else {
        return Vec::new();
    };
    // A client that goes on sending hides the age of its first request.
    let wait = |socket: &Socket| {
        let unchanged = window.before(socket).filter(|it| it.bytes_read() == socket.bytes_read());
        let since_before = unchanged.and_then(|it| Some(it.request_wait()? + window.interval()?));
        since_before.max(socket.request_wait().filter(|_| !socket.has_unread_backlog()))
    };
    let waits = active.unread.sockets().filter_map(|socket| Some((socket, wait(socket)?)));
    Stall::of_each_service(waits.map(|(it, waited)| (summary.services.of(it), it, waited)))
}
