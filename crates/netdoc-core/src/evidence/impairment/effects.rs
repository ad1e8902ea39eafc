//! What is done to packets.

use std::time::Duration;

use schemars::JsonSchema;
use serde::Serialize;

use crate::util::units::{Percent, show};

/// At 1,500 bytes each, 300 MB.
const LONGEST_QUEUE: f64 = 200_000.0;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Distribution {
    /// The jitter is the most that the delay varies either way.
    #[default]
    Uniform,
    /// The jitter is the standard deviation, and four of them the most.
    Normal,
}

/// A value of zero turns that effect off.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Effects {
    pub delay: Duration,
    pub jitter: Duration,
    pub distribution: Distribution,
    pub loss: Percent,
    /// How many packets are lost in a row, on average.
    pub burst_packets: f64,
    /// Another tool set a model of loss, whose share `loss` does not give.
    pub loss_model: bool,
    pub duplicate: Percent,
    pub corrupt: Percent,
    pub reorder: Percent,
    pub rate_bytes_per_s: u64,
    /// Zero means that netdoc calculates the limit.
    pub limit_packets: u32,
}

impl Effects {
    pub fn longest_delay(&self) -> Duration {
        let spread = if self.distribution == Distribution::Normal { 4 } else { 1 };
        self.delay.saturating_add(self.jitter.saturating_mul(spread))
    }

    /// Delayed packets wait in the queue, so tc's default limit of 1,000 packets turns delay into
    /// loss. Without a rate, the limit is twice the full-size packets that 1 Gbit/s keeps in
    /// flight. With a rate, it is the 64-byte packets that this rate keeps in flight.
    #[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "clamped first")]
    pub fn queue_limit(&self) -> u32 {
        let (packets_per_s, least) = match self.rate_bytes_per_s {
            _ if self.limit_packets > 0 => return self.limit_packets,
            0 => (2.0 * 1e9 / 8.0 / 1500.0, 10_000.0),
            rate => (rate as f64 / 64.0, 1000.0),
        };
        (packets_per_s * self.longest_delay().as_secs_f64()).round().clamp(least, LONGEST_QUEUE)
            as u32
    }

    /// For loss in bursts: each packet's chance to start one, and to end one (Gilbert's model).
    pub fn burst_chances(&self) -> Option<(f64, f64)> {
        let (loss, ending) = (self.loss.fraction(), self.burst_packets.recip());
        (self.burst_packets > 1.0 && loss > 0.0 && loss < 1.0)
            .then(|| (loss * ending / (1.0 - loss), ending))
    }

    /// `2ms delay and 1% loss`
    pub fn describe(&self) -> String {
        let time = |time: Duration, name| {
            (!time.is_zero()).then(|| format!("{} {name}", show::duration(time)))
        };
        let share =
            |share: Percent, name: &str| (!share.is_zero()).then(|| format!("{share} {name}"));
        let bursts = self
            .burst_chances()
            .map(|_| format!(" in bursts of {}", show::number(self.burst_packets)));
        let parts = [
            time(self.delay, "delay"),
            time(
                self.jitter,
                if self.distribution == Distribution::Normal { "normal jitter" } else { "jitter" },
            ),
            share(self.loss, &format!("loss{}", bursts.unwrap_or_default())),
            self.loss_model.then(|| "bursty loss".into()),
            share(self.duplicate, "duplication"),
            share(self.corrupt, "corruption"),
            share(self.reorder, "reordering"),
            (self.rate_bytes_per_s > 0)
                .then(|| format!("a rate of {}", show::bandwidth(self.rate_bytes_per_s))),
            (self.limit_packets > 0)
                .then(|| format!("a queue of {}", show::plural(self.limit_packets, "packet"))),
        ];
        let parts: Vec<String> = parts.into_iter().flatten().collect();
        if parts.is_empty() { "no delay or loss".into() } else { show::list(&parts) }
    }
}
