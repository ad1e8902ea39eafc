//! From a captured frame to its TCP header.

use std::hash::{Hash, Hasher};
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use netdoc_core::analysis::pcap::{
    Content, IcmpError, IcmpKind, Options, Quoted, Segment, Transport,
};
use pnet::packet::ethernet::{EtherType, EtherTypes};
use pnet::packet::ip::{IpNextHeaderProtocol, IpNextHeaderProtocols as Next};
use pnet::packet::ipv4::{Ipv4Flags, Ipv4Packet};
use pnet::packet::ipv6::Ipv6Packet;
use pnet::packet::tcp::{TcpOptionNumber, TcpOptionNumbers, TcpPacket};

/// Link types, as tcpdump.org numbers them.
pub(super) mod link {
    pub(crate) const BSD_LOOPBACK: u16 = 0;
    pub(crate) const ETHERNET: u16 = 1;
    pub(crate) const RAW: u16 = 101;
    pub(crate) const OPENBSD_LOOPBACK: u16 = 108;
    pub(crate) const COOKED: u16 = 113;
    pub(crate) const COOKED_V2: u16 = 276;
    /// Two systems' own numbers for raw IP, and the types for only IPv4 and only IPv6.
    pub(crate) const OTHER_RAW: [u16; 4] = [12, 14, 228, 229];
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Frame<'a> {
    pub(super) at: Duration,
    pub(super) link: u16,
    pub(super) interface: u32,
    pub(super) bytes: &'a [u8],
    /// The length of the frame before the capture truncated it.
    pub(super) wire_length: usize,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Skip {
    NotTcp,
    /// The capture ends inside the headers, or their lengths make no sense.
    CutShort,
    Fragment,
    UnknownLink,
}

struct Datagram<'a> {
    source: IpAddr,
    destination: IpAddr,
    hop_limit: u8,
    id: Option<u16>,
    protocol: IpNextHeaderProtocol,
    tcp: &'a [u8],
    tcp_length: usize,
}

fn be16(bytes: &[u8], offset: usize) -> Result<u16, Skip> {
    bytes
        .get(offset..)
        .and_then(<[u8]>::first_chunk)
        .map(|pair| u16::from_be_bytes(*pair))
        .ok_or(Skip::CutShort)
}

fn be32(bytes: &[u8], offset: usize) -> Option<u32> {
    Some(u32::from_be_bytes(*bytes.get(offset..)?.first_chunk()?))
}

fn after(bytes: &[u8], offset: usize) -> Result<&[u8], Skip> {
    bytes.get(offset..).ok_or(Skip::CutShort)
}

pub(super) enum Packet {
    Tcp(Segment),
    Icmp(IcmpError),
}

fn datagram(ip: &[u8], wire_length: usize) -> Result<Datagram<'_>, Skip> {
    match ip.first().ok_or(Skip::CutShort)? >> 4 {
        4 => ipv4(ip, wire_length),
        6 => ipv6(ip, wire_length),
        _ => Err(Skip::NotTcp),
    }
}

fn icmp_error(message: &Datagram<'_>, at: Duration, tap: u64, number: u64) -> Option<IcmpError> {
    let (&[kind, code, ..], quote) = message.tcp.split_first_chunk::<8>()?;
    let (kind, mtu) = match message.protocol {
        Next::Icmp => (IcmpKind::of_v4(kind, code)?, be16(message.tcp, 6).ok()?.into()),
        Next::Icmpv6 => (IcmpKind::of_v6(kind, code)?, be32(message.tcp, 4)?),
        _ => return None,
    };
    let inner = datagram(quote, 0).ok()?;
    let quoted = Quoted {
        transport: match inner.protocol {
            Next::Tcp => Transport::Tcp { seq: be32(inner.tcp, 4)? },
            Next::Udp => Transport::Udp,
            _ => return None,
        },
        source: SocketAddr::new(inner.source, be16(inner.tcp, 0).ok()?),
        destination: SocketAddr::new(inner.destination, be16(inner.tcp, 2).ok()?),
        ip_bytes: (quote.len() - inner.tcp.len() + inner.tcp_length).try_into().ok()?,
    };
    let mtu = Some(mtu).filter(|&mtu| kind == IcmpKind::TooBig && mtu > 0);
    Some(IcmpError { number, at, tap, sender: message.source, kind, mtu, quoted })
}

