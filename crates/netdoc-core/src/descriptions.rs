//! Every kind of finding, whichever part of netdoc makes it.

use crate::analysis::limits;
use crate::analysis::pcap;
use crate::evidence::dns;
use crate::finding::Description;
use crate::rules::{RULES, Rule};

/// Each with the commands that show it.
pub fn descriptions() -> impl Iterator<Item = (Description, Vec<&'static str>)> {
    let of_rule = |&Rule { id, cause, fires_when, remedy, topics, .. }: &Rule| {
        let mut commands = vec!["doctor"];
        commands.extend(topics.iter().map(|topic| topic.command()));
        commands.extend((id == "pmtu-blackhole").then_some("mtu"));
        commands.extend(pcap::SHARED_IDS.contains(&id).then_some("pcap"));
        (Description { id, cause, fires_when, remedy }, commands)
    };
    RULES
        .iter()
        .map(of_rule)
        .chain(dns::DESCRIPTIONS.map(|description| (description, vec!["dns"])))
        .chain(limits::DESCRIPTIONS.map(|description| (description, vec!["limits"])))
        .chain(pcap::DESCRIPTIONS.map(|description| (description, vec!["pcap"])))
}
