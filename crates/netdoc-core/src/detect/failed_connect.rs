//! A failed connection attempt of `netdoc check`, with the phrases that its rules share.

use std::net::SocketAddr;

use super::prelude::*;
use crate::analysis::check::{ConnectCause, Fault, Side, ending_words};
use crate::evidence::check::{Attempt, Check};

pub(super) struct FailedConnect<'a> {
    pub(super) check: &'a Check,
    pub(super) attempt: &'a Attempt,
    pub(super) cause: ConnectCause<'a>,
}

impl<'a> FailedConnect<'a> {
    pub(super) fn new(check: &'a Check, attempt: &'a Attempt) -> Self {
        Self { check, attempt, cause: attempt.cause() }
    }

    /// None unless a connect is what stopped the check.
    pub(super) fn of(check: &'a Check) -> Option<Self> {
        let Fault::Connect(attempt) = check.fault()? else { return None };
        Some(Self::new(check, attempt))
    }

    pub(super) fn to(&self) -> SocketAddr {
        self.attempt.to
    }

    /// Where the connection goes after any NAT that netdoc can see.
    pub(super) fn final_destination(&self) -> SocketAddr {
        let translated = |side: Side<'_>| side.view.firewall.translation.as_ref()?.to;
        self.attempt.sides().rev().find_map(translated).unwrap_or(self.to())
    }

    pub(super) fn finding(&self, title: impl Into<String>) -> Finding {
        let nat = |side: Side<'_>| {
            let translation = side.view.firewall.translation.as_ref()?;
            let to = translation.to.map_or("another address".into(), |to| to.to_string());
            Some(format!(
                "NAT on {} redirects the connection to {to}, because of {}",
                self.place(side),
                translation.rule
            ))
        };
        Finding::new(Severity::Critical, Some(true), title)
            .evidence(ending_words(self.attempt))
            .evidence_lines(self.attempt.sides().filter_map(nat))
            .subject(Subject::peer(self.to()))
    }

    pub(super) fn place(&self, side: Side<'_>) -> &'static str {
        self.check.place(side.is_outer)
    }

    /// The finding for this attempt alone. A rule for a larger fault quotes it.
    pub(super) fn explained(&self) -> Option<Finding> {
        RuleId::ALL.iter().find_map(|&id| {
            id.rule().detectors.iter().find_map(|detector| match detector {
                Detector::Connect(detect) => Some(Finding { id, ..detect(self)? }),
                _ => None,
            })
        })
    }
}

impl Side<'_> {
    /// Where a command must run to act on this side.
    pub(super) fn place(self) -> Place {
        if self.is_outer { ItsHost } else { Examined }
    }
}
