//! Packets built byte by byte, the tunnels around them, and a file that holds them.
#![allow(clippy::cast_possible_truncation, clippy::cast_sign_loss)]

use std::net::{IpAddr, SocketAddr};

pub(super) const ETHERNET: u32 = 1;
pub(super) const RAW: u32 = 101;
pub(super) const NFLOG: u32 = 239;
pub(super) const COOKED_V2: u32 = 276;

/// Each with its time in milliseconds.
pub(super) type Frames = Vec<(f64, Vec<u8>)>;

pub(super) fn end(text: &str) -> SocketAddr {
    text.parse().unwrap()
}

pub(super) fn file(link: u32, frames: &Frames) -> Vec<u8> {
    snapped_file(link, frames, 65_535)
}

pub(super) fn snapped_file(link: u32, frames: &Frames, snap: usize) -> Vec<u8> {
    let mut frames: Vec<_> = frames.iter().collect();
    frames.sort_by(|a, b| a.0.total_cmp(&b.0));
    let header = [0xa1b2_c3d4, 4 << 16 | 2, 0, 0, snap as u32, link];
    let mut file = header.map(u32::to_le_bytes).concat();
    for (ms, frame) in frames {
        let (us, kept) = ((ms * 1000.0).round() as u32, frame.len().min(snap));
        let record =
            [1_700_000_000 + us / 1_000_000, us % 1_000_000, kept as u32, frame.len() as u32];
        file.extend([&record.map(u32::to_le_bytes).concat(), &frame[..kept]].concat());
    }
    file
}

/// The frames of a little-endian file with microseconds.
pub(super) fn frames_of(file: &[u8]) -> Frames {
    let (mut frames, mut rest) = (Vec::new(), &file[24..]);
    while !rest.is_empty() {
        let word = |index: usize| u32::from_le_bytes(rest[index * 4..][..4].try_into().unwrap());
        let ms = f64::from(word(0) - 1_700_000_000) * 1000.0 + f64::from(word(1)) / 1000.0;
        let (frame, after) = rest[16..].split_at(word(2) as usize);
        frames.push((ms, frame.to_vec()));
        rest = after;
    }
    frames
}

pub(super) fn ip(source: IpAddr, destination: IpAddr, protocol: u8, payload: &[u8]) -> Vec<u8> {
    let length = |header: usize| ((header + payload.len()) as u16).to_be_bytes();
    match (source, destination) {
        (IpAddr::V4(source), IpAddr::V4(destination)) => {
            let rest = [0, 0, 0, 0, 64, protocol, 0, 0];
            [&[0x45, 0], &length(20)[..], &rest, &source.octets(), &destination.octets(), payload]
                .concat()
        }
        (IpAddr::V6(source), IpAddr::V6(destination)) => [
            &[0x60, 0, 0, 0],
            &length(0)[..],
            &[protocol, 64],
            &source.octets(),
            &destination.octets(),
            payload,
        ]
        .concat(),
        _ => panic!("the addresses are of two families"),
    }
}

pub(super) fn udp(source: SocketAddr, destination: SocketAddr, payload: &[u8]) -> Vec<u8> {
    let header = [source.port(), destination.port(), 8 + payload.len() as u16, 0];
    ip(
        source.ip(),
        destination.ip(),
        17,
        &[&header.map(u16::to_be_bytes).concat(), payload].concat(),
    )
}

/// `start` is the type and the code, and `word` the MTU if there is one.
pub(super) fn icmp(sender: &str, start: [u8; 2], word: u32, packet: &[u8]) -> Vec<u8> {
    let (protocol, source, quoted): (u8, IpAddr, usize) = match packet[0] >> 4 {
        4 => (1, <[u8; 4]>::try_from(&packet[12..16]).unwrap().into(), 28),
        _ => (58, <[u8; 16]>::try_from(&packet[8..24]).unwrap().into(), 48),
    };
    let message = [&start[..], &[0, 0], &word.to_be_bytes(), &packet[..quoted]].concat();
    ip(sender.parse().unwrap(), source, protocol, &message)
}

