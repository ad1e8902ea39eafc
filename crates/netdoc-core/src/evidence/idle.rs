//! What happened to connections that were left idle on purpose.

use std::time::Duration;

/// One connection.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Trial {
    pub planned: Duration,
    pub outcome: Outcome,
    /// How long it had been idle at its probe, or when the server closed it.
    pub idle: Option<Duration>,
    /// Packets from the server started its idle time again, well after the handshake.
    pub was_interrupted: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    /// Its probe was answered.
    Survived,
    /// Its probes got no answer, while those of the control connection did.
    Silent,
    /// Its probe was answered with a reset, and the control connection still worked.
    ResetAtProbe,
    /// A FIN or a reset arrived while it was idle.
    Closed { by_reset: bool },
    /// It failed, but so did the control connection.
    Unconfirmed,
    /// The server sent packets too often for it to be idle.
    NeverIdle,
    /// It could not be opened, or the server closed it at once.
    NotAccepted,
    /// The run ended first.
    Untested,
}

/// The connection that sends a keepalive probe each second, and so is never idle.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Control {
    Answering,
    /// The server closed or reset it.
    Closed,
    /// Its probes were answered at first, but no longer.
    FellSilent,
    NeverAnswered,
}

/// A server that stops also closes its connections. So after the first close, one more connection
/// is opened and left idle.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Repeat {
    NotAccepted,
    ClosedToo,
    /// It was not closed after a similar time.
    Differed,
    Unfinished,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct IdleTrials {
    /// The shortest first.
    pub trials: Vec<Trial>,
    pub control: Control,
    /// None if the server closed no connection.
    pub repeat: Option<Repeat>,
}
