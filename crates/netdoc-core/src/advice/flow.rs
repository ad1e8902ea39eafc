//! The packets that a new firewall rule is to accept.

use std::net::IpAddr;

use crate::evidence::firewall::{Blocker, Hook, TCP};
use crate::finding::Words;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Address {
    Known(IpAddr),
    AnyClient,
}

impl Address {
    const BLANK: &'static str = "CLIENT_ADDRESS";

    pub(super) fn name(self) -> String {
        match self {
            Self::Known(address) => address.to_string(),
            Self::AnyClient => Self::BLANK.into(),
        }
    }

    pub(super) fn word(self) -> Words {
        Words::from(self.name()).with_blank_if(self == Self::AnyClient)
    }
}

/// The packets that a new rule accepts.
pub(super) struct Flow {
    pub(super) is_ipv6: bool,
    pub(super) source: Option<Address>,
    pub(super) destination: Address,
    pub(super) protocol: &'static str,
    /// `sport` or `dport`, and the server's port.
    pub(super) port: (&'static str, u16),
    /// The rule must then refuse SYNs, or the server could open connections to any port by sending
    /// from its own.
    pub(super) is_tcp_reply: bool,
}

impl Flow {
    pub(super) fn of(Blocker { packet, hook, .. }: &Blocker) -> Self {
        let names_source = packet.is_reply || *hook != Hook::Output;
        Self {
            is_ipv6: packet.destination.is_ipv6(),
            source: names_source.then_some(Address::Known(packet.source.ip())),
            destination: Address::Known(packet.destination.ip()),
            protocol: if packet.protocol == TCP { "tcp" } else { "udp" },
            port: if packet.is_reply {
                ("sport", packet.source.port())
            } else {
                ("dport", packet.destination.port())
            },
            is_tcp_reply: packet.is_reply && packet.protocol == TCP,
        }
    }

    pub(super) fn has_blank(&self) -> bool {
        [self.source, Some(self.destination)].contains(&Some(Address::AnyClient))
    }
}