/// A query, or with a code its response.
pub(super) fn dns(id: u16, code: Option<u16>, name: &str, kind: u16) -> Vec<u8> {
    let flags = code.map_or(0x100, |code| 0x8180 | code);
    let labels =
        name.split('.').flat_map(|label| [&[label.len() as u8], label.as_bytes()].concat());
    let header = [id, flags, 1, 0, 0, 0].map(u16::to_be_bytes).concat();
    [header, labels.collect(), vec![0], [kind, 1].map(u16::to_be_bytes).concat()].concat()
}

pub(super) fn typed(ether_type: u16, payload: &[u8]) -> Vec<u8> {
    [&[2, 0, 0, 0, 0, 1, 2, 0, 0, 0, 0, 2], &ether_type.to_be_bytes()[..], payload].concat()
}

fn is_v4(packet: &[u8]) -> bool {
    packet[0] >> 4 == 4
}

fn type_of(packet: &[u8]) -> u16 {
    if is_v4(packet) { 0x0800 } else { 0x86dd }
}

pub(super) fn ethernet(packet: &[u8]) -> Vec<u8> {
    typed(type_of(packet), packet)
}

pub(super) fn cooked(interface: u8, packet: &[u8]) -> Vec<u8> {
    [&type_of(packet).to_be_bytes()[..], &[0, 0, 0, 0, 0, interface], &[0; 12], packet].concat()
}

pub(super) fn nflog(big_endian: bool, hook: u8, packet: &[u8]) -> Vec<u8> {
    let number = if big_endian { u16::to_be_bytes } else { u16::to_le_bytes };
    let attribute = |kind: u16, value: &[u8]| {
        let padding = vec![0; value.len().next_multiple_of(4) - value.len()];
        [&number(4 + value.len() as u16)[..], &number(kind), value, &padding].concat()
    };
    let family = if is_v4(packet) { 2 } else { 10 };
    [
        vec![family, 0, 0, 5],
        attribute(1, &[0, 0, hook, 0]),
        attribute(10, b"web\0\0"),
        attribute(9, packet),
    ]
    .concat()
}

pub(super) fn in_v4(protocol: u8, payload: &[u8]) -> Vec<u8> {
    ip([192, 0, 2, 1].into(), [192, 0, 2, 2].into(), protocol, payload)
}

fn in_v6(protocol: u8, payload: &[u8]) -> Vec<u8> {
    ip("fd09::1".parse().unwrap(), "fd09::2".parse().unwrap(), protocol, payload)
}

pub(super) fn to_port(port: u16, parts: &[&[u8]]) -> Vec<u8> {
    udp(end("192.0.2.1:50000"), ([192, 0, 2, 2], port).into(), &parts.concat())
}

const VXLAN: &[u8] = &[8, 0, 0, 0, 0, 0, 42, 0];

pub(super) fn vxlan(packet: &[u8]) -> Vec<u8> {
    to_port(4789, &[VXLAN, &ethernet(packet)])
}

fn gre(flags: u8, ether_type: u16, parts: &[&[u8]]) -> Vec<u8> {
    let fields = vec![0; flags.count_ones() as usize * 4];
    ethernet(&in_v4(
        47,
        &[&[flags, 0], &ether_type.to_be_bytes()[..], &fields, &parts.concat()].concat(),
    ))
}

fn ip_number(packet: &[u8]) -> u8 {
    if is_v4(packet) { 4 } else { 41 }
}

fn ppp(packet: &[u8]) -> Vec<u8> {
    [&[0, if is_v4(packet) { 0x21 } else { 0x57 }], packet].concat()
}

const LABEL: &[u8] = &[0, 1, 0, 64];
const LAST_LABEL: &[u8] = &[0, 2, 1, 64];

