//! Why a packet is not analysed.

use std::borrow::Cow;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Skip {
    /// A protocol that carries neither TCP nor UDP, such as ARP.
    Other(&'static str),
    /// A protocol that may carry them, and that netdoc cannot open.
    Closed(&'static str),
    UnknownLink(u16),
    UnknownEtherType(u16),
    UnknownIpProtocol(u8),
    /// The capture's snap length ends inside the headers.
    CutShort,
    /// The headers contradict each other, or the packet ends inside them.
    Damaged,
    TcpFragment,
    TooDeep,
    /// An entry of a file that has no timestamp or no packet.
    Unusable,
}

impl Skip {
    /// The first fragment has the headers, and stands for the whole packet.
    pub(super) const LATER_FRAGMENT: Self = Self::Other("later IP fragments");

    pub(super) fn may_hide_traffic(self) -> bool {
        !matches!(self, Self::Other(_))
    }

    pub(super) fn name(self) -> Cow<'static, str> {
        match self {
            Self::Other(name) | Self::Closed(name) => name.into(),
            Self::UnknownLink(link) => format!("link type {link}").into(),
            Self::UnknownEtherType(kind) => format!("EtherType {kind:#06x}").into(),
            Self::UnknownIpProtocol(number) => format!("IP protocol {number}").into(),
            Self::CutShort => "headers that the snap length cuts off".into(),
            Self::Damaged => "damaged headers".into(),
            Self::TcpFragment => "TCP in IP fragments".into(),
            Self::TooDeep => "too many nested headers".into(),
            Self::Unusable => "no timestamp or no content".into(),
        }
    }

    pub(super) fn of_ether_type(kind: u16) -> Self {
        Self::Other(match kind {
            0x0806 | 0x8035 => "ARP",
            0x0842 => "Wake-on-LAN",
            0x6001..=0x6007 => "DECnet",
            0x809b | 0x80f3 => "AppleTalk",
            0x8137 => "IPX",
            0x8808 => "Ethernet flow control",
            0x8809 => "LACP",
            0x8863 => "PPPoE discovery",
            0x888e => "EAPOL",
            0x88cc => "LLDP",
            0x88f7 => "PTP",
            0x8902 => "Ethernet OAM",
            0x8906 | 0x8914 => "FCoE",
            0x9000 => "Ethernet loopback tests",
            0x88e5 => return Self::Closed("MACsec"),
            0x88e7 => return Self::Closed("802.1ah"),
            0x894f => return Self::Closed("NSH"),
            _ => return Self::UnknownEtherType(kind),
        })
    }

    pub(super) fn of_ip_protocol(number: u8) -> Self {
        Self::Other(match number {
            1 | 58 => "other ICMP",
            2 => "IGMP",
            33 => "DCCP",
            46 => "RSVP",
            59 => "empty IPv6 packets",
            88 => "EIGRP",
            89 => "OSPF",
            103 => "PIM",
            112 => "VRRP",
            132 => "SCTP",
            136 => "UDP-Lite",
            50 => return Self::Closed("IPsec ESP"),
            108 => return Self::Closed("IPComp"),
            115 => return Self::Closed("L2TP"),
            _ => return Self::UnknownIpProtocol(number),
        })
    }
}
