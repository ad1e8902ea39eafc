//! Snapshots that were taken during real faults, and on healthy hosts that look like them.

use std::time::Duration;

use netdoc_core::finding::RuleId::*;
use netdoc_core::finding::Severity::{Critical, Info, Warning};

use super::{Case, recorded_window};

fn case(name: &str) -> Case {
    Case::of_host(name, &recorded_window(name))
}

fn with_idle_timeout(name: &str, timeout: Duration) -> Case {
    let mut window = recorded_window(name);
    window.now.tcp.as_mut().unwrap().set_idle_timeout(Some(timeout));
    Case::of_host(name, &window)
}

pub(super) fn cases() -> Vec<Case> {
    [
        listeners(),
        connects_and_ports(),
        transfers(),
        packets(),
        whole_hosts(),
        container_hosts(),
        with_events(),
    ]
    .into_iter()
    .flatten()
    .collect()
}

fn listeners() -> Vec<Case> {
    vec![
        case("accept-loop-stopped")
            .finds(
                AcceptQueueOverflow,
                Critical,
                [
                    "local:[::]:8443",
                    "process:stuck",
                    "holds 5 connections, and its limit is 4",
                    "no sysctl",
                    "!sysctl -w",
                ],
            )
            .not([SynQueueOverflow]),
        case("backlog-small").finds(
            AcceptQueueOverflow,
            Critical,
            ["local:10.0.2.2:80", "Raise the application's backlog of 7"],
        ),
        case("somaxconn-small").finds(
            AcceptQueueOverflow,
            Critical,
            ["local:10.0.2.2:81", "net.core.somaxconn=4096"],
        ),
        case("accept-queue-with-local-clients").finds(
            AcceptQueueOverflow,
            Critical,
            ["local:127.0.0.1:80", "side_effects:[connect-timeouts]"],
        ),
        case("accept-queue-in-the-past").finds(AcceptQueueOverflow, Info, ["active:false"]),
        case("accept-queue-within-backlog").not([AcceptQueueOverflow, SynQueueOverflow]),
        case("syn-flood-with-cookies")
            .finds(
                SynQueueOverflow,
                Warning,
                ["local:10.0.2.2:80", "backlog of 8", "!tcp_syncookies"],
            )
            .not([AcceptQueueOverflow, TcpRetransmits]),
        case("syn-flood-without-cookies").finds(
            SynQueueOverflow,
            Warning,
            ["local:10.0.2.2:81", "tcp_syncookies=1"],
        ),
        case("syn-backlog-small").finds(
            SynQueueOverflow,
            Warning,
            ["local:10.0.2.2:82", "tcp_max_syn_backlog="],
        ),
        case("out-of-files").finds(
            FdLimit,
            Critical,
            ["process:api", "prlimit --pid 149 --nofile=256:256"],
        ),
        case("out-of-files-and-queue-full").finds(
            FdLimit,
            Critical,
            ["process:api", "side_effects:[accept-queue-overflow]"],
        ),
        case("close-wait-leak")
            .finds(
                CloseWaitLeak,
                Warning,
                ["process:leaky", "25 connections in CLOSE_WAIT on [fd00:2::2]:9000"],
            )
            .not([AbortOnClose]),
        case("close-wait-in-a-pool").not([CloseWaitLeak, FdLimit]),
        case("leak-and-udp-overflow").finds(CloseWaitLeak, Warning, ["process:leaky"]).finds(
            UdpReceiveBuffer,
            Critical,
            ["process:deaf"],
        ),
    ]
}

