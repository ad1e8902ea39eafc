//! Which sockets to ask the kernel for.

use netdoc_core::socket::{Protocol, State};
use netlink_packet_core::NLM_F_DUMP;
use nix::libc;

use super::decode::{INET_DIAG_INFO, INET_DIAG_SKMEMINFO};
use crate::netlink::{Attributes, Request};

pub(super) const SOCK_DIAG_BY_FAMILY: u16 = 20;
const REQUEST_BYTES: usize = 56;

#[derive(Debug, Clone)]
pub struct Query {
    pub protocol: Protocol,
    pub states: Vec<State>,
}

impl Query {
    pub fn all(protocol: Protocol) -> Self {
        // For TCP the kernel's CLOSE is a socket that is neither listening nor connected.
        let listed = |state: &State| protocol == Protocol::Udp || *state != State::Close;
        Self { protocol, states: State::ALL.into_iter().filter(listed).collect() }
    }

    #[expect(
        clippy::cast_possible_truncation,
        clippy::cast_sign_loss,
        reason = "families and protocols fit a byte"
    )]
    pub(super) fn request(&self, family: i32) -> Request {
        let protocol =
            if self.protocol == Protocol::Tcp { libc::IPPROTO_TCP } else { libc::IPPROTO_UDP };
        let extensions = 1 << (INET_DIAG_INFO - 1) | 1 << (INET_DIAG_SKMEMINFO - 1);
        let states = self.states.iter().fold(0_u32, |mask, &state| mask | 1 << state as u32);
        let mut header = [0; REQUEST_BYTES];
        header[..3].copy_from_slice(&[family as u8, protocol as u8, extensions]);
        header[4..8].copy_from_slice(&states.to_ne_bytes());
        Request::new(SOCK_DIAG_BY_FAMILY, Attributes::after(&header)).with_flags(NLM_F_DUMP)
    }
}
