//! Listings of sockets: their headings, their second lines, and the same socket in several of them.

use std::net::SocketAddr;

use rustc_hash::FxHashMap;

use super::Kinds;
use super::socket_columns::{self, Row, SOME_INODE};
use crate::evidence::snapshot::Snapshot;
use crate::evidence::socket::{Protocol, Socket, State};
use crate::util::units::show;

const OTHER_FAMILIES: [&str; 19] = [
    "unix", "raw", "raw6", "sctp", "nl", "u_str", "u_dgr", "u_seq", "p_raw", "p_dgr", "icmp",
    "icmp6", "v_str", "mptcp", "udpl", "udpl6", "???", "l2cap", "rfcomm",
];
const HEADINGS: [&str; 8] = [
    "Active Internet conn",
    "Active UNIX",
    "Active Bluetooth",
    "Aktive ",
    "(No info could",
    "(Not all processes",
    "will not be shown",
    "ver:",
];

/// A later one says more of a socket.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Tool {
    Proc,
    Netstat,
    Ss,
}

/// Listeners can share an address, so theirs has the inode too.
type Place = (Protocol, SocketAddr, SocketAddr, u32);

#[derive(Default)]
pub(super) struct Listing {
    sockets: Vec<Socket>,
    tools: Vec<Tool>,
    places: FxHashMap<Place, usize>,
    /// The socket that a second line belongs to; none for a row that was passed over.
    latest: Option<usize>,
    /// Where the rows of the current run of ss begin, and whether it has shown that it prints timers.
    run: (usize, bool),
    /// What ss leaves out when it was asked for only one.
    protocol: Option<Protocol>,
    state: Option<State>,
    has_names: bool,
    repeated: u64,
}

impl Listing {
    pub(super) fn begin(&mut self, command: &str) {
        self.end_run();
        let flags: String = command
            .split_whitespace()
            .take_while(|word| *word != "|")
            .filter(|word| word.starts_with('-') && !word.starts_with("--"))
            .collect();
        let is_ss = command.split_whitespace().any(|word| word == "ss");
        self.protocol =
            (is_ss && flags.contains('u') && !flags.contains('t')).then_some(Protocol::Udp);
        self.state = command
            .split_once(" state ")
            .and_then(|(_, rest)| rest.split_whitespace().next()?.parse().ok());
        self.run.1 = is_ss && flags.contains(['o', 'e']);
    }

    /// ss prints nothing for a socket without a timer, so only its other rows can show that it would have.
    fn end_run(&mut self) {
        let (first, has_timers) = std::mem::replace(&mut self.run, (self.sockets.len(), false));
        for (socket, tool) in self.sockets.iter_mut().zip(&self.tools).skip(first) {
            socket.unseen.timer &= !(has_timers && *tool == Tool::Ss);
        }
        self.latest = None;
    }

    pub(super) fn read(&mut self, line: &str, kinds: &mut Kinds) -> bool {
        let words: Vec<&str> = line.split_whitespace().collect();
        let found = self.ss_row(line, &words).or_else(|| netstat_row(&words)).or_else(|| {
            socket_columns::proc_row(&words)
                .map(|socket| (Row { socket, has_names: false }, Tool::Proc))
        });
        if let Some((row, tool)) = found {
            kinds.insert(["/proc/net/tcp or udp", "netstat", "ss"][tool as usize]);
            self.keep(row, tool);
        } else if ["skmem:(", " cwnd:", " rto:"].iter().any(|mark| line.contains(mark))
            && !OTHER_FAMILIES.contains(&words[0])
        {
            self.latest
                .into_iter()
                .for_each(|latest| socket_columns::add_ss_details(&mut self.sockets[latest], line));
        } else if words.len() > 3 && OTHER_FAMILIES.contains(&words[0]) {
            self.latest = None;
        } else if line.contains("Recv-Q") || line.starts_with("sl ") || line.starts_with("Proto ") {
            // A heading straight after its command keeps what the command said.
            if self.run.0 < self.sockets.len() {
                self.begin("");
            }
        } else {
            return HEADINGS.iter().any(|heading| line.starts_with(heading));
        }
        true
    }

