//! The evidence that the stored formats hold as text. That text is part of the format.

use super::Stored;
use crate::evidence::containers::{FirewallDrops, NamespaceOwner};
use crate::evidence::log::{Address, Direction, Dropped, Packet, Time};
use crate::{Lack, Missing};

/// Each type is stored as it is displayed, and read with its function.
macro_rules! as_text {
    ($($live:ty: $read:expr;)*) => {$(
        impl Stored<$live> for String {
            fn store(live: &$live) -> Self {
                live.to_string()
            }

            fn load(self) -> $live {
                $read(&self)
            }
        }
    )*};
}

as_text! {
    Missing: missing;
    Address: Address::read;
    Packet: packet;
    Time: time;
    NamespaceOwner: owner;
}

fn missing(reason: &str) -> Missing {
    let marks = ["CAP_", "needs root", "permission denied", "operation not permitted"];
    let lacks_rights = marks.iter().any(|mark| reason.contains(mark));
    Missing::of(if lacks_rights { Lack::Rights } else { Lack::Other }, reason)
}

fn time(text: &str) -> Time {
    let seconds = text.strip_suffix(" s after boot").and_then(|seconds| seconds.parse().ok());
    seconds.map_or_else(|| Time::Clock(text.into()), Time::SecondsAfterBoot)
}

fn packet(text: &str) -> Packet {
    dropped_packet(text)
        .unwrap_or_else(|| Packet { destination: Address::read(text), dropped: None })
}

/// `incoming TCP to 10.0.0.1 port 22, logged as '[UFW BLOCK]'`, whose end may be cut off.
fn dropped_packet(text: &str) -> Option<Packet> {
    let (start, prefix) = text.split_once(", logged as '")?;
    let words: Vec<&str> = start.split(' ').collect();
    let [direction, protocol, "to", destination, ref port @ ..] = words[..] else { return None };
    let dropped = Dropped {
        direction: match direction {
            "incoming" => Direction::Incoming,
            "outgoing" => Direction::Outgoing,
            _ => Direction::Forwarded,
        },
        protocol: protocol.into(),
        port: port.last().and_then(|port| port.parse().ok()),
        prefix: prefix.strip_suffix('\'').unwrap_or(prefix).into(),
    };
    Some(Packet { destination: Address::read(destination), dropped: Some(dropped) })
}

fn owner(text: &str) -> NamespaceOwner {
    let (kind, name) = text.split_once(' ').unwrap_or((text, ""));
    NamespaceOwner { kind: kind.into(), name: name.into() }
}

pub(super) fn restore_rule_for_invalid(drops: &mut FirewallDrops) {
    drops.has_rule_for_invalid =
        drops.rising.iter().any(|(rule, _)| rule.conditions.contains("state invalid"));
}
