//! Leaves connections idle for different times, and then tests each with a TCP keepalive probe.
//!
//! A control connection sends a probe each second all the while. If it fails too, the server or the
//! path is down, and a failed trial says nothing about idle time.

mod line;
mod trial;

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use netdoc_core::analysis::idle::idle_times;
use netdoc_core::evidence::check::Ending;
use netdoc_core::evidence::idle::{IdleTrials, Outcome, Repeat, Trial};
use netdoc_linux::signals::Cancel;

use crate::Error;
pub use line::CONNECT_TIMEOUT;
use line::Line;
use trial::{ControlWatch, Seen, TrialWatch};

/// Keepalive probes and their answers wake no process, so the sockets are read this often.
const TICK: Duration = Duration::from_millis(50);
/// Longer trials add nothing once this many have failed, and no longer one has survived.
const ENOUGH_FAILURES: usize = 2;

/// The inner error says how the first connect failed. `progress` gets the time since the start.
pub fn measure(
    to: SocketAddr,
    longest: Duration,
    cancel: &Cancel,
    mut progress: impl FnMut(Duration, &IdleTrials),
) -> Result<Result<IdleTrials, Ending>, Error> {
    let start = Instant::now();
    let trials = idle_times(longest).into_iter().map(|idle| Connection::new(idle, longest));
    let mut run = Run {
        to,
        longest,
        control_line: Line::begin(to)?,
        control: ControlWatch::default(),
        trials: trials.collect(),
        repeat: None,
    };
    loop {
        let now = start.elapsed();
        run.step(now)?;
        if let Line::Failed(ending) = run.control_line {
            return Ok(Err(ending));
        }
        let result = run.result(now);
        progress(now, &result);
        if run.is_finished(now, &result) || cancel.wait([], Some(TICK)) {
            return Ok(Ok(result));
        }
    }
}

struct Connection {
    watch: TrialWatch,
    /// None before it is opened, and after it has its result.
    line: Option<Line>,
}

impl Connection {
    fn new(idle: Duration, longest: Duration) -> Self {
        Self { watch: TrialWatch::new(idle, longest), line: None }
    }

    fn step(&mut self, now: Duration, control: &ControlWatch) -> Result<(), Error> {
        let Some(line) = &mut self.line else { return Ok(()) };
        if self.watch.update(now, line.look()?, control) {
            line.start_probes()?;
        }
        self.line.take_if(|_| self.watch.is_done());
        Ok(())
    }
}

struct Run {
    to: SocketAddr,
    longest: Duration,
    control_line: Line,
    control: ControlWatch,
    trials: Vec<Connection>,
    repeat: Option<Repetition>,
}

/// The connection that is opened after the server has closed one.
struct Repetition {
    connection: Connection,
    began_at: Duration,
    /// The idle time at that first close.
    first: Duration,
}

impl Run {
    fn step(&mut self, now: Duration) -> Result<(), Error> {
        let was_connecting = matches!(self.control_line, Line::Connecting(..));
        let seen = self.control_line.look()?;
        self.control.update(now, seen);
        if matches!(seen, Seen::Connecting) || matches!(self.control_line, Line::Failed(_)) {
            return Ok(());
        } else if was_connecting {
            self.control_line.start_probes()?;
        }
        // One at a time, since a burst could overflow a short accept queue.
        let is_new = |it: &&mut Connection| it.line.is_none() && !it.watch.is_done();
        if let Some(next) = self.trials.iter_mut().rev().find(is_new) {
            next.line = Some(Line::begin(self.to)?);
        }
        let repeated = self.repeat.as_mut().map(|repeat| &mut repeat.connection);
        for connection in self.trials.iter_mut().chain(repeated) {
            connection.step(now, &self.control)?;
        }
        let closed_after = |it: &Connection| {
            it.watch.trial.idle.filter(|_| matches!(it.watch.trial.outcome, Outcome::Closed { .. }))
        };
        if self.repeat.is_none()
            && let Some(first) = self.trials.iter().find_map(closed_after)
        {
            // A server may look for idle connections only now and then.
            let patience = first * 2 + Duration::from_secs(1);
            let line = Some(Line::begin(self.to)?);
            let connection = Connection { line, ..Connection::new(patience, patience) };
            self.repeat = Some(Repetition { connection, began_at: now, first });
        }
        Ok(())
    }

    fn result(&self, now: Duration) -> IdleTrials {
        IdleTrials {
            trials: self.trials.iter().map(|it| it.watch.trial).collect(),
            control: self.control.state(now),
            repeat: self.repeat.as_ref().map(Repetition::result),
        }
    }

    fn is_finished(&self, now: Duration, result: &IdleTrials) -> bool {
        let waits_for_repeat = self.repeat.as_ref().is_some_and(|repeat| {
            let watch = &repeat.connection.watch;
            let has_time = repeat.began_at + repeat.first <= self.longest && now < self.longest;
            !watch.is_done() && (has_time || !watch.is_accepted(now))
        });
        let are_all_done = self.trials.iter().all(|it| it.watch.is_done());
        !waits_for_repeat && (are_all_done || has_found_the_limit(&result.trials))
    }
}

impl Repetition {
    fn result(&self) -> Repeat {
        let Trial { outcome, idle, .. } = self.connection.watch.trial;
        match outcome {
            Outcome::Untested => Repeat::Unfinished,
            Outcome::NotAccepted => Repeat::NotAccepted,
            Outcome::Closed { .. } if idle >= Some(self.first / 2) => Repeat::ClosedToo,
            _ => Repeat::Differed,
        }
    }
}

/// Whether enough trials in a row were forgotten, with no shorter one still open.
fn has_found_the_limit(trials: &[Trial]) -> bool {
    let is_forgotten = |it: &&Trial| matches!(it.outcome, Outcome::Silent | Outcome::ResetAtProbe);
    let after_survivors = trials.rsplit(|it| it.outcome == Outcome::Survived).next();
    let finished = after_survivors.into_iter().flatten();
    let finished = finished.take_while(|it| it.outcome != Outcome::Untested);
    finished.filter(is_forgotten).count() >= ENOUGH_FAILURES
}
