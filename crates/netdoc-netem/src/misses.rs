//! Warns when an aim may miss the packets that it names.

use netdoc_core::evidence::device::Link;
use netdoc_core::evidence::impairment::{Aim, Impairment};
use netdoc_linux::{link_stack, routes};

use crate::carriers::{self, Form};
use crate::spec::Spec;

/// Two different lists of ports are assumed to select different packets.
fn may_overlap(one: &Aim, other: &Aim) -> bool {
    let nested =
        one.peers.iter().any(|a| other.peers.iter().any(|b| a.contains(b) || b.contains(a)));
    (nested || one.peers.is_empty() || other.peers.is_empty())
        && one.protocol.zip(other.protocol).is_none_or(|(a, b)| a == b)
        && (one.ports.is_none() || other.ports.is_none() || one.ports == other.ports)
}

pub(crate) fn shared_with(link: &Link, spec: &Spec, others: &[Impairment]) -> Option<String> {
    let other = others.iter().find(|other| {
        other.managed
            && other.dev == link.name
            && other.direction.overlaps(spec.direction)
            && other.aim.as_ref().is_some_and(|aim| may_overlap(aim, &spec.aim))
    })?;
    Some(format!(
        "{} already covers {}. A packet that matches both impairments gets only the effects of the \
         one with the lower ID.",
        other.id,
        other.traffic()
    ))
}

pub(crate) fn routed_elsewhere(link: &Link, spec: &Spec) -> Option<String> {
    let stack = link_stack::links().ok()?;
    let mut hosts = spec.aim.peers.iter().filter(|peer| peer.prefix_len() == peer.max_prefix_len());
    hosts.find_map(|peer| {
        let route = routes::toward((peer.addr(), 0).into(), None, None).ok()?;
        let next_hop = route.gateway.unwrap_or(peer.addr());
        if carriers::form_on(&stack, link.index, route.link_index, next_hop) == Some(Form::Plain) {
            return None;
        }
        let other = stack
            .iter()
            .find(|other| other.index == route.link_index && other.index != link.index)?;
        Some(format!(
            "The route to {} is through {}, so its packets may never pass through {}. Use --dev to \
             choose the interface.",
            peer.addr(),
            other.name,
            link.name
        ))
    })
}
