//! The datagrams between each client and each server's port.

use std::cmp::Reverse;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};
use schemars::JsonSchema;
use serde::Serialize;

use super::{DNS_PORT, Datagram};
use crate::analysis::pcap::{IcmpError, IcmpKind, Party};
use crate::util::units::{PortSet, seconds, show};

/// As many again are kept for flows that have ICMP errors.
const MOST_FLOWS: usize = 16_384;
/// Past this, the half that has been idle longest is forgotten.
const MOST_PORT_PAIRS: usize = 200_000;
const MOST_ERRORS_OF_FLOW: usize = 8;
const MOST_PACKETS_LISTED: usize = 3;
/// A datagram from below the first of these ports to the second or above is taken for a reply.
const SERVICE_PORTS_END: u16 = 10_000;
const CLIENT_PORTS_START: u16 = 32_768;

#[derive(Debug, Clone, Serialize, JsonSchema)]
pub struct UdpFlow {
    /// The server's address and port. UDP has no handshake, so this is usually the end that got the
    /// first datagram.
    pub server: SocketAddr,
    /// The client's address.
    pub client: IpAddr,
    /// The client's port. Null if it used several.
    pub client_port: Option<u16>,
    /// How many ports the client used.
    pub client_ports: u64,
    /// How many datagrams the client sent.
    pub client_datagrams: u64,
    /// How many datagrams the server sent.
    pub server_datagrams: u64,
    /// The payload bytes that the client sent.
    pub client_bytes: u64,
    /// The payload bytes that the server sent.
    pub server_bytes: u64,
    /// The time from the flow's first packet to its last, in seconds.
    pub duration_s: f64,
    /// The ICMP and ICMPv6 errors that quote its datagrams.
    pub icmp_errors: Vec<FlowError>,
    #[serde(skip)]
    first_at: Duration,
    #[serde(skip)]
    pub(super) last_reply_at: Option<Duration>,
}

#[derive(Debug, Clone, Serialize, JsonSchema)]
pub struct FlowError {
    /// What the errors report.
    pub kind: IcmpKind,
    /// The router or host that sent them.
    pub sender: IpAddr,
    /// The end that the datagrams did not reach.
    pub unreached: Party,
    /// How many errors there were. Most hosts send only a few each second, so more datagrams may
    /// have failed.
    pub count: u64,
    /// The MTU of the next hop, in bytes. Null unless `kind` is `too-big` and the sender gave it.
    pub mtu_bytes: Option<u32>,
    /// The first of these errors, numbered from 1 as in Wireshark.
    pub packets: Vec<u64>,
    #[serde(skip)]
    pub(super) first_at: Duration,
    #[serde(skip)]
    pub(super) last_at: Duration,
}

impl UdpFlow {
    pub fn datagrams(&self) -> u64 {
        self.client_datagrams + self.server_datagrams
    }

    /// Its port is 0 if it used several.
    pub(crate) fn client_end(&self) -> SocketAddr {
        (self.client, self.client_port.unwrap_or(0)).into()
    }
}

#[derive(Debug)]
struct PortPair {
    flow: usize,
    last_at: Duration,
}

#[derive(Debug, Default)]
pub(super) struct Flows {
    list: Vec<UdpFlow>,
    by_ends: FxHashMap<(IpAddr, SocketAddr), usize>,
    servers: FxHashSet<SocketAddr>,
    /// By both ends, the lower first.
    pairs: FxHashMap<(SocketAddr, SocketAddr), PortPair>,
    left_out: u64,
    has_forgotten: bool,
}

impl Flows {
    pub(super) fn add(&mut self, datagram: &Datagram<'_>, ports: Option<&PortSet>) {
        let &Datagram { source, destination, at, length, dns, .. } = datagram;
        let is_reply = dns.filter(|it| it.question.is_some()).map(|it| it.response_code.is_some());
        let Some(flow) = self.find([source, destination], at, (ports, is_reply), MOST_FLOWS) else {
            return;
        };
        if flow.server == destination {
            (flow.client_datagrams, flow.client_bytes) =
                (flow.client_datagrams + 1, flow.client_bytes + length);
        } else {
            (flow.server_datagrams, flow.server_bytes) =
                (flow.server_datagrams + 1, flow.server_bytes + length);
            flow.last_reply_at = Some(at);
        }
    }