/// The name in the report, and what makes an Ethernet frame of an IP packet.
pub(super) type Tunnel = (&'static str, fn(&[u8]) -> Vec<u8>);

pub(super) const TUNNELS: &[Tunnel] = &[
    ("VXLAN", |it| ethernet(&vxlan(it))),
    ("VXLAN", |it| ethernet(&to_port(8472, &[VXLAN, &ethernet(it)]))),
    ("VXLAN", |it| {
        ethernet(&udp(
            end("[fd09::1]:50000"),
            end("[fd09::2]:4789"),
            &[VXLAN, &ethernet(it)].concat(),
        ))
    }),
    ("VXLAN", |it| {
        ethernet(&to_port(4790, &[&[0x0c, 0, 0, if is_v4(it) { 1 } else { 2 }, 0, 0, 1, 0], it]))
    }),
    ("VXLAN", |it| gre(0x10, 0x88be, &[&[0x10, 0, 0, 1, 0, 0, 0, 0], &ethernet(&vxlan(it))])),
    ("Geneve", |it| ethernet(&to_port(6081, &[&[0, 0, 0x65, 0x58, 0, 0, 1, 0], &ethernet(it)]))),
    // With an option, and with no Ethernet header, as AWS's gateway load balancer sends it.
    ("Geneve", |it| {
        ethernet(&to_port(
            6081,
            &[&[2, 0x40], &type_of(it).to_be_bytes(), &[0, 0, 1, 0, 1, 8, 1, 1, 0, 0, 0, 0], it],
        ))
    }),
    ("GRE", |it| gre(0, type_of(it), &[it])),
    ("GRE", |it| gre(0xb0, type_of(it), &[it])),
    ("GRE", |it| gre(0x20, 0x6558, &[&ethernet(it)])),
    ("GRE", |it| ethernet(&in_v6(47, &[&[0, 0], &type_of(it).to_be_bytes()[..], it].concat()))),
    ("GRE", |it| {
        let length = (it.len() as u16 + 4).to_be_bytes();
        ethernet(&in_v4(
            47,
            &[&[0x30, 0x81, 0x88, 0x0b], &length[..], &[0; 10], &[0xff, 3], &ppp(it)].concat(),
        ))
    }),
    ("GRE", |it| gre(0, 0x88be, &[&ethernet(it)])),
    ("ERSPAN", |it| gre(0x10, 0x88be, &[&[0x10, 0, 0, 1, 0, 0, 0, 0], &ethernet(it)])),
    ("ERSPAN", |it| gre(0x10, 0x22eb, &[&[0x20], &[0; 11], &ethernet(it)])),
    ("ERSPAN", |it| gre(0x10, 0x22eb, &[&[0x20], &[0; 10], &[1], &[0; 8], &ethernet(it)])),
    ("IP in IP", |it| ethernet(&in_v4(ip_number(it), it))),
    ("IP in IP", |it| ethernet(&in_v6(ip_number(it), it))),
    // Linux's ip6tnl adds the option that limits the nesting.
    ("IP in IP", |it| ethernet(&in_v6(60, &[&[ip_number(it), 0, 4, 1, 4, 1, 1, 0], it].concat()))),
    ("MPLS", |it| typed(0x8847, &[LAST_LABEL, it].concat())),
    ("MPLS", |it| typed(0x8100, &[&[0, 7, 0x88, 0x47], LABEL, LAST_LABEL, it].concat())),
    ("MPLS", |it| typed(0x8847, &[&[0, 2, 0x11, 64, 0, 0, 0, 0], &ethernet(it)[..]].concat())),
    ("MPLS", |it| ethernet(&to_port(6635, &[LAST_LABEL, it]))),
    ("PPPoE", |it| {
        typed(
            0x8864,
            &[&[0x11, 0, 0, 9], &(it.len() as u16 + 2).to_be_bytes()[..], &ppp(it)].concat(),
        )
    }),
    ("EtherIP", |it| ethernet(&in_v4(97, &[&[0x30, 0], &ethernet(it)[..]].concat()))),
];

/// Tunnels that only their content shows, which tshark does not look at.
pub(super) const UNMARKED_TUNNELS: &[Tunnel] = &[
    ("VXLAN", |it| ethernet(&to_port(9999, &[VXLAN, &ethernet(it)]))),
    ("Geneve", |it| ethernet(&to_port(9999, &[&[0, 0, 0x65, 0x58, 0, 0, 1, 0], &ethernet(it)]))),
    // The hardware address begins as an IPv4 header does.
    ("MPLS", |it| typed(0x8847, &[LAST_LABEL, &[0x46], &ethernet(it)[1..]].concat())),
];

pub(super) fn wrapped(frames: &Frames, wrap: impl Fn(&[u8]) -> Vec<u8>) -> Frames {
    frames.iter().map(|(ms, packet)| (*ms, wrap(packet))).collect()
}
