//! One socket, as `conns` and `keepalive` print it.

use std::io;
use std::net::SocketAddr;
use std::ops::ControlFlow;

use netdoc_core::socket::{Bottleneck, Keepalive, Protocol, Socket, State, Timer};
use netdoc_core::units::show;

use serde::Serialize;

use crate::render::time::{milliseconds, seconds};
use crate::render::{Cell, Column, JsonList, Listing, Output, Tone};

#[derive(Serialize)]
struct Row<'a> {
    proto: Protocol,
    state: &'static str,
    local: SocketAddr,
    peer: Option<SocketAddr>,
    recv_q_bytes: Option<u32>,
    send_q_bytes: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    accept_queue: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    backlog: Option<u32>,
    timer: Option<&'static str>,
    timer_s: Option<f64>,
    keepalive: &'static str,
    idle_s: Option<f64>,
    rtt_ms: Option<f64>,
    retransmits: Option<u32>,
    bottleneck: Option<&'static str>,
    pid: Option<u32>,
    process: Option<&'a str>,
}

fn retransmits(socket: &Socket) -> Option<u32> {
    socket.info.as_ref().filter(|_| socket.state != State::Listen).map(|info| info.retransmits)
}

impl<'a> Row<'a> {
    fn new(socket: &'a Socket) -> Self {
        let listening = socket.state == State::Listen;
        Self {
            proto: socket.protocol,
            state: socket.state.name(),
            local: socket.local,
            peer: socket.connected_peer(),
            recv_q_bytes: (!listening).then_some(socket.recv_q),
            send_q_bytes: (!listening).then_some(socket.send_q),
            accept_queue: listening.then_some(socket.recv_q),
            backlog: listening.then_some(socket.send_q),
            timer: socket.timer_kind().map(Timer::name),
            timer_s: socket.timer.map(|(_, left)| seconds(left)),
            keepalive: socket.keepalive().name(),
            idle_s: socket.idle().map(seconds),
            rtt_ms: socket.rtt().map(milliseconds),
            retransmits: retransmits(socket),
            bottleneck: socket.bottleneck().map(Bottleneck::name),
            pid: socket.owner.as_ref().map(|owner| owner.pid),
            process: socket.owner.as_ref().map(|owner| &*owner.name),
        }
    }
}

const COLUMNS: [Column; 12] = [
    Column::text("STATE"),
    Column::text("LOCAL"),
    Column::text("PEER").folds(1),
    Column::number("RECV-Q").folds(2),
    Column::number("SEND-Q").folds(2),
    Column::number("IDLE").folds(4),
    Column::text("KEEPALIVE").folds(5),
    Column::text("TIMER").folds(6),
    Column::number("RTT").if_room(8),
    Column::number("RESENT").if_room(9),
    Column::text("BOTTLENECK").folds(3),
    Column::text("PROCESS").folds(3),
];

fn cells(socket: &Socket) -> [Cell; 12] {
    let listening = socket.state == State::Listen;
    let queue = |text: String, waiting: bool| {
        Cell::new(text).tone(if waiting { Tone::Strong } else { Tone::Plain })
    };
    let keepalive = match (socket.keepalive(), socket.timer) {
        (Keepalive::On, Some((_, left))) => Some(format!("on ({})", show::duration(left))),
        (Keepalive::Unknown, _)
            if socket.state != State::Established || socket.protocol == Protocol::Udp =>
        {
            None
        }
        (keepalive, _) => Some(keepalive.name().to_owned()),
    };
    let timer = socket.timer.filter(|_| socket.keepalive() != Keepalive::On);
    [
        Cell::new(socket.state.name()),
        Cell::new(socket.local.to_string()),
        Cell::maybe(socket.connected_peer().map(|peer| peer.to_string())),
        queue(
            if listening {
                format!("{}/{}", socket.recv_q, socket.send_q)
            } else {
                socket.recv_q.to_string()
            },
            socket.recv_q > 0,
        ),
        if listening {
            Cell::default()
        } else {
            queue(socket.send_q.to_string(), socket.send_q > 0)
        },
        Cell::maybe(socket.idle().map(show::duration)),
        Cell::maybe(keepalive),
        Cell::maybe(timer.map(|(kind, left)| format!("{} {}", kind.name(), show::duration(left)))),
        Cell::maybe(socket.rtt().map(show::duration)),
        Cell::maybe(retransmits(socket).filter(|&count| count > 0).map(show::count)),
        Cell::maybe(socket.bottleneck().map(Bottleneck::name)).tone(Tone::Warn),
        Cell::maybe(socket.owner.as_ref().map(ToString::to_string)),
    ]
}

/// The `sockets` of a report, written as they come.
pub(crate) struct SocketList {
    json: JsonList,
    table: Listing<12>,
}

impl SocketList {
    pub(crate) fn new(command: &'static str) -> Self {
        Self { json: JsonList::new(command, "sockets"), table: Listing::new(COLUMNS) }
    }

    pub(crate) fn push(&mut self, out: &mut Output, socket: &Socket) -> io::Result<()> {
        if out.is_json() {
            self.json.push(out, &Row::new(socket))
        } else {
            self.table.push(out, cells(socket))
        }
    }

    /// `rest` has the report's other JSON fields.
    pub(crate) fn finish(mut self, out: &mut Output, rest: &impl Serialize) -> io::Result<()> {
        if out.is_json() { self.json.finish(out, rest) } else { self.table.finish(out) }
    }
}

/// Lets a visit of sockets stop at the first failure to write, and keeps that failure.
pub(crate) fn until_failure<'a>(
    written: &'a mut io::Result<()>,
    mut write: impl FnMut(Socket) -> io::Result<()> + 'a,
) -> impl FnMut(Socket) -> ControlFlow<()> + 'a {
    move |socket| {
        *written = write(socket);
        if written.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    }
}
