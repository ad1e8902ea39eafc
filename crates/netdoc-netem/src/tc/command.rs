//! A step as the `tc` or `ip` command that would make it.

use std::fmt;

use netdoc_core::evidence::device::Handle;
use netdoc_core::finding::Place::Examined;
use netdoc_core::finding::{ShellCommand, Words};
use netdoc_core::{change, words};

use super::filter::Matches;
use super::{BANDS, Change, INGRESS_FILTERS, Place, Step, Then, ether_type, options};

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.parent {
            Handle::ROOT => write!(f, "root handle {}", self.handle),
            Handle::INGRESS => write!(f, "ingress"),
            parent => write!(f, "parent {parent} handle {}", self.handle),
        }
    }
}

/// For text that netdoc made of keywords and numbers alone.
fn own_words(text: &impl ToString) -> Words {
    text.to_string().split_whitespace().map(Words::from).collect()
}

impl Step {
    pub(crate) fn command(&self) -> ShellCommand {
        let dev = &self.dev.name;
        let netem = |place, effects, before| {
            words!(
                "dev {} {} {}",
                dev,
                own_words(place),
                own_words(&options::words(effects, before))
            )
        };
        let words = match &self.change {
            Change::AddNetem(place, effects) => {
                words!("tc qdisc add {}", netem(place, effects, effects))
            }
            Change::AlterNetem { place, before, effects } => {
                words!("tc qdisc change {}", netem(place, effects, before))
            }
            Change::AddSplitter(place, burst) => words!(
                "tc qdisc add dev {} {} {}",
                dev,
                own_words(place),
                own_words(&burst.words())
            ),
            Change::AlterSplitter(place, burst) => words!(
                "tc qdisc change dev {} {} {}",
                dev,
                own_words(place),
                own_words(&burst.words())
            ),
            Change::AddPrio(handle) => {
                let priomap = own_words(&"0 ".repeat(16));
                words!(
                    "tc qdisc add dev {} root handle {} prio bands {} priomap {}",
                    dev,
                    handle,
                    BANDS,
                    priomap
                )
            }
            Change::AddIngress => words!("tc qdisc add dev {} ingress", dev),
            Change::DeleteQdisc(place) => words!("tc qdisc del dev {} {}", dev, own_words(place)),
            Change::AddFilter { parent, priority, selector, then } => {
                let matches = own_words(&Matches::of(*selector, *parent == INGRESS_FILTERS).words);
                let then = match then {
                    Then::ArriveOn(link) => {
                        words!("action mirred ingress redirect dev {}", &link.name)
                    }
                    Then::Class(class) => words!("flowid {}", class),
                    Then::Redirect(ifb) => {
                        words!("action mirred egress redirect dev {}", &ifb.name)
                    }
                };
                let at = words!(
                    "parent {} protocol {} prio {}",
                    parent,
                    ether_type(*selector).0,
                    priority
                );
                words!("tc filter add dev {} {} u32 {} {}", dev, at, matches, then)
            }
            Change::DeleteFilters { parent, priority } => {
                words!("tc filter del dev {} parent {} prio {}", dev, parent, priority)
            }
            Change::AddIfb => words!("ip link add name {} type ifb", dev),
            Change::NoIpv6Address => words!("ip link set dev {} addrgenmode none", dev),
            Change::AddClsact => words!("tc qdisc add dev {} clsact", dev),
            Change::SetMtu(mtu) => words!("ip link set dev {} mtu {}", dev, mtu),
            Change::SetQueueLength(packets) => {
                words!("ip link set dev {} txqueuelen {}", dev, packets)
            }
            Change::SetUp => words!("ip link set dev {} up", dev),
            Change::DeleteLink => words!("ip link del dev {}", dev),
        };
        change!(Examined, "{}", words)
    }
}
