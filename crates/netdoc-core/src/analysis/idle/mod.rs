//! How long a connection may stay idle, from trials of different lengths.

mod words;

use std::time::Duration;

use crate::evidence::idle::{IdleTrials, Outcome, Repeat, Trial};

/// The idle times of a run of 20 minutes. Most are just under a common timeout, so that the time
/// that survives is close to that timeout.
const LADDER_S: [u64; 12] = [10, 25, 50, 110, 170, 230, 290, 340, 480, 590, 890, 1200];
/// The kernel refuses a larger `TCP_KEEPIDLE`.
const MOST_KEEPALIVE_S: u64 = 32_767;

/// Up to a dozen different times in whole seconds. The last one is `longest`.
pub fn idle_times(longest: Duration) -> Vec<Duration> {
    let (longest_s, top_s) = (longest.as_secs(), LADDER_S[LADDER_S.len() - 1]);
    let scaled = |(least, step): (u64, u64)| {
        Duration::from_secs((step.saturating_mul(longest_s) / top_s).max(least).min(longest_s))
    };
    let mut times: Vec<Duration> = (1..).zip(LADDER_S).map(scaled).collect();
    times.dedup();
    times
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum EndedBy {
    Path,
    Server,
}

#[derive(Debug, Clone, Copy)]
pub struct IdleLimit<'a> {
    measured: &'a IdleTrials,
    /// The longest idle time that a connection survived.
    pub survived: Option<Duration>,
    /// The shortest idle time that a connection did not survive, and how it ended.
    lost: Option<(Duration, Outcome)>,
}

impl<'a> IdleLimit<'a> {
    pub fn of(measured: &'a IdleTrials) -> Self {
        let is_no_timeout = matches!(measured.repeat, Some(Repeat::NotAccepted | Repeat::Differed));
        let loss = |trial: &Trial| match trial.outcome {
            Outcome::Closed { .. } if is_no_timeout => None,
            Outcome::Silent | Outcome::ResetAtProbe | Outcome::Closed { .. } => {
                Some((trial.idle?, trial.outcome))
            }
            _ => None,
        };
        Self {
            measured,
            survived: survivals(measured).max(),
            lost: measured.trials.iter().filter_map(loss).min_by_key(|(idle, _)| *idle),
        }
    }

    pub fn lost(&self) -> Option<Duration> {
        self.lost.map(|(idle, _)| idle)
    }

    pub fn ended_by(&self) -> Option<EndedBy> {
        self.lost.map(|(_, outcome)| match outcome {
            Outcome::Closed { .. } => EndedBy::Server,
            _ => EndedBy::Path,
        })
    }

    /// The longest survival that is not longer than a loss.
    fn safe(&self) -> Option<Duration> {
        survivals(self.measured).filter(|&idle| self.lost().is_none_or(|lost| idle <= lost)).max()
    }

    /// A value for both `TCP_KEEPIDLE` and `TCP_KEEPINTVL`. It is half of what survived, so that one
    /// probe may be lost. None if keepalive is not known to help.
    pub fn keepalive(&self) -> Option<Duration> {
        let half = |safe: Duration| (safe.as_secs() / 2).clamp(1, MOST_KEEPALIVE_S);
        // The control connection survived with a probe each second.
        let wanted = Duration::from_secs(self.safe().map_or(1, half));
        (self.ended_by() == Some(EndedBy::Path)).then_some(wanted)
    }

    /// Why no limit was found although connections failed, or why nothing was measured at all.
    pub fn failure(&self) -> Option<Failure> {
        let any = |test: fn(Outcome) -> bool| self.trials().any(|trial| test(trial.outcome));
        if self.lost.is_some() {
            None
        } else if any(|it| matches!(it, Outcome::Closed { .. } | Outcome::Unconfirmed)) {
            Some(Failure::NotFromIdleness)
        } else if self.survived.is_some() {
            None
        } else if any(|it| it == Outcome::NeverIdle) {
            Some(Failure::NeverIdle)
        } else if any(|it| it == Outcome::Untested) {
            Some(Failure::Interrupted)
        } else {
            Some(Failure::NotAccepted)
        }
    }

    fn trials(&self) -> impl Iterator<Item = &'a Trial> + use<'a> {
        self.measured.trials.iter()
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Failure {
    /// Connections failed, and nothing shows that their idle time was the cause.
    NotFromIdleness,
    NeverIdle,
    Interrupted,
    NotAccepted,
}

impl Failure {
    pub fn name(self) -> &'static str {
        match self {
            Self::NotFromIdleness => "inconclusive",
            Self::NeverIdle => "never-idle",
            Self::Interrupted => "interrupted",
            Self::NotAccepted => "not-accepted",
        }
    }
}

fn survivals(measured: &IdleTrials) -> impl Iterator<Item = Duration> {
    let survived = measured.trials.iter().filter(|trial| trial.outcome == Outcome::Survived);
    survived.filter_map(|trial| trial.idle)
}

#[cfg(test)]
mod tests;
