//! Random rule sets, as text for nft and for both kinds of iptables.

use std::fmt::Write;

use fastrand::Rng;

use super::network::{PORTS, address};

const HOOKS: [&str; 5] = ["prerouting", "input", "forward", "output", "postrouting"];
const IPTABLES_TABLES: [(&str, &[&str]); 4] = [
    ("raw", &["prerouting", "output"]),
    ("mangle", &HOOKS),
    ("nat", &["prerouting", "input", "output", "postrouting"]),
    ("filter", &["input", "forward", "output"]),
];
/// Each with the parts that it looks up.
pub(super) const IPSETS: [(&str, usize); 4] =
    [("hash:ip", 1), ("hash:net", 1), ("hash:ip,port", 2), ("hash:ip,port,net", 3)];

pub(super) struct Rules {
    pub(super) nft: String,
    /// For iptables-nft and for iptables-legacy.
    pub(super) iptables: [String; 2],
}

/// Where a rule stands. `kind` is a chain's type in nft, and the table in iptables.
#[derive(Clone, Copy)]
struct Spot<'a> {
    is_nft: bool,
    kind: &'a str,
    hook: &'a str,
    /// The chain that it may jump to.
    below: Option<&'a str>,
}

struct Writer<'a> {
    rng: &'a mut Rng,
    is_ipv6: bool,
}

pub(super) fn random(rng: &mut Rng, is_ipv6: bool) -> Rules {
    let mut writer = Writer { rng, is_ipv6 };
    let used = writer.pick(&[[3, 0, 0], [2, 0, 0], [0, 1, 0], [0, 0, 1], [1, 1, 0], [1, 1, 1]]);
    Rules {
        nft: (0..used[0]).map(|number| writer.nft_table(number)).collect(),
        iptables: [
            if used[1] > 0 { writer.iptables(true) } else { String::new() },
            writer.iptables(used[2] > 0),
        ],
    }
}

