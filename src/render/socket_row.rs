//! One socket, as `conns` and `keepalive` print it.

use std::io;
use std::net::SocketAddr;
use std::ops::ControlFlow;

use netdoc_core::evidence::socket::{
    Bottleneck, Keepalive, Protocol, Socket, State, TcpInfo, Timer,
};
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
    /// Since data last got through either way.
    idle_s: Option<f64>,
    rtt_ms: Option<f64>,
    /// Over the connection's life.
    retransmits: Option<u32>,
    #[schemars(extend("enum" = ["local-app", "peer", "network", null]))]
    bottleneck: Option<String>,
    pid: Option<u32>,
    process: Option<String>,
    /// This and the fields after it come only with `conns -i`.
    #[schemars(skip_serializing_if = "Option::is_none")]
    congestion_control: Option<String>,
    #[schemars(skip_serializing_if = "Option::is_none")]
    cwnd_segments: Option<u32>,
    #[schemars(skip_serializing_if = "Option::is_none")]
    mss_bytes: Option<u32>,
    /// The kernel's latest estimate.
    #[schemars(skip_serializing_if = "Option::is_none")]
    delivery_rate_bytes_per_s: Option<u64>,
    /// The limit, which is twice the value of `SO_RCVBUF`.
    #[schemars(skip_serializing_if = "Option::is_none")]
    recv_buffer_bytes: Option<u32>,
    #[schemars(skip_serializing_if = "Option::is_none")]
    send_buffer_bytes: Option<u32>,
    /// On a TCP connection this includes harmless duplicates.
    #[schemars(skip_serializing_if = "Option::is_none")]
    drops: Option<u32>,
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

/// A listener's figures of congestion are only the defaults.
fn sending(socket: &Socket) -> Option<&TcpInfo> {
    socket.info.as_ref().filter(|_| socket.state != State::Listen)
}

fn json_details(socket: &Socket, fields: &mut Fields<'_>) {
    let (info, memory) = (sending(socket), socket.memory);
    fields
        .text(
            "congestion_control",
            socket.info.as_ref().and_then(|info| info.congestion_control.as_deref()),
        )
        .count("cwnd_segments", info.and_then(|info| info.cwnd_segments))
        .count("mss_bytes", info.map(|info| info.send_mss))
        .count("delivery_rate_bytes_per_s", info.and_then(|info| info.delivery_rate_bytes_per_s))
        .count("recv_buffer_bytes", memory.map(|memory| memory.receive_limit))
        .count("send_buffer_bytes", memory.map(|memory| memory.send_limit))
        .count("drops", memory.and_then(|memory| memory.drops));
}

const DETAIL_COLUMNS: [Column; 7] = [
    Column::text("CONGESTION").folds(7),
    Column::number("CWND").folds(7),
    Column::number("MSS").folds(7),
    Column::number("RATE").folds(7),
    Column::number("RECV-BUF").folds(7),
    Column::number("SEND-BUF").folds(7),
    Column::number("DROPS").folds(7),
];

fn detail_cells(socket: &Socket) -> [Cell; 7] {
    let (info, memory) = (sending(socket), socket.memory);
    [
        socket.info.as_ref().and_then(|info| info.congestion_control.as_deref()).map(Into::into),
        info.and_then(|info| info.cwnd_segments).map(show::count),
        info.map(|info| info.send_mss.to_string()),
        info.and_then(|info| info.delivery_rate_bytes_per_s).map(show::bandwidth),
        memory.map(|memory| show::bytes(memory.receive_limit)),
        memory.map(|memory| show::bytes(memory.send_limit)),
        memory.and_then(|memory| memory.drops).map(show::count),
    ]
    .map(Cell::maybe)
}

fn joined<T: Default>(usual: [T; 12], details: [T; 7]) -> [T; 19] {
    let mut all = usual.into_iter().chain(details);
    std::array::from_fn(|_| all.next().unwrap_or_default())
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
    /// In place of `table`, for `conns -i`.
    detailed_table: Option<Listing<19>>,
}

impl SocketList {
    pub(crate) fn new(command: &'static str, has_details: bool) -> Self {
        let all_columns = std::array::from_fn(|index| {
            *COLUMNS.get(index).unwrap_or_else(|| &DETAIL_COLUMNS[index - COLUMNS.len()])
        });
        Self {
            json: JsonList::new(command, "sockets"),
            table: Listing::new(COLUMNS),
            detailed_table: has_details.then(|| Listing::new(all_columns)),
        }
    }

    pub(crate) fn push(&mut self, out: &mut Output, socket: &Socket) -> io::Result<()> {
        match (out.is_json(), &mut self.detailed_table) {
            (true, None) => self.json.push(out, |fields| json(socket, fields)),
            (true, Some(_)) => self.json.push(out, |fields| {
                json(socket, fields);
                json_details(socket, fields);
            }),
            (false, None) => self.table.push(out, cells(socket)),
            (false, Some(table)) => table.push(out, joined(cells(socket), detail_cells(socket))),
        }
    }

    /// `rest` has the report's other JSON fields.
    pub(crate) fn finish(mut self, out: &mut Output, rest: &impl Serialize) -> io::Result<()> {
        match (out.is_json(), &mut self.detailed_table) {
            (true, _) => self.json.finish(out, rest),
            (false, None) => self.table.finish(out),
            (false, Some(table)) => table.finish(out),
        }
    }
}

/// Lets a visit of sockets stop at the first failure to write, and keeps that failure.
///
/// With `needs_all` it goes on after the reader has gone, for a verdict on all the sockets.
pub(crate) fn until_failure<'a>(
    (out, needs_all): (&'a mut Output, bool),
    written: &'a mut io::Result<()>,
    mut write: impl FnMut(&mut Output, Socket) -> io::Result<()> + 'a,
) -> impl FnMut(Socket) -> ControlFlow<()> + 'a {
    move |socket| {
        *written = write(out, socket);
        if written.is_ok() && (needs_all || !out.is_closed()) {
            ControlFlow::Continue(())
        } else {
            ControlFlow::Break(())
        }
    }
}
