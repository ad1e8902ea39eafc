//! The parts of an nftables rule (`linux/netfilter/nf_tables.h`). All use one register.

use netdoc_linux::netlink::Attributes;

use super::place::Place;
use crate::selector::{Selector, octets};

pub(super) type Steps = Vec<Attributes>;

const VERDICT_REGISTER: u32 = 0;
const REGISTER: u32 = 1;
const EQUAL: u32 = 0;
const NOT_EQUAL: u32 = 1;
const NETWORK_HEADER: u32 = 1;
const TRANSPORT_HEADER: u32 = 2;
/// Packets pass when nothing reads the queue.
const BYPASS: u16 = 1;

#[derive(Debug, Clone, Copy)]
pub(super) enum Meta {
    EtherType = 1,
    Mark = 3,
    InputInterface = 4,
    OutputInterface = 5,
    Family = 15,
    Protocol = 16,
}

fn fields() -> Attributes {
    Attributes::default()
}

fn step(name: &str, data: &Attributes) -> Attributes {
    fields().text(1, name).nested(2, data)
}

fn value(bytes: &[u8]) -> Attributes {
    fields().bytes(1, bytes)
}

fn compare(operator: u32, with: &[u8]) -> Attributes {
    step("cmp", &fields().be32(1, REGISTER).be32(2, operator).nested(3, &value(with)))
}

fn length(bytes: &[u8]) -> u32 {
    bytes.len().try_into().unwrap_or(0)
}

fn mask(bits: &[u8]) -> Attributes {
    let registers = fields().be32(1, REGISTER).be32(2, REGISTER).be32(3, length(bits));
    step("bitwise", &registers.nested(4, &value(bits)).nested(5, &value(&vec![0; bits.len()])))
}

pub(super) fn meta_is(key: Meta, wanted: &[u8]) -> Steps {
    vec![step("meta", &fields().be32(1, REGISTER).be32(2, key as u32)), compare(EQUAL, wanted)]
}

fn header_has(header: u32, offset: u32, bits: &[u8], wanted: &[u8]) -> Steps {
    let load = step(
        "payload",
        &fields().be32(1, REGISTER).be32(2, header).be32(3, offset).be32(4, length(bits)),
    );
    vec![load, mask(bits), compare(EQUAL, wanted)]
}

pub(super) fn selects(
    Selector { ipv6, peer, protocol, ports }: Selector,
    place: Place,
    inbound: bool,
) -> Steps {
    let (family, source, destination) = if ipv6 { (10, 8, 24) } else { (2, 12, 16) };
    let parts = [
        Some(match place {
            Place::Routing => meta_is(Meta::Family, &[family]),
            Place::Frames => {
                meta_is(Meta::EtherType, if ipv6 { &[0x86, 0xdd] } else { &[0x08, 0x00] })
            }
        }),
        peer.map(|peer| {
            header_has(
                NETWORK_HEADER,
                if inbound { source } else { destination },
                &octets(peer.netmask()),
                &octets(peer.network()),
            )
        }),
        protocol.map(|protocol| meta_is(Meta::Protocol, &[protocol])),
        ports.map(|ports| {
            header_has(
                TRANSPORT_HEADER,
                if ports.is_source { 0 } else { 2 },
                &ports.mask.to_be_bytes(),
                &ports.first.to_be_bytes(),
            )
        }),
    ];
    parts.into_iter().flatten().flatten().collect()
}

pub(super) fn is_translated() -> Steps {
    const STATUS: u32 = 2;
    const SOURCE_OR_DESTINATION_NAT: u32 = 1 << 4 | 1 << 5;
    let load = step("ct", &fields().be32(1, REGISTER).be32(2, STATUS));
    vec![load, mask(&SOURCE_OR_DESTINATION_NAT.to_ne_bytes()), compare(NOT_EQUAL, &[0; 4])]
}

fn immediate(register: u32, data: &Attributes) -> Attributes {
    step("immediate", &fields().be32(1, register).nested(2, data))
}

pub(super) fn set_mark(mark: u32) -> Steps {
    vec![
        immediate(REGISTER, &value(&mark.to_ne_bytes())),
        step("meta", &fields().be32(2, Meta::Mark as u32).be32(3, REGISTER)),
    ]
}

pub(super) fn accept() -> Steps {
    vec![immediate(VERDICT_REGISTER, &fields().nested(2, &fields().be32(1, 1)))]
}

pub(super) fn go_to(chain: &str) -> Steps {
    const GOTO: i32 = -4;
    vec![immediate(
        VERDICT_REGISTER,
        &fields().nested(2, &fields().be32(1, GOTO.cast_unsigned()).text(2, chain)),
    )]
}

pub(super) fn forward_to(link_index: u32) -> Steps {
    vec![
        immediate(REGISTER, &value(&link_index.to_ne_bytes())),
        step("fwd", &fields().be32(1, REGISTER)),
    ]
}

pub(super) fn native_queue(number: u16) -> Steps {
    vec![step("queue", &fields().bytes(1, &number.to_be_bytes()).bytes(3, &BYPASS.to_be_bytes()))]
}

/// For kernels that have only iptables' NFQUEUE target; its info is `xt_NFQ_info_v3`, padded.
pub(super) fn xtables_queue(number: u16) -> Steps {
    let info = [number, 1, BYPASS, 0].map(u16::to_ne_bytes);
    vec![step("target", &fields().text(1, "NFQUEUE").be32(2, 3).bytes(3, info.as_flattened()))]
}
