//! The headers between a link's header and the IP packet that they carry.

use super::bytes::{after, array, be16, be32, byte};
use super::ip;
use super::skip::Skip;

/// What comes next in a packet.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Layer {
    Ip,
    Ethernet,
    /// A tag of this many bytes, which ends in an Ethernet type.
    Tag(usize),
    Llc,
    Mpls,
    Pppoe,
    Ppp,
    Gre,
    ErspanII,
    ErspanIII,
    Vxlan,
    VxlanGpe,
    Geneve,
    EtherIp,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Header {
    pub(super) bytes: usize,
    pub(super) next: Layer,
    /// Tells the places apart at which one packet can be seen, such as two virtual networks.
    pub(super) place: u64,
}

impl Header {
    pub(super) fn new(bytes: usize, next: Layer) -> Self {
        Self { bytes, next, place: 0 }
    }

    pub(super) fn at(self, place: impl Into<u64>) -> Self {
        Self { place: place.into(), ..self }
    }
}

pub(super) fn is_ip_ether_type(kind: u16) -> bool {
    matches!(kind, 0x0800 | 0x86dd)
}

impl Layer {
    pub(super) fn of_ether_type(kind: u16) -> Result<Self, Skip> {
        Ok(match kind {
            _ if is_ip_ether_type(kind) => Self::Ip,
            // Such a number is the length of an 802.3 frame.
            ..=1500 => Self::Llc,
            0x8100 | 0x88a8 | 0x9100 | 0x9200 => Self::Tag(4),
            // Cisco's VN-Tag, and the tag of 802.1BR that replaced it.
            0x8926 => Self::Tag(6),
            0x893f => Self::Tag(8),
            0x8847 | 0x8848 => Self::Mpls,
            0x8864 => Self::Pppoe,
            0x880b => Self::Ppp,
            0x6558 => Self::Ethernet,
            _ => return Err(Skip::of_ether_type(kind)),
        })
    }

    pub(super) fn of_ip_protocol(number: u8) -> Result<Self, Skip> {
        Ok(match number {
            4 | 41 => Self::Ip,
            47 => Self::Gre,
            97 => Self::EtherIp,
            137 => Self::Mpls,
            143 => Self::Ethernet,
            _ => return Err(Skip::of_ip_protocol(number)),
        })
    }

    /// The tunnel in a UDP datagram to this port. A client may have the same number as its own
    /// port, so the header must fit too. `length` is that of the payload as it was sent.
    pub(super) fn in_udp(port: u16, payload: &[u8], length: usize) -> Option<Self> {
        let holds_ip_at = |offset: usize| {
            let inner = payload.get(offset..).unwrap_or_default();
            ip::has_length(inner, length.saturating_sub(offset))
        };
        match (port, *payload.first_chunk::<8>()?) {
            // 8472 is Linux's default, which Flannel and Cilium use.
            (4789 | 8472, [0x08, 0, 0, 0, .., 0] | [0x88, .., 0]) => Some(Self::Vxlan),

            (4790, [flags, 0, 0, 1..=5, .., 0]) if flags & 0x3c == 0x0c => Some(Self::VxlanGpe),
            (6081, [..0x40, flags, high, low, .., 0])
                if flags.trailing_zeros() >= 6
                    && matches!(
                        u16::from_be_bytes([high, low]),
                        0x6558 | 0x0800 | 0x86dd | 0x8847
                    ) =>
            {
                Some(Self::Geneve)
            }
            (4754, [flags, 0, 0x08..=0xff, ..]) if flags & 0x4f == 0 => Some(Self::Gre),
            (6635, _) => {
                let labels = payload.chunks_exact(4).position(|label| label[2] & 1 != 0)? + 1;
                holds_ip_at(labels * 4).then_some(Self::Mpls)
            }
            // With a vendor's own flags, or on another port, the length of the packet inside must
            // confirm it.
            (4789 | 8472, _) | (_, [0x08, 0, 0, 0, .., 0]) if holds_ip_at(22) => Some(Self::Vxlan),
            (_, [words @ ..0x40, _, 0x65, 0x58, .., 0])
                if holds_ip_at(22 + usize::from(words) * 4) =>
            {
                Some(Self::Geneve)
            }
            _ => None,
        }
    }

