//! One socket, as `conns` and `keepalive` print it.

use std::io;
use std::net::SocketAddr;
use std::ops::ControlFlow;

use netdoc_core::evidence::socket::{Bottleneck, Keepalive, Protocol, Socket, State, Timer};
use netdoc_core::util::units::show;
use schemars::JsonSchema;
use serde::Serialize;

use crate::render::{Cell, Column, Fields, JsonList, Listing, Output, Tone};

fn retransmits(socket: &Socket) -> Option<u32> {
    socket.info.as_ref().filter(|_| socket.state != State::Listen).map(|info| info.retransmits)
}

fn backlog(socket: &Socket) -> Option<u32> {
    (!socket.unseen.backlog).then_some(socket.send_q)
}

#[derive(JsonSchema)]
#[expect(dead_code, reason = "it only describes what `SocketList` writes")]
pub(crate) struct WithSockets<Rest> {
    sockets: Vec<Row>,
    #[schemars(flatten)]
    rest: Rest,
}

#[derive(JsonSchema)]
#[schemars(rename = "Socket")]
#[expect(dead_code, reason = "it only describes what `json` writes")]
struct Row {
    #[schemars(extend("enum" = ["tcp", "udp"]))]
    proto: String,
    state: String,
    local: SocketAddr,
    peer: Option<SocketAddr>,
    /// Unread. Null for a listener.
    recv_q_bytes: Option<u32>,
    /// Unsent or unacknowledged. Null for a listener.
    send_q_bytes: Option<u32>,
    /// Only for a listener.
    #[schemars(skip_serializing_if = "Option::is_none")]
    accept_queue: Option<u32>,
    /// Only for a listener.
    #[schemars(skip_serializing_if = "Option::is_none")]
    backlog: Option<u32>,
    timer: Option<String>,
    /// The time left on it.
    timer_s: Option<f64>,
    #[schemars(extend("enum" = ["on", "off", "unknown"]))]
    keepalive: String,
    /// Since data last moved either way.
    idle_s: Option<f64>,
    rtt_ms: Option<f64>,
    /// Over the connection's life.
    retransmits: Option<u32>,
    #[schemars(extend("enum" = ["local-app", "peer", "network", null]))]
    bottleneck: Option<String>,
    pid: Option<u32>,
    process: Option<String>,
}

fn json(socket: &Socket, fields: &mut Fields<'_>) {
    let (listening, owner) = (socket.state == State::Listen, socket.owner.as_ref());
    fields
        .word("proto", Some(if socket.protocol == Protocol::Tcp { "tcp" } else { "udp" }))
        .word("state", Some(socket.state.name()))
        .endpoint("local", Some(socket.local))
        .endpoint("peer", socket.connected_peer())
        .count("recv_q_bytes", (!listening).then_some(socket.recv_q))
        .count("send_q_bytes", (!listening).then_some(socket.send_q));
    if listening {
        fields.count("accept_queue", Some(socket.recv_q)).count("backlog", backlog(socket));
    }
    fields
        .word("timer", socket.timer_kind().map(Timer::name))
        .seconds("timer_s", socket.timer.map(|(_, left)| left))
        .word("keepalive", Some(socket.keepalive().name()))
        .seconds("idle_s", socket.idle())
        .milliseconds("rtt_ms", socket.rtt())
        .count("retransmits", retransmits(socket))
        .word("bottleneck", socket.bottleneck().map(Bottleneck::name))
        .count("pid", owner.map(|owner| owner.pid))
        .text("process", owner.map(|owner| &*owner.name));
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
                format!(
                    "{}/{}",
                    socket.recv_q,
                    backlog(socket).map_or("?".into(), |backlog| backlog.to_string())
                )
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
            self.json.push(out, |fields| json(socket, fields))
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
