//! Finds out whether connection tracking took dropped packets for invalid.

use netdoc_core::evidence::conntrack::forwards;
use netdoc_core::evidence::events::{Direction, Drops, Phase};
use netdoc_core::evidence::firewall::{Blocker, Packet, Ruleset, Tracking};
use netdoc_core::evidence::invalid::{Entry, Invalid};
use netdoc_core::evidence::window::{Reading, Window};

use super::events::packet_of;
use crate::conntrack;
use crate::firewall::network::Network;

/// Each one is tested against all the firewall's rules.
const MOST_FOLLOWED: usize = 10;

/// Runs after `add_rules`, which names the rules that would drop a valid packet.
pub(super) fn look_up(window: &mut Window, ruleset: &Ruleset, earlier: Option<&Ruleset>) {
    let is_rising = window.counter("ConntrackInvalid").is_ok_and(Reading::is_rising);
    if !is_rising || forwards(&window.now) != Ok(true) {
        return;
    }
    let (mut network, mut followed) = (None, 0);
    for drops in window.events.iter_mut().flat_map(|events| &mut events.drops) {
        let Some(ends) = drops.ends_if_maybe_invalid() else { continue };
        // After an error, it stays unknown.
        let Ok((entry, is_translated)) = conntrack::entry_of(ends) else { continue };
        let is_stray = drops.phase == Phase::Idle && entry != Entry::OnlySyn;
        let mut rules = Vec::new();
        if drops.direction == Direction::Forwarded && !is_stray && followed < MOST_FOLLOWED {
            followed += 1;
            rules = rules_for_invalid(drops, ruleset, network.get_or_insert_with(Network::read));
            let rise = |it: &Blocker| ruleset.rise_at(it.place, earlier?);
            if rules.first().is_some_and(|it| it.depends_on.is_none() && rise(it) == Some(0)) {
                rules.clear();
            }
            rules.retain(|it| it.depends_on.is_none() || rise(it) != Some(0));
        }
        drops.invalid = Some(Invalid { entry, is_translated, rules });
    }
}

/// Empty if a valid packet would be dropped too.
fn rules_for_invalid(drops: &Drops, ruleset: &Ruleset, network: &Network) -> Vec<Blocker> {
    let is_always_dropped = drops.rules.iter().any(|rule| rule.depends_on.is_none());
    let Some((valid, start)) = packet_of(drops, network).filter(|_| !is_always_dropped) else {
        return Vec::new();
    };
    let packet = Packet { tracking: Tracking::Invalid, ..valid };
    let mut rules = network.follow(ruleset, (&packet, &start), false).blockers;
    rules.retain(|it| {
        it.packet.source == packet.source && drops.rules.iter().all(|old| old.place != it.place)
    });
    rules
}