fn connects_and_ports() -> Vec<Case> {
    vec![
        case("syns-unanswered")
            .finds(ConnectTimeouts, Critical, ["peer:[fd00:2::2]:443", "process:curl"])
            .not([ConnectionRefused, TcpRetransmits, NeighbourUnreachable, NoRoute]),
        case("connects-given-up")
            .finds(ConnectTimeouts, Critical, ["peer:10.0.2.2:443", "given up"])
            .not([ConnectionRefused]),
        case("connects-refused")
            .finds(ConnectionRefused, Warning, ["peer:[fd00:2::2]:5432"])
            .not([ConnectTimeouts, ShortConnections]),
        case("blocking-connects-refused").finds(
            ConnectionRefused,
            Warning,
            ["to fd00:2::2 are refused"],
        ),
        case("server-that-refuses").not([ConnectionRefused, AbortOnClose]),
        case("ports-in-time-wait")
            .finds(PortExhaustion, Critical, ["peer:10.0.2.2:80", "88 of 88", "tcp_tw_reuse=1"])
            .not([TimeWaitOverflow]),
        case("ports-in-time-wait-with-reuse").finds(
            PortExhaustion,
            Warning,
            ["did not see them being reused", "!tcp_tw_reuse=1"],
        ),
        case("bind-before-connect").finds(
            PortExhaustion,
            Critical,
            ["process:proxy", "IP_BIND_ADDRESS_NO_PORT"],
        ),
        case("many-ports-four-destinations").not([PortExhaustion, ShortConnections]),
        case("short-connections")
            .finds(ShortConnections, Info, ["peer:[fd00:2::2]:3306", "!6379"])
            .not([PortExhaustion, TimeWaitOverflow]),
        case("time-wait-table-full")
            .finds(TimeWaitOverflow, Info, ["local:10.0.2.2:3306", "tcp_max_tw_buckets is 40"])
            .not([PortExhaustion, ShortConnections]),
        case("idle-without-keepalive").finds(
            NoKeepalive,
            Info,
            ["process:app", "peer:10.0.2.2:5432"],
        ),
        case("idle-with-keepalive").not([NoKeepalive]),
        case("keepalive-off-slow-and-quick").not([NoKeepalive]),
        with_idle_timeout("keepalive-off-slow-and-quick", Duration::from_mins(15)).finds(
            NoKeepalive,
            Warning,
            [":5432: TCP keepalive is too slow", ":80: TCP keepalive is off", "!6379", "time=300"],
        ),
    ]
}

fn transfers() -> Vec<Case> {
    vec![
        case("close-with-unread-data").finds(AbortOnClose, Warning, ["local:10.0.2.2:8080"]),
        case("lossy-path").finds(TcpRetransmits, Warning, ["peer:[fd00:2::2]:5201"]).not([
            PeerNotAcking,
            TcpSendQueueStall,
            TimestampRejects,
            NetemActive,
        ]),
        case("path-cut").finds(PeerNotAcking, Critical, ["peer:10.0.2.2:5201"]).not([
            PmtuBlackhole,
            SlowPeer,
            TcpRetransmits,
            TcpSendQueueStall,
        ]),
        case("mtu-black-hole")
            .finds(PmtuBlackhole, Critical, ["peer:10.0.2.2:443", "tcp_mtu_probing=1"])
            .not([PeerNotAcking]),
        case("mtu-black-hole-ipv6").finds(
            PmtuBlackhole,
            Critical,
            ["peer:[fd00:2::2]:443", "packet-too-big"],
        ),
        case("reader-stopped")
            .finds(SlowReader, Warning, ["process:reader", "stopped reading"])
            .not([TcpReceiveBuffer]),
        case("reader-slow").finds(
            SlowReader,
            Warning,
            ["local:10.0.2.2:5000", "too slow", "side_effects:[slow-peer]"],
        ),
        case("peer-stopped-reading")
            .finds(SlowPeer, Warning, ["peer:[fd00:2::2]:5000"])
            .not([PeerNotAcking, SlowReader]),
        case("receive-buffer-shrunk")
            .finds(TcpReceiveBuffer, Critical, ["local:10.0.2.2:5000", "SO_RCVBUF", "!cgroup"])
            .finds(SlowReader, Warning, ["side_effects:[]"]),
        case("send-queue-not-split")
            .finds(TcpSendQueueStall, Warning, ["TCPWqueueTooBig +", "SO_SNDBUF"])
            .finds(TcpRetransmits, Warning, ["peer:10.0.2.2:5201"]),
        case("timestamps-rewritten")
            .finds(TimestampRejects, Warning, ["PAWSEstab +", "rewrites TCP timestamps"])
            .not([TwRecycleOn]),
        case("netem-userspace-loss").finds(
            NetemActive,
            Warning,
            ["interface:eth0", "netem del nd1", "side_effects:[tcp-retransmits]"],
        ),
        case("netem-kernel-loss")
            .finds(NetemActive, Warning, ["kernel engine", "side_effects:[tcp-retransmits]"])
            .not([QdiscDrops]),
        case("healthy-client").not([SlowPeer, SlowReader, TcpRetransmits, ShortConnections]),
        case("healthy-server").not([
            SlowReader,
            IpReassembly,
            UdpReceiveBuffer,
            UdpNoListener,
            ChecksumErrors,
        ]),
        case("healthy-router").not([InterfaceDrops, NoRoute, ReversePathFilter, SoftirqImbalance]),
        case("healthy-idle").not([NoKeepalive, NeighbourUnreachable]),
    ]
}

