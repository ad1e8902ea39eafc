//! The sources that read a host's samples, or a paste that stands for them.

use std::marker::PhantomData;

use super::prelude::*;
use super::source::{Detect, Evidence, Input, Outcome, Source, Stage};

impl Input for Window {
    const COMMAND: Command = Command::Doctor;

    fn is_saved(&self) -> bool {
        !self.now.is_fresh
    }
}

impl<'a> Evidence<'a> {
    pub(super) fn paste(&self) -> Option<&'a Window> {
        self.get::<Window>().filter(|window| window.now.from_text)
    }
}

pub(crate) struct Host;

impl Source for Host {
    type View<'a> = Window;

    fn run(&self, evidence: &Evidence<'_>, detect: Detect<'_, Self>) -> Option<Outcome> {
        evidence.get().map(detect)
    }
}

/// Like [`Host`], with other evidence if the command has it.
pub(crate) struct HostWith<T>(PhantomData<T>);

pub(crate) const fn host_with<T>() -> HostWith<T> {
    HostWith(PhantomData)
}

impl<T: Input> Source for HostWith<T> {
    type View<'a> = (&'a Window, Option<&'a T>);

    fn run(&self, evidence: &Evidence<'_>, detect: Detect<'_, Self>) -> Option<Outcome> {
        Some(detect(&(evidence.get()?, evidence.get())))
    }
}

/// Like [`Host`], for evidence that no paste has.
pub(crate) struct Live;

impl Source for Live {
    type View<'a> = Window;

    fn run(&self, evidence: &Evidence<'_>, detect: Detect<'_, Self>) -> Option<Outcome> {
        evidence.get::<Window>().filter(|window| !window.now.from_text).map(detect)
    }
}

/// A paste for which the function says that it has the excerpt in question.
pub(crate) struct Pasted(pub(crate) fn(&Window) -> bool);

impl Source for Pasted {
    type View<'a> = Window;
    const STAGE: Stage = Stage::Supporting;
    const NEEDS_PASTE: bool = true;

    fn run(&self, evidence: &Evidence<'_>, detect: Detect<'_, Self>) -> Option<Outcome> {
        evidence.paste().filter(|window| self.0(window)).map(detect)
    }
}

/// A paste that can suggest the fault, but cannot rule it out.
pub(crate) struct Hint;

impl Source for Hint {
    type View<'a> = Window;
    const STAGE: Stage = Stage::Supporting;
    const NEEDS_PASTE: bool = true;

    fn run(&self, evidence: &Evidence<'_>, detect: Detect<'_, Self>) -> Option<Outcome> {
        evidence.paste().map(detect).filter(|found| found.as_ref().is_ok_and(|all| !all.is_empty()))
    }
}

/// A pasted count of the TCP sockets in one state.
pub(crate) struct StateCount(pub(crate) State);

impl Source for StateCount {
    type View<'a> = (&'a Window, u64);
    const STAGE: Stage = Stage::Supporting;
    const NEEDS_PASTE: bool = true;

    fn run(&self, evidence: &Evidence<'_>, detect: Detect<'_, Self>) -> Option<Outcome> {
        let window = evidence.paste()?;
        Some(detect(&(window, window.now.excerpts.sockets_in(self.0)?)))
    }
}