impl Writer<'_> {
    fn pick<T: Copy>(&mut self, options: &[T]) -> T {
        options[self.rng.usize(..options.len())]
    }

    fn one_in(&mut self, count: u8) -> bool {
        self.rng.u8(..count) == 0
    }

    fn address(&mut self, options: &[(u8, u8)]) -> String {
        let (net, number) = self.pick(options);
        address(self.is_ipv6, net, number).to_string()
    }

    fn any_address(&mut self) -> String {
        self.address(&[(1, 1), (1, 2), (2, 1), (2, 2), (2, 2), (2, 3), (3, 1), (9, 9)])
    }

    fn with_port(&self, address: &str, port: impl std::fmt::Display) -> String {
        if self.is_ipv6 { format!("[{address}]:{port}") } else { format!("{address}:{port}") }
    }

    /// A base chain's rules, and those of the two chains below it.
    fn chains(&mut self, name: &str, spot: Spot<'_>) -> [(String, Vec<String>); 3] {
        let names = [name.to_owned(), format!("{name}_a"), format!("{name}_b")];
        [2, 1, 0].map(|level| {
            let spot = Spot { below: names.get(level + 1).map(String::as_str), ..spot };
            (names[level].clone(), (0..self.rng.usize(1..4)).map(|_| self.rule(spot)).collect())
        })
    }

    fn nft_table(&mut self, number: usize) -> String {
        let (own, kind) = if self.is_ipv6 { ("ip6", "ipv6_addr") } else { ("ip", "ipv4_addr") };
        let (family, listed) = (self.pick(&[own, "inet"]), self.any_address());
        let mut text = format!(
            "table {family} t{number} {{\nset listed {{ type {kind}; flags dynamic; elements = {{ {listed} }}; }}\n"
        );
        for number in 0..self.rng.usize(1..5) {
            let hook = self.pick(&HOOKS);
            let kind = match (hook, self.rng.u8(..6)) {
                ("forward", _) => "filter",
                (_, 0 | 1) => "nat",
                ("output", 2 | 3) => "route",
                _ => "filter",
            };
            let priorities = [-100, -100, 100, 0, 0, -150, 200, -300, -200];
            let priority = self.pick(&priorities[..if kind == "nat" { 7 } else { 9 }]);
            let policy = if self.one_in(12) { "drop" } else { "accept" };
            let base = format!("c{number}");
            for (name, rules) in self.chains(&base, Spot { is_nft: true, kind, hook, below: None })
            {
                let head = format!("type {kind} hook {hook} priority {priority}; policy {policy};");
                let head = if name == base { &head } else { "" };
                writeln!(text, "chain {name} {{ {head}\n  {}\n}}", rules.join("\n  ")).unwrap();
            }
        }
        text + "}\n"
    }

    /// It names every table, so that loading it removes the rules before it.
    fn iptables(&mut self, has_rules: bool) -> String {
        let mut text = String::new();
        for (kind, hooks) in IPTABLES_TABLES {
            let (mut heads, mut lines) = (String::new(), String::new());
            for hook in hooks {
                let (base, is_used) = (hook.to_uppercase(), has_rules && self.one_in(3));
                let drops = is_used && kind != "nat" && self.one_in(12);
                writeln!(heads, ":{base} {} [0:0]", if drops { "DROP" } else { "ACCEPT" }).unwrap();
                let spot = Spot { is_nft: false, kind, hook, below: None };
                for (name, rules) in is_used.then(|| self.chains(&base, spot)).into_iter().flatten()
                {
                    if name != base {
                        writeln!(heads, ":{name} - [0:0]").unwrap();
                    }
                    for rule in rules {
                        writeln!(lines, "-A {name} {rule}").unwrap();
                    }
                }
            }
            write!(text, "*{kind}\n{heads}{lines}COMMIT\n").unwrap();
        }
        text
    }

    /// The tests of one rule are of different kinds, since iptables refuses some of them twice.
    fn rule(&mut self, spot: Spot<'_>) -> String {
        let (action, needs_ports) = self.action(spot);
        let is_drop = ["drop", "reject", "DROP", "REJECT"].iter().any(|it| action.contains(it));
        let mut kinds: Vec<u8> = (0..14).collect();
        self.rng.shuffle(&mut kinds);
        kinds.truncate(self.rng.usize(usize::from(is_drop)..3));
        let mut words = Vec::new();
        if needs_ports || kinds.contains(&0) {
            let protocol = self.pick(&["udp", "tcp"]);
            let key = if spot.is_nft { "meta l4proto" } else { "-p" };
            words.push(format!("{key} {protocol}"));
        }
        kinds.sort_unstable();
        for kind in kinds {
            let (for_nft, for_iptables) = self.test(kind, spot);
            words.push(if spot.is_nft { for_nft } else { for_iptables });
        }
        format!("{} {action}", words.join(" "))
    }

    fn test(&mut self, kind: u8, spot: Spot<'_>) -> (String, String) {
        let (ip, bits) = if self.is_ipv6 { ("ip6", 64) } else { ("ip", 24) };
        let (unequal, not) = self.pick(&[("", ""), ("", ""), ("!=", "!")]);
        let (end, side) = self.pick(&[("s", "src"), ("d", "dst")]);
        let (one, other, port) = (self.any_address(), self.any_address(), self.pick(&PORTS));
        let (interface, mark) = (self.pick(&["lo", "c0", "s0", "v0"]), self.rng.u8(..3));
        match (kind, spot.hook) {
            (0, _) => (
                format!("th {end}port {unequal} {}", self.pick(&["80", "{ 80, 82 }", "81-1023"])),
                format!("-m multiport {not} --{end}ports {}", self.pick(&["80,82", "81:1023"])),
            ),
            (1, _) => (format!("{ip} saddr {unequal} {one}"), format!("{not} -s {one}")),
            (2, _) => (format!("{ip} daddr {unequal} {one}"), format!("{not} -d {one}")),
            (3, "prerouting" | "input" | "forward") => {
                (format!("iifname {unequal} {interface}"), format!("{not} -i {interface}"))
            }
            (4, "forward" | "output" | "postrouting") => {
                (format!("oifname {unequal} {interface}"), format!("{not} -o {interface}"))
            }
            (3..=5, _) => {
                (format!("meta mark {unequal} {mark}"), format!("-m mark {not} --mark {mark}"))
            }
            (6, _) => {
                let state =
                    self.pick(&["new", "established", "untracked", "invalid", "new,untracked"]);
                (
                    format!("ct state {state}"),
                    format!("-m conntrack {not} --ctstate {}", state.to_uppercase()),
                )
            }
            (7, _) if self.one_in(2) => {
                ("ct status dnat".into(), format!("-m conntrack {not} --ctstate DNAT"))
            }
            (7, _) => {
                (format!("ct mark {unequal} {mark}"), format!("-m connmark {not} --mark {mark}"))
            }
            (8, _) => (
                format!("fib {end}addr type {unequal} local"),
                format!("-m addrtype {not} --{side}-type LOCAL"),
            ),
            (9, "prerouting") if spot.is_nft || spot.kind != "nat" => {
                let (with_mark, valid) = self.pick(&[("", ""), (". mark", "--validmark")]);
                let (result, invert) =
                    self.pick(&[("missing", "--invert"), ("exists", ""), ("0", "--invert")]);
                (
                    format!("fib saddr {with_mark} . iif oif {result}"),
                    format!("-m rpfilter {valid} {invert}"),
                )
            }
            (9, "output") if self.one_in(2) => {
                (format!("meta skuid {unequal} 0"), format!("-m owner {not} --uid-owner 0"))
            }
            (10, _) => {
                let number = self.rng.usize(..IPSETS.len());
                let sides = [side, self.pick(&["src", "dst"]), "dst"][..IPSETS[number].1].join(",");
                (
                    format!("{ip} {end}addr {unequal} @listed"),
                    format!("-m set {not} --match-set {ip}-{number} {sides}"),
                )
            }
            (11, _) if self.one_in(3) => (
                "numgen random mod 2 0".into(),
                "-m statistic --mode random --probability 0.5".into(),
            ),
            (12, _) => {
                let how = self.pick(&["--set", "--rcheck", "--update --seconds 900 --hitcount 2"]);
                let side = self.pick(&["--rsource", "--rsource", "--rdest"]);
                (
                    format!("{ip} {end}addr . th dport {{ {one} . {port}, {other} . 443 }}"),
                    format!("-m recent {how} {side}"),
                )
            }
            _ => {
                let [low, high] = [0, 2].map(|number| address(self.is_ipv6, 2, number));
                (
                    format!("{ip} {end}addr {unequal} {low}/{bits}"),
                    format!("-m iprange {not} --{side}-range {low}-{high}"),
                )
            }
        }
    }

    /// With whether the rule must name a protocol.
    fn action(&mut self, spot: Spot<'_>) -> (String, bool) {
        let Spot { is_nft, kind, hook, below } = spot;
        let (ip, mark) = (if self.is_ipv6 { "ip6" } else { "ip" }, self.rng.u8(..3));
        let is_early = ["prerouting", "output"].contains(&hook);
        let (for_nft, for_iptables): (String, String) = match (self.rng.u8(..24), below) {
            (0..12, _) if kind == "nat" => return self.nat(spot),
            (0..3, _) => ("counter drop".into(), "-j DROP".into()),
            (3, _) if kind == "filter" && ["input", "forward", "output"].contains(&hook) => {
                ("counter reject".into(), "-j REJECT".into())
            }
            (4 | 5, _) if is_early && (is_nft || kind == "raw") => {
                ("notrack".into(), "-j CT --notrack".into())
            }
            (6, _) if is_nft && self.one_in(3) => {
                let to = self.address(&[(2, 2), (2, 3)]);
                let changes = [
                    &format!("{ip} daddr set {to}"),
                    "th dport set 81",
                    &format!("{ip} dscp set cs1"),
                ];
                (self.pick(&changes).into(), String::new())
            }
            (7, _) if !is_nft && self.one_in(2) => {
                (String::new(), "-j NFQUEUE --queue-num 7 --queue-bypass".into())
            }
            (8, _) if is_nft => (format!("add @listed {{ {ip} saddr }}"), String::new()),
            (9 | 12, _) => {
                (format!("ct mark set {mark}"), format!("-j CONNMARK --set-mark {mark}"))
            }
            (10, _) => ("ct mark set meta mark".into(), "-j CONNMARK --save-mark".into()),
            (11, _) => ("meta mark set ct mark".into(), "-j CONNMARK --restore-mark".into()),
            (13, _) if is_nft => ("counter drop".into(), String::new()),
            (14 | 15, _) => ("accept".into(), "-j ACCEPT".into()),
            (16, _) => ("return".into(), "-j RETURN".into()),
            (17 | 18, Some(below)) => (format!("jump {below}"), format!("-j {below}")),
            (19, Some(below)) => (format!("goto {below}"), format!("-g {below}")),
            (20, Some(below)) => (
                format!("th dport vmap {{ 80 : jump {below}, 81 : accept }}"),
                format!("-j {below}"),
            ),
            _ => (format!("meta mark set {mark}"), format!("-j MARK --set-mark {mark}")),
        };
        (if is_nft { for_nft } else { for_iptables }, false)
    }

    fn nat(&mut self, Spot { is_nft, hook, .. }: Spot<'_>) -> (String, bool) {
        let (ip, port) = (if self.is_ipv6 { "ip6" } else { "ip" }, self.pick(&PORTS));
        let (needs_ports, is_special) = (self.one_in(3), self.one_in(3));
        let (for_nft, for_iptables) = if ["prerouting", "output"].contains(&hook) {
            let to = self.address(&[(2, 2), (2, 3), (2, 3), (9, 9), (2, 1)]);
            let to = if needs_ports { self.with_port(&to, port) } else { to };
            match (is_special, needs_ports) {
                (true, true) => {
                    (format!("redirect to :{port}"), format!("-j REDIRECT --to-ports {port}"))
                }
                (true, false) => ("redirect".into(), "-j REDIRECT".into()),
                _ => (format!("dnat {ip} to {to}"), format!("-j DNAT --to-destination {to}")),
            }
        } else if hook == "postrouting" && self.rng.bool() {
            let (random, flag) = if is_special { ("random", "--random") } else { ("", "") };
            (format!("masquerade {random}"), format!("-j MASQUERADE {flag}"))
        } else {
            let to = self.address(&[(2, 1), (9, 9)]);
            let to = if needs_ports { self.with_port(&to, "20000-29999") } else { to };
            (format!("snat {ip} to {to}"), format!("-j SNAT --to-source {to}"))
        };
        (if is_nft { for_nft } else { for_iptables }, needs_ports)
    }
}