fn packets() -> Vec<Case> {
    vec![
        case("udp-reader-stopped")
            .finds(
                UdpReceiveBuffer,
                Critical,
                ["local:10.0.2.2:8125", "process:statsd", "read nothing"],
            )
            .not([UdpNoListener, ChecksumErrors]),
        case("udp-buffer-small").finds(UdpReceiveBuffer, Critical, ["process:statsd", "SO_RCVBUF"]),
        case("udp-port-closed").finds(UdpNoListener, Warning, ["local:10.0.2.2:4789"]),
        case("udp-port-closed-ipv6").finds(UdpNoListener, Warning, ["local:[fd00:2::2]:4789"]),
        case("udp-late-replies").finds(UdpNoListener, Info, ["subjects:[]", "late replies"]),
        case("strict-rp-filter")
            .finds(
                ReversePathFilter,
                Warning,
                ["interface:to-client", "conf.to-client.rp_filter=2"],
            )
            .not([NoRoute]),
        case("no-default-route")
            .finds(NoRoute, Critical, ["no IPv4 default route", "`ip route add default"])
            .not([ReversePathFilter, NeighbourUnreachable]),
        case("no-default-route-ipv6").finds(
            NoRoute,
            Critical,
            ["no IPv6 default route", "ip -6 route add default"],
        ),
        case("neighbour-absent")
            .finds(NeighbourUnreachable, Warning, ["10.0.1.77", "interface:eth0"])
            .not([NeighbourTableFull, NoRoute]),
        case("neighbour-absent-ipv6").finds(
            NeighbourUnreachable,
            Warning,
            ["fd00:1::77", "interface:eth0"],
        ),
        case("fragments-waiting").finds(IpReassembly, Warning, ["waiting for a fragment"]),
        case("fragments-timed-out").finds(IpReassembly, Critical, ["IpReasmFails +"]),
        case("wrong-checksums")
            .finds(ChecksumErrors, Critical, ["interface:eth0", "UdpInCsumErrors +"])
            .not([UdpReceiveBuffer, InterfaceDrops]),
        case("shaper-drops")
            .finds(QdiscDrops, Critical, ["interface:eth0", "shapes to 1 Mbit/s", "!wmem"])
            .not([InterfaceDrops, NetemActive]),
        case("shaper-without-drops").not([QdiscDrops, SlowPeer, NetemActive]),
        case("veth-mtu-receiver")
            .finds(InterfaceDrops, Critical, ["interface:eth0", "MTU is 1280"])
            .not([SoftnetBacklog, QdiscDrops]),
        case("veth-mtu-sender").finds(
            InterfaceDrops,
            Warning,
            ["interface:to-server", "tx_dropped"],
        ),
    ]
}

