//! How much each connection carries between two listings.

use std::time::Duration;

use crate::evidence::socket::{Rates, Socket};

/// The byte counts of the first listing: cookie, sent and received.
#[derive(Default)]
pub struct RateMeter {
    earlier: Vec<(u64, [u64; 2])>,
    interval: Duration,
}

/// The kernel counts the SYN and the FIN as one byte each, which is too little to matter.
fn totals(socket: &Socket) -> Option<[u64; 2]> {
    let info = socket.connection_info()?;
    Some([info.bytes_acked?, info.bytes_received?])
}

impl RateMeter {
    pub fn note(&mut self, socket: &Socket) {
        self.earlier.extend(totals(socket).map(|totals| (socket.cookie, totals)));
    }

    /// Call it between the two listings.
    pub fn set_interval(&mut self, interval: Duration) {
        self.earlier.sort_unstable();
        self.interval = interval;
    }

    /// A connection that the first listing lacks has carried all its data since then.
    #[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "a positive rate")]
    pub fn rates(&self, socket: &Socket) -> Option<Rates> {
        let now = totals(socket)?;
        let place = self.earlier.binary_search_by_key(&socket.cookie, |(cookie, _)| *cookie);
        let before = match place {
            Ok(place) => self.earlier[place].1,
            // The kernel may skip a socket while others open and close.
            Err(_) if socket.least_age() > Some(self.interval) => return None,
            Err(_) => [0, 0],
        };
        let [sent, received] = [0, 1].map(|way| {
            (now[way].saturating_sub(before[way]) as f64 / self.interval.as_secs_f64()) as u64
        });
        Some(Rates { sent, received })
    }
}
