//! Which dropped packets the user asked for.

use std::net::SocketAddr;

use crate::evidence::events::Drops;
use crate::evidence::socket::Network;
use crate::util::units::PortSet;

/// A packet must pass every part that is given. A port or a peer may be at either end.
#[derive(Debug, Clone, Default)]
pub struct Filter {
    pub ports: Option<PortSet>,
    pub peers: Vec<Network>,
    pub interface: Option<String>,
}

impl Filter {
    pub fn is_set(&self) -> bool {
        self.ports.is_some() || !self.peers.is_empty() || self.interface.is_some()
    }

    /// None if the packets may match, but their sender or interface is not known.
    pub fn matches(&self, drops: &Drops) -> Option<bool> {
        let at_either_end = |is_wanted: &dyn Fn(SocketAddr, u16) -> bool| {
            let Some((source, destination)) = drops.ends else { return Some(false) };
            let (from, to) = drops.last_ports;
            let matches = is_wanted(source, from) || is_wanted(destination, to);
            (matches || !source.ip().is_unspecified()).then_some(matches)
        };
        let parts = [
            self.ports.as_ref().map(|ports| at_either_end(&|_, port| ports.contains(port))),
            (!self.peers.is_empty()).then(|| {
                at_either_end(&|end, _| self.peers.iter().any(|peer| peer.0.contains(&end.ip())))
            }),
            self.interface.as_ref().map(|wanted| Some(drops.interface.as_ref()? == wanted)),
        ];
        if parts.contains(&Some(Some(false))) {
            return Some(false);
        }
        (!parts.contains(&Some(None))).then_some(true)
    }
}
