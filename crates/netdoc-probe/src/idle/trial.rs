//! The state machines of an idle connection and of the control connection. Times count from the
//! start of the run.

use std::time::Duration;

use netdoc_core::evidence::idle::{Control, Outcome, Trial};

/// The shortest that the kernel allows.
pub(super) const PROBE_INTERVAL: Duration = Duration::from_secs(1);
/// Events that are closer together than this belong together, such as a last message and a FIN.
const MOMENT: Duration = Duration::from_millis(500);
/// A greeting arrives within this time.
const GREETING: Duration = Duration::from_secs(1);
/// Silence counts once the control connection got this many answers in the same time. On a lossy
/// path that takes longer, so more probes are sent.
const ANSWERS_FOR_SILENCE: u32 = 4;
/// One answer may have been on its way before the reset.
const ANSWERS_FOR_RESET: u32 = 2;
/// A trial gives up when the control connection has had no answer for this long.
const OUTAGE: Duration = Duration::from_secs(5);

#[derive(Debug, Clone, Copy)]
pub(super) enum Seen {
    Connecting,
    Open(Arrivals),
    Closed {
        by_reset: bool,
    },
    /// It could not be opened, or the kernel gave it up.
    Gone,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Arrivals {
    /// All segments, also the server's keepalive probes.
    pub(super) segments: u32,
    /// The answer to a probe resets this. The server's own probes do not.
    pub(super) since_ack: Duration,
    pub(super) has_data: bool,
}

/// Counts the answers on the connection that is never idle.
#[derive(Debug, Default)]
pub(super) struct ControlWatch {
    answers: u32,
    last_ack: Option<Duration>,
    is_closed: bool,
}

impl ControlWatch {
    pub(super) fn update(&mut self, now: Duration, seen: Seen) {
        match seen {
            Seen::Open(arrivals) => {
                let acked_at = now.saturating_sub(arrivals.since_ack);
                if acked_at > *self.last_ack.get_or_insert(acked_at) + MOMENT {
                    (self.answers, self.last_ack) = (self.answers + 1, Some(acked_at));
                }
            }
            Seen::Closed { .. } => self.is_closed = true,
            Seen::Connecting | Seen::Gone => {}
        }
    }

    fn is_down(&self, now: Duration) -> bool {
        self.is_closed || now >= self.last_ack.unwrap_or_default() + OUTAGE
    }

    pub(super) fn state(&self, now: Duration) -> Control {
        match self.answers {
            _ if self.is_closed => Control::Closed,
            0 => Control::NeverAnswered,
            _ if self.is_down(now) => Control::FellSilent,
            _ => Control::Answering,
        }
    }
}

#[derive(Debug, Clone, Copy)]
enum Stage {
    Connecting,
    Idle,
    /// `answers` is the control connection's count when the stage began.
    Probing {
        since: Duration,
        answers: u32,
    },
    Reset {
        answers: u32,
    },
    Done,
}

#[derive(Debug)]
pub(super) struct TrialWatch {
    pub(super) trial: Trial,
    /// How long the connection may stay open in all, if the server's packets restart its idle time.
    longest: Duration,
    stage: Stage,
    opened_at: Duration,
    segments: u32,
    last_packet: Duration,
    /// A server's own timeout runs from its last data, but not from a message just before its FIN.
    last_data: Duration,
    recent_data: Option<Duration>,
}

impl TrialWatch {
    pub(super) fn new(planned: Duration, longest: Duration) -> Self {
        Self {
            trial: Trial {
                planned,
                outcome: Outcome::Untested,
                idle: None,
                was_interrupted: false,
            },
            longest,
            stage: Stage::Connecting,
            opened_at: Duration::ZERO,
            segments: 0,
            last_packet: Duration::ZERO,
            last_data: Duration::ZERO,
            recent_data: None,
        }
    }

    pub(super) fn is_done(&self) -> bool {
        matches!(self.stage, Stage::Done)
    }

    /// Whether the server has kept the connection open for more than a moment.
    pub(super) fn is_accepted(&self, now: Duration) -> bool {
        !matches!(self.stage, Stage::Connecting) && now >= self.opened_at + MOMENT
    }

    /// Returns true when the probes must start.
    pub(super) fn update(&mut self, now: Duration, seen: Seen, control: &ControlWatch) -> bool {
        match (self.stage, seen) {
            (Stage::Done, _) | (_, Seen::Connecting) => {}
            (Stage::Connecting, Seen::Open(arrivals)) => {
                (self.opened_at, self.last_packet, self.last_data) = (now, now, now);
                (self.stage, self.segments) = (Stage::Idle, arrivals.segments);
            }
            (Stage::Idle, Seen::Open(arrivals)) => return self.wait(now, arrivals, control),
            (Stage::Connecting | Stage::Idle, _) if !self.is_accepted(now) => {
                self.end(Outcome::NotAccepted)
            }
            (Stage::Probing { .. }, Seen::Closed { by_reset: true }) => {
                self.stage = Stage::Reset { answers: control.answers }
            }
            (Stage::Reset { answers }, _) => {
                self.confirm(Outcome::ResetAtProbe, answers + ANSWERS_FOR_RESET, now, control)
            }
            (_, Seen::Closed { by_reset }) => {
                self.trial.idle = Some(to_tenths(now.saturating_sub(self.last_data)));
                self.end(Outcome::Closed { by_reset })
            }
            // Without an answer, the last ACK is a whole idle time older than the first probe.
            (Stage::Probing { since, .. }, Seen::Open(arrivals))
                if arrivals.since_ack < now.saturating_sub(since) + MOMENT =>
            {
                self.end(Outcome::Survived)
            }
            (Stage::Probing { answers, .. }, Seen::Open(_)) => {
                self.confirm(Outcome::Silent, answers + ANSWERS_FOR_SILENCE, now, control)
            }
            (_, Seen::Gone) => self.end(Outcome::Unconfirmed),
        }
        false
    }

