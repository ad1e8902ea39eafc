//! The `nft` command that accepts a flow.
//!
//! nft joins its arguments and parses them again, and its language cannot quote the name of a table
//! or a chain. Other programs can create any name, so such a name is given in nft's JSON.

use serde_json::{Value, json};

use super::flow::Flow;
use crate::evidence::firewall::RuleName;
use crate::finding::Words;
use crate::words;

/// nft does not accept these words as names.
const KEYWORDS: &str = "accept add ah all and arp auto-merge bridge cgroup chain comment comp \
    constant continue counter cpu create ct day dccp define delete describe destroy device devices \
    dnat drop dst dup dynamic ecn element elements eq esp ether exists expires export exthdr fib \
    flags flow flowtable flush frag fwd gc-interval ge geneve get goto gre gretap gt handle hbh \
    hook hour ibriport ibrname icmp icmpv6 igmp iif iifgroup iifname iiftype import include index \
    inet insert interval ip ip6 ipsec jhash jump last le limit list log lshift lt map mark \
    masquerade meta meter mh missing monitor ne netdev nftrace not notrack numgen obriport obrname \
    offload oif oifgroup oifname oiftype or osf pkttype policy position priority queue quota \
    random redefine redirect reject rename replace reset return rshift rt rt0 rt2 rtclassid rule \
    ruleset sctp secmark set size skgid skuid snat socket srh symhash synproxy table tcp th time \
    timeout tproxy tunnel type typeof udp udplite undefine update vlan vmap vxlan xor xt";

fn is_identifier(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c))
        && !KEYWORDS.split(' ').any(|keyword| keyword == name)
}

pub(super) fn accept(rule: &RuleName, flow: &Flow) -> Words {
    let RuleName { family, table, chain, .. } = rule;
    let (protocol, (end, port)) = (flow.protocol, (flow.port_field(), flow.port));
    let ip = if flow.is_ipv6 { "ip6" } else { "ip" };
    let addresses = [("saddr", flow.source), ("daddr", Some(flow.destination))];
    let addresses = addresses.into_iter().filter_map(|(field, address)| Some((field, address?)));
    if is_identifier(table) && is_identifier(chain) {
        let addresses =
            addresses.map(|(field, address)| words!("{} {} {}", ip, field, address.word()));
        return words!(
            "nft insert rule {} {} {} {} {} {} {} {} accept",
            family.name(),
            table,
            chain,
            addresses.collect::<Words>(),
            protocol,
            end,
            flow.port_word(),
            if flow.is_tcp_reply() { words!("tcp flags ack") } else { Words::default() }
        );
    }
    let condition = |protocol, field, op, value| {
        let left = json!({"payload": {"protocol": protocol, "field": field}});
        json!({"match": {"op": op, "left": left, "right": value}})
    };
    let statements: Vec<_> = addresses
        .map(|(field, address)| condition(ip, field, "==", json!(address.name())))
        .chain([condition(protocol, end, "==", json!(port))])
        .chain(flow.is_tcp_reply().then(|| condition("tcp", "flags", "in", json!("ack"))))
        .chain([json!({"accept": null})])
        .collect();
    insert_by_json(rule, &statements).with_blank_if(flow.has_blank())
}

pub(super) fn accept_replies(rule: &RuleName) -> Words {
    let RuleName { family, table, chain, .. } = rule;
    if is_identifier(table) && is_identifier(chain) {
        let family = family.name();
        return words!(
            "nft insert rule {} {} {} ct state established,related accept",
            family,
            table,
            chain
        );
    }
    let (state, states) = (json!({"ct": {"key": "state"}}), json!(["established", "related"]));
    let condition = json!({"match": {"op": "in", "left": state, "right": states}});
    insert_by_json(rule, &[condition, json!({"accept": null})])
}

fn insert_by_json(RuleName { family, table, chain, .. }: &RuleName, statements: &[Value]) -> Words {
    let rule = json!({"family": family.name(), "table": table, "chain": chain, "expr": statements});
    words!("nft -j {}", json!({"nftables": [{"insert": {"rule": rule}}]}))
}
