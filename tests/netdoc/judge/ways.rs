//! Sets up each way to break the marked packets. Those of the server are in `application`.

use super::Hosts;
use super::application::PORT;
use super::scenario::{Action, End, Fault, Packet, Place, Role, Rule, Scenario, Transport, Way};
use crate::lab::Host;

pub(super) const MARK: u32 = 7;
/// The DSCP CS1.
pub(super) const TOS: u32 = 0x20;

/// A fault, and how the packets that it hits pass its place.
struct Site<'a> {
    host: &'a Host,
    fault: Fault,
    role: Role,
    is_ipv6: bool,
    is_tcp: bool,
    /// `ip` or `ip6`
    family: &'static str,
    arrives_on: &'static str,
    leaves_on: &'static str,
}

pub(super) fn apply(hosts: &Hosts<'_>, scenario: &Scenario) {
    let Some(fault) = scenario.fault else { return };
    let (is_ipv6, sender) = (scenario.traffic.is_ipv6, fault.packet.sender());
    let (arrives_on, leaves_on) = match fault.place {
        Place::Router if sender == End::Client => ("to-client", "to-server"),
        Place::Router => ("to-server", "to-client"),
        Place::Host(end) if scenario.container != Some(end) => ("eth0", "eth0"),
        Place::Host(end) if end == sender => ("veth2", "eth0"),
        Place::Host(_) => ("eth0", "br0"),
    };
    let site = Site {
        host: hosts.at(fault.place),
        fault,
        role: scenario.role(fault),
        is_ipv6,
        is_tcp: scenario.traffic.transport == Transport::Tcp,
        family: if is_ipv6 { "ip6" } else { "ip" },
        arrives_on,
        leaves_on,
    };
    let (host, family, sender) = (site.host, site.family, hosts.of_program(sender));
    let (marked, ttl) = (site.marked(), if is_ipv6 { "ip6 hoplimit" } else { "ip ttl" });
    if fault.packet == Packet::SynAck {
        let chosen = format!("tcp sport {PORT} tcp flags == syn|ack {}", site.by_chance());
        let rule = format!("{chosen} {family} dscp set cs1 meta mark set {MARK}");
        add_rule(sender, "inet marks", "route hook output priority -200", &rule);
    }
    match fault.way {
        Way::Firewall(rule) if rule.tool == "nft" => site.nftables(rule),
        Way::Firewall(rule) => site.iptables(rule, site.target(rule.action)),
        Way::UnreadQueue => {
            let hook = ["output", "forward", "input"][site.role as usize];
            let (action, has_counter, is_random) = (Action::Drop, true, false);
            site.iptables(
                Rule { tool: "iptables-nft", hook, action, has_counter, is_random },
                "NFQUEUE",
            );
        }
        Way::TcFilter | Way::RedirectToDownLink | Way::FullQdisc => site.traffic_control(),
        Way::Route(kind) => site.route(&format!("{kind} default")),
        Way::RoutingRule(kind) => site.routing_rule(kind),
        Way::BadChecksum => {
            // Otherwise no checksum is computed or verified.
            sender.tool("ethtool -K eth0 tx off");
            site.before_routing(&format!("{marked} @th,400,16 set 0x1234"));
        }
        Way::AbsentNeighbour | Way::WrongHardwareAddress => {
            let hop = if is_ipv6 { "fe80::99" } else { "10.0.99.99" };
            site.route(&format!("default via {hop} dev {leaves_on} onlink"));
            if fault.way == Way::WrongHardwareAddress {
                host.ip(&format!("neigh add {hop} lladdr 02:00:00:00:00:99 dev {leaves_on}"));
            }
        }
        Way::IpsecPolicy => {
            site.restore_marks();
            let all = if is_ipv6 { "::/0" } else { "0.0.0.0/0" };
            let direction = ["out", "fwd", "in"][site.role as usize];
            host.ip(&format!(
                "xfrm policy add src {all} dst {all} dir {direction} mark {MARK} action block"
            ));
        }
        Way::TtlExpires => site.before_routing(&format!("{marked} {ttl} set 1")),
        Way::MinimumTtl => site.before_routing(&format!("{marked} {ttl} set 9")),
        Way::MtuBlackHole => {
            host.ip("link set to-server mtu 1300");
            host.firewall("output", "icmp type destination-unreachable drop");
            host.firewall("output", "icmpv6 type packet-too-big drop");
        }
        Way::FragmentsLost => {
            let later = if is_ipv6 { "frag frag-off != 0" } else { "ip frag-off & 0x1fff != 0" };
            host.firewall("forward", &format!("{later} drop"));
            // The default of 30 or 60 s would only make the test longer.
            hosts.lab.server.sysctl("net.ipv4.ipfrag_time", "1");
            hosts.lab.server.sysctl("net.ipv6.ip6frag_time", "1");
        }
        Way::NatToClosedPort => {
            let rule = format!("{marked} meta l4proto {{ tcp, udp }} th dport {PORT} dnat to :9");
            add_rule(host, &format!("{family} stale"), "nat hook prerouting priority -100", &rule);
        }
        Way::PortsRunOut => host.sysctl("net.ipv4.ip_local_port_range", "40000 40049"),
        Way::SocketFilter | Way::NoListener | Way::QueueFull | Way::Server(_) => {}
    }
}