fn whole_hosts() -> Vec<Case> {
    vec![
        case("conntrack-full").finds(
            ConntrackFull,
            Critical,
            ["nf_conntrack_max is 50", "nf_conntrack_max=65536"],
        ),
        case("tcp-memory")
            .finds(
                TcpMemory,
                Critical,
                ["pressure threshold of tcp_mem is 200", "net.ipv4.tcp_mem="],
            )
            .not([TooManyOrphans]),
        case("too-many-orphans")
            .finds(TooManyOrphans, Critical, ["peer:10.0.2.2:80", "tcp_max_orphans is 10"])
            .not([TcpMemory]),
        case("neighbour-table-full").finds(
            NeighbourTableFull,
            Critical,
            ["gc_thresh3=8192", "side_effects:[neighbour-unreachable]"],
        ),
        case("softnet-backlog").finds(
            SoftnetBacklog,
            Critical,
            ["interface:eth0", "netdev_max_backlog is 0"],
        ),
        case("tiny-rmem-max").finds(TinyRmemMax, Warning, ["only 8192 bytes"]),
        case("healthy-whole-host").not([ConntrackFull, TcpMemory, TinyRmemMax, SoftnetBacklog]),
        case("one-cpu-in-softirq").finds(SoftirqImbalance, Warning, ["CPU 0 does"]),
        case("lock-contention")
            .finds(ContextSwitches, Warning, ["process:workers", "wait for each other"])
            .not([SoftirqImbalance]),
        case("one-thread-that-sleeps-often").not([ContextSwitches]),
    ]
}

fn container_hosts() -> Vec<Case> {
    vec![
        case("container-forward-policy").finds(
            FirewallDrop,
            Critical,
            ["process:shop-api", "interface:veth2", "-I FORWARD -s 10.0.7.2"],
        ),
        case("container-strangers-dropped").finds(FirewallDrop, Info, ["chain INPUT"]).not([
            ForwardingOff,
            NatPortExhaustion,
            MtuMismatch,
            LinkFlapping,
        ]),
        case("container-forwarding-off").finds(
            ForwardingOff,
            Critical,
            ["in web", "ip_forward=1`"],
        ),
        case("container-nat-out-of-ports")
            .finds(NatPortExhaustion, Critical, ["peer:10.0.2.2:5432", "10.0.7.2 (web) uses 8"])
            .not([ConntrackFull]),
        case("container-mtu-mismatch").finds(MtuMismatch, Warning, ["dev eth0 mtu 1300"]),
        case("container-link-flapping").finds(LinkFlapping, Warning, ["interface:veth2", "!cable"]),
    ]
}

#[test]
fn a_snapshot_from_before_the_container_checks_skips_them() {
    let skipped = case("accept-loop-stopped").diagnosis.skipped;
    for id in [FirewallDrop, ForwardingOff, NatPortExhaustion, MtuMismatch, LinkFlapping] {
        assert!(skipped.iter().any(|skipped| skipped.id == id), "{id}");
    }
}

fn with_events() -> Vec<Case> {
    const CULPRIT: &str = "peer:10.0.2.2:8080,interface:null,pid:1,";
    vec![
        case("idle-close-race").finds(IdleCloseRace, Warning, [CULPRIT]).not([UnexplainedFailures]),
        case("goodbye-after-close").not([IdleCloseRace, UnexplainedFailures]),
        case("goodbye-after-close-at-server").not([IdleCloseRace, UnexplainedFailures]),
        case("requests-aborted")
            .finds(UnexplainedFailures, Warning, [CULPRIT, "reset by the other end"])
            .not([IdleCloseRace]),
        case("health-checks-that-reset").not([UnexplainedFailures, AbortOnClose]),
        case("own-udp-dropped-without-counter")
            .finds(FirewallDrop, Warning, [CULPRIT, "chain output", "!could not be delivered"])
            .not([UnexplainedFailures]),
        case("stranger-dropped-without-counter")
            .finds(FirewallDrop, Info, ["from 10.0.1.2 for UDP port 161", "chain input", "!normal"])
            .not([UnexplainedFailures]),
        case("ports-used-up-by-a-process")
            .finds(PortExhaustion, Critical, [CULPRIT])
            .not([UnexplainedFailures]),
        case("short-connections-of-a-process")
            .finds(ShortConnections, Info, [CULPRIT])
            .not([PortExhaustion]),
    ]
}
