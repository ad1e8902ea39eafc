//! What can be known of a host, a name or a probe, with no judgement in it.

pub mod capture;
pub mod catalogue;
pub mod check;
pub mod conntrack;
pub mod containers;
pub mod counters;
pub mod cpu;
pub mod device;
pub mod dns;
pub mod events;
pub mod excerpts;
pub mod failure;
pub mod firewall;
pub mod host;
pub mod impairment;
pub mod log;
pub mod path;
pub mod ping;
pub mod probes;
pub mod routing;
pub mod same_host;
pub mod snapshot;
pub mod socket;
pub mod sysctls;
pub mod tcp_summary;
pub mod window;