fn add_rule(host: &Host, table: &str, chain: &str, rule: &str) {
    host.tool(&format!(
        "nft add table {table} ; add chain {table} rules {{ type {chain} ; }} ; add rule {table} rules {rule}"
    ));
}

/// Classic BPF that tells the marked packets from the others, by the IP header at that offset.
pub(super) fn bpf_program(
    is_ipv6: bool,
    offset: u32,
    for_marked: u32,
    for_others: u32,
) -> [(u16, u8, u8, u32); 5] {
    let [load_half, and, jump_if_equal, give] = [0x28, 0x54, 0x15, 0x06];
    let (mask, start) = if is_ipv6 { (0xfff0, 0x6000 | TOS << 4) } else { (0xffff, 0x4500 | TOS) };
    [
        (load_half, 0, 0, offset),
        (and, 0, 0, mask),
        (jump_if_equal, 0, 1, start),
        (give, 0, 0, for_marked),
        (give, 0, 0, for_others),
    ]
}

impl Site<'_> {
    fn marked(&self) -> String {
        format!("{} dscp cs1", self.family)
    }

    fn by_chance(&self) -> String {
        format!("numgen random mod 100 <= {}", self.fault.percent - 1)
    }

    fn before_routing(&self, rule: &str) {
        add_rule(self.host, "inet early", "filter hook prerouting priority -200", rule);
    }

    /// A mark does not leave its namespace, and a DSCP does.
    fn restore_marks(&self) {
        if self.role != Role::Sends {
            self.before_routing(&format!("{} meta mark set {MARK}", self.marked()));
        }
    }

    fn version(&self) -> &'static str {
        if self.is_ipv6 { "-6" } else { "-4" }
    }

    fn routing_rule(&self, action: &str) {
        self.restore_marks();
        self.host.ip(&format!("{} rule add fwmark {MARK} {action}", self.version()));
    }

    fn route(&self, route: &str) {
        self.host.ip(&format!("{} route add {route} table 7", self.version()));
        self.routing_rule("table 7");
    }

    /// The protocol, the service's end of the packet, and the flags of TCP among SYN, ACK and PSH.
    fn flow(&self) -> (&'static str, &'static str, Option<&'static str>) {
        let end = if self.fault.packet.sender() == End::Client { "dport" } else { "sport" };
        let flags = match self.fault.packet {
            Packet::Syn => "syn",
            Packet::SynAck => "syn,ack",
            Packet::Request | Packet::Answer => "ack,psh",
        };
        (if self.is_tcp { "tcp" } else { "udp" }, end, self.is_tcp.then_some(flags))
    }

    fn nftables(&self, Rule { hook, action, has_counter, is_random, .. }: Rule) {
        let (protocol, end, flags) = self.flow();
        let flags =
            flags.map(|it| format!("tcp flags & (syn|ack|psh) == {}", it.replace(',', "|")));
        let chosen = if is_random {
            format!("{} {}", flags.unwrap_or_default(), self.by_chance())
        } else {
            self.marked()
        };
        let action = match action {
            Action::Drop => "drop",
            Action::Reset => "reject with tcp reset",
            Action::Reject(error) => &format!("reject with icmpx type {error}"),
        };
        let counter = if has_counter { "counter" } else { "" };
        let (table, device) = match hook {
            "ingress" => ("netdev fault", format!("device {}", self.arrives_on)),
            "egress" => ("netdev fault", format!("device {}", self.leaves_on)),
            _ => ("inet fault", String::new()),
        };
        let rule = format!("{protocol} {end} {PORT} {chosen} {counter} {action}");
        add_rule(self.host, table, &format!("filter hook {hook} {device} priority 0"), &rule);
    }

    fn target(&self, action: Action) -> &'static str {
        match (action, self.is_ipv6) {
            (Action::Drop, _) => "DROP",
            (Action::Reset, _) => "REJECT --reject-with tcp-reset",
            (Action::Reject("port-unreachable"), _) => "REJECT",
            (Action::Reject("host-unreachable"), false) => "REJECT --reject-with host-unreach",
            (Action::Reject("host-unreachable"), true) => "REJECT --reject-with addr-unreach",
            (Action::Reject("no-route"), false) => "REJECT --reject-with net-unreach",
            (Action::Reject("no-route"), true) => "REJECT --reject-with no-route",
            (Action::Reject(_), false) => "REJECT --reject-with admin-prohib",
            (Action::Reject(_), true) => "REJECT --reject-with adm-prohibited",
        }
    }

    fn iptables(&self, Rule { tool, hook, is_random, .. }: Rule, target: &str) {
        let tool = tool.replacen("ip", self.family, 1);
        let table = if hook.ends_with("routing") { "mangle" } else { "filter" };
        let (chain, (protocol, end, flags)) = (hook.to_uppercase(), self.flow());
        let flags =
            flags.map(|flags| format!("--tcp-flags syn,ack,psh {flags}")).unwrap_or_default();
        let share = f64::from(self.fault.percent) / 100.0;
        let chosen = if is_random {
            format!("{flags} -m statistic --mode random --probability {share}")
        } else {
            "-m dscp --dscp-class cs1".into()
        };
        self.host.tool(&format!(
            "{tool} -t {table} -A {chain} -p {protocol} --{end} {PORT} {chosen} -j {target}"
        ));
    }

    fn traffic_control(&self) {
        const ETHERNET_HEADER_BYTES: u32 = 14;
        const TC_ACT_SHOT: u32 = 2;
        let tc = |line: &str| drop(self.host.tool(&format!("tc {line}")));
        let marked = if self.is_ipv6 {
            format!("protocol ipv6 u32 match ip6 priority {TOS:#x} 0xff")
        } else {
            format!("protocol ip u32 match ip tos {TOS:#x} 0xff")
        };
        if self.fault.way == Way::FullQdisc {
            let dev = self.leaves_on;
            tc(&format!("qdisc add dev {dev} root handle 1: htb"));
            tc(&format!("class add dev {dev} parent 1: classid 1:1 htb rate 1mbit"));
            tc(&format!("qdisc add dev {dev} parent 1:1 pfifo limit 0"));
            return tc(&format!("filter add dev {dev} parent 1: {marked} flowid 1:1"));
        }
        let (dev, side) = match self.role {
            Role::Sends => (self.leaves_on, "egress"),
            _ => (self.arrives_on, "ingress"),
        };
        tc(&format!("qdisc add dev {dev} clsact"));
        if self.fault.way == Way::RedirectToDownLink {
            self.host.ip("link add down0 type veth peer name down1");
            return tc(&format!(
                "filter add dev {dev} {side} {marked} action mirred egress redirect dev down0"
            ));
        }
        let program = bpf_program(self.is_ipv6, ETHERNET_HEADER_BYTES, TC_ACT_SHOT, 0);
        let lines = program.map(|(code, yes, no, value)| format!("{code} {yes} {no} {value}"));
        let mut command = self.host.command("tc", &format!("filter add dev {dev} {side} bpf da"));
        command.args(["bytecode", &format!("{},{}", lines.len(), lines.join(","))]);
        crate::lab::Run::of(command).expect(0);
    }
}
