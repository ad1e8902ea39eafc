//! The calls into the engine that the tests of the rules make.

use netdoc_core::analysis::limits::Limit;
use netdoc_core::evidence::containers::Identity;
use netdoc_core::evidence::dns::NameLookup;
use netdoc_core::evidence::window::Window;
use netdoc_core::finding::{Diagnosis, Finding};
use netdoc_core::rules::{self, Command, Evidence};

#[derive(Clone, Copy)]
pub(crate) enum Source<'a> {
    Host(&'a Window),
    /// With the findings of its host.
    OtherNamespace(&'a Identity, &'a Window, &'a [Finding]),
    Limits(&'a Window, &'a [Limit]),
    Dns(&'a NameLookup),
}

pub(crate) fn diagnose(source: Source<'_>, command: Command) -> Diagnosis {
    let none = Evidence::default();
    let evidence = match source {
        Source::Host(window) => window.into(),
        Source::OtherNamespace(identity, window, of_host) => {
            return rules::diagnose_other_namespace(identity, window, command, of_host);
        }
        Source::Limits(window, limits) => Evidence { limits: Some(limits), ..window.into() },
        Source::Dns(lookup) => Evidence { dns: Some(lookup), ..none },
    };
    rules::diagnose(evidence, command)
}
