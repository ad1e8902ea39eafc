//! netem's `TCA_OPTIONS`: `tc_netem_qopt`, then attributes (`linux/pkt_sched.h`).

use std::time::Duration;

use netdoc_core::evidence::impairment::{Distribution, Effects};
use netdoc_core::util::units::Percent;
use netdoc_linux::netlink::{Attributes, Field, attribute};

use crate::normal;

const HEADER_BYTES: usize = 24;
const DELAY_TABLE: u16 = 2;
const REORDER: u16 = 3;
const CORRUPT: u16 = 4;
const LOSS_MODEL: u16 = 5;
const GILBERT_ELLIOTT: u16 = 2;
const RATE: u16 = 6;
const RATE64: u16 = 8;
const LATENCY64: u16 = 10;
const JITTER64: u16 = 11;
/// The unit of the times in the header, although the kernel's comment says microseconds.
const TICK_NS: u64 = 64;

/// Zeros are sent explicitly, because the kernel keeps any value that a change omits.
/// Only the jitter's table cannot be cleared.
pub(crate) fn encode(effects: &Effects) -> Vec<u8> {
    let [delay_ns, jitter_ns] = [effects.delay, effects.jitter]
        .map(|time| u64::try_from(time.as_nanos()).unwrap_or(u64::MAX));
    let ticks = |nanoseconds| u32::try_from(nanoseconds / TICK_NS).unwrap_or(u32::MAX);
    let words =
        |words: &[u32]| words.iter().flat_map(|word| word.to_ne_bytes()).collect::<Vec<u8>>();
    let chance = |share: Percent| probability(share.fraction());
    let (bursts, rate) = (effects.burst_chances(), effects.rate_bytes_per_s);
    let header = [
        ticks(delay_ns),
        effects.queue_limit(),
        if bursts.is_some() { 0 } else { chance(effects.loss) },
        // The gap: with none, nothing is reordered.
        (!effects.reorder.is_zero()).into(),
        chance(effects.duplicate),
        ticks(jitter_ns),
    ];
    let mut options = Attributes::after(&words(&header))
        .bytes(REORDER, &words(&[chance(effects.reorder), 0]))
        .bytes(CORRUPT, &words(&[chance(effects.corrupt), 0]))
        .bytes(RATE, &words(&[rate.try_into().unwrap_or(u32::MAX), 0, 0, 0]))
        .bytes(RATE64, &rate.to_ne_bytes())
        .bytes(LATENCY64, &delay_ns.to_ne_bytes())
        .bytes(JITTER64, &jitter_ns.to_ne_bytes());
    if let Some((starting, ending)) = bursts {
        let model = words(&[probability(starting), probability(ending), 0, 0]);
        options = options.nested(LOSS_MODEL, &Attributes::default().bytes(GILBERT_ELLIOTT, &model));
    }
    if has_table(effects) {
        options = options.bytes(
            DELAY_TABLE,
            &normal::TABLE.iter().flat_map(|entry| entry.to_ne_bytes()).collect::<Vec<u8>>(),
        );
    }
    options.into_bytes()
}

pub(crate) fn has_table(effects: &Effects) -> bool {
    effects.distribution == Distribution::Normal && !effects.jitter.is_zero()
}

