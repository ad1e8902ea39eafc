//! Which sockets to ask the kernel for.

use netdoc_core::evidence::socket::{Filter, Protocol, State};
use netlink_packet_core::NLM_F_DUMP;
use nix::libc;

use super::decode::{INET_DIAG_INFO, INET_DIAG_SKMEMINFO};
use crate::netlink::{Attributes, Request};

pub(super) const SOCK_DIAG_BY_FAMILY: u16 = 20;
const REQUEST_BYTES: usize = 56;
const BYTECODE: u16 = 1;
/// Kernels before 6.8 ignore it.
const BOUND_INACTIVE: u32 = 13;

#[derive(Debug, Clone)]
pub struct Query {
    pub protocol: Protocol,
    pub filter: Filter,
}

impl Query {
    pub fn all(protocol: Protocol) -> Self {
        Self { protocol, filter: Filter::default() }
    }

    pub(crate) fn listening_or_bound() -> Self {
        Self {
            protocol: Protocol::Tcp,
            filter: Filter { states: vec![State::Listen, State::Close], ..Filter::default() },
        }
    }

    fn state_mask(&self) -> u32 {
        let bit = |state: &State| match (state, self.protocol) {
            (State::Close, Protocol::Tcp) => 1 << BOUND_INACTIVE,
            _ => 1 << *state as u32,
        };
        // TCP sockets that are bound and nothing more are listed only on request.
        let usual = State::ALL.iter().map(|&state| 1 << state as u32).sum();
        self.filter.states.iter().map(bit).reduce(|mask, bit| mask | bit).unwrap_or(usual)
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
        let mut header = [0; REQUEST_BYTES];
        header[..3].copy_from_slice(&[family as u8, protocol as u8, extensions]);
        header[4..8].copy_from_slice(&self.state_mask().to_ne_bytes());
        let program = super::bytecode::compile(&self.filter);
        let payload = program
            .iter()
            .fold(Attributes::after(&header), |payload, program| payload.bytes(BYTECODE, program));
        Request::new(SOCK_DIAG_BY_FAMILY, payload).with_flags(NLM_F_DUMP)
    }
}
