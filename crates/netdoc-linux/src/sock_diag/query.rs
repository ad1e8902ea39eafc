//! Which sockets to ask the kernel for.

use netdoc_core::evidence::socket::{Filter, Protocol, State};
use netlink_packet_core::NLM_F_DUMP;
use nix::libc;

use super::decode::{INET_DIAG_CONG, INET_DIAG_INFO, INET_DIAG_SKMEMINFO};
use crate::netlink::{Attributes, Request};

pub(super) const SOCK_DIAG_BY_FAMILY: u16 = 20;
const REQUEST_BYTES: usize = 56;
const BYTECODE: u16 = 1;
const PROTOCOL: u16 = 3;
/// Kernels before 6.8 ignore it.
const BOUND_INACTIVE: u32 = 13;

#[derive(Debug, Clone)]
pub struct Query {
    pub protocol: Protocol,
    pub filter: Filter,
    pub names_congestion_control: bool,
}

impl Query {
    pub fn all(protocol: Protocol) -> Self {
        Self { protocol, filter: Filter::default(), names_congestion_control: false }
    }

    pub(crate) fn listening_or_bound() -> Self {
        let filter = Filter { states: vec![State::Listen, State::Close], ..Filter::default() };
        Self { filter, ..Self::all(Protocol::Tcp) }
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
    fn attributes(&self, family: i32) -> Attributes {
        let protocol =
            if self.protocol == Protocol::Tcp { libc::IPPROTO_TCP } else { libc::IPPROTO_UDP };
        let extensions = 1 << (INET_DIAG_INFO - 1)
            | 1 << (INET_DIAG_SKMEMINFO - 1)
            | u8::from(self.names_congestion_control) << (INET_DIAG_CONG - 1);
        let mut header = [0; REQUEST_BYTES];
        header[..3].copy_from_slice(&[family as u8, protocol as u8, extensions]);
        header[4..8].copy_from_slice(&self.state_mask().to_ne_bytes());
        let program = super::bytecode::compile(&self.filter);
        program
            .iter()
            .fold(Attributes::after(&header), |payload, program| payload.bytes(BYTECODE, program))
    }

    pub(super) fn request(&self, family: i32) -> Request {
        Request::new(SOCK_DIAG_BY_FAMILY, self.attributes(family)).with_flags(NLM_F_DUMP)
    }

    /// MPTCP's protocol number does not fit the header, so an attribute overrides that.
    pub(super) fn mptcp_request(&self, family: i32) -> Request {
        let payload = self.attributes(family).bytes(PROTOCOL, &libc::IPPROTO_MPTCP.to_ne_bytes());
        Request::new(SOCK_DIAG_BY_FAMILY, payload)
    }
}
