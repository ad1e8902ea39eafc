//! Which sockets the user asked for.

use std::net::IpAddr;
use std::str::FromStr;

use ipnet::IpNet;

use super::{Socket, State};
use crate::util::units::{PortSet, ValueError};

/// A socket must pass every part that is given.
#[derive(Debug, Clone, Default)]
pub struct Filter {
    pub states: Vec<State>,
    /// At either end.
    pub ports: Option<PortSet>,
    pub peers: Vec<Network>,
    pub ipv6: Option<bool>,
}

impl Filter {
    pub fn matches(&self, socket: &Socket) -> bool {
        let has_port = |ports: &PortSet| {
            ports.contains(socket.local.port()) || ports.contains(socket.peer.port())
        };
        let has_peer = |network: &Network| {
            socket.connected_peer().is_some_and(|peer| network.0.contains(&peer.ip()))
        };
        (self.states.is_empty() || self.states.contains(&socket.state))
            && self.ipv6.is_none_or(|ipv6| socket.local.is_ipv6() == ipv6)
            && self.ports.as_ref().is_none_or(has_port)
            && (self.peers.is_empty() || self.peers.iter().any(has_peer))
    }
}

/// An address, or a network in CIDR notation.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Network(pub IpNet);

impl FromStr for Network {
    type Err = ValueError;

    fn from_str(text: &str) -> Result<Self, ValueError> {
        let text = text.trim().replace(['[', ']'], "");
        let address =
            text.parse::<IpAddr>().ok().map(|address| IpNet::from(address.to_canonical()));
        address.or_else(|| text.parse().ok()).map(|network| Self(network.trunc())).ok_or_else(
            || {
                ValueError::new(
                    "it is not an address or a network",
                    "10.0.0.5, 10.0.0.0/24 or fd00::/64",
                )
            },
        )
    }
}

/// Takes the spellings of ss and netstat too.
impl FromStr for State {
    type Err = ValueError;

    fn from_str(text: &str) -> Result<Self, ValueError> {
        let bare = |name: &str| name.trim().to_ascii_lowercase().replace(['-', '_'], "");
        let wanted = match bare(text).as_str() {
            "estab" => "established".to_owned(),
            "listening" => "listen".to_owned(),
            "unconn" | "close" | "closed" => "unconnected".to_owned(),
            other => other.to_owned(),
        };
        Self::ALL.into_iter().find(|state| bare(state.name()) == wanted).ok_or_else(|| {
            ValueError::new(
                format!("the states are {}", Self::ALL.map(Self::name).join(", ")),
                "established,close-wait",
            )
        })
    }
}
