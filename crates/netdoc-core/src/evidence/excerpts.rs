//! Evidence that only a paste has, because netdoc reads something more exact from a live host.

use std::collections::{BTreeMap, BTreeSet};

use crate::evidence::held_port::HeldPort;
use crate::evidence::log::{Log, ProgramError};
use crate::evidence::path::Path;
use crate::evidence::socket::{Socket, State};

#[derive(Debug, Clone, Default)]
pub struct Excerpts {
    pub(crate) program_errors: Log<ProgramError>,
    /// Of the ports that a program could not bind, those that a listed connection has.
    pub(crate) held_ports: Vec<HeldPort>,
    pub(crate) firewall: Vec<Chain>,
    /// TCP sockets by state, where the sockets themselves are not listed.
    pub(crate) state_counts: BTreeMap<State, u64>,
    /// From sar: by interface, which is empty for the whole host, and by column.
    pub(crate) rates: BTreeMap<(String, String), Rate>,
    /// UDP sockets with a long queue or with drops, from listings that do not show the buffer's
    /// size.
    pub(crate) udp_sockets: Vec<(Socket, Option<u64>)>,
    /// By interface, how often the carrier has come or gone.
    pub(crate) carrier_changes: BTreeMap<String, u64>,
    /// By interface, the drops of an fq qdisc at its limit for one flow.
    pub(crate) flow_limit_drops: BTreeMap<String, u64>,
    pub pings: Vec<PingResult>,
    /// From mtr, traceroute and tracepath.
    pub paths: Vec<Path>,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Chain {
    pub(crate) table: String,
    pub(crate) name: String,
    /// `input`, `forward` and so on. None for a chain that others jump to.
    pub(crate) hook: Option<String>,
    pub(crate) policy: Option<FirewallRule>,
    pub(crate) rules: Vec<FirewallRule>,
}

#[derive(Debug, Clone)]
pub(crate) struct FirewallRule {
    /// Its matches and its comment, as the tool prints them.
    pub(crate) text: String,
    /// In upper case, such as `DROP`, or the name of a chain.
    pub(crate) verdict: String,
    pub(crate) matches_all: bool,
    pub(crate) packets: Option<u64>,
}

impl Chain {
    /// The rules and the policy that drop or reject packets.
    pub(crate) fn discarding(&self) -> impl Iterator<Item = &FirewallRule> {
        self.rules.iter().chain(&self.policy).filter(|rule| rule.discards())
    }

    /// None if no such rule has a counter.
    pub(crate) fn discarded_packets(&self) -> Option<u64> {
        self.discarding().filter_map(|rule| rule.packets).reduce(u64::saturating_add)
    }

    /// The same in iptables and in nft, which calls iptables' table `filter` `ip filter`.
    fn identity(&self) -> (&str, &str, usize) {
        (self.table.trim_start_matches("ip "), &self.name, self.discarding().count())
    }
}

impl FirewallRule {
    pub(crate) fn discards(&self) -> bool {
        ["DROP", "REJECT"].contains(&self.verdict.as_str())
    }
}

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Rate {
    pub(crate) sum: f64,
    pub(crate) samples: u32,
    pub(crate) highest: f64,
}

impl Rate {
    pub(crate) fn mean(self) -> f64 {
        self.sum / f64::from(self.samples.max(1))
    }
}

#[derive(Debug, Clone)]
pub struct PingResult {
    pub target: String,
    pub sent: u64,
    pub lost: u64,
    pub outages: u64,
    /// The outages in which the link of the host that sent the pings was down.
    pub link_outages: u64,
    /// The last error that was more than a timeout.
    pub error: Option<String>,
    /// This host did not send those probes, so the path did not lose them.
    pub is_error_local: bool,
}

impl Excerpts {
    /// The rules and policies that drop packets, and that no listing shows with a counter.
    pub(crate) fn uncounted_drop_rules(&self) -> usize {
        let uncounted =
            |chain: &Chain| chain.discarding().filter(|rule| rule.packets.is_none()).count();
        let counted: BTreeSet<_> = self
            .firewall
            .iter()
            .filter(|chain| uncounted(chain) == 0)
            .map(Chain::identity)
            .collect();
        self.firewall
            .iter()
            .filter(|chain| !counted.contains(&chain.identity()))
            .map(uncounted)
            .sum()
    }

    pub(crate) fn rate(&self, interface: &str, column: &str) -> Option<Rate> {
        self.rates.get(&(interface.to_owned(), column.to_owned())).copied()
    }

    pub(crate) fn sockets_in(&self, state: State) -> Option<u64> {
        self.state_counts.get(&state).copied()
    }
}