    /// An error about a tunnel's outer packet begins a flow of its own.
    pub(super) fn add_icmp(&mut self, error: &IcmpError, ports: Option<&PortSet>) {
        let &IcmpError { kind, sender, at, quoted, .. } = error;
        let ends = [quoted.source, quoted.destination];
        let Some(flow) = self.find(ends, at, (ports, None), 2 * MOST_FLOWS) else { return };
        let unreached =
            if flow.server == quoted.destination { Party::Server } else { Party::Client };
        let errors = &mut flow.icmp_errors;
        let is_same =
            |it: &FlowError| (it.kind, it.sender, it.unreached) == (kind, sender, unreached);
        // A traceroute has a sender for each hop, and only its last error is of another kind.
        let has_room =
            errors.len() < MOST_ERRORS_OF_FLOW || errors.iter().all(|it| it.kind != kind);
        if has_room && !errors.iter().any(is_same) {
            let packets = Vec::new();
            errors.push(FlowError {
                kind,
                sender,
                unreached,
                count: 0,
                mtu_bytes: None,
                packets,
                first_at: at,
                last_at: at,
            });
        }
        if let Some(known) = errors.iter_mut().find(|it| is_same(it)) {
            (known.count, known.last_at, known.mtu_bytes) = (known.count + 1, at, error.mtu);
            known
                .packets
                .extend((known.packets.len() < MOST_PACKETS_LISTED).then_some(error.number));
        }
    }

    fn find(
        &mut self,
        [source, destination]: [SocketAddr; 2],
        at: Duration,
        (ports, is_reply): (Option<&PortSet>, Option<bool>),
        most_flows: usize,
    ) -> Option<&mut UdpFlow> {
        let key = (source.min(destination), source.max(destination));
        let index = if let Some(pair) = self.pairs.get_mut(&key) {
            pair.last_at = at;
            pair.flow
        } else {
            let is_reply = is_reply.unwrap_or_else(|| self.is_reply(source, destination, ports));
            let (client, server) =
                if is_reply { (destination, source) } else { (source, destination) };
            let flow = self.add_client_port(client, server, at, most_flows)?;
            self.make_room_for_pair();
            self.pairs.insert(key, PortPair { flow, last_at: at });
            flow
        };
        let flow = &mut self.list[index];
        flow.duration_s = flow.duration_s.max(seconds(at.saturating_sub(flow.first_at)));
        Some(flow)
    }

    fn is_reply(
        &self,
        source: SocketAddr,
        destination: SocketAddr,
        ports: Option<&PortSet>,
    ) -> bool {
        let rank = |end: SocketAddr, other: SocketAddr| {
            (
                end.ip().is_multicast() || end.ip() == IpAddr::from([255; 4]),
                ports.is_some_and(|ports| ports.contains(end.port())),
                end.port() == DNS_PORT,
                end.port() < SERVICE_PORTS_END && other.port() >= CLIENT_PORTS_START,
                self.servers.contains(&end),
            )
        };
        rank(source, destination) > rank(destination, source)
    }

    fn add_client_port(
        &mut self,
        client: SocketAddr,
        server: SocketAddr,
        at: Duration,
        most_flows: usize,
    ) -> Option<usize> {
        if let Some(&index) = self.by_ends.get(&(client.ip(), server)) {
            let flow = &mut self.list[index];
            if flow.client_port != Some(client.port()) {
                (flow.client_port, flow.client_ports) = (None, flow.client_ports + 1);
            }
            return Some(index);
        } else if self.list.len() >= most_flows {
            self.left_out += 1;
            return None;
        }
        self.servers.insert(server);
        self.by_ends.insert((client.ip(), server), self.list.len());
        self.list.push(UdpFlow {
            server,
            client: client.ip(),
            client_port: Some(client.port()),
            client_ports: 1,
            client_datagrams: 0,
            server_datagrams: 0,
            client_bytes: 0,
            server_bytes: 0,
            duration_s: 0.0,
            icmp_errors: Vec::new(),
            first_at: at,
            last_reply_at: None,
        });
        Some(self.list.len() - 1)
    }

    fn make_room_for_pair(&mut self) {
        if self.pairs.len() >= MOST_PORT_PAIRS {
            let mut times: Vec<Duration> = self.pairs.values().map(|pair| pair.last_at).collect();
            let median = *times.select_nth_unstable(MOST_PORT_PAIRS / 2).1;
            self.pairs.retain(|_, pair| pair.last_at > median);
            self.has_forgotten = true;
        }
    }

    pub(super) fn notes(&self) -> impl Iterator<Item = String> {
        let left_out = (self.left_out > 0).then(|| {
            format!(
                "The capture has more than {} UDP flows, so the list leaves out {}. Use --port to \
                 choose the flows.",
                show::count(MOST_FLOWS as u64),
                show::plural(self.left_out, "packet")
            )
        });
        let forgotten = self.has_forgotten.then(|| {
            format!(
                "UDP clients used more than {} ports, so a port that was idle for long may be \
                 counted twice.",
                show::count(MOST_PORT_PAIRS as u64)
            )
        });
        left_out.into_iter().chain(forgotten)
    }

    pub(super) fn finish(mut self) -> Vec<UdpFlow> {
        self.list.sort_by_key(|flow| {
            (flow.icmp_errors.is_empty(), Reverse(flow.datagrams()), flow.server, flow.client)
        });
        self.list
    }
}
