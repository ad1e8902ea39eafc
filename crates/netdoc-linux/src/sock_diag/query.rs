//! Which sockets to ask the kernel for.

use netdoc_core::evidence::socket::{Filter, Protocol, State};
use netlink_packet_core::NLM_F_DUMP;
use nix::libc;

use super::bytecode::{self, Half};
use super::decode::{INET_DIAG_CONG, INET_DIAG_INFO, INET_DIAG_SKMEMINFO};
use crate::netlink::{Attributes, Request};

pub(super) const SOCK_DIAG_BY_FAMILY: u16 = 20;
const REQUEST_BYTES: usize = 56;
/// The older request, with `struct inet_diag_req`. Only this one can ask for both families.
pub(super) const TCPDIAG_GETSOCK: u16 = 18;
const OLD_REQUEST_BYTES: usize = 60;
const BYTECODE: u16 = 1;
const PROTOCOL: u16 = 3;
/// Kernels before 6.8 ignore it.
const BOUND_INACTIVE: u32 = 13;

/// What one request asks for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Part {
    Family(i32),
    /// TCP only. The kernel then walks its table once, and not once for each family.
    BothFamilies(Option<Half>),
}

/// What the kernel adds to the addresses, queues and timer of a socket.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Detail {
    None,
    /// `tcp_info`, and the use of the buffers.
    Usual,
    WithCongestionControl,
}

#[derive(Debug, Clone)]
pub struct Query {
    pub protocol: Protocol,
    pub filter: Filter,
    pub detail: Detail,
}

impl Query {
    pub fn all(protocol: Protocol) -> Self {
        Self { protocol, filter: Filter::default(), detail: Detail::Usual }
    }

    pub(crate) fn tcp_in(state: State) -> Self {
        let filter = Filter { states: vec![state], ..Filter::default() };
        Self { filter, ..Self::all(Protocol::Tcp) }
    }

    /// Only listeners have a separate kernel table. The table of bound ports holds every connection
    /// too.
    pub(super) fn walks_tcp_connections(&self) -> bool {
        self.protocol == Protocol::Tcp && self.filter.states != [State::Listen]
    }

    /// The kernel walks the whole table for each half. That is faster only if most sockets are also
    /// copied, with their details.
    pub(super) fn can_be_halved(&self) -> bool {
        let Filter { states, ports, peers, .. } = &self.filter;
        self.detail != Detail::None
            && ports.is_none()
            && peers.is_empty()
            && (states.is_empty() || states.contains(&State::Established))
    }

    fn state_mask(&self) -> u32 {
        let bit = |state: &State| match (state, self.protocol) {
            (State::Close, Protocol::Tcp) => 1 << BOUND_INACTIVE,
            _ => 1 << *state as u32,
        };
        // TCP sockets that are only bound are listed only on request.
        let usual = State::ALL.iter().map(|&state| 1 << state as u32).sum();
        self.filter.states.iter().map(bit).reduce(|mask, bit| mask | bit).unwrap_or(usual)
    }

    fn extensions(&self) -> u8 {
        let usual = 1 << (INET_DIAG_INFO - 1) | 1 << (INET_DIAG_SKMEMINFO - 1);
        match self.detail {
            Detail::None => 0,
            Detail::Usual => usual,
            Detail::WithCongestionControl => usual | 1 << (INET_DIAG_CONG - 1),
        }
    }

    #[expect(
        clippy::cast_possible_truncation,
        clippy::cast_sign_loss,
        reason = "families and protocols fit a byte"
    )]
    fn of_family(&self, family: i32) -> Attributes {
        let protocol =
            if self.protocol == Protocol::Tcp { libc::IPPROTO_TCP } else { libc::IPPROTO_UDP };
        let mut header = [0; REQUEST_BYTES];
        header[..3].copy_from_slice(&[family as u8, protocol as u8, self.extensions()]);
        header[4..8].copy_from_slice(&self.state_mask().to_ne_bytes());
        self.with_filter(&header, None)
    }

    fn with_filter(&self, header: &[u8], half: Option<Half>) -> Attributes {
        let program = half.map_or_else(|| bytecode::compile(&self.filter), bytecode::of_half);
        program
            .iter()
            .fold(Attributes::after(header), |payload, program| payload.bytes(BYTECODE, program))
    }

    pub(super) fn request(&self, part: Part) -> Request {
        match part {
            Part::Family(family) => Request::new(SOCK_DIAG_BY_FAMILY, self.of_family(family)),
            Part::BothFamilies(half) => {
                let mut header = [0; OLD_REQUEST_BYTES];
                header[3] = self.extensions();
                header[52..56].copy_from_slice(&self.state_mask().to_ne_bytes());
                Request::new(TCPDIAG_GETSOCK, self.with_filter(&header, half))
            }
        }
        .with_flags(NLM_F_DUMP)
    }

    /// MPTCP's protocol number does not fit the header, so an attribute overrides that.
    pub(super) fn mptcp_request(&self, family: i32) -> Request {
        let payload = self.of_family(family).bytes(PROTOCOL, &libc::IPPROTO_MPTCP.to_ne_bytes());
        Request::new(SOCK_DIAG_BY_FAMILY, payload)
    }
}
