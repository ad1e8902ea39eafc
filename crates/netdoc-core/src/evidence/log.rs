//! What the kernel's log, or a program's, says has happened.

use crate::evidence::socket::Owner;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum KernelMessage {
    ConntrackFull,
    SynCookiesSent,
    SynDropped,
    ArpTableFull,
    NdiscTableFull,
    TcpOutOfMemory,
    TooManyOrphans,
    TimeWaitTableFull,
    MartianSource,
    LinkDown,
    TransmitHang,
    FirewallDrop,
    FileMaxReached,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum ProgramError {
    NoFreePort,
    AddressMissing,
    AddressInUse,
    OutOfFiles,
    SystemOutOfFiles,
    NoBufferToConnect,
    NoBufferToSend,
    SendNotPermitted,
    Refused,
    ConnectTimeout,
    ResponseTimeout,
    DnsServerFailed,
    NetworkUnreachable,
    HostUnreachable,
    ForwardingOff,
}

/// What a line names besides its message.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Details {
    pub interface: Option<String>,
    /// As it was written: an address, a name or only a port, with or without the port.
    pub address: Option<String>,
    /// A martian's destination, or a firewall's description of the packet.
    pub more: Option<String>,
    pub owner: Option<Owner>,
}

/// All the lines of a log that have the same message and details.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Occurrences {
    pub details: Details,
    pub count: u64,
    /// The number of further messages that the kernel's rate limit suppressed.
    pub suppressed: u64,
    /// Equal to `count` if the log has no times.
    pub most_in_an_hour: u64,
    /// As the log writes them.
    pub first_and_last_time: Option<(String, String)>,
}

pub type Log<Message> = Vec<(Message, Occurrences)>;