/// The same options in tc's syntax. For a change, `before` says which values need a zero.
pub(crate) fn words(effects: &Effects, before: &Effects) -> String {
    let time = |time: Duration| format!("{}ms", time.as_nanos() as f64 / 1e6);
    let share = |name, pick: fn(&Effects) -> Percent| {
        (!pick(effects).is_zero() || !pick(before).is_zero())
            .then(|| format!("{name} {}", pick(effects)))
    };
    let is_delayed = !effects.longest_delay().is_zero();
    let bursts = effects.burst_chances().map(|(starting, ending)| {
        format!("loss gemodel {:.7}% {:.7}%", starting * 100.0, ending * 100.0)
    });
    let parts = [
        Some(format!("netem limit {}", effects.queue_limit())),
        is_delayed.then(|| format!("delay {}", time(effects.delay))),
        (!effects.jitter.is_zero()).then(|| time(effects.jitter)),
        has_table(effects).then(|| "distribution normal".into()),
        bursts.or_else(|| share("loss", |effects| effects.loss)),
        share("duplicate", |effects| effects.duplicate),
        share("corrupt", |effects| effects.corrupt),
        share("reorder", |effects| effects.reorder),
        (effects.rate_bytes_per_s + before.rate_bytes_per_s > 0)
            .then(|| format!("rate {}bit", effects.rate_bytes_per_s * 8)),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(" ")
}

/// The effects and the queue's limit.
pub fn decode(options: &[u8]) -> (Effects, u32) {
    let header = |index: usize| u32::at(options, index * 4).unwrap_or(0);
    let find = |kind| attribute(options.get(HEADER_BYTES..)?, kind);
    let narrow = |kind| find(kind).and_then(|value| u32::at(value, 0)).unwrap_or(0);
    let wide = |kind| find(kind).and_then(|value| u64::at(value, 0));
    let time = |kind, index| {
        Duration::from_nanos(wide(kind).unwrap_or(u64::from(header(index)) * TICK_NS))
    };
    let model = find(LOSS_MODEL).filter(|model| !model.is_empty());
    let bursts = model.and_then(|model| {
        let chances = attribute(model, GILBERT_ELLIOTT)?;
        // Gilbert's simple model loses every packet of a burst and no other.
        let [starting, ending, 0, 0] =
            [0, 4, 8, 12].map(|offset| u32::at(chances, offset).unwrap_or(1))
        else {
            return None;
        };
        (ending > 0)
            .then(|| [starting, ending].map(|chance| f64::from(chance) / f64::from(u32::MAX)))
    });
    let rounded = |value: f64| (value * 1e4).round() / 1e4;
    let effects = Effects {
        delay: time(LATENCY64, 0),
        jitter: time(JITTER64, 5),
        loss: bursts.map_or(percent(header(2)), |[starting, ending]| {
            Percent::new(rounded(100.0 * starting / (starting + ending)))
        }),
        burst_packets: bursts.map_or(0.0, |[_, ending]| rounded(ending.recip())),
        loss_model: model.is_some() && bursts.is_none(),
        duplicate: percent(header(4)),
        corrupt: percent(narrow(CORRUPT)),
        reorder: percent(narrow(REORDER)),
        rate_bytes_per_s: wide(RATE64).unwrap_or(narrow(RATE).into()),
        ..Effects::default()
    };
    (effects, header(1))
}

#[expect(
    clippy::cast_possible_truncation,
    clippy::cast_sign_loss,
    reason = "a fraction of u32::MAX"
)]
fn probability(fraction: f64) -> u32 {
    (fraction * f64::from(u32::MAX)).round() as u32
}

/// Drops the digits that 32 bits cannot hold, so that 1% reads back as 1%.
fn percent(probability: u32) -> Percent {
    Percent::new((f64::from(probability) / f64::from(u32::MAX) * 1e9).round() / 1e7)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn effects_read_back_as_they_were_given() {
        for (delay_us, loss) in [(2_000, 0.0), (1, 1.0), (600_000_000, 0.001), (0, 100.0)] {
            let effects = Effects {
                delay: Duration::from_micros(delay_us),
                loss: Percent::new(loss),
                ..Effects::default()
            };
            assert_eq!(decode(&encode(&effects)), (effects, effects.queue_limit()));
        }
        let all = Effects {
            jitter: Duration::from_micros(250),
            loss: Percent::new(2.5),
            burst_packets: 3.0,
            duplicate: Percent::new(1.0),
            corrupt: Percent::new(0.1),
            reorder: Percent::new(25.0),
            rate_bytes_per_s: 5_000_000_000,
            ..Effects::default()
        };
        assert_eq!(decode(&encode(&all)).0, all);
    }
}
