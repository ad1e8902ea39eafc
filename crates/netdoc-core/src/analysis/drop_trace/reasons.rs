//! Drop reasons in plain words, after `include/net/dropreason-core.h`.

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Meaning {
    pub text: &'static str,
    /// Healthy hosts have these.
    pub is_routine: bool,
}

/// Names, of which one that ends in `*` is a prefix. The first match wins, and these come first.
#[rustfmt::skip]
const ROUTINE: &[(&str, &str)] = &[
    ("NO_SOCKET", "Nothing listens on that port, or the connection has just closed"),
    ("SOCKET_CLOSE QUEUE_PURGE TCP_CLOSE UNIX_* NEIGH_DEAD", "It was still queued when its socket or queue closed"),
    ("SOCKET_FILTER PACKET_SOCK_ERROR", "A socket's filter or a packet capture did not want its copy"),
    ("OTHERHOST IPV6_NDISC_NS_OTHERHOST LOCAL_MAC MAC_IEEE_MAC_CONTROL", "It was meant for another host on the link"),
    ("TCP_OLD_DATA TCP_OFOMERGE TCP_OLD_SEQUENCE TCP_OLD_ACK TCP_RFC7323_PAWS_ACK DUP_FRAG", "A copy of what had arrived already, or a late ack"),
    ("TCP_RESET TCP_FLAGS TCP_ABORT_ON_DATA TCP_FASTOPEN", "A reset, or a segment for a connection that is closing"),
    ("UNHANDLED_PROTO IPV6DISABLED INVALID_PROTO", "A protocol that this host does not speak, such as a switch's announcements"),
];

#[rustfmt::skip]
const TROUBLE: &[(&str, &str)] = &[
    ("NETFILTER_DROP", "A firewall rule or a full conntrack table dropped it. `nft list ruleset` and `iptables-save -c` show the rules"),
    ("SOCKET_RCVBUFF", "A socket's receive buffer was full. `netdoc drops` names the socket"),
    ("SOCKET_BACKLOG", "A socket's backlog filled while its program held the lock"),
    ("PROTO_MEM NOMEM PFMEMALLOC TCP_OFO_QUEUE_PRUNE TCP_OFO_DROP", "Memory ran short: see tcp_mem and udp_mem"),
    ("TCP_LISTEN_OVERFLOW", "A listener's accept queue was full. `netdoc drops` names it"),
    ("TCP_ZEROWINDOW TCP_OVERWINDOW", "Data came for a window with no room: the program reads too slowly"),
    ("TCP_RFC7323_*", "Its TCP timestamp was too old or wrong, as happens behind NAT"),
    ("TCP_MD5* TCP_AO* TCP_AUTH_HDR", "TCP authentication failed: the keys differ"),
    ("TCP_INVALID_* TCP_TOO_OLD_ACK TCP_ACK_UNSENT_DATA", "Its sequence or ack number does not fit the connection"),
    ("TCP_MINTTL", "Its TTL was below the socket's minimum"),
    ("TCP_CSUM UDP_CSUM IP_CSUM ICMP_CSUM SKB_CSUM", "Its checksum was wrong"),
    ("IP_RPFILTER", "rp_filter rejected its source: the way back leaves by another interface"),
    ("IP_INNOROUTES IP_OUTNOROUTES NO_TX_TARGET", "There is no route for it"),
    ("IP_INADDRERRORS IP_INVALID_DEST", "It is not for this host, and forwarding is off or the address invalid"),
    ("IP_LOCAL_SOURCE IP_INVALID_SOURCE IP_LOCALNET MAC_INVALID_SOURCE UNICAST_IN_L2_MULTICAST", "Its source or destination cannot be right on this link"),
    ("IP_INHDR", "Its TTL ran out, or its IP header is invalid"),
    ("IP_NOPROTO", "Nothing here handles its IP protocol"),
    ("PKT_TOO_BIG", "It is larger than the next link's MTU. `netdoc mtu` measures the path"),
    ("PKT_TOO_SMALL HDR_TRUNC DEV_HDR IPV6_BAD_EXTHDR IPV6_TOO_MANY_EXTHDRS IPV6_NDISC_* VXLAN_INVALID_HDR", "It is malformed"),
    ("FRAG_*", "Some of its fragments never arrived"),
    ("NEIGH_CREATEFAIL", "The neighbour table is full"),
    ("NEIGH_*", "The next hop does not answer ARP or neighbour discovery"),
    ("QDISC_* FQ_* CAKE_*", "A queueing discipline dropped it: a rate limit, a full queue or netem"),
    ("CPU_BACKLOG", "A CPU's receive queue was full: see netdev_max_backlog"),
    ("FULL_RING MACVLAN_BROADCAST_BACKLOG IPVLAN_MULTICAST_BACKLOG", "A device's queue was full"),
    ("DEV_READY", "The interface is down or has no carrier"),
    ("TC_* XDP BPF_CGROUP_EGRESS TAP_FILTER TAP_TXFILTER SECURITY_HOOK", "A tc filter, a BPF program or a security module dropped it"),
    ("XFRM_POLICY", "An IPsec policy rejected it"),
    ("VXLAN_* TUNNEL_* IP_TUNNEL_*", "A tunnel could not place it: check that both ends agree"),
    ("BRIDGE_INGRESS_STP_STATE", "The bridge port is not forwarding"),
    ("NOT_SPECIFIED", "The kernel gives no reason here; the location is the clue"),
];

/// For drops that come with no reason.
#[rustfmt::skip]
const ROUTINE_PLACES: &[(&str, &str)] = &[
    ("ip6_mc_input", "Multicast for a group that nothing here has joined"),
    ("packet_rcv tpacket_rcv", "A packet capture did not want its copy"),
    ("sk_stream_kill_queues skb_queue_purge* inet_sock_destruct unix_*", "It was still queued when its socket or queue closed"),
];

/// None for a reason that is newer than this table.
pub fn meaning(reason: Option<&str>, function: Option<&str>) -> Option<Meaning> {
    let find = |table: &[(&str, &'static str)], wanted: Option<&str>, is_routine| {
        let wanted = wanted?;
        let matches = |name: &str| {
            name.strip_suffix('*').map_or(name == wanted, |prefix| wanted.starts_with(prefix))
        };
        table
            .iter()
            .find(|(names, _)| names.split(' ').any(matches))
            .map(|&(_, text)| Meaning { text, is_routine })
    };
    let unexplained_in = function.filter(|_| reason.is_none_or(|reason| reason == "NOT_SPECIFIED"));
    find(ROUTINE_PLACES, unexplained_in, true)
        .or_else(|| find(ROUTINE, reason, true))
        .or_else(|| find(TROUBLE, reason, false))
}
