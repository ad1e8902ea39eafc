//! A host's firewall in one form, whether nftables, iptables-nft or iptables-legacy holds it.

mod blocker;
mod packet;
mod rule;

pub use blocker::{Blocker, FirewallVerdict, Proof, RuleName, Translation};
pub use packet::{ICMP, ICMPV6, Interface, Packet, TCP, Tracking, UDP};
pub use rule::{Action, Condition, Element, Field, Operand, Rule, Set, Step, left_aligned};

use crate::Missing;

#[derive(Debug, Clone, Default)]
pub struct Ruleset {
    pub tables: Vec<Table>,
    /// Why a part of the firewall could not be read.
    pub unread: Vec<Missing>,
}

/// The program that manages a table, which decides how a fix is spelled.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Frontend {
    Nft,
    IptablesNft,
    IptablesLegacy,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Family {
    Ip,
    Ip6,
    Inet,
    Netdev,
    Bridge,
}

#[derive(Debug, Clone)]
pub struct Table {
    pub frontend: Frontend,
    /// The name of that program on this host, such as `ip6tables-legacy`.
    pub program: String,
    pub family: Family,
    pub name: String,
    pub chains: Vec<Chain>,
}

#[derive(Debug, Clone)]
pub struct Chain {
    pub name: String,
    /// None for a chain that is only jumped to.
    pub base: Option<BaseChain>,
    pub rules: Vec<Rule>,
}

#[derive(Debug, Clone)]
pub struct BaseChain {
    pub hook: Hook,
    pub priority: i32,
    pub is_nat: bool,
    /// The interfaces of an ingress or egress hook.
    pub devices: Vec<String>,
    pub policy_drops: bool,
    /// How many packets have reached the policy. Only iptables counts them.
    pub policy_packets: Option<u64>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Hook {
    Ingress,
    Prerouting,
    Input,
    Forward,
    Output,
    Postrouting,
    Egress,
}

/// Where a rule or a policy stands in one [`Ruleset`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Place {
    pub table: usize,
    pub chain: usize,
    /// None for the chain's policy.
    pub rule: Option<usize>,
}

impl Family {
    pub fn name(self) -> &'static str {
        match self {
            Self::Ip => "ip",
            Self::Ip6 => "ip6",
            Self::Inet => "inet",
            Self::Netdev => "netdev",
            Self::Bridge => "bridge",
        }
    }
}

impl Ruleset {
    /// None if it has no counter.
    pub fn packets_at(&self, place: Place) -> Option<u64> {
        let chain = self.tables.get(place.table)?.chains.get(place.chain)?;
        match place.rule {
            Some(rule) => chain.rules.get(rule)?.packets,
            None => chain.base.as_ref()?.policy_packets,
        }
    }

    /// The same rules, with the packets that each has counted since an earlier reading.
    /// The counts of a chain that was changed in between are unknown.
    #[must_use]
    pub fn since(mut self, earlier: &Self) -> Self {
        let rise = |now: Option<u64>, before: Option<u64>| now?.checked_sub(before?);
        for (index, table) in self.tables.iter_mut().enumerate() {
            let old_table = earlier.tables.get(index).filter(|old| {
                (old.frontend, old.family, &old.name) == (table.frontend, table.family, &table.name)
            });
            for (index, chain) in table.chains.iter_mut().enumerate() {
                let old = old_table.and_then(|old| old.chains.get(index)).filter(|old| {
                    let handle = |rule: &Rule| rule.handle;
                    old.name == chain.name
                        && old.rules.iter().map(handle).eq(chain.rules.iter().map(handle))
                });
                if let Some(base) = &mut chain.base {
                    let before = old.and_then(|old| old.base.as_ref()?.policy_packets);
                    base.policy_packets = rise(base.policy_packets, before);
                }
                for (index, rule) in chain.rules.iter_mut().enumerate() {
                    rule.packets = rise(rule.packets, old.and_then(|old| old.rules[index].packets));
                }
            }
        }
        self
    }
}
