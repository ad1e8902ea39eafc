//! The source for the rules of `netdoc check --client`.

use super::prelude::*;
use super::source::{Detect, Evidence, Input, Outcome, Source};

impl Input for ClientCheck {
    const COMMAND: Command = Command::Check;
}

/// Calls the detector for each thing that certainly stops the client.
pub(crate) struct Client;

pub(crate) struct StoppedClient<'a> {
    pub(crate) check: &'a ClientCheck,
    pub(crate) by: Obstacle<'a>,
}

impl Source for Client {
    type View<'a> = StoppedClient<'a>;
    const COMMAND: Command = Command::Check;

    fn run(&self, evidence: &Evidence<'_>, detect: Detect<'_, Self>) -> Option<Outcome> {
        let check = evidence.get::<ClientCheck>()?;
        let found = check.obstacles().map(|by| detect(&StoppedClient { check, by }));
        Some(found.collect::<Known<Vec<_>>>().map(|found| found.concat()))
    }
}

impl StoppedClient<'_> {
    pub(crate) fn finding(&self, fault: &impl Fault) -> Finding {
        let ClientCheck { client, to, passage, .. } = self.check;
        let nat = passage.firewall.translation.as_ref().and_then(|nat| {
            Some(format!("NAT redirects the connection to {}, because of {}", nat.to?, nat.rule))
        });
        fault.seen(Some(true)).evidence(nat).subject(Subject {
            local: Some(*to),
            peer: Some((*client, 0).into()),
            ..Subject::interface(&passage.interface)
        })
    }
}
