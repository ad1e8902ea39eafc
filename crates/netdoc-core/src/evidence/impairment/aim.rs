//! Which packets an impairment is for.

use std::net::IpAddr;

use ipnet::IpNet;
use schemars::JsonSchema;
use serde::Serialize;

use crate::util::units::{PortSet, show};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Direction {
    #[default]
    Egress,
    Ingress,
    Both,
}

impl Direction {
    pub fn has_egress(self) -> bool {
        self != Self::Ingress
    }

    pub fn has_ingress(self) -> bool {
        self != Self::Egress
    }

    pub fn overlaps(self, other: Self) -> bool {
        self == other || self == Self::Both || other == Self::Both
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Protocol {
    Tcp,
    Udp,
    /// Of either family.
    Icmp,
}

/// A packet must match every part that is given.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Aim {
    /// The destination of an outbound packet, and the source of an inbound one.
    pub peers: Vec<IpNet>,
    /// At either end.
    pub ports: Option<PortSet>,
    pub protocol: Option<Protocol>,
}

impl Aim {
    pub fn is_all(&self) -> bool {
        *self == Self::default()
    }

    /// What is not known of the connection may match.
    pub fn may_cover_tcp(&self, peer: Option<IpAddr>, ports: [Option<u16>; 2]) -> bool {
        self.protocol.is_none_or(|protocol| protocol == Protocol::Tcp)
            && (self.peers.is_empty()
                || peer.is_none_or(|peer| self.peers.iter().any(|network| network.contains(&peer))))
            && self.ports.as_ref().is_none_or(|aimed| {
                ports.iter().any(|port| port.is_none_or(|port| aimed.contains(port)))
            })
    }

    /// `TCP packets for 10.0.0.2 on port 443`
    pub fn describe(&self, direction: Direction) -> String {
        let protocol = self.protocol.map(|protocol| format!("{protocol:?}").to_uppercase());
        let word = match direction {
            Direction::Egress => "for",
            Direction::Ingress => "from",
            Direction::Both => "to and from",
        };
        let bare = |peer: &IpNet| {
            if peer.prefix_len() == peer.max_prefix_len() {
                peer.addr().to_string()
            } else {
                peer.to_string()
            }
        };
        let peers: Vec<String> = self.peers.iter().map(bare).collect();
        let parts = [
            protocol,
            Some("packets".into()),
            (!peers.is_empty()).then(|| format!("{word} {}", show::list(&peers))),
            self.ports.as_ref().map(|ports| format!("on port {ports}")),
        ];
        parts.into_iter().flatten().collect::<Vec<_>>().join(" ")
    }
}