    fn wait(&mut self, now: Duration, arrivals: Arrivals, control: &ControlWatch) -> bool {
        if let Some(at) = self.recent_data.take_if(|at| now >= *at + MOMENT) {
            self.last_data = at;
        }
        if arrivals.has_data {
            self.recent_data.get_or_insert(now);
        }
        // A packet counts only a moment later, because a FIN may follow it.
        self.trial.was_interrupted |=
            self.last_packet > self.opened_at + GREETING && now >= self.last_packet + MOMENT;
        if arrivals.segments != self.segments {
            (self.segments, self.last_packet) = (arrivals.segments, now);
        }
        let idle = Duration::from_secs(now.saturating_sub(self.last_packet).as_secs());
        let is_out_of_time = now >= self.opened_at + self.longest + GREETING;
        if idle >= self.trial.planned || is_out_of_time && idle * 2 > self.trial.planned {
            self.trial.idle = Some(idle);
            self.stage = Stage::Probing { since: now, answers: control.answers };
            return true;
        } else if is_out_of_time {
            self.trial.was_interrupted = true;
            self.end(Outcome::NeverIdle);
        }
        false
    }

    /// A failure is the result of the idle time only if the control connection works.
    fn confirm(&mut self, outcome: Outcome, answers: u32, now: Duration, control: &ControlWatch) {
        if control.answers >= answers {
            self.end(outcome);
        } else if control.is_down(now) && !self.may_still_be_answered(now) {
            self.end(Outcome::Unconfirmed);
        }
    }

    /// An answer needs no control connection to be a result.
    fn may_still_be_answered(&self, now: Duration) -> bool {
        matches!(self.stage, Stage::Probing { since, .. } if now < since + 3 * PROBE_INTERVAL)
    }

    fn end(&mut self, outcome: Outcome) {
        (self.stage, self.trial.outcome) = (Stage::Done, outcome);
    }
}

fn to_tenths(time: Duration) -> Duration {
    Duration::from_millis(time.as_secs() * 1000 + u64::from(time.subsec_millis() + 50) / 100 * 100)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs a trial of 10 s. Each function says what its connection shows at a time in milliseconds.
    fn run(idle: impl Fn(u64) -> Seen, control: impl Fn(u64) -> Seen) -> (Outcome, Option<u128>) {
        let mut watch = TrialWatch::new(Duration::from_secs(10), Duration::from_secs(20));
        let mut control_watch = ControlWatch::default();
        for ms in (0..60_000).step_by(50) {
            control_watch.update(Duration::from_millis(ms), control(ms));
            watch.update(Duration::from_millis(ms), idle(ms), &control_watch);
        }
        (watch.trial.outcome, watch.trial.idle.map(|idle| idle.as_millis()))
    }

    fn open(segments: u64, since_ack_ms: u64) -> Seen {
        let (segments, since_ack) =
            (u32::try_from(segments).unwrap(), Duration::from_millis(since_ack_ms));
        Seen::Open(Arrivals { segments, since_ack, has_data: false })
    }

    fn answering(ms: u64) -> Seen {
        open(1, ms % 1000)
    }

    #[test]
    fn lost_probes_are_not_a_lost_connection() {
        let answered_at = |at: u64| move |ms| if ms < at { open(1, ms) } else { open(2, ms - at) };
        assert_eq!(run(answered_at(13_000), answering), (Outcome::Survived, Some(10_000)));
        let lossy = |ms| open(1, ms % 3000);
        assert_eq!(run(answered_at(18_000), lossy), (Outcome::Survived, Some(10_000)));
    }

    #[test]
    fn a_failure_counts_only_while_the_control_connection_works() {
        let (silent, reset) = (|ms| open(1, ms), Seen::Closed { by_reset: true });
        let reset_at_probe = |ms| if ms <= 10_000 { open(1, ms) } else { reset };
        assert_eq!(run(silent, answering).0, Outcome::Silent);
        assert_eq!(run(reset_at_probe, answering).0, Outcome::ResetAtProbe);
        let dies = |ms| if ms < 9000 { answering(ms) } else { open(1, ms - 9000) };
        assert_eq!(run(silent, dies).0, Outcome::Unconfirmed);
        let reboots = |ms| if ms < 10_500 { answering(ms) } else { reset };
        assert_eq!(run(reset_at_probe, reboots).0, Outcome::Unconfirmed);
    }

    #[test]
    fn the_keepalives_of_a_server_are_neither_idle_time_nor_answers() {
        assert_eq!(run(|ms| open(1 + ms / 4000, ms), answering), (Outcome::NeverIdle, None));
        assert_eq!(run(|ms| open(1 + ms / 11_000, ms), answering).0, Outcome::Silent);
    }

    #[test]
    fn a_message_just_before_the_fin_does_not_hide_the_idle_time() {
        let says_goodbye = |ms| match ms {
            ..7000 => open(1, ms),
            7000 => Seen::Open(Arrivals { segments: 2, since_ack: Duration::ZERO, has_data: true }),
            _ => Seen::Closed { by_reset: false },
        };
        assert_eq!(run(says_goodbye, answering), (Outcome::Closed { by_reset: false }, Some(7100)));
    }
}
