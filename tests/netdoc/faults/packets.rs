use std::net::{IpAddr, SocketAddr};

use socket2::{Domain, Protocol, SockRef, Socket, Type};

use super::diagnosed;
use crate::lab::traffic::Load;
use crate::lab::{Lab, lab, wait_until};

/// Sends UDP to port 53 of the server with a wrong checksum, and with these fragment flags.
fn forge(lab: &Lab, fragment_flags: u8) -> Load {
    let socket = lab
        .client
        .enter(|| Socket::new(Domain::IPV4, Type::RAW, Some(Protocol::from(255))).unwrap());
    let (to, mut id) = (SocketAddr::from((lab.server.v4, 0)), 0_u16);
    lab.client.every(50, move || {
        id += 1;
        let [high, low] = id.to_be_bytes();
        let ip =
            [0x45, 0, 0, 36, high, low, fragment_flags, 0, 64, 17, 0, 0, 10, 0, 1, 2, 10, 0, 2, 2];
        let udp = [0x30, 0x39, 0, 53, 0, 16, 0xba, 0xad, 1, 2, 3, 4, 5, 6, 7, 8];
        socket.send_to(&[&ip[..], &udp].concat(), &to.into()).unwrap();
    })
}

#[test]
fn a_udp_socket_that_overflows_among_others() {
    lab(|lab| {
        let at = SocketAddr::from((lab.server.v4, 8125));
        let (socket, _healthy) = (lab.server.udp(at), lab.server.udp_echo((lab.server.v4, 53)));
        SockRef::from(&socket).set_recv_buffer_size(4096).unwrap();
        let statsd = lab.server.holder("statsd", vec![socket], None);
        let _load = lab.client.spray(at, 500, 2);
        wait_until("drops", || lab.server.counter("UdpRcvbufErrors") > 0);
        diagnosed(&lab.server, "udp-receive-buffer")
            .blames("local", at)
            .blames("pid", statsd.id())
            .has("fix", "read nothing");
        let _answered = lab.client.spray((lab.server.v4, 53), 10, 1);
        diagnosed(&lab.server, "udp-receive-buffer").blames("local", at).has("fix", "SO_RCVBUF");
        lab.server
            .netdoc("conns -u --fail-on warning")
            .expect(1)
            .says("statsd")
            .says("udp-receive-buffer");
    });
}

#[test]
fn datagrams_for_a_closed_port() {
    lab(|lab| {
        for (address, counter) in [(lab.server.v4, "UdpNoPorts"), (lab.server.v6, "Udp6NoPorts")] {
            let at = SocketAddr::from((address, 4789));
            let _loads = (
                lab.server.udp_echo((address, 53)),
                lab.client.spray((address, 53), 10, 3),
                lab.client.spray(at, 10, 1),
            );
            wait_until("strays", || lab.server.counter(counter) > 0);
            diagnosed(&lab.server, "udp-no-listener").blames("local", at);
            lab.server
                .unprivileged("doctor --interval 300ms")
                .says("udp-no-listener: the port is not known")
                .says("needs root");
        }
    });
}

#[test]
fn a_strict_reverse_path_filter() {
    lab(|lab| {
        lab.router.sysctl("net.ipv4.conf.to-client.rp_filter", "1");
        lab.client.ip("addr add 10.0.2.99/32 dev eth0\nneigh replace 10.0.1.1 dev eth0 nud permanent lladdr 02:00:00:00:00:01");
        lab.router.ip("link set to-client address 02:00:00:00:00:01");
        let (socket, to) = (lab.client.udp((IpAddr::from([10, 0, 2, 99]), 0)), (lab.router.v4, 53));
        let _load = lab.client.every(50, move || drop(socket.send_to(b"x", to)));
        wait_until("discards", || lab.router.counter("TcpExtIPReversePathFilter") > 0);
        diagnosed(&lab.router, "reverse-path-filter")
            .blames("interface", "to-client")
            .has("fix", "conf.to-client.rp_filter=2");
    });
}

#[test]
fn missing_fragments_are_seen_before_they_time_out() {
    lab(|lab| {
        const MORE_FRAGMENTS: u8 = 0x20;
        let _load = forge(lab, MORE_FRAGMENTS);
        wait_until("fragments", || lab.server.counter("IpReasmReqds") > 2);
        diagnosed(&lab.server, "ip-reassembly").has("evidence", "waiting for a fragment");
        lab.server.sysctl("net.ipv4.ipfrag_time", "1");
        wait_until("timeouts", || lab.server.counter("IpReasmFails") > 0);
        diagnosed(&lab.server, "ip-reassembly").has("evidence", "IpReasmFails +");
    });
}

#[test]
fn packets_with_a_wrong_checksum() {
    lab(|lab| {
        let _loads = (lab.server.udp_echo((lab.server.v4, 53)), forge(lab, 0));
        diagnosed(&lab.server, "checksum-errors")
            .blames("interface", "eth0")
            .has("evidence", "UdpInCsumErrors +");
    });
}

#[test]
fn a_shaper_that_drops_is_not_a_matter_of_buffers() {
    lab(|lab| {
        lab.client.tool("tc qdisc add dev eth0 root tbf rate 1mbit burst 3000 limit 6000");
        let _loads = (
            lab.server.udp_echo((lab.server.v4, 7)),
            lab.client.spray((lab.server.v4, 7), 1400, 10),
        );
        let [found] = super::findings(&lab.client, "drops", ["qdisc-drops"]);
        found
            .blames("interface", "eth0")
            .has("title", "tbf")
            .has("fix", "shapes to 1 Mbit/s")
            .lacks("fix", "wmem");
    });
}

#[test]
fn a_veth_whose_ends_differ_in_mtu() {
    lab(|lab| {
        lab.server.ip("link set eth0 mtu 1280");
        let _load = lab.client.spray((lab.server.v4, 7), 1400, 1);
        diagnosed(&lab.server, "interface-drops")
            .blames("interface", "eth0")
            .has("fix", "MTU is 1280");
        diagnosed(&lab.router, "interface-drops")
            .blames("interface", "to-server")
            .has("evidence", "tx_dropped");
    });
}

#[test]
#[ignore = "needs ethtool"]
fn driver_statistics_agree_with_ethtool() {
    lab(|lab| {
        let ours = lab
            .client
            .enter(|| netdoc_linux::ethtool::Ethtool::open().unwrap().statistics("eth0").unwrap());
        let listing = lab.client.tool("ethtool -S eth0");
        let theirs = listing
            .lines()
            .filter_map(|line| line.trim().split_once(": "))
            .map(|(name, value)| (name.to_owned(), value.parse().unwrap()));
        assert!(ours["peer_ifindex"] > 0);
        assert_eq!(ours, theirs.collect());
    });
}
