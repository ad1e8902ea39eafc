//! The kernel's counters, under the names that nstat gives them.

use std::collections::BTreeMap;

/// Totals by name.
pub type Counters = BTreeMap<String, u64>;

/// Longest first, so that a name is matched with its whole section.
pub(crate) const SECTIONS: [&str; 14] = [
    "UdpLite6", "MPTcpExt", "IcmpMsg", "UdpLite", "TcpExt", "IpExt", "Icmp6", "Icmp", "Udp6",
    "Sctp", "Ip6", "Tcp", "Udp", "Ip",
];

pub(crate) fn section_of(name: &str) -> Option<&'static str> {
    SECTIONS.into_iter().find(|section| name.starts_with(section))
}
