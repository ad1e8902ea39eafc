//! A wider port range that leaves the ports of services alone.

use crate::advice::sysctl;
use crate::finding::Text;
use crate::text;
use crate::util::units::{PortRange, PortSet};

/// Few services listen above it.
pub(crate) const USUAL_LOWEST_PORT: u16 = 10_000;

/// The ports that outgoing connections must not take.
#[derive(Debug, Clone, Default)]
pub struct KeptPorts {
    pub(super) reserved: PortSet,
    /// None if the listeners are not known.
    pub(super) of_services: Option<PortSet>,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Widening {
    /// Keys and values, in the order in which to set them.
    pub(crate) settings: Vec<(&'static str, String)>,
    pub(crate) risk: &'static str,
}

impl KeptPorts {
    /// From `low`, or from where the range starts now if that is lower. None if it gains too little.
    pub(crate) fn widen(&self, range: PortRange, low: u16) -> Option<Widening> {
        let low = low.min(range.low());
        if (65_536 - u32::from(low)) * 10 < range.size() * 11 {
            return None;
        }
        let services = self.of_services.iter().flat_map(PortSet::ports);
        let exposed = services.filter(|&port| port >= low && !range.contains(port));
        let reserved: PortSet = exposed.chain(self.reserved.ports()).collect();
        let reserve = (reserved.ports().count() > self.reserved.ports().count())
            .then(|| ("net.ipv4.ip_local_reserved_ports", reserved.to_string()));
        let widen = ("net.ipv4.ip_local_port_range", format!("{low} 65535"));
        let risk = if self.of_services.is_some() {
            "If a service is not running now, reserve its port too, or an outgoing connection \
             may take it"
        } else {
            "First add the ports of your services to net.ipv4.ip_local_reserved_ports, or an \
             outgoing connection may take them"
        };
        Some(Widening { settings: reserve.into_iter().chain([widen]).collect(), risk })
    }

    pub(super) fn count(&self) -> u64 {
        self.of_services.iter().chain([&self.reserved]).flat_map(PortSet::ports).count() as u64
    }
}

impl Widening {
    pub(crate) fn advice(&self) -> Text {
        let command = sysctl::set_all(&self.settings).map(Text::from).unwrap_or_default();
        text!("Widen the range: {}. {}", command, self.risk)
    }
}
