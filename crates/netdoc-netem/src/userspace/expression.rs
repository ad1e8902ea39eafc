//! The parts of the nftables rules that divert packets.

use netdoc_linux::firewall::statements::{
    Meta, NETWORK_HEADER, NOT_EQUAL, REGISTER, Steps, TRANSPORT_HEADER, compare, fields,
    header_has, immediate, mask, meta_is, set_meta, step, value,
};
use netdoc_linux::netlink::octets;

use super::place::Place;
use crate::selector::Selector;

const VERDICT_REGISTER: u32 = 0;
/// Packets pass when nothing reads the queue.
const BYPASS: u16 = 1;

pub(super) fn selects(
    Selector { ipv6, peer, protocol, ports, icmp_types }: Selector,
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
        icmp_types.map(|types| header_has(TRANSPORT_HEADER, 0, &[types.mask], &[types.first])),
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

pub(super) fn set_mark(mark: u32) -> Steps {
    set_meta(Meta::Mark, &mark.to_ne_bytes())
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
