//! Which packets of a capture were read, from which tunnels, and which were not.

use std::collections::BTreeMap;
use std::io;

use netdoc_core::evidence::capture::NotExamined;
use netdoc_core::util::units::show;
use netdoc_probe::pcap::Packets;
use schemars::JsonSchema;
use serde::Serialize;

use crate::input::capture::view_not_examined;
use crate::render::{Output, Tone};

/// Most networks have a few packets of some vendor's own protocol.
const NOTABLE_ONE_IN: u64 = 100;
const KINDS_SHOWN: usize = 8;

#[derive(Serialize, JsonSchema)]
pub(super) struct Coverage<'a> {
    /// How many of the packets were read as UDP.
    udp_packets: u64,
    /// How many of the packets are ICMP or ICMPv6 errors about TCP or UDP.
    icmp_error_packets: u64,
    /// How many packets were read from inside each kind of tunnel, such as `VXLAN`. A packet in
    /// several tunnels counts for the innermost.
    tunnel_packets: &'a BTreeMap<&'static str, u64>,
    /// The packets that were not analysed, with the most frequent kind first.
    skipped_packets: Vec<Skipped<'a>>,
    /// The parts of the capture about which the report says nothing: the rest of a damaged file, and
    /// the packets that may hide traffic, if they are 1% of all or more.
    pub(super) not_examined: Vec<NotExamined>,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "SkippedPackets")]
struct Skipped<'a> {
    /// Their protocol, or what is wrong with them. The wording may change between releases.
    kind: &'a str,
    /// How many there are.
    packets: u64,
    /// True if they may carry TCP or UDP that netdoc cannot see. The datagrams of such a tunnel over
    /// UDP are still listed in `udp_flows`.
    may_hide_traffic: bool,
}

impl<'a> Coverage<'a> {
    pub(super) fn new(packets: &'a Packets) -> Self {
        let skipped = packets.skipped.iter().map(|it| Skipped {
            kind: &it.kind,
            packets: it.packets,
            may_hide_traffic: it.may_hide_traffic,
        });
        let skipped_packets: Vec<_> = skipped.collect();
        let hiding: Vec<_> = skipped_packets.iter().filter(|it| it.may_hide_traffic).collect();
        let hidden: u64 = hiding.iter().map(|it| it.packets).sum();
        let unread = (hidden > 0 && hidden * NOTABLE_ONE_IN >= packets.all).then(|| {
            let part =
                format!("{} of {}", show::count(hidden), show::plural(packets.all, "packet"));
            NotExamined::new(part, counts(hiding.iter().map(|it| (it.kind, it.packets))))
        });
        let rest = (!packets.is_complete).then(|| {
            NotExamined::new(
                format!("what follows packet {}", packets.all),
                "the capture ends early",
            )
        });
        Self {
            udp_packets: packets.udp,
            icmp_error_packets: packets.icmp_errors,
            tunnel_packets: &packets.tunnels,
            skipped_packets,
            not_examined: unread.into_iter().chain(rest).collect(),
        }
    }

    /// Comes before any verdict.
    pub(super) fn view_gaps(&self, out: &mut Output) -> io::Result<()> {
        view_not_examined(&self.not_examined, out)
    }

    pub(super) fn view_counts(&self, out: &mut Output) -> io::Result<()> {
        let tunnels = counts(self.tunnel_packets.iter().map(|(kind, packets)| (*kind, *packets)));
        let skipped = counts(self.skipped_packets.iter().map(|it| (it.kind, it.packets)));
        [("Packets read from inside tunnels", tunnels), ("Packets not analysed", skipped)]
            .iter()
            .filter(|(_, counts)| !counts.is_empty())
            .try_for_each(|(label, counts)| out.prose(Tone::Faint, &format!("{label}: {counts}.")))
    }
}

/// `12 with ARP, 3 with LLDP`
fn counts<'a>(mut kinds: impl Iterator<Item = (&'a str, u64)>) -> String {
    let named = kinds.by_ref().take(KINDS_SHOWN);
    let mut parts: Vec<_> =
        named.map(|(kind, packets)| format!("{} with {kind}", show::count(packets))).collect();
    let rest: u64 = kinds.map(|(_, packets)| packets).sum();
    parts.extend((rest > 0).then(|| format!("{} of other kinds", show::count(rest))));
    parts.join(", ")
}
