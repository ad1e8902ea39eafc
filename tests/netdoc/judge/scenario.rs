//! What a seed stands for, and whether the kernel of doctor's host can see its fault.

use std::net::SocketAddr;

use fastrand::Rng;

use super::Hosts;
use super::application::PORT;
use super::noise::Noise;

#[derive(Debug)]
pub(super) struct Scenario {
    pub(super) traffic: Traffic,
    /// This end runs in a container, behind its host's NAT.
    pub(super) container: Option<End>,
    pub(super) fault: Option<Fault>,
    pub(super) doctor: End,
    pub(super) noise: Vec<Noise>,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Traffic {
    pub(super) transport: Transport,
    pub(super) is_pooled: bool,
    pub(super) is_ipv6: bool,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Transport {
    Tcp,
    Udp,
    UnconnectedUdp,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum End {
    Client,
    Server,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Place {
    Host(End),
    Router,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Fault {
    pub(super) way: Way,
    pub(super) percent: u32,
    pub(super) place: Place,
    pub(super) packet: Packet,
}

/// The packet that the fault hits.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Packet {
    Syn,
    SynAck,
    Request,
    Answer,
}

/// What the fault's place does with that packet.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Role {
    Sends,
    Forwards,
    Receives,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Way {
    Firewall(Rule),
    /// An NFQUEUE rule whose program is not running.
    UnreadQueue,
    TcFilter,
    RedirectToDownLink,
    FullQdisc,
    Route(&'static str),
    RoutingRule(&'static str),
    BadChecksum,
    AbsentNeighbour,
    WrongHardwareAddress,
    IpsecPolicy,
    TtlExpires,
    MtuBlackHole,
    FragmentsLost,
    NatToClosedPort,
    PortsRunOut,
    SocketFilter,
    MinimumTtl,
    NoListener,
    QueueFull,
    Server(Misbehaviour),
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Misbehaviour {
    Aborts,
    AbortsInAnswer,
    ClosesUnread,
    ClosesUnanswered,
    Hangs,
    AnswersTooLate,
    ClosesIdle,
    ResetsIdle,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Rule {
    pub(super) tool: &'static str,
    pub(super) hook: &'static str,
    pub(super) action: Action,
    pub(super) has_counter: bool,
    /// It hits single packets, so TCP can recover by sending them again.
    pub(super) is_random: bool,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Action {
    Drop,
    Reset,
    /// As nftables names the ICMP error.
    Reject(&'static str),
}

fn pick<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
    *random.choice(choices).unwrap()
}

impl Scenario {
    pub(super) fn of(seed: u64) -> Self {
        use Transport::{Tcp, Udp, UnconnectedUdp};
        let random = &mut Rng::with_seed(seed);
        let is_healthy = random.u8(..4) == 0;
        let doctor = pick(random, &[End::Client, End::Server]);
        let noise =
            Noise::ALL.into_iter().filter(|_| random.u8(..6) < 1 + 2 * u8::from(is_healthy));
        let noise = noise.collect();
        // The way comes first, so that one that fits little traffic is as likely as the others.
        let way = (!is_healthy).then(|| Way::pick(random));
        loop {
            let container = (random.u8(..6) == 0).then_some(doctor);
            let traffic = Traffic {
                transport: pick(random, &[Tcp, Tcp, Tcp, Tcp, Udp, Udp, UnconnectedUdp]),
                is_pooled: random.bool(),
                is_ipv6: container.is_none() && random.bool(),
            };
            let places = [End::Client, End::Server, doctor].map(Place::Host);
            let fault = way.map(|way| Fault {
                way,
                percent: pick(random, &[4, 4, 8, 12, 25, 50, 100]),
                place: pick(random, &[places[0], places[1], places[2], Place::Router]),
                packet: pick(
                    random,
                    &[Packet::Syn, Packet::SynAck, Packet::Request, Packet::Answer],
                ),
            });
            let scenario = Self { traffic, container, fault, doctor, noise: Vec::new() };
            // An invisible fault tests little, so most of those are drawn again.
            if fault.is_none_or(|fault| {
                scenario.allows(fault) && (scenario.is_visible() || random.u8(..6) == 0)
            }) {
                return Self { noise, ..scenario };
            }
        }
    }

    pub(super) fn service(&self, hosts: &Hosts<'_>) -> SocketAddr {
        (hosts.lab.server.addresses()[usize::from(self.traffic.is_ipv6)], PORT).into()
    }

    pub(super) fn way(&self) -> Option<Way> {
        self.fault.map(|fault| fault.way)
    }

    pub(super) fn role(&self, fault: Fault) -> Role {
        match fault.place {
            Place::Host(end) if self.container == Some(end) => Role::Forwards,
            Place::Host(end) if end == fault.packet.sender() => Role::Sends,
            Place::Host(_) => Role::Receives,
            Place::Router => Role::Forwards,
        }
    }

    fn allows(&self, fault: Fault) -> bool {
        let Fault { way, percent, place, packet } = fault;
        let (role, is_tcp) = (self.role(fault), self.traffic.transport == Transport::Tcp);
        let is_short_tcp = is_tcp && !self.traffic.is_pooled;
        let is_first = packet == if is_tcp { Packet::Syn } else { Packet::Request };
        let is_at_server = role == Role::Receives && packet.sender() == End::Client;
        let fits = match way {
            Way::Firewall(firewall) => {
                let hooks = match role {
                    Role::Sends => "output postrouting egress",
                    Role::Forwards => "ingress prerouting forward postrouting",
                    Role::Receives => "ingress prerouting input",
                };
                hooks.contains(firewall.hook) && (is_tcp || firewall.action != Action::Reset)
            }
            Way::UnreadQueue | Way::TcFilter | Way::RedirectToDownLink | Way::IpsecPolicy => true,
            Way::FullQdisc | Way::Route(_) | Way::RoutingRule(_) | Way::AbsentNeighbour => {
                role != Role::Receives
            }
            Way::WrongHardwareAddress => role == Role::Sends,
            Way::TtlExpires => role == Role::Forwards,
            Way::MtuBlackHole | Way::BadChecksum => {
                place == Place::Router && packet == Packet::Request
            }
            Way::FragmentsLost => place == Place::Router && packet == Packet::Request && !is_tcp,
            Way::NatToClosedPort => place == Place::Router && is_first && !self.traffic.is_pooled,
            Way::PortsRunOut => role == Role::Sends && packet == Packet::Syn && percent == 100,
            Way::SocketFilter => is_at_server,
            Way::MinimumTtl => is_at_server && is_tcp,
            Way::NoListener | Way::QueueFull => is_at_server && is_first && percent == 100,
            Way::Server(how) => {
                let needs_pool = matches!(how, Misbehaviour::ClosesIdle | Misbehaviour::ResetsIdle);
                is_at_server
                    && packet == Packet::Request
                    && (is_tcp || how == Misbehaviour::Hangs)
                    && (self.traffic.is_pooled || !needs_pool)
            }
        };
        fits && (is_short_tcp || matches!(packet, Packet::Request | Packet::Answer))
    }

    /// Whether the kernel of doctor's host has evidence of the fault that a healthy host lacks.
    pub(super) fn is_visible(&self) -> bool {
        let Some(fault @ Fault { way, percent, place, packet }) = self.fault else { return false };
        let is_tcp = self.traffic.transport == Transport::Tcp;
        let is_first = packet == if is_tcp { Packet::Syn } else { Packet::Request };
        // A frame with the wrong address leaves its host like any other, and the next one drops it.
        let is_here = place == Place::Host(self.doctor) && way != Way::WrongHardwareAddress;
        let sends_icmp = match way {
            Way::Firewall(rule) => matches!(rule.action, Action::Reject(_)),
            Way::Route(kind) | Way::RoutingRule(kind) => {
                kind != "blackhole" && self.role(fault) == Role::Forwards
            }
            Way::TtlExpires | Way::NatToClosedPort | Way::NoListener => true,
            _ => false,
        };
        match (self.doctor, way) {
            // Nothing tells the kernel that a datagram should have an answer.
            (_, Way::Server(_)) if !is_tcp => false,
            (End::Server, Way::QueueFull) => true,
            // A client that never gets through looks like a stranger who is kept out.
            (End::Server, _) if is_first && percent == 100 => false,
            _ if is_here => true,
            // The container's sockets are in another namespace, which needs `--all-netns`.
            _ if self.container.is_some() => false,
            (End::Client, _) if is_tcp => true,
            (End::Server, Way::FragmentsLost | Way::BadChecksum) => true,
            (end, _) if end != packet.sender() => false,
            _ if !is_tcp => sends_icmp,
            // A health check also ends with a reset, and a forged SYN also brings an ICMP error.
            (_, Way::Firewall(Rule { action: Action::Reset, .. })) => false,
            _ => packet == Packet::Answer || !sends_icmp,
        }
    }
}

impl Packet {
    pub(super) fn sender(self) -> End {
        if matches!(self, Self::Syn | Self::Request) { End::Client } else { End::Server }
    }
}

impl Way {
    fn pick(random: &mut Rng) -> Self {
        use Misbehaviour::*;
        let of_server = [
            Aborts,
            AbortsInAnswer,
            ClosesUnread,
            ClosesUnanswered,
            Hangs,
            AnswersTooLate,
            ClosesIdle,
            ResetsIdle,
        ];
        let others = [
            Self::UnreadQueue,
            Self::TcFilter,
            Self::RedirectToDownLink,
            Self::FullQdisc,
            Self::Route("blackhole"),
            Self::Route("unreachable"),
            Self::Route("prohibit"),
            Self::RoutingRule(pick(random, &["blackhole", "unreachable", "prohibit"])),
            Self::BadChecksum,
            Self::AbsentNeighbour,
            Self::WrongHardwareAddress,
            Self::IpsecPolicy,
            Self::TtlExpires,
            Self::MtuBlackHole,
            Self::FragmentsLost,
            Self::NatToClosedPort,
            Self::PortsRunOut,
            Self::SocketFilter,
            Self::MinimumTtl,
            Self::NoListener,
            Self::QueueFull,
        ];
        match random.u8(..10) {
            0..3 => Self::Firewall(Rule::pick(random)),
            3..5 => Self::Server(pick(random, &of_server)),
            _ => pick(random, &others),
        }
    }
}

impl Rule {
    fn pick(random: &mut Rng) -> Self {
        let errors = ["port-unreachable", "host-unreachable", "admin-prohibited", "no-route"];
        let reject = Action::Reject(pick(random, &errors));
        let action = pick(random, &[Action::Drop, Action::Drop, Action::Reset, reject, reject]);
        let tool = pick(random, &["nft", "nft", "iptables-nft", "iptables-legacy"]);
        let hooks =
            ["input", "forward", "output", "prerouting", "postrouting", "ingress", "egress"];
        let usable = match (action, tool) {
            (Action::Drop, "nft") => 7,
            (Action::Drop, _) => 5,
            _ => 3,
        };
        let hook = pick(random, &hooks[..usable]);
        Self { tool, hook, action, has_counter: random.bool(), is_random: random.u8(..3) == 0 }
    }
}
