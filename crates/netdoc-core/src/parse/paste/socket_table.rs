//! The sockets of a paste. Several listings may show the same one.

use std::net::SocketAddr;

use rustc_hash::FxHashMap;

use super::socket_columns::{Row, SOME_INODE};
use crate::evidence::snapshot::Snapshot;
use crate::evidence::socket::{Protocol, Socket};
use crate::util::units::show;

/// A later one says more of a socket.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Listing {
    Proc,
    Netstat,
    Ss,
}

/// Listeners can share an address, so theirs has the inode too.
type Place = (Protocol, SocketAddr, SocketAddr, u32);

#[derive(Default)]
pub(super) struct SocketTable {
    pub(super) sockets: Vec<Socket>,
    listings: Vec<Listing>,
    places: FxHashMap<Place, usize>,
    first_of_run: usize,
    has_names: bool,
    repeated: u64,
}

impl SocketTable {
    /// ss prints nothing for a socket without a timer, so only its other rows can show that it would have.
    pub(super) fn end_run_of_ss(&mut self, has_timers: bool) {
        let first = std::mem::replace(&mut self.first_of_run, self.sockets.len());
        for (socket, listing) in self.sockets.iter_mut().zip(&self.listings).skip(first) {
            socket.unseen.timer &= !(has_timers && *listing == Listing::Ss);
        }
    }

    /// Gives the index of the socket, unless its details are known already.
    pub(super) fn keep(
        &mut self,
        Row { mut socket, has_names }: Row,
        listing: Listing,
    ) -> Option<usize> {
        let (next, is_unconnected) = (self.sockets.len(), socket.peer.port() == 0);
        let place = (
            socket.protocol,
            socket.local,
            socket.peer,
            if is_unconnected { socket.inode } else { 0 },
        );
        let is_nameless = has_names || is_unconnected && socket.inode == SOME_INODE;
        let index = if is_nameless { next } else { *self.places.entry(place).or_insert(next) };
        socket.cookie = index as u64 + 1;
        self.has_names |= has_names;
        if index == next {
            self.sockets.push(socket);
            self.listings.push(listing);
            return Some(index);
        }
        let known = &mut self.sockets[index];
        self.repeated += u64::from(listing == self.listings[index]);
        let takes_details = listing > self.listings[index] || known.info.is_none();
        if listing > self.listings[index] {
            std::mem::swap(known, &mut socket);
            self.listings[index] = listing;
        }
        known.owner = known.owner.take().or(socket.owner);
        if known.unseen.timer && known.timer.is_none() {
            (known.timer, known.unanswered, known.unseen.timer) =
                (socket.timer, socket.unanswered, socket.unseen.timer && socket.timer.is_none());
        }
        takes_details.then_some(index)
    }

    pub(super) fn finish(self, snapshot: &mut Snapshot, notes: &mut Vec<String>) -> Vec<Socket> {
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