pub(super) fn packet(frame: &Frame<'_>, number: u64) -> Result<Packet, Skip> {
    let (ip, tap) = strip_link(frame)?;
    let tap = u64::from(frame.interface) << 40 | tap;
    let wire_length = frame.wire_length.saturating_sub(frame.bytes.len() - ip.len());
    let datagram = datagram(ip, wire_length)?;
    if datagram.protocol != Next::Tcp {
        return icmp_error(&datagram, frame.at, tap, number).map(Packet::Icmp).ok_or(Skip::NotTcp);
    }
    let tcp = TcpPacket::new(datagram.tcp).ok_or(Skip::CutShort)?;
    let header_length = usize::from(tcp.get_data_offset()) * 4;
    let header = &datagram.tcp[..header_length.min(datagram.tcp.len())];
    let length =
        datagram.tcp_length.checked_sub(header_length).and_then(|length| length.try_into().ok());
    let options = options(after(header, TcpPacket::minimum_packet_size())?);
    // The checksum is left out, because checksum offload fills it in between two capture points.
    let mut hasher = rustc_hash::FxHasher::default();
    (&header[..16], &header[18..], datagram.id, length).hash(&mut hasher);
    Ok(Packet::Tcp(Segment {
        number,
        at: frame.at,
        tap,
        fingerprint: (hasher.finish() & 0xffff_ffff) as u32,
        source: SocketAddr::new(datagram.source, tcp.get_source()),
        destination: SocketAddr::new(datagram.destination, tcp.get_destination()),
        hop_limit: datagram.hop_limit,
        ip_id: datagram.id,
        seq: tcp.get_sequence(),
        ack: tcp.get_acknowledgement(),
        flags: tcp.get_flags(),
        window: tcp.get_window(),
        length: length.ok_or(Skip::CutShort)?,
        options,
        content: content(datagram.tcp.get(header_length..).unwrap_or_default(), length),
    }))
}

/// Classifies the payload by the type, version and length in its TLS record header.
fn content(payload: &[u8], length: Option<u32>) -> Content {
    const CHANGE_CIPHER_SPEC_BYTES: u32 = 6;
    let record_bytes = |high: &u8, low: &u8| 5 + u32::from(u16::from_be_bytes([*high, *low]));
    match (payload, length) {
        ([20, 3, 3, 0, 1, 1, 23, 3, 3, high, low, ..], Some(length)) => Content::Tls13Finished {
            has_data: Content::FINISHED_BYTES.contains(&record_bytes(high, low))
                && length > CHANGE_CIPHER_SPEC_BYTES + record_bytes(high, low),
        },
        ([20 | 22, 3, 0..=3, _, _, ..], _) => Content::TlsHandshake,
        // TLS 1.3 sends an alert as application data, but its size identifies it.
        ([21, 3, 0..=3, 0, _, ..], _) | ([23, 3, 3, 0, 19, ..], Some(24)) => Content::TlsAlert,
        ([23, 3, 3, high, low, ..], _) => {
            Content::TlsData { record_bytes: record_bytes(high, low) }
        }
        _ => Content::Other,
    }
}

/// Also returns the interface and the direction, which only cooked captures have.
fn strip_link<'a>(frame: &Frame<'a>) -> Result<(&'a [u8], u64), Skip> {
    let bytes = frame.bytes;
    let (mut kind, mut rest, tap) = match frame.link {
        link::ETHERNET => (be16(bytes, 12)?, after(bytes, 14)?, 0),
        link::COOKED => (
            be16(bytes, 14)?,
            after(bytes, 16)?,
            u64::from(be16(bytes, 2)?) << 16 | u64::from(be16(bytes, 0)?),
        ),
        link::COOKED_V2 => {
            let index = u64::from(be16(bytes, 4)?) << 16 | u64::from(be16(bytes, 6)?);
            (be16(bytes, 0)?, after(bytes, 20)?, index << 8 | u64::from(be16(bytes, 10)? >> 8))
        }
        link::BSD_LOOPBACK | link::OPENBSD_LOOPBACK => return Ok((after(bytes, 4)?, 0)),
        raw if raw == link::RAW || link::OTHER_RAW.contains(&raw) => return Ok((bytes, 0)),
        _ => return Err(Skip::UnknownLink),
    };
    while [EtherTypes::Vlan, EtherTypes::PBridge, EtherTypes::QinQ].contains(&EtherType(kind)) {
        (kind, rest) = (be16(rest, 2)?, after(rest, 4)?);
    }
    if [EtherTypes::Ipv4, EtherTypes::Ipv6].contains(&EtherType(kind)) {
        Ok((rest, tap))
    } else {
        Err(Skip::NotTcp)
    }
}