    fn ss_row(&mut self, line: &str, words: &[&str]) -> Option<(Row, Tool)> {
        let named = protocol_named(words.first()?).filter(|_| words[0].len() == 3);
        let words = &words[usize::from(named.is_some())..];
        let shown = socket_columns::state(words.first()?);
        // With a protocol and no state it is netstat's, unless ss was asked for one state.
        let told = shown.or(self.state);
        let has_no_peer = words.get(3).is_some_and(|peer| peer.ends_with(":*"));
        let likely = if has_no_peer { State::Listen } else { State::Established };
        let state = told.or(named.is_none().then_some(likely))?;
        let protocol = named
            .or((state == State::Close).then_some(Protocol::Udp))
            .or(self.protocol)
            .unwrap_or(Protocol::Tcp);
        let mut row = socket_columns::row(
            protocol,
            state,
            *words[usize::from(shown.is_some())..].first_chunk()?,
        )?;
        if named.is_none() && protocol == Protocol::Udp {
            self.protocol = Some(protocol);
        }
        if words.len() > 4 + usize::from(shown.is_some()) {
            socket_columns::add_ss_details(&mut row.socket, line);
            self.run.1 |= row.socket.timer.is_some() || line.contains(" ino:");
        }
        row.socket.unseen.backlog = row.socket.send_q == 0;
        row.socket.unseen.state = told.is_none() && !has_no_peer && protocol == Protocol::Tcp;
        Some((row, Tool::Ss))
    }

    fn keep(&mut self, Row { mut socket, has_names }: Row, tool: Tool) {
        let (next, is_unconnected) = (self.sockets.len(), socket.peer.port() == 0);
        let place = (
            socket.protocol,
            socket.local,
            socket.peer,
            if is_unconnected { socket.inode } else { 0 },
        );
        let is_nameless = has_names || is_unconnected && socket.inode == SOME_INODE;
        let index = if is_nameless { next } else { *self.places.entry(place).or_insert(next) };
        (socket.cookie, self.latest) = (index as u64 + 1, Some(index));
        self.has_names |= has_names;
        if index == next {
            self.sockets.push(socket);
            self.tools.push(tool);
            return;
        }
        let known = &mut self.sockets[index];
        self.repeated += u64::from(tool == self.tools[index]);
        if tool > self.tools[index] {
            std::mem::swap(known, &mut socket);
            self.tools[index] = tool;
        } else if known.info.is_some() {
            self.latest = None;
        }
        known.owner = known.owner.take().or(socket.owner);
        if known.unseen.timer && known.timer.is_none() {
            (known.timer, known.unanswered, known.unseen.timer) =
                (socket.timer, socket.unanswered, socket.unseen.timer && socket.timer.is_none());
        }
    }

    pub(super) fn finish(
        mut self,
        snapshot: &mut Snapshot,
        notes: &mut Vec<String>,
    ) -> Vec<Socket> {
        self.end_run();
        notes.extend(self.has_names.then(|| {
            "Some hosts or ports are names, and are shown as 0.0.0.0 or port 0. Add -n to the \
             command."
                .into()
        }));
        notes.extend(self.sockets.iter().any(|socket| socket.unseen.state).then(|| {
            "Some rows have no state, as when ss is asked for only one, and are shown as \
             established. Paste the command's line too."
                .into()
        }));
        notes.extend((self.repeated > 0).then(|| {
            format!(
                "{} listed again, as by a second run or another host. Each is counted once.",
                show::plural(self.repeated, "socket")
            )
        }));
        snapshot.fold_sockets(&self.sockets);
        self.sockets
    }
}

fn protocol_named(word: &str) -> Option<Protocol> {
    match word {
        "tcp" | "tcp6" => Some(Protocol::Tcp),
        "udp" | "udp6" => Some(Protocol::Udp),
        _ => None,
    }
}

fn netstat_row(words: &[&str]) -> Option<(Row, Tool)> {
    let (protocol, (columns, rest)) =
        (protocol_named(words.first()?)?, words[1..].split_first_chunk()?);
    let shown = rest.first().and_then(|word| socket_columns::state(word));
    let state = shown.or((protocol == Protocol::Udp).then_some(State::Close))?;
    let mut row = socket_columns::row(protocol, state, *columns)?;
    socket_columns::add_netstat_details(&mut row.socket, &rest[usize::from(shown.is_some())..]);
    Some((row, Tool::Netstat))
}
