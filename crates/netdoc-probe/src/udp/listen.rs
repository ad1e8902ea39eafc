//! The far end. It answers only netdoc's probes, and never with more bytes than it got, so it
//! cannot be used to amplify a flood.

use std::collections::HashMap;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use netdoc_linux::signals::Cancel;
use netdoc_linux::{Context, datagram};
use socket2::{Domain, Socket, Type};

use super::wire::{Kind, Message, Tally, preview};
use crate::{Error, Family, Source};

/// The limit for each of the two generations of sessions.
const MOST_SESSIONS: usize = 2048;
/// A duplicate can be distinguished from a late probe within this many probes.
const WINDOW: u32 = 4096;
/// Datagrams that are read before signals get a turn.
const BURST: usize = 256;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Arrival {
    pub at: Timestamp,
    pub from: SocketAddr,
    pub to: SocketAddr,
    pub bytes: usize,
    pub content: Content,
    pub answered: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Content {
    Probe {
        seq: u32,
    },
    /// A client's request for the count of its probes.
    TallyRequest,
    Other {
        preview: String,
    },
}

struct Session {
    tally: Tally,
    highest_seq: u32,
    seen: [u64; WINDOW as usize / 64],
}

/// A session that sends nothing for a whole generation is forgotten.
#[derive(Default)]
pub(super) struct Sessions {
    current: HashMap<u64, Session>,
    previous: HashMap<u64, Session>,
}

impl Sessions {
    pub(super) fn answer(&mut self, message: Message) -> Option<Message> {
        if message.kind == Kind::Reply {
            return None;
        }
        if self.current.len() >= MOST_SESSIONS && !self.current.contains_key(&message.session) {
            self.previous = std::mem::take(&mut self.current);
        }
        let session = self.current.entry(message.session).or_insert_with(|| {
            self.previous.remove(&message.session).unwrap_or_else(|| Session {
                tally: Tally { epoch: fastrand::u32(..), ..Tally::default() },
                highest_seq: 0,
                seen: [0; _],
            })
        });
        if message.kind == Kind::Probe {
            session.count(message.seq);
        }
        Some(Message { kind: Kind::Reply, tally: session.tally, ..message })
    }
}

impl Session {
    fn count(&mut self, seq: u32) {
        let place = |seq: u32| ((seq % WINDOW / 64) as usize, 1 << (seq % 64));
        for skipped in (self.highest_seq..seq).rev().take(WINDOW as usize) {
            let (word, bit) = place(skipped + 1);
            self.seen[word] &= !bit;
        }
        let ((word, bit), in_window) = (place(seq), self.highest_seq.saturating_sub(seq) < WINDOW);
        let is_new = !in_window || self.seen[word] & bit == 0;
        self.seen[word] |= if in_window { bit } else { 0 };
        let add = |count: &mut u32, applies: bool| *count = count.saturating_add(applies.into());
        add(&mut self.tally.arrivals, true);
        add(&mut self.tally.distinct, is_new);
        add(&mut self.tally.reordered, is_new && seq < self.highest_seq);
        self.highest_seq = self.highest_seq.max(seq);
    }
}

pub struct Listener {
    socket: Socket,
    local: SocketAddr,
}

impl Listener {
    /// Without an address or a family, listens on IPv4 and IPv6, or only on IPv4 if the host has no
    /// IPv6.
    pub fn bind(
        address: Option<IpAddr>,
        port: u16,
        family: Family,
        source: &Source,
    ) -> Result<Self, Error> {
        let open = |address: IpAddr| {
            let local = SocketAddr::new(address, port);
            Socket::new(Domain::for_address(local), Type::DGRAM, None).map(|socket| (socket, local))
        };
        let (socket, local) = match (address.or(source.address()), family) {
            (Some(address), _) => open(address),
            (None, Family::V4) => open(Ipv4Addr::UNSPECIFIED.into()),
            (None, Family::V6) => open(Ipv6Addr::UNSPECIFIED.into()),
            (None, Family::Any) => {
                open(Ipv6Addr::UNSPECIFIED.into()).or_else(|_| open(Ipv4Addr::UNSPECIFIED.into()))
            }
        }
        .doing("open a UDP socket")?;
        if local.is_ipv6() {
            socket.set_only_v6(family == Family::V6).doing("configure the UDP socket")?;
        }
        datagram::ask_for_destinations(&socket, local.is_ipv6())
            .doing("configure the UDP socket")?;
        datagram::enlarge_buffers(&socket, super::BUFFER_BYTES);
        source.bind_interface(&socket)?;
        socket.bind(&local.into()).doing(format!("listen on {local}")).map_err(Error::of_bind)?;
        Ok(Self { socket, local })
    }

    pub fn local(&self) -> SocketAddr {
        self.local
    }

    /// Runs until the time is over, or until SIGINT or SIGTERM. `log` is called with None before
    /// each wait.
    pub fn serve(
        &self,
        cancel: &Cancel,
        duration: Option<Duration>,
        mut log: impl FnMut(Option<&Arrival>) -> io::Result<()>,
    ) -> Result<(), Error> {
        let (mut sessions, mut buffer) = (Sessions::default(), vec![0; 1 << 16]);
        let start = Instant::now();
        let left = || duration.map(|duration| duration.saturating_sub(start.elapsed()));
        while !cancel.is_requested() && left() != Some(Duration::ZERO) {
            cancel.wait([self.socket.as_fd()], left());
            for _ in 0..BURST {
                let Some(received) = datagram::receive(&self.socket, &mut buffer)
                    .doing("read from the UDP socket")?
                else {
                    break;
                };
                let (Some(from), Some((asked, _))) = (received.address, received.destination)
                else {
                    continue;
                };
                let bytes = &buffer[..received.length.min(buffer.len())];
                let message = Message::decode(bytes);
                // The reply must come from the address that the probe was sent to, or the client's
                // firewall would drop it.
                let send = |reply: Message| {
                    datagram::send_from(&self.socket, &reply.encode(bytes.len()), (asked, 0), from)
                };
                let answered = message
                    .and_then(|message| sessions.answer(message))
                    .is_some_and(|reply| send(reply).is_ok());
                log(Some(&Arrival {
                    at: received
                        .stamped
                        .and_then(|time| time.try_into().ok())
                        .unwrap_or_else(Timestamp::now),
                    from: SocketAddr::new(from.ip().to_canonical(), from.port()),
                    to: SocketAddr::new(asked.to_canonical(), self.local.port()),
                    bytes: bytes.len(),
                    content: match message {
                        Some(Message { kind: Kind::Probe, seq, .. }) => Content::Probe { seq },
                        Some(Message { kind: Kind::AskTally, .. }) => Content::TallyRequest,
                        _ => Content::Other { preview: preview(bytes) },
                    },
                    answered,
                }))?;
            }
            log(None)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_of_sessions_is_bounded_and_spares_a_live_one() {
        let mut sessions = Sessions::default();
        let mut live = Tally::default();
        for seq in 0..100_000 {
            sessions.answer(Message::asking(Kind::Probe, u64::from(seq) + 1, 0));
            if seq % 10 == 0 {
                live = sessions.answer(Message::asking(Kind::Probe, 0, seq)).unwrap().tally;
            }
        }
        assert!(sessions.current.len() + sessions.previous.len() <= 2 * MOST_SESSIONS);
        assert_eq!((live.distinct, live.arrivals, live.reordered), (10_000, 10_000, 0));
    }

    #[test]
    fn two_listeners_cannot_be_set_to_answer_each_other() {
        assert_eq!(Sessions::default().answer(Message::asking(Kind::Reply, 1, 1)), None);
    }
}