    /// The name under which the report counts it. None for what is no tunnel by itself.
    pub(super) fn tunnel_name(self) -> Option<&'static str> {
        Some(match self {
            Self::Mpls => "MPLS",
            Self::Pppoe => "PPPoE",
            Self::Gre => "GRE",
            Self::ErspanII | Self::ErspanIII => "ERSPAN",
            Self::Vxlan | Self::VxlanGpe => "VXLAN",
            Self::Geneve => "Geneve",
            Self::EtherIp => "EtherIP",
            Self::Ip | Self::Ethernet | Self::Tag(_) | Self::Llc | Self::Ppp => return None,
        })
    }

    /// `length` is that of `bytes` as they were sent. IP has no such header, so its has no bytes.
    pub(super) fn header(self, bytes: &[u8], length: usize) -> Result<Header, Skip> {
        let typed =
            |size: usize| Ok(Header::new(size, Self::of_ether_type(be16(bytes, size - 2)?)?));
        let word = |offset| be32(bytes, offset).ok_or(Skip::CutShort);
        match self {
            Self::Ip => Ok(Header::new(0, Self::Ip)),
            Self::Ethernet => typed(14),
            Self::Tag(size) => typed(size),
            Self::Llc if bytes.starts_with(&[0xaa, 0xaa, 3, 0, 0, 0]) => typed(8),
            Self::Llc => Err(Skip::Other("STP and other LLC")),
            Self::Mpls => mpls(bytes, length),
            Self::Pppoe if byte(bytes, 1)? != 0 => Err(Skip::Other("PPPoE discovery")),
            Self::Pppoe => Ok(Header::new(6, Self::Ppp).at(be16(bytes, 2)?)),
            Self::Ppp => ppp(bytes),
            Self::Gre => gre(bytes, length),
            Self::ErspanII => Ok(Header::new(8, Self::Ethernet).at(be16(bytes, 2)? & 0x3ff)),
            Self::ErspanIII => {
                let flags = be16(bytes, 10)?;
                let next = if flags >> 10 & 0x1f == 2 { Self::Ip } else { Self::Ethernet };
                Ok(Header::new(12 + usize::from(flags & 1) * 8, next).at(be16(bytes, 2)? & 0x3ff))
            }
            Self::Vxlan => Ok(Header::new(8, Self::Ethernet).at(word(4)?)),
            Self::VxlanGpe => {
                let next = match byte(bytes, 3)? {
                    1 | 2 => Self::Ip,
                    3 => Self::Ethernet,
                    5 => Self::Mpls,
                    _ => return Err(Skip::Closed("NSH")),
                };
                Ok(Header::new(8, next).at(word(4)?))
            }
            Self::Geneve => {
                let size = 8 + usize::from(byte(bytes, 0)? & 0x3f) * 4;
                Ok(Header::new(size, Self::of_ether_type(be16(bytes, 2)?)?).at(word(4)?))
            }
            Self::EtherIp => Ok(Header::new(2, Self::Ethernet)),
        }
    }
}

/// One label. MPLS does not say what follows the last, so the bytes there must show it.
fn mpls(bytes: &[u8], length: usize) -> Result<Header, Skip> {
    let label = be32(bytes, 0).ok_or(Skip::CutShort)?;
    let rest = after(bytes, 4)?;
    let is_frame_at = |offset: usize| {
        let layer = be16(rest, offset + 12).and_then(Layer::of_ether_type);
        matches!(layer, Ok(Layer::Ip | Layer::Tag(_) | Layer::Mpls | Layer::Pppoe))
            || be16(rest, offset + 12) == Ok(0x0806)
    };
    let (size, next) = match byte(rest, 0)? >> 4 {
        _ if label & 0x100 == 0 => (4, Layer::Mpls),
        _ if ip::has_length(rest, length.saturating_sub(4)) => (4, Layer::Ip),
        // A pseudowire, with a control word and without.
        0 if is_frame_at(4) => (8, Layer::Ethernet),
        _ if is_frame_at(0) => (4, Layer::Ethernet),
        4 | 6 => (4, Layer::Ip),
        1 => return Err(Skip::Other("MPLS OAM")),
        _ => return Err(Skip::Closed("MPLS with an unknown payload")),
    };
    Ok(Header::new(size, next).at(label >> 12))
}

