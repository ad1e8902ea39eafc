//! The settings of an impairment, and how a command's flags change them.

use std::time::Duration;

use ipnet::IpNet;
use netdoc_core::evidence::impairment::{Aim, Direction, Distribution, Effects, Protocol};
use netdoc_core::store::{Stored, netem_state as stored};
use netdoc_core::util::units::{Percent, PortSet, show};
use serde::{Deserialize, Serialize};

use crate::cycle::{self, Cycle};
use crate::lease::Lease;
use crate::{Error, Result, selector};

/// tc's own limit is 274 s.
const LONGEST_DELAY: Duration = Duration::from_secs(270);
/// The kernel would silently reduce a larger value to 2.147 s.
const MOST_JITTER: Duration = Duration::from_secs(2);
const MOST_SELECTORS: usize = 256;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "stored::Spec", into = "stored::Spec")]
pub(crate) struct Spec {
    pub(crate) effects: Effects,
    pub(crate) direction: Direction,
    pub(crate) aim: Aim,
    pub(crate) lease: Lease,
    pub(crate) cycle: Option<Cycle>,
    /// Tells these settings from those of any other `add` or `change`.
    pub(crate) revision: Option<u64>,
}

impl Spec {
    pub(crate) fn effects_when(&self, is_on: bool) -> Effects {
        if is_on { self.effects } else { cycle::paused(&self.effects) }
    }

    pub(crate) fn effects_now(&self) -> Effects {
        self.effects_when(self.cycle.is_none_or(|cycle| cycle.phase().is_on))
    }
}

impl From<Spec> for stored::Spec {
    fn from(Spec { effects, direction, aim, lease, cycle, revision }: Spec) -> Self {
        Self {
            effects: Stored::store(&effects),
            direction: Stored::store(&direction),
            aim: Stored::store(&aim),
            lease: stored::Lease { deadline: lease.deadline, holder: lease.holder },
            cycle: cycle.map(|Cycle { on, off, start }| stored::Cycle { on, off, start }),
            revision,
        }
    }
}

impl From<stored::Spec> for Spec {
    fn from(
        stored::Spec { effects, direction, aim, lease, cycle, revision }: stored::Spec,
    ) -> Self {
        let lease = Lease { deadline: lease.deadline, holder: lease.holder };
        let cycle = cycle.map(|stored::Cycle { on, off, start }| Cycle { on, off, start });
        Self {
            effects: effects.load(),
            direction: direction.load(),
            aim: aim.load(),
            lease,
            cycle,
            revision,
        }
    }
}

/// The values that a command names. Those it leaves out stay as they are.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Changes {
    pub delay: Option<Duration>,
    pub jitter: Option<Duration>,
    pub distribution: Option<Distribution>,
    pub loss: Option<Percent>,
    pub burst_packets: Option<f64>,
    pub duplicate: Option<Percent>,
    pub corrupt: Option<Percent>,
    pub reorder: Option<Percent>,
    pub rate_bytes_per_s: Option<u64>,
    pub limit_packets: Option<u32>,
    pub direction: Option<Direction>,
    pub peers: Vec<IpNet>,
    pub ports: Option<PortSet>,
    pub protocol: Option<Protocol>,
    /// Counted from now. Zero means no time limit.
    pub lifetime: Option<Duration>,
    pub on: Option<Duration>,
    /// Zero, without `on`, means no cycle.
    pub off: Option<Duration>,
}

impl Changes {
    pub(crate) fn applied_to(
        &self,
        Spec { effects, direction, aim, lease, cycle, .. }: Spec,
    ) -> Result<Spec> {
        let spec = Spec {
            effects: Effects {
                delay: self.delay.unwrap_or(effects.delay),
                jitter: self.jitter.unwrap_or(effects.jitter),
                distribution: self.distribution.unwrap_or(effects.distribution),
                loss: self.loss.unwrap_or(effects.loss),
                burst_packets: self.burst_packets.unwrap_or(effects.burst_packets),
                loss_model: false,
                duplicate: self.duplicate.unwrap_or(effects.duplicate),
                corrupt: self.corrupt.unwrap_or(effects.corrupt),
                reorder: self.reorder.unwrap_or(effects.reorder),
                rate_bytes_per_s: self.rate_bytes_per_s.unwrap_or(effects.rate_bytes_per_s),
                limit_packets: self.limit_packets.unwrap_or(effects.limit_packets),
            },
            direction: self.direction.unwrap_or(direction),
            aim: Aim {
                peers: if self.peers.is_empty() { aim.peers } else { self.peers.clone() },
                ports: self.ports.clone().or(aim.ports),
                protocol: self.protocol.or(aim.protocol),
            },
            lease: self.lifetime.map_or(lease.clone(), |lifetime| lease.lasting(lifetime)),
            cycle: Cycle::changed(cycle, self.on, self.off)?,
            revision: Some(fastrand::u64(..)),
        };
        self.objection(&spec).map_or(Ok(spec), |words| Err(Error::Usage(words)))
    }

    /// The error for a setting that would otherwise be silently ignored or changed.
    fn objection(&self, Spec { effects, aim, .. }: &Spec) -> Option<String> {
        let shortest_burst = effects.loss.fraction() / (1.0 - effects.loss.fraction());
        let objections = [
            (
                effects.delay > LONGEST_DELAY,
                format!("--delay can be at most {}", show::duration(LONGEST_DELAY)),
            ),
            (
                effects.jitter > MOST_JITTER,
                format!("--jitter can be at most {}", show::duration(MOST_JITTER)),
            ),
            (
                !effects.reorder.is_zero() && effects.delay.is_zero(),
                "--reorder lets some packets skip the delay, so it needs a --delay. Give one, or \
                 --reorder 0"
                    .into(),
            ),
            (
                self.burst_packets > Some(1.0) && effects.loss.is_zero(),
                "--burst groups the lost packets into bursts, so it needs --loss".into(),
            ),
            (
                self.distribution == Some(Distribution::Normal) && effects.jitter.is_zero(),
                "--distribution applies to the jitter, so it needs --jitter".into(),
            ),
            (
                effects.burst_chances().is_some_and(|(starting, _)| starting > 1.0),
                format!(
                    "{} loss needs bursts of at least {} packets",
                    effects.loss,
                    shortest_burst.ceil()
                ),
            ),
            (
                aim.ports.is_some() && aim.protocol == Some(Protocol::Icmp),
                "ICMP has no ports. Leave out --port or --proto".into(),
            ),
            (
                selector::all(aim).nth(MOST_SELECTORS).is_some(),
                format!(
                    "these peers and ports need more than {MOST_SELECTORS} filters. Use fewer, or \
                     add --proto"
                ),
            ),
        ];
        objections.into_iter().find(|(applies, _)| *applies).map(|(_, words)| words)
    }
}
