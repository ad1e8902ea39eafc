//! Every rule, with what `netdoc explain` and the manual say about it.

use super::{
    connects, cpus, devices, flow, host_limits, ip, listeners, loss, netem, ports, processes,
    stalls, udp,
};
use crate::Known;
use crate::evidence::window::Window;
use crate::finding::Finding;

/// The commands, besides `doctor`, that show a rule's findings.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Topic {
    Drops,
    Conns,
    UdpConns,
    Keepalive,
    Ports,
    Cpu,
}

impl Topic {
    pub fn command(self) -> &'static str {
        match self {
            Drops => "drops",
            Conns => "conns",
            UdpConns => "conns -u",
            Keepalive => "keepalive",
            Ports => "portcalc",
            Cpu => "cpu",
        }
    }
}

pub struct Rule {
    pub id: &'static str,
    pub(crate) topics: &'static [Topic],
    pub cause: &'static str,
    pub fires_when: &'static str,
    pub remedy: &'static str,
    pub(super) check: fn(&Window) -> Known<Vec<Finding>>,
    /// Says what the check could not see, though it ran.
    pub(super) blind_spot: Option<fn(&Window) -> Option<String>>,
}

use Topic::{Conns, Cpu, Drops, Keepalive, Ports, UdpConns};

pub static RULES: &[Rule] = &[
    Rule {
        id: "accept-queue-overflow",
        topics: &[Drops, Conns],
        cause: "A listener's accept queue is full, so new connections wait or time out.",
        fires_when: "The queue is over its backlog in both samples, or the listener's own drop \
                     counter rises with ListenOverflows. If the same connections wait in both \
                     samples, the accept loop has stopped.",
        remedy: "Raise the application's backlog, or somaxconn if that is what caps it. Neither \
                 helps a loop that has stopped.",
        check: listeners::accept_queue,
        blind_spot: None,
    },
    Rule {
        id: "syn-queue-overflow",
        topics: &[Drops, Conns],
        cause: "A listener has too many half-open connections.",
        fires_when: "They reach its backlog, or three quarters of tcp_max_syn_backlog with \
                     cookies off; or the kernel counts a full queue.",
        remedy: "Keep SYN cookies on. Then look for a flood, or a broken way back to the clients.",
        check: listeners::syn_queue,
        blind_spot: None,
    },
    Rule {
        id: "fd-limit",
        topics: &[],
        cause: "A process with sockets in this namespace is at or near its limit of open files.",
        fires_when: "Its open descriptors are 90% of its soft RLIMIT_NOFILE or more. No counter \
                     shows this.",
        remedy: "Raise the limit with prlimit, and in its unit file. Check first that it is not \
                 leaking.",
        check: processes::file_limit,
        blind_spot: Some(processes::unseen_processes),
    },
    Rule {
        id: "connect-timeouts",
        topics: &[Drops, Conns],
        cause: "Our SYNs get no answer.",
        fires_when: "Connects to one peer have had to resend their SYN, or several were given up \
                     unanswered while sampling.",
        remedy: "Ping the peer. If it answers, look for a firewall that drops, or a full queue at \
                 its listener.",
        check: connects::timeouts,
        blind_spot: None,
    },
    Rule {
        id: "connection-refused",
        topics: &[Drops],
        cause: "Our connects are refused.",
        fires_when: "Handshakes fail more than once a second, not counting timeouts and incoming \
                     ones. The peer comes from the sockets that closed; the process is gone too \
                     soon to be seen.",
        remedy: "Start the service, correct its address, or remove the firewall rule that rejects.",
        check: connects::refused,
        blind_spot: None,
    },
    Rule {
        id: "close-wait-leak",
        topics: &[Conns],
        cause: "A process does not close connections that its peers have closed.",
        fires_when: "It holds eight or more idle sockets in CLOSE_WAIT, or three for ten minutes. \
                     No counter shows this.",
        remedy: "Fix the program; no sysctl ends CLOSE_WAIT. A restart frees them.",
        check: processes::close_wait,
        blind_spot: None,
    },
    Rule {
        id: "port-exhaustion",
        topics: &[Conns, Ports],
        cause: "Local ports run out, toward one destination or in the pool that bound sockets \
                share.",
        fires_when: "80% of the usable range is taken. TIME_WAIT counts only on the side that \
                     connected, and not if tcp_tw_reuse frees it. No counter shows this.",
        remedy: "Reuse connections. Else tcp_tw_reuse=1, a wider range or more addresses; \
                 IP_BIND_ADDRESS_NO_PORT if the program binds first.",
        check: ports::exhaustion,
        blind_spot: None,
    },
    Rule {
        id: "time-wait-overflow",
        topics: &[Drops, Ports],
        cause: "The TIME_WAIT table is full, so closed connections skip that state.",
        fires_when: "TCPTimeWaitOverflow rises.",
        remedy: "Nothing is lost. Reuse connections, or raise tcp_max_tw_buckets.",
        check: ports::time_wait_overflow,
        blind_spot: None,
    },
    Rule {
        id: "short-connections",
        topics: &[Keepalive, Ports],
        cause: "A client opens a new connection for each request.",
        fires_when: "Five or more a second close toward one peer, each after few segments. It is \
                     info until half the ports are in use.",
        remedy: "Turn on keep-alive or a pool in the client.",
        check: ports::short_connections,
        blind_spot: None,
    },
    Rule {
        id: "abort-on-close",
        topics: &[Drops],
        cause: "A process closes connections with data unread, so its peers see resets.",
        fires_when: "TCPAbortOnClose rises more than once a second, for 1% of connections or \
                     more. The service comes from the sockets that closed.",
        remedy: "Read to the end before closing.",
        check: processes::abort_on_close,
        blind_spot: None,
    },
    Rule {
        id: "tcp-retransmits",
        topics: &[Drops],
        cause: "The path loses data.",
        fires_when: "0.5% of all data is resent, or 1% of one service's. Handshakes, needless \
                     resends and dead connections are left out.",
        remedy: "Find the lossy hop or the policer. Loss on this host is reported as its own \
                 cause.",
        check: loss::retransmits,
        blind_spot: None,
    },
    Rule {
        id: "peer-not-acking",
        topics: &[Drops, Conns],
        cause: "Data that we sent goes unanswered, and the timer backs off.",
        fires_when: "A connection has timed out twice in a row and made no progress. Under 1% of \
                     a service's connections is taken for clients that went away.",
        remedy: "The peer is down, the path is cut, or a middlebox has forgotten the flow.",
        check: stalls::peer_not_acking,
        blind_spot: None,
    },
    Rule {
        id: "pmtu-blackhole",
        topics: &[Drops, Conns],
        cause: "Full-size packets vanish while small ones reach the same peer.",
        fires_when: "A stalled connection never had a full-size segment acknowledged, though the \
                     peer answered small ones at that moment or since.",
        remedy: "Let ICMP's too-big messages through, or clamp the MSS. tcp_mtu_probing=1 works \
                 around it.",
        check: stalls::pmtu_blackhole,
        blind_spot: None,
    },
    Rule {
        id: "slow-reader",
        topics: &[Conns],
        cause: "A local process reads slowly or not at all.",
        fires_when: "16 KiB or half the buffer is unread in both samples, and would take it over \
                     200 ms to read.",
        remedy: "Profile the process. A larger buffer only hides it.",
        check: flow::slow_reader,
        blind_spot: None,
    },
    Rule {
        id: "slow-peer",
        topics: &[Conns],
        cause: "The peer's receive window holds us back.",
        fires_when: "The sender waited for the window 80% of the time, and its queue would take \
                     over 200 ms to drain.",
        remedy: "Look at the program on the peer, or at its receive buffer if the round trip is \
                 long.",
        check: flow::slow_peer,
        blind_spot: None,
    },
    Rule {
        id: "no-keepalive",
        topics: &[Keepalive],
        cause: "Idle connections have no keepalive, or one that comes too late.",
        fires_when: "Keepalive is off on a connection that has been idle for four minutes. With \
                     --idle-timeout: it is off or slower than that on any connection.",
        remedy: "Set SO_KEEPALIVE in the program, with TCP_KEEPIDLE well under the timeout.",
        check: processes::no_keepalive,
        blind_spot: None,
    },
    Rule {
        id: "tcp-receive-buffer",
        topics: &[Drops],
        cause: "Segments are dropped for lack of socket memory.",
        fires_when: "The drop counters reach 0.1% of the segments received. PruneCalled alone is \
                     no loss.",
        remedy: "Remove a fixed SO_RCVBUF, which turns autotuning off.",
        check: loss::receive_buffer,
        blind_spot: None,
    },
    Rule {
        id: "tcp-send-queue-stall",
        topics: &[Drops],
        cause: "The kernel refuses to split queued data. On kernels of June and July 2019 that \
                hangs the connection.",
        fires_when: "TCPWqueueTooBig rises, or is not zero while a stalled connection holds twice \
                     its send buffer.",
        remedy: "Update the kernel, and remove a small SO_SNDBUF.",
        check: stalls::send_queue_stall,
        blind_spot: None,
    },
    Rule {
        id: "timestamp-rejects",
        topics: &[Drops],
        cause: "Packets are rejected for their TCP timestamps.",
        fires_when: "PAWSPassive or PAWSActive rises, or PAWSEstab reaches 5% of the segments \
                     received.",
        remedy: "Turn tcp_tw_recycle off. On kernels without it, look for a NAT that reuses ports \
                 too soon.",
        check: loss::timestamp_rejects,
        blind_spot: None,
    },
    Rule {
        id: "udp-receive-buffer",
        topics: &[Drops, UdpConns],
        cause: "A UDP socket overflows.",
        fires_when: "RcvbufErrors or MemErrors rises. Each socket's own drop counter names the \
                     culprit.",
        remedy: "Raise SO_RCVBUF and rmem_max for bursts; add readers for a steady excess.",
        check: udp::receive_buffer,
        blind_spot: None,
    },
    Rule {
        id: "udp-no-listener",
        topics: &[Drops],
        cause: "Datagrams keep arriving at a closed port.",
        fires_when: "NoPorts rises more than once a second. With CAP_NET_RAW, the headers of \
                     those datagrams give the port and the sender.",
        remedy: "Start the service, or correct the sender.",
        check: udp::no_listener,
        blind_spot: Some(udp::unseen_ports),
    },
    Rule {
        id: "reverse-path-filter",
        topics: &[Drops],
        cause: "rp_filter discards packets, because the way back to their source is another \
                interface.",
        fires_when: "IPReversePathFilter rises more than once a second. The larger of 'all' and \
                     the interface's setting applies.",
        remedy: "Add the route back, or use loose mode (2).",
        check: ip::reverse_path,
        blind_spot: None,
    },
    Rule {
        id: "no-route",
        topics: &[Drops],
        cause: "Sends fail for lack of a route.",
        fires_when: "OutNoRoutes rises more than once a second. IPv6 is left out on a host that \
                     has only IPv4.",
        remedy: "Add the default route, or bring its interface up.",
        check: ip::no_route,
        blind_spot: None,
    },
    Rule {
        id: "neighbour-unreachable",
        topics: &[Drops],
        cause: "An on-link address does not answer ARP or neighbour discovery.",
        fires_when: "Its entry has just failed, or has been incomplete for half a second. For a \
                     gateway it is critical.",
        remedy: "Check the host, its VLAN and our prefix length.",
        check: ip::neighbour_unreachable,
        blind_spot: None,
    },
    Rule {
        id: "ip-reassembly",
        topics: &[Drops],
        cause: "Fragments go missing, so their datagrams are lost.",
        fires_when: "ReasmFails rises, or incomplete datagrams pile up in the half minute before \
                     they time out.",
        remedy: "Keep datagrams under the MTU, or let later fragments through the firewall.",
        check: ip::reassembly,
        blind_spot: None,
    },
    Rule {
        id: "checksum-errors",
        topics: &[Drops],
        cause: "Damaged packets arrive.",
        fires_when: "A checksum counter of IP, TCP, UDP or ICMP rises.",
        remedy: "Suspect checksum offload at the sender or in a tunnel, or a faulty router.",
        check: ip::checksums,
        blind_spot: None,
    },
    Rule {
        id: "qdisc-drops",
        topics: &[Drops],
        cause: "A queueing discipline drops packets.",
        fires_when: "Its drop counter rises; by 1% of its packets for those that drop by design, \
                     such as fq_codel.",
        remedy: "Send less, or raise its rate or limit. A larger socket buffer does not help.",
        check: devices::qdisc_drops,
        blind_spot: None,
    },
    Rule {
        id: "interface-drops",
        topics: &[Drops],
        cause: "An interface or its ring drops packets, or counts errors.",
        fires_when: "Its counters or its driver's rise. The trickle of frames that no protocol \
                     claims is left out.",
        remedy: "Enlarge the ring, match the MTUs, or check the cable, as the counter suggests.",
        check: devices::interface_drops,
        blind_spot: None,
    },
    Rule {
        id: "nic-throttled",
        topics: &[Drops],
        cause: "The cloud provider holds this machine to an allowance.",
        fires_when: "One of the driver's *_allowance_exceeded statistics rises.",
        remedy: "Use less of that allowance, or take a larger machine.",
        check: devices::throttled,
        blind_spot: None,
    },
    Rule {
        id: "netem-active",
        topics: &[Drops],
        cause: "Someone has added delay or loss on purpose.",
        fires_when: "There is a netem qdisc, or a helper of netdoc's userspace engine.",
        remedy: "Remove it when the test is over.",
        check: netem::active,
        blind_spot: None,
    },
    Rule {
        id: "conntrack-full",
        topics: &[Drops],
        cause: "The connection tracking table is full or nearly so, and new flows are dropped.",
        fires_when: "It holds 90% of nf_conntrack_max, or drops and evictions rise. Races between \
                     inserts are left out.",
        remedy: "Raise nf_conntrack_max on the host, or exempt bulk traffic.",
        check: host_limits::conntrack,
        blind_spot: None,
    },
    Rule {
        id: "tcp-memory",
        topics: &[Drops],
        cause: "All TCP sockets together use too much memory.",
        fires_when: "They hold 90% of the pressure mark of tcp_mem, or the kernel counts \
                     pressure. A namespace hides the mark.",
        remedy: "Find the sockets with large queues; raise tcp_mem if the load is real.",
        check: host_limits::tcp_memory,
        blind_spot: None,
    },
    Rule {
        id: "too-many-orphans",
        topics: &[Drops],
        cause: "Too many closed sockets still have data to send, so the kernel resets them.",
        fires_when: "They reach 90% of tcp_max_orphans, or TCPAbortOnMemory rises while memory is \
                     not short. A namespace hides the limit.",
        remedy: "Find the peers that do not read; raise tcp_max_orphans if the load is real.",
        check: host_limits::orphans,
        blind_spot: None,
    },
    Rule {
        id: "neighbour-table-full",
        topics: &[Drops],
        cause: "The host's neighbour table is full or nearly so.",
        fires_when: "It holds 90% of gc_thresh3, or the kernel counts refusals. All namespaces \
                     share it.",
        remedy: "Raise gc_thresh2 and gc_thresh3 on the host.",
        check: host_limits::neighbour_table,
        blind_spot: None,
    },
    Rule {
        id: "softnet-backlog",
        topics: &[Drops],
        cause: "A CPU's queue of received packets overflows.",
        fires_when: "The drops of softnet_stat rise. Inside a namespace, one of its own \
                     interfaces must show them too. time_squeeze is no drop.",
        remedy: "Raise netdev_max_backlog, and spread packets over more CPUs.",
        check: host_limits::softnet_backlog,
        blind_spot: None,
    },
    Rule {
        id: "softirq-imbalance",
        topics: &[Cpu],
        cause: "One CPU does the network's work while the others have room.",
        fires_when: "It spends 80% of its time in softirq, and the others under a third of that. \
                     From a capture it is info, if one CPU has done three quarters of much work.",
        remedy: "Spread the card's queues over the CPUs of its NUMA node, or use RPS.",
        check: cpus::imbalance,
        blind_spot: None,
    },
    Rule {
        id: "context-switches",
        topics: &[Cpu],
        cause: "A process's threads spend their time waking each other, as under lock contention.",
        fires_when: "Two or more of them switch 10,000 times a second in all, and over three \
                     times for each packet that arrives.",
        remedy: "Find the lock with a thread dump or perf. If the switches are forced, run fewer \
                 threads.",
        check: cpus::switches,
        blind_spot: None,
    },
];