fn ppp(bytes: &[u8]) -> Result<Header, Skip> {
    let start = if bytes.starts_with(&[0xff, 3]) { 2 } else { 0 };
    // A protocol's number is odd, and its first byte may be left out if that is 0.
    let (protocol, size) = match byte(bytes, start)? {
        short if short & 1 != 0 => (short.into(), start + 1),
        _ => (be16(bytes, start)?, start + 2),
    };
    match protocol {
        0x21 | 0x57 => Ok(Header::new(size, Layer::Ip)),
        0x281 | 0x283 => Ok(Header::new(size, Layer::Mpls)),
        0x8000.. => Err(Skip::Other("PPP control")),
        _ => Err(Skip::Closed("compressed, encrypted or multilink PPP")),
    }
}

fn gre(bytes: &[u8], length: usize) -> Result<Header, Skip> {
    const CHECKSUM: u8 = 0x80;
    const ROUTING: u8 = 0x40;
    const KEY: u8 = 0x20;
    const SEQUENCE: u8 = 0x10;
    let [flags, more_flags] = array(bytes, 0)?;
    let field = |flag: u8| if flags & flag == 0 { 0 } else { 4 };
    // Version 1 is PPTP's, which may have an acknowledgement number, and a length in its key.
    let is_pptp = more_flags & 7 == 1;
    let acknowledgement = if is_pptp && more_flags & 0x80 != 0 { 4 } else { 0 };
    let size = 4 + field(CHECKSUM) + field(KEY) + field(SEQUENCE) + acknowledgement;
    let next = match be16(bytes, 2)? {
        _ if flags & ROUTING != 0 => return Err(Skip::Closed("GRE with source routing")),
        kind if kind == 0 || length <= size => return Err(Skip::Other("GRE keepalives")),
        0x2001 => return Err(Skip::Other("NHRP")),
        // ERSPAN of type I has no sequence number, and no header of its own.
        0x88be if flags & SEQUENCE == 0 => Layer::Ethernet,
        0x88be => Layer::ErspanII,
        0x22eb => Layer::ErspanIII,
        kind @ ..=1500 => return Err(Skip::UnknownEtherType(kind)),
        kind => Layer::of_ether_type(kind)?,
    };
    // NVGRE has a hash of the flow in the last byte of its key.
    let key = be32(bytes, 4 + field(CHECKSUM)).filter(|_| flags & KEY != 0 && !is_pptp);
    Ok(Header::new(size, next).at(key.unwrap_or(0) >> 8))
}

/// The name of a tunnel over UDP that netdoc does not open. Its datagrams are listed as UDP.
pub(super) fn closed_in_udp(ports: [u16; 2], payload: &[u8]) -> Option<&'static str> {
    ports.into_iter().find_map(|port| match (port, *payload.first_chunk::<4>()?) {
        (4500, start) if start != [0; 4] => Some("IPsec ESP"),
        (51820 | 51871, [4, 0, 0, 0]) => Some("WireGuard"),
        (1194, [opcode, ..]) if matches!(opcode >> 3, 6 | 9) => Some("OpenVPN"),
        (1701, [..0x80, 2 | 3, ..]) => Some("L2TP"),
        (2152, [0x30..0x40, 0xff, ..]) => Some("GTP-U"),
        (3544, [0x60..0x70 | 0, ..]) => Some("Teredo"),
        (5247, [0, ..]) => Some("CAPWAP"),
        (37008, [1, 0 | 1, 0, 1]) => Some("TZSP"),
        _ => None,
    })
}
