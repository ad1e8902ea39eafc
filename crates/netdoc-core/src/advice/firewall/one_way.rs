//! How to let one direction of a connection pass a firewall that never sees the other.
//!
//! Such packets are invalid, so neither a rule for established connections nor one that opens a
//! port accepts them.

use std::net::{IpAddr, SocketAddr};

use super::by_hand::iptables;
use super::nft::is_identifier;
use crate::evidence::firewall::{Blocker, Frontend, RuleName, Tool};
use crate::finding::Place::Examined;
use crate::finding::Text;
use crate::{change, text, words};

/// The packets between one client and one service, in one direction.
pub(crate) struct OneWay {
    pub(crate) client: IpAddr,
    pub(crate) server: SocketAddr,
    pub(crate) is_from_server: bool,
}

impl OneWay {
    /// The new rule wants the ACK flag, so that nobody can open a connection through it.
    pub(crate) fn accept(&self, Blocker { rule, via, .. }: &Blocker) -> Text {
        let (from, to, end) = if self.is_from_server {
            (self.server.ip(), self.client, "sport")
        } else {
            (self.client, self.server.ip(), "dport")
        };
        let (port, is_ipv6) = (self.server.port(), to.is_ipv6());
        let (protocol, flags) =
            (words!("-p tcp --{} {}", end, port), words!("--tcp-flags ACK ACK"));
        let packets = words!("-s {} -d {} {} {}", from, to, protocol, flags);
        let base = via.first().unwrap_or(rule);
        let owner = via.iter().chain([rule]).find_map(RuleName::tool);
        let in_words =
            format!("accept TCP packets with the ACK flag from {from} to {to} ({end} {port})");
        let command = match (owner.or(base.tool_before).or(base.tool_after), rule.frontend) {
            (Some(Tool::KubeProxy), _) => {
                return text!(
                    "start kube-proxy with {}. It then leaves out its rule for invalid packets",
                    Text::code("--conntrack-tcp-be-liberal")
                );
            }
            (Some(Tool::Ufw), _) => {
                let file = if is_ipv6 { "before6.rules" } else { "before.rules" };
                return text!(
                    "{in_words} in /etc/ufw/{file}, ahead of ufw's rules for invalid packets"
                );
            }
            (Some(tool), _) => {
                return format!("{in_words} ahead of that rule, in {}", tool.name()).into();
            }
            (_, Frontend::Nft) if !is_identifier(&rule.table) || !is_identifier(&rule.chain) => {
                return text!("{in_words} ahead of that rule");
            }
            (_, Frontend::Nft) => {
                let ip = if is_ipv6 { "ip6" } else { "ip" };
                change!(
                    Examined,
                    "nft insert rule {} {} {} {} tcp {} {} tcp flags ack accept",
                    rule.family.name(),
                    &rule.table,
                    &rule.chain,
                    words!("{} saddr {} {} daddr {}", ip, from, ip, to),
                    end,
                    port
                )
            }
            _ => change!(
                Examined,
                "{} -I {} {} -j ACCEPT",
                iptables(rule, is_ipv6),
                &rule.chain,
                packets
            ),
        };
        text!(
            "accept these packets whatever their state: {}. Add that rule to the firewall's \
             configuration too, so that it lasts",
            command
        )
    }
}
