//! Tests a flow against a firewall's rules, to find the one that discards it.

mod blame;
mod counted;
mod describe;
mod matching;
mod ownership;
mod walk;

use std::net::IpAddr;

pub use blame::{Observed, PROBES, Probed, Traced, judge};
pub use counted::{certain_blockers, drops_between};
pub use walk::{Journey, Start, follow};

use crate::evidence::firewall::{Interface, Packet};
use crate::evidence::firewall::{Operand, left_aligned};

/// What the rules can ask about the host that they run on.
#[derive(Clone, Copy)]
pub struct Host<'a> {
    pub addresses: &'a [IpAddr],
    /// The interface that a packet leaves by.
    pub route: &'a dyn Fn(&Packet) -> Option<Interface>,
}

impl Host<'_> {
    pub fn has(&self, address: IpAddr) -> bool {
        address.is_loopback() || self.addresses.contains(&address)
    }
}

/// The value of each operand in the key of a set's element.
fn parts<'a>(mut key: &'a [u8], operands: &'a [Operand]) -> impl Iterator<Item = u128> {
    operands.iter().map(move |operand| {
        let value = left_aligned(key) & Operand::all_bits(operand.bytes);
        key = key.get(operand.bytes.next_multiple_of(4)..).unwrap_or_default();
        value
    })
}
