//! A step as the `tc` or `ip` command that would make it.

use std::fmt;

use netdoc_core::evidence::device::Handle;
use netdoc_core::util::text::shell_word;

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

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let dev = shell_word(&self.dev.name);
        match &self.change {
            Change::AddNetem(place, effects) => {
                write!(f, "tc qdisc add dev {dev} {place} {}", options::words(effects, effects))
            }
            Change::AlterNetem { place, before, effects } => {
                write!(f, "tc qdisc change dev {dev} {place} {}", options::words(effects, before))
            }
            Change::AddPrio(handle) => write!(
                f,
                "tc qdisc add dev {dev} root handle {handle} prio bands {BANDS} priomap{}",
                " 0".repeat(16)
            ),
            Change::AddIngress => write!(f, "tc qdisc add dev {dev} ingress"),
            Change::DeleteQdisc(place) => write!(f, "tc qdisc del dev {dev} {place}"),
            Change::AddFilter { parent, priority, selector, then } => {
                let (protocol, matches) = (
                    ether_type(*selector).0,
                    Matches::of(*selector, *parent == INGRESS_FILTERS).words,
                );
                write!(
                    f,
                    "tc filter add dev {dev} parent {parent} protocol {protocol} prio {priority} \
                     u32{matches} "
                )?;
                match then {
                    Then::ArriveOn(link) => {
                        write!(f, "action mirred ingress redirect dev {}", shell_word(&link.name))
                    }
                    Then::Class(class) => write!(f, "flowid {class}"),
                    Then::Redirect(ifb) => {
                        write!(f, "action mirred egress redirect dev {}", ifb.name)
                    }
                }
            }
            Change::DeleteFilters { parent, priority } => {
                write!(f, "tc filter del dev {dev} parent {parent} prio {priority}")
            }
            Change::AddIfb => write!(f, "ip link add name {dev} type ifb"),
            Change::NoIpv6Address => write!(f, "ip link set dev {dev} addrgenmode none"),
            Change::AddClsact => write!(f, "tc qdisc add dev {dev} clsact"),
            Change::SetMtu(mtu) => write!(f, "ip link set dev {dev} mtu {mtu}"),
            Change::SetQueueLength(packets) => {
                write!(f, "ip link set dev {dev} txqueuelen {packets}")
            }
            Change::SetUp => write!(f, "ip link set dev {dev} up"),
            Change::DeleteLink => write!(f, "ip link del dev {dev}"),
        }
    }
}
