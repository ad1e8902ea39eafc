//! Which policy rule and route decide a flow. The kernel gives only the result.

use std::cmp::Reverse;
use std::fmt::Write;

use crate::evidence::firewall::{TCP, UDP};
use crate::evidence::routing::{
    LOCAL_TABLE, MAIN_TABLE, PolicyAction, PolicyRule, RouteKind, RoutedFlow, Routing, TableRoute,
};

impl Routing {
    /// The route is none if the rule itself refuses the flow.
    pub fn decide(&self, flow: &RoutedFlow) -> Option<(&PolicyRule, Option<&TableRoute>)> {
        let mut first_priority = 0;
        for rule in self.rules.iter().filter(|rule| rule.selects(flow)) {
            match rule.action {
                _ if rule.priority < first_priority => {}
                PolicyAction::Goto(priority) => first_priority = priority,
                PolicyAction::Refuse(_) => return Some((rule, None)),
                PolicyAction::Lookup(table) => {
                    let is_final = |route: &&TableRoute| match route.kind {
                        RouteKind::Usable => {
                            Some(route.network.prefix_len()) > rule.suppressed_prefix_length
                        }
                        RouteKind::Throw => false,
                        RouteKind::Refuses(_) => true,
                    };
                    if let Some(route) = self.best_route(table).filter(is_final) {
                        return Some((rule, Some(route)));
                    }
                }
                PolicyAction::Nothing => {}
            }
        }
        None
    }

    pub(crate) fn best_route(&self, table: u32) -> Option<&TableRoute> {
        let in_table = self.routes.iter().filter(|route| route.table == table);
        in_table.min_by_key(|route| (Reverse(route.network.prefix_len()), route.metric))
    }

    /// `the main table`, `table 100 (vpn)` or `table 10 (VRF blue)`
    pub fn table_words(&self, table: u32) -> String {
        match (table, self.vrfs.get(&table), self.table_names.get(&table)) {
            (MAIN_TABLE, ..) => "the main table".into(),
            (LOCAL_TABLE, ..) => "the local table".into(),
            (_, Some(vrf), _) => format!("table {table} (VRF {vrf})"),
            (_, None, Some(name)) => format!("table {table} ({name})"),
            (_, None, None) => format!("table {table}"),
        }
    }

    /// Names the table that routes the flow, and the policy rule that chose the table.
    pub fn policy_words(&self, flow: &RoutedFlow, table: u32) -> String {
        let table_words = self.table_words(table);
        match self.decide(flow).filter(|(rule, _)| rule.action == PolicyAction::Lookup(table)) {
            Some((rule, _)) => format!("{table_words}, by policy rule '{}'", rule.words()),
            None => table_words,
        }
    }
}

impl PolicyRule {
    fn selects(&self, flow: &RoutedFlow) -> bool {
        let matches = !self.is_for_other_flows
            && self
                .source
                .is_none_or(|network| flow.source.is_some_and(|source| network.contains(&source)))
            && self.destination.is_none_or(|network| network.contains(&flow.destination))
            && self.mark.is_none_or(|(mark, mask)| (mark ^ flow.mark) & mask == 0)
            && self.input.as_ref().is_none_or(|name| *name == flow.input)
            && self.output.is_none()
            && self.users.as_ref().is_none_or(|users| users.contains(&flow.user))
            && self.protocol.is_none_or(|protocol| protocol == flow.protocol)
            && self
                .destination_ports
                .as_ref()
                .is_none_or(|ports| ports.contains(&flow.destination_port));
        matches != self.is_inverted
    }

    /// Much as `ip rule` prints it.
    pub(crate) fn words(&self) -> String {
        let range = |low: u32, high: u32| {
            if low == high { low.to_string() } else { format!("{low}-{high}") }
        };
        let parts = [
            ("from", Some(self.source.map_or("all".into(), |network| network.to_string()))),
            ("to", self.destination.map(|network| network.to_string())),
            ("fwmark", self.mark.map(|(mark, _)| format!("{mark:#x}"))),
            ("iif", self.input.clone()),
            ("oif", self.output.clone()),
            (
                "uidrange",
                self.users.as_ref().map(|users| format!("{}-{}", users.start(), users.end())),
            ),
            (
                "ipproto",
                self.protocol.map(|protocol| match protocol {
                    TCP => "tcp".into(),
                    UDP => "udp".into(),
                    other => other.to_string(),
                }),
            ),
            (
                "dport",
                self.destination_ports
                    .as_ref()
                    .map(|ports| range((*ports.start()).into(), (*ports.end()).into())),
            ),
        ];
        let mut words = format!("{}:{}", self.priority, if self.is_inverted { " not" } else { "" });
        for (name, value) in parts.into_iter().filter_map(|(name, value)| Some((name, value?))) {
            write!(words, " {name} {value}").ok();
        }
        match self.action {
            PolicyAction::Lookup(MAIN_TABLE) => words + " lookup main",
            PolicyAction::Lookup(table) => format!("{words} lookup {table}"),
            PolicyAction::Goto(priority) => format!("{words} goto {priority}"),
            PolicyAction::Refuse(refusal) => format!("{words} {}", refusal.name()),
            PolicyAction::Nothing => words + " nop",
        }
    }
}
