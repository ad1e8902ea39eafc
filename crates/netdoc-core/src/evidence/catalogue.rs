//! What each counter means, in plain words. A new counter is one row.

use schemars::JsonSchema;
use serde::Serialize;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Class {
    /// A packet or a connection was lost on this host.
    Lost,
    /// Loss or trouble on the path or at the peer.
    Path,
    /// Something is amiss, though nothing need be lost.
    Warning,
    /// Healthy hosts collect a few; only a rise is worth a look.
    Routine,
    Traffic,
}

#[derive(Debug)]
pub struct Entry {
    /// As nstat spells it. A device's counters stand without the device.
    pub name: &'static str,
    pub class: Class,
    pub meaning: &'static str,
    /// The counter that counts each of these events too.
    pub part_of: Option<&'static str>,
}

const fn row(name: &'static str, class: Class, meaning: &'static str) -> Entry {
    Entry { name, class, meaning, part_of: None }
}

impl Entry {
    const fn part_of(mut self, whole: &'static str) -> Self {
        self.part_of = Some(whole);
        self
    }
}

pub fn find(name: &str) -> Option<&'static Entry> {
    ENTRIES.iter().find(|entry| entry.name == name)
}

/// By a name as people have it: in any case, with or without its section or device.
pub fn search(typed: &str) -> Vec<&'static Entry> {
    const SECTIONS: [&str; 11] =
        ["TcpExtTCP", "TcpExt", "Tcp", "IpExt", "Ip6", "Ip", "Udp6", "Udp", "Icmp6", "Icmp", ""];
    let typed = if typed.ends_with("_allowance_exceeded") { "allowance_exceeded" } else { typed };
    let spellings = [
        typed.replace([':', '.', ' '], ""),
        typed.rsplit(':').next().unwrap_or(typed).trim().to_owned(),
    ];
    let named = |spelling: &String| -> Vec<&'static Entry> {
        let is_it = |entry: &&Entry| {
            SECTIONS
                .iter()
                .filter_map(|section| entry.name.strip_prefix(section))
                .any(|bare| bare.eq_ignore_ascii_case(spelling))
        };
        ENTRIES.iter().filter(is_it).collect()
    };
    spellings.iter().map(named).find(|entries| !entries.is_empty()).unwrap_or_default()
}

use Class::{Lost, Path, Routine, Traffic, Warning};

