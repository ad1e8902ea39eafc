//! The commands that show findings.

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Command {
    Doctor,
    Drops,
    Conns,
    UdpConns,
    Keepalive,
    Portcalc,
    Cpu,
    Limits,
    Load,
    Check,
    Path,
    Mtu,
    Dns,
    Udp,
    Pcap,
}

impl Command {
    pub fn name(self) -> String {
        match self {
            Self::UdpConns => "conns -u".into(),
            other => format!("{other:?}").to_lowercase(),
        }
    }
}
