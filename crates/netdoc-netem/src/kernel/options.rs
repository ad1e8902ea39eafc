//! netem's `TCA_OPTIONS`: `tc_netem_qopt`, then attributes (`linux/pkt_sched.h`).

use std::time::Duration;

use netdoc_core::impairment::Effects;
use netdoc_core::units::Percent;
use netdoc_linux::netlink::{Attributes, Field, attribute};

const HEADER_BYTES: usize = 24;
const REORDER: u16 = 3;
const CORRUPT: u16 = 4;
const LOSS_MODEL: u16 = 5;
const RATE: u16 = 6;
const RATE64: u16 = 8;
const LATENCY64: u16 = 10;
const JITTER64: u16 = 11;
/// The header's times are in these, although its comment says microseconds.
const TICK_NS: u64 = 64;

pub(super) fn encode(effects: &Effects, limit: u32) -> Vec<u8> {
    let delay_ns = u64::try_from(effects.delay.as_nanos()).unwrap_or(u64::MAX);
    let ticks = u32::try_from(delay_ns / TICK_NS).unwrap_or(u32::MAX);
    let header = [ticks, limit, probability(effects.loss), 0, 0, 0].map(u32::to_ne_bytes);
    Attributes::after(header.as_flattened()).bytes(LATENCY64, &delay_ns.to_ne_bytes()).into_bytes()
}

/// The effects and the queue's limit.
pub(super) fn decode(options: &[u8]) -> (Effects, u32) {
    let header = |index: usize| u32::at(options, index * 4).unwrap_or(0);
    let find = |kind| attribute(options.get(HEADER_BYTES..)?, kind);
    let narrow = |kind| find(kind).and_then(|value| u32::at(value, 0)).unwrap_or(0);
    let wide = |kind| find(kind).and_then(|value| u64::at(value, 0));
    let time = |kind, index| {
        Duration::from_nanos(wide(kind).unwrap_or(u64::from(header(index)) * TICK_NS))
    };
    let effects = Effects {
        delay: time(LATENCY64, 0),
        jitter: time(JITTER64, 5),
        loss: percent(header(2)),
        loss_model: find(LOSS_MODEL).is_some_and(|model| !model.is_empty()),
        duplicate: percent(header(4)),
        corrupt: percent(narrow(CORRUPT)),
        reorder: percent(narrow(REORDER)),
        rate_bytes_per_s: wide(RATE64).unwrap_or(narrow(RATE).into()),
    };
    (effects, header(1))
}

#[expect(
    clippy::cast_possible_truncation,
    clippy::cast_sign_loss,
    reason = "a fraction of u32::MAX"
)]
fn probability(share: Percent) -> u32 {
    (share.fraction() * f64::from(u32::MAX)).round() as u32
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
            assert_eq!(decode(&encode(&effects, 1234)), (effects, 1234));
        }
    }
}