#[rustfmt::skip]
pub static ENTRIES: &[Entry] = &[
    row("IpInReceives", Traffic, "IPv4 packets received"),
    row("IpOutRequests", Traffic, "IPv4 packets sent"),
    row("IpInHdrErrors", Lost, "Bad IPv4 header, or the TTL ran out while forwarding"),
    row("IpExtInCsumErrors", Lost, "IPv4 header checksum was wrong").part_of("IpInHdrErrors"),
    row("IpExtInTruncatedPkts", Lost, "IPv4 packet was shorter than it claimed"),
    row("IpInAddrErrors", Routine, "Packet for another host, and forwarding is off"),
    row("IpExtInNoRoutes", Lost, "No route for a received IPv4 packet"),
    row("IpInDiscards", Lost, "No memory for a received IPv4 packet"),
    row("IpOutDiscards", Lost, "A qdisc, a device or the firewall refused an IPv4 datagram"),
    row("IpOutNoRoutes", Routine, "An IPv4 connect or send found no route"),
    row("IpReasmReqds", Traffic, "IPv4 fragments received"),
    row("IpReasmOKs", Traffic, "IPv4 datagrams put together from fragments"),
    row("IpReasmFails", Lost, "A fragmented IPv4 datagram could not be put together"),
    row("IpReasmTimeout", Path, "The rest of a fragmented datagram never came").part_of("IpReasmFails"),
    row("IpExtReasmOverlaps", Path, "Fragments overlapped").part_of("IpReasmFails"),
    row("IpFragFails", Warning, "Packet too big for the link, and not allowed to fragment"),
    row("TcpExtIPReversePathFilter", Lost, "rp_filter refused a packet's source address (any protocol)"),
    row("IcmpInCsumErrors", Lost, "ICMP checksum was wrong"),
    row("IcmpInDestUnreachs", Traffic, "ICMP unreachable messages received"),
    row("IcmpOutDestUnreachs", Traffic, "ICMP unreachable messages sent"),
    row("IcmpOutErrors", Warning, "No buffer for an ICMP message"),

    row("Ip6InReceives", Traffic, "IPv6 packets received"),
    row("Ip6OutRequests", Traffic, "IPv6 packets sent"),
    row("Ip6InHdrErrors", Lost, "Bad IPv6 header, or the hop limit ran out while forwarding"),
    row("Ip6InTruncatedPkts", Lost, "IPv6 packet was shorter than it claimed"),
    row("Ip6InAddrErrors", Routine, "IPv6 packet for another host, and forwarding is off"),
    row("Ip6InNoRoutes", Routine, "No route for a received IPv6 packet"),
    row("Ip6InDiscards", Routine, "IPv6 packet refused: IPv6 is off on the device, or no memory"),
    row("Ip6OutDiscards", Routine, "A qdisc, a device or the firewall refused an IPv6 packet"),
    row("Ip6OutNoRoutes", Routine, "An IPv6 connect or send found no route"),
    row("Ip6InTooBigErrors", Warning, "IPv6 packet too big to forward"),
    row("Ip6ReasmReqds", Traffic, "IPv6 fragments received"),
    row("Ip6ReasmOKs", Traffic, "IPv6 datagrams put together from fragments"),
    row("Ip6ReasmFails", Lost, "A fragmented IPv6 datagram could not be put together"),
    row("Ip6ReasmTimeout", Path, "The rest of a fragmented datagram never came").part_of("Ip6ReasmFails"),
    row("Ip6FragFails", Warning, "IPv6 packet too big for the link, and not fragmented"),
    row("Icmp6InCsumErrors", Lost, "ICMPv6 checksum was wrong"),

    row("UdpInDatagrams", Traffic, "Datagrams read by applications"),
    row("UdpOutDatagrams", Traffic, "Datagrams sent"),
    row("UdpInErrors", Lost, "Datagram dropped on arrival, for any reason but a closed port"),
    row("UdpRcvbufErrors", Lost, "Datagram dropped: the socket's receive buffer was full").part_of("UdpInErrors"),
    row("UdpMemErrors", Lost, "Datagram dropped: udp_mem or the cgroup refused memory").part_of("UdpInErrors"),
    row("UdpInCsumErrors", Lost, "UDP checksum was wrong").part_of("UdpInErrors"),
    row("UdpNoPorts", Warning, "Datagram for a port where nothing listens"),
    row("UdpSndbufErrors", Lost, "A qdisc or device dropped a datagram, or the send buffer was full"),
    row("Udp6InDatagrams", Traffic, "IPv6 datagrams read by applications"),
    row("Udp6OutDatagrams", Traffic, "IPv6 datagrams sent"),
    row("Udp6InErrors", Lost, "IPv6 datagram dropped on arrival, for any reason but a closed port"),
    row("Udp6RcvbufErrors", Lost, "IPv6 datagram dropped: the socket's receive buffer was full").part_of("Udp6InErrors"),
    row("Udp6MemErrors", Lost, "IPv6 datagram dropped: udp_mem or the cgroup refused memory").part_of("Udp6InErrors"),
    row("Udp6InCsumErrors", Lost, "UDP checksum was wrong (IPv6)").part_of("Udp6InErrors"),
    row("Udp6NoPorts", Warning, "IPv6 datagram for a port where nothing listens"),
    row("Udp6SndbufErrors", Lost, "A qdisc or device dropped an IPv6 datagram, or the send buffer was full"),

    row("TcpActiveOpens", Traffic, "Connects begun"),
    row("TcpPassiveOpens", Traffic, "Connections received"),
    row("TcpInSegs", Traffic, "Segments received"),
    row("TcpOutSegs", Traffic, "Segments sent, without resent data"),
    row("TcpExtTCPOrigDataSent", Traffic, "Data segments sent for the first time"),
    row("TcpExtListenDrops", Lost, "A listener dropped a handshake packet, for any reason"),
    row("TcpExtListenOverflows", Lost, "A listener's accept queue was full; each retry counts again").part_of("TcpExtListenDrops"),
    row("TcpExtTCPReqQFullDrop", Lost, "A listener's half-open queue was full, and SYN cookies are off").part_of("TcpExtListenDrops"),
    row("TcpExtTCPReqQFullDoCookies", Warning, "A listener's half-open queue was full, so it used a SYN cookie"),
    row("TcpExtSyncookiesSent", Traffic, "SYN cookies sent"),
    row("TcpExtTCPDeferAcceptDrop", Traffic, "Bare ACK ignored under TCP_DEFER_ACCEPT, as intended"),
    row("TcpExtTCPFastOpenListenOverflow", Warning, "Fast Open queue was full; a normal handshake followed"),

    row("TcpExtPruneCalled", Warning, "A socket was over its receive buffer and tried to make room; not a drop"),
    row("TcpExtTCPRcvCollapsed", Traffic, "Receive buffers compacted, at some cost in CPU"),
    row("TcpExtRcvPruned", Lost, "Making room in a receive buffer failed").part_of("TcpExtPruneCalled"),
    row("TcpExtOfoPruned", Lost, "Out-of-order data was thrown away to make room"),
    row("TcpExtTCPRcvQDrop", Lost, "Segment dropped for lack of socket memory"),
    row("TcpExtTCPOFODrop", Lost, "Out-of-order segment dropped for lack of socket memory"),
    row("TcpExtTCPZeroWindowDrop", Lost, "Data arrived while our window was closed"),
    row("TcpExtTCPBacklogDrop", Lost, "Segment dropped while the application held the socket; not the listen backlog"),
    row("TcpExtPFMemallocDrop", Lost, "Packet dropped because the host is short of memory"),
    row("TcpExtTCPMemoryPressures", Warning, "TCP's memory passed the pressure mark of tcp_mem"),
    row("TcpExtTCPToZeroWindowAdv", Routine, "We closed our window: a local reader fell behind"),
    row("TcpExtTCPWinProbe", Routine, "We probed a closed window: the peer's reader fell behind"),
    row("TcpExtTCPOFOQueue", Routine, "Segment arrived out of order: loss or reordering on the way here"),
    row("TcpInErrs", Lost, "Segment with a bad header or checksum, or a SYN on a live connection"),
    row("TcpInCsumErrors", Lost, "TCP checksum was wrong").part_of("TcpInErrs"),
    row("TcpExtTCPMD5NotFound", Lost, "Segment lacked the MD5 signature that we expect"),
    row("TcpExtTCPMD5Unexpected", Lost, "Segment had an MD5 signature that we do not expect"),
    row("TcpExtTCPMD5Failure", Lost, "Segment's MD5 signature was wrong"),
    row("TcpExtTCPAORequired", Lost, "Segment lacked the TCP-AO signature that we expect"),
    row("TcpExtTCPAOBad", Lost, "Segment's TCP-AO signature was wrong"),
    row("TcpExtTCPAOKeyNotFound", Lost, "Segment named a TCP-AO key that we lack"),
    row("TcpExtTCPMinTTLDrop", Lost, "Segment's TTL was below the socket's IP_MINTTL"),
    row("TcpExtPAWSEstab", Routine, "Segment with an old timestamp, mostly a reordered ACK"),
    row("TcpExtPAWSActive", Path, "A SYN-ACK echoed a timestamp that we never sent"),
    row("TcpExtPAWSPassive", Lost, "tcp_tw_recycle refused a client for its timestamp").part_of("TcpExtListenDrops"),
    row("TcpExtPAWSTimewait", Routine, "Segment with an old timestamp met a TIME_WAIT socket"),
    row("TcpExtTSEcrRejected", Warning, "A handshake's last ACK echoed a wrong timestamp"),

    row("TcpRetransSegs", Path, "Segments resent, handshakes included"),
    row("TcpExtTCPSynRetrans", Path, "SYN or SYN-ACK resent").part_of("TcpRetransSegs"),
    row("TcpExtTCPFastRetrans", Path, "Data resent after the peer reported a gap").part_of("TcpRetransSegs"),
    row("TcpExtTCPSlowStartRetrans", Path, "Data resent after a timeout").part_of("TcpRetransSegs"),
    row("TcpExtTCPTimeouts", Path, "Retransmission timer fired, handshakes included"),
    row("TcpExtTCPLostRetransmit", Path, "A resent segment or SYN was lost too"),
    row("TcpExtTCPRetransFail", Lost, "A resend failed on this host: a qdisc drop or no memory"),
    row("TcpExtTCPLossProbes", Traffic, "Probes sent when an ACK was a little late"),
    row("TcpExtTCPDSACKRecv", Traffic, "The peer already had what we resent"),
    row("TcpExtTCPSpuriousRTOs", Traffic, "Timeouts that proved needless"),
    row("TcpExtTCPSACKReneging", Path, "The peer threw away data that it had confirmed"),
    row("TcpExtTCPMTUPFail", Path, "An MTU probe was lost"),
    row("TcpExtTCPWqueueTooBig", Warning, "A send queue was too far over its buffer to be split"),

    row("TcpAttemptFails", Path, "A handshake ended in a reset, an ICMP error or a timeout"),
    row("TcpEstabResets", Routine, "An open connection ended abruptly, at either end"),
    row("TcpOutRsts", Traffic, "Resets sent, for closed ports too"),
    row("TcpExtEmbryonicRsts", Traffic, "Half-open connections reset, as health checks and scans do"),
    row("TcpExtTCPAbortOnClose", Warning, "A process closed with data unread, so the peer got a reset"),
    row("TcpExtTCPAbortOnData", Routine, "Reset sent: SO_LINGER 0, or data came after we closed"),
    row("TcpExtTCPAbortOnTimeout", Path, "We gave up on a silent peer, during a connect or later"),
    row("TcpExtTCPAbortOnMemory", Lost, "A closing socket was killed: too many orphans, or TCP is out of memory"),
    row("TcpExtTCPAbortFailed", Lost, "No memory to send a reset"),
    row("TcpExtTCPTimeWaitOverflow", Warning, "TIME_WAIT was skipped at tcp_max_tw_buckets; no packet is lost"),
    row("TcpExtTW", Traffic, "Connections that passed through TIME_WAIT"),

    row("SoftnetProcessed", Traffic, "Packets processed by all CPUs (whole host)"),
    row("SoftnetDropped", Lost, "A CPU's packet backlog was full (whole host)"),
    row("SoftnetTimeSqueeze", Routine, "Packet work ran out of its time slice; not a drop (whole host)"),

    row("ArpTableFulls", Lost, "No room in the IPv4 neighbour table (whole host)"),
    row("NdiscTableFulls", Lost, "No room in the IPv6 neighbour table (whole host)"),

    row("ConntrackDrop", Lost, "The connection tracking table was full, or two inserts raced"),
    row("ConntrackInsertFailed", Lost, "A flow could not be tracked, mostly because two inserts raced"),
    row("ConntrackEarlyDrop", Warning, "The connection tracking table was full, so a young entry was evicted"),
    row("ConntrackInvalid", Routine, "Packet fitted no tracked flow; lost only if a rule drops INVALID"),

    row("rx_packets", Traffic, "Packets received by the interface"),
    row("tx_packets", Traffic, "Packets sent by the interface"),
    row("rx_dropped", Warning, "Dropped on arrival: no room, too long, or a protocol that nothing here speaks"),
    row("rx_missed_errors", Lost, "The card had no buffer: its ring was full"),
    row("rx_errors", Lost, "Damaged frames received"),
    row("rx_crc_errors", Lost, "Frame checksum was wrong: cable or optics").part_of("rx_errors"),
    row("rx_frame_errors", Lost, "Misaligned frames").part_of("rx_errors"),
    row("rx_length_errors", Lost, "Frames too long or too short").part_of("rx_errors"),
    row("rx_fifo_errors", Lost, "The card's receive queue overflowed"),
    row("rx_over_errors", Lost, "The card's receive buffer overflowed"),
    row("tx_dropped", Lost, "The device dropped outgoing packets; qdisc drops are apart"),
    row("tx_errors", Lost, "The device failed to send"),
    row("tx_carrier_errors", Lost, "Sending failed for lack of carrier").part_of("tx_errors"),
    row("ring_full", Lost, "The driver had no buffer for a packet: its ring was full"),
    row("allowance_exceeded", Lost, "The cloud provider queued or dropped packets over this machine's allowance"),
    row("qdisc_drops", Lost, "A queueing discipline dropped packets"),
];

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_unique_and_wholes_exist() {
        for entry in ENTRIES {
            assert_eq!(
                ENTRIES.iter().filter(|other| other.name == entry.name).count(),
                1,
                "{}",
                entry.name
            );
            assert!(entry.part_of.is_none_or(|whole| find(whole).is_some()), "{}", entry.name);
        }
    }
}