fn ipv4(bytes: &[u8], wire_length: usize) -> Result<Datagram<'_>, Skip> {
    let ip = Ipv4Packet::new(bytes).ok_or(Skip::CutShort)?;
    if ![Next::Tcp, Next::Udp, Next::Icmp].contains(&ip.get_next_level_protocol()) {
        return Err(Skip::NotTcp);
    } else if ip.get_fragment_offset() > 0 || ip.get_flags() & Ipv4Flags::MoreFragments != 0 {
        return Err(Skip::Fragment);
    }
    let header_length = usize::from(ip.get_header_length()) * 4;
    // With segmentation offload, a packet that is not yet split may have a length of 0.
    let length = Some(usize::from(ip.get_total_length()))
        .filter(|&length| length > 0)
        .unwrap_or(wire_length);
    Ok(Datagram {
        source: ip.get_source().into(),
        destination: ip.get_destination().into(),
        hop_limit: ip.get_ttl(),
        id: Some(ip.get_identification()),
        protocol: ip.get_next_level_protocol(),
        tcp: after(bytes, header_length)?,
        tcp_length: length.saturating_sub(header_length),
    })
}

fn ipv6(bytes: &[u8], wire_length: usize) -> Result<Datagram<'_>, Skip> {
    let ip = Ipv6Packet::new(bytes).ok_or(Skip::CutShort)?;
    let (mut next, mut offset) = (ip.get_next_header(), Ipv6Packet::minimum_packet_size());
    let length = Some(usize::from(ip.get_payload_length()))
        .filter(|&length| length > 0)
        .map_or(wire_length, |length| length + offset);
    while ![Next::Tcp, Next::Udp, Next::Icmpv6].contains(&next) {
        let extension = || be16(bytes, offset).map(u16::to_be_bytes);
        let ([following, size], unit, extra) = match next {
            Next::Hopopt | Next::Ipv6Route | Next::Ipv6Opts => (extension()?, 8, 1),
            Next::Ah => (extension()?, 4, 2),
            Next::Ipv6Frag if extension()?[0] == Next::Tcp.0 => return Err(Skip::Fragment),
            _ => return Err(Skip::NotTcp),
        };
        (next, offset) =
            (IpNextHeaderProtocol(following), offset + (usize::from(size) + extra) * unit);
    }
    Ok(Datagram {
        source: ip.get_source().into(),
        destination: ip.get_destination().into(),
        hop_limit: ip.get_hop_limit(),
        id: None,
        protocol: next,
        tcp: after(bytes, offset)?,
        tcp_length: length.saturating_sub(offset),
    })
}

/// Reads as many TCP options as the capture kept.
fn options(mut bytes: &[u8]) -> Options {
    let mut options = Options::default();
    while let [kind, rest @ ..] = bytes {
        let length = match (TcpOptionNumber(*kind), rest) {
            (TcpOptionNumbers::NOP, _) => 1,
            (TcpOptionNumbers::EOL, _) | (_, [] | [0 | 1, ..]) => break,
            (kind, [length, value @ ..]) => {
                match kind {
                    TcpOptionNumbers::MSS => options.mss = be16(value, 0).ok(),
                    TcpOptionNumbers::WSCALE => options.window_scale = value.first().copied(),
                    TcpOptionNumbers::SACK => options.sack_end = be32(value, 4),
                    TcpOptionNumbers::TIMESTAMPS => {
                        (options.timestamp, options.timestamp_echo) =
                            (be32(value, 0), be32(value, 4));
                    }
                    _ => {}
                }
                usize::from(*length)
            }
        };
        bytes = bytes.get(length..).unwrap_or_default();
    }
    options
}
