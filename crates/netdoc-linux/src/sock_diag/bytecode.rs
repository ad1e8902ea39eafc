//! A filter that the kernel runs on each socket (`inet_diag_bc_run`), so that it copies only the
//! sockets that match.
//!
//! An operation is a code and two forward jumps, for yes and for no. Landing on the end accepts the
//! socket, and four bytes past it rejects.

use std::net::IpAddr;

use netdoc_core::evidence::socket::{Filter, Network};
use netdoc_core::util::units::PortRange;
use nix::libc;

const JUMP: u8 = 1;
const LOCAL_PORT_AT_LEAST: u8 = 2;
const PEER_PORT_AT_LEAST: u8 = 4;
const PEER_IN_NETWORK: u8 = 8;
const OPERATION_BYTES: usize = 4;

/// The first half is the sockets with a port in these ranges. They cover about half of the ephemeral
/// ports of Linux (32768-60999), of Windows (49152-65535) and of a host that uses all ports.
const FIRST_HALF_PORTS: &str = "12288-28671,36864-45055,53248-61439";

/// One half of a dump that two threads share. Each socket belongs to exactly one half, by its
/// ports.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Half {
    First,
    Second,
}

/// A code and its argument.
type Test = (u8, Vec<u8>);
/// A list of alternatives. It matches if all the tests of any one alternative pass.
type Clause = Vec<Vec<Test>>;

/// None if there is nothing to test, or too much for the jumps to span.
pub(super) fn compile(filter: &Filter) -> Option<Vec<u8>> {
    let ranges = filter.ports.iter().flat_map(netdoc_core::util::units::PortSet::ranges);
    let ports: Clause = ranges
        .flat_map(|&range| [LOCAL_PORT_AT_LEAST, PEER_PORT_AT_LEAST].map(|end| within(end, range)))
        .collect();
    let peers: Clause = filter.peers.iter().map(|&network| vec![in_network(network)]).collect();
    // The program is built from its end, since a failed clause jumps past all that follows it.
    let program = [peers, ports]
        .iter()
        .try_fold(Vec::new(), |rest, clause| Some([emit(clause, rest.len())?, rest].concat()))?;
    Some(program).filter(|program| (1..60_000).contains(&program.len()))
}

pub(super) fn of_half(half: Half) -> Option<Vec<u8>> {
    let first = compile(&Filter { ports: FIRST_HALF_PORTS.parse().ok(), ..Filter::default() })?;
    Some(match half {
        Half::First => first,
        // What the first accepts lands on this jump and is rejected. What it rejects lands on the new end.
        Half::Second => [first, operation(JUMP, OPERATION_BYTES, 2 * OPERATION_BYTES)?].concat(),
    })
}

fn operation(code: u8, yes: usize, no: usize) -> Option<Vec<u8>> {
    Some([[code, u8::try_from(yes).ok()?], u16::try_from(no).ok()?.to_ne_bytes()].concat())
}

fn within(at_least: u8, range: PortRange) -> Vec<Test> {
    let port = |port: u16| [[0, 0], port.to_ne_bytes()].concat();
    vec![(at_least, port(range.low())), (at_least + 1, port(range.high()))]
}

#[expect(clippy::cast_possible_truncation, reason = "address families fit a byte")]
fn in_network(Network(network): Network) -> Test {
    let (family, address) = match network.addr() {
        IpAddr::V4(address) => (libc::AF_INET as u8, address.octets().to_vec()),
        IpAddr::V6(address) => (libc::AF_INET6 as u8, address.octets().to_vec()),
    };
    let any_port = (-1_i32).to_ne_bytes();
    (PEER_IN_NETWORK, [&[family, network.prefix_len(), 0, 0], &any_port[..], &address].concat())
}

fn emit(clause: &Clause, bytes_after: usize) -> Option<Vec<u8>> {
    let mut later = Vec::new();
    for alternative in clause.iter().rev() {
        let is_last = later.is_empty();
        // Once an alternative has matched, jump over the others. JUMP always takes its `no`.
        let mut code = if is_last {
            Vec::new()
        } else {
            operation(JUMP, OPERATION_BYTES, OPERATION_BYTES + later.len())?
        };
        let to_reject = if is_last { bytes_after + OPERATION_BYTES } else { 0 };
        for (test, argument) in alternative.iter().rev() {
            let own = OPERATION_BYTES + argument.len();
            code = [operation(*test, own, own + code.len() + to_reject)?, argument.clone(), code]
                .concat();
        }
        later = [code, later].concat();
    }
    Some(later)
}
