//! The tbf qdisc above each netem qdisc. It limits no rate, and only splits offloaded buffers.
//!
//! netem treats a GSO or GRO buffer as one packet. tbf splits a buffer that is larger than its
//! burst (`tbf_enqueue` in the kernel's `sch_tbf.c`), and drops a single packet that is larger.
//! It is there even if nothing needs splitting, since adding it later would empty netem's queue.

use netdoc_core::evidence::device::Qdisc;
use netdoc_core::evidence::impairment::Effects;
use netdoc_linux::netlink::Attributes;

/// An interface with a smaller MTU often receives packets of this size all the same.
const ETHERNET_MTU: u32 = 1500;
const LARGEST_PACKET: u32 = 1 << 16;
/// Room for the link's header and VLAN tags.
const HEADER_BYTES: u32 = 64;
/// The kernel reports the burst as a time, which is zero at this rate. So the burst is read back
/// from the limit, which has no effect once netem is the queue.
const BURSTS_IN_LIMIT: u32 = 1000;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Burst(u32);

impl Burst {
    /// More than any buffer, also with BIG TCP.
    const SPLITS_NOTHING: Self = Self(1 << 20);

    /// Splitting costs CPU time, so it is done only for effects that tell one packet from the next.
    pub(crate) fn needed(effects: &Effects, mtu: u32) -> Self {
        let is_some_lost = !effects.loss.is_zero() && effects.loss.fraction() < 1.0;
        let shares = [effects.duplicate, effects.corrupt, effects.reorder];
        let splits = is_some_lost
            || shares.iter().any(|share| !share.is_zero())
            || !effects.jitter.is_zero()
            || effects.limit_packets > 0;
        if splits { Self::of_one_packet(mtu) } else { Self::SPLITS_NOTHING }
    }

    pub(crate) fn of_one_packet(mtu: u32) -> Self {
        Self(mtu.clamp(ETHERNET_MTU, LARGEST_PACKET) + HEADER_BYTES)
    }

    pub(crate) fn of(tbf: &Qdisc) -> Option<Self> {
        tbf.bucket.map(|(_, limit)| Self(limit / BURSTS_IN_LIMIT))
    }

    pub(crate) fn splits(self) -> bool {
        self != Self::SPLITS_NOTHING
    }

    fn limit(self) -> u32 {
        self.0 * BURSTS_IN_LIMIT
    }

    /// tbf's `TCA_OPTIONS` (`linux/pkt_sched.h`).
    pub(super) fn encode(self) -> Vec<u8> {
        const PARAMETERS: u16 = 1;
        const RATE64: u16 = 4;
        const BURST: u16 = 6;
        const ETHERNET: u8 = 1;
        // `tc_tbf_qopt`: the rate, the peak rate, and then the limit.
        let mut parameters = [0; 36];
        parameters[1] = ETHERNET;
        parameters[8..12].copy_from_slice(&u32::MAX.to_ne_bytes());
        parameters[24..28].copy_from_slice(&self.limit().to_ne_bytes());
        Attributes::default()
            .bytes(PARAMETERS, &parameters)
            .bytes(RATE64, &Qdisc::ENDLESS_BYTES_PER_S.to_ne_bytes())
            .bytes(BURST, &self.0.to_ne_bytes())
            .into_bytes()
    }

    /// The same options in tc's syntax.
    pub(super) fn words(self) -> String {
        let terabits = Qdisc::ENDLESS_BYTES_PER_S * 8 / 1_000_000_000_000;
        format!("tbf rate {terabits}tbit burst {} limit {}", self.0, self.limit())
    }
}
