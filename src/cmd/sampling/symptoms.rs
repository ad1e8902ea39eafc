//! The part of a report that says who was harmed, and what was watched.

use std::time::SystemTime;

use jiff::Timestamp;
use netdoc_core::analysis::symptoms::all_clear;
use netdoc_core::evidence::firewall::{TCP, UDP};
use netdoc_core::evidence::window::Window;
use netdoc_core::finding::{self, Diagnosis, RuleId, Severity, Subject, SymptomKind};
use schemars::JsonSchema;
use serde::Serialize;

use crate::render::{Tone, time};

const MOST_SYMPTOMS: usize = 100;

#[derive(Serialize, JsonSchema)]
pub(crate) struct Watched {
    /// What went wrong for whom, whether or not its cause is known. The harmful ones come first, and at most 100 are
    /// listed. Null if kernel events were not watched and no counter shows a symptom, since they are then unknown.
    symptoms: Option<Vec<Symptom>>,
    /// Whether netdoc watched the kernel's events.
    events: Events,
    /// None if there is a warning.
    #[serde(skip)]
    all_clear: Option<String>,
    #[serde(skip)]
    has_seen_all: bool,
}

#[derive(Serialize, JsonSchema)]
struct Symptom {
    /// The way in which something failed.
    kind: SymptomKind,
    /// How often it happened.
    count: u64,
    /// Out of how many tries, connections or packets. Null if that is unknown.
    of: Option<u64>,
    /// `tcp` or `udp`. Null for other protocols, and if it is unknown.
    proto: Option<&'static str>,
    #[serde(flatten)]
    subject: Subject,
    /// The kernel's word: an errno, a drop reason, a reset reason, or the name of a counter. Null if there is none.
    reason: Option<String>,
    /// When it first happened, in RFC 3339. Null if only a counter shows it.
    first_at: Option<String>,
    /// When it last happened, in RFC 3339. Null if only a counter shows it.
    last_at: Option<String>,
    /// False for what healthy hosts have too, such as a health check that ends with a reset.
    harmful: bool,
    /// The id of the finding that accounts for it. Null if none does.
    explained_by: Option<RuleId>,
}

#[derive(Serialize, JsonSchema)]
struct Events {
    /// If false, the symptoms come from counters, and some failures cannot be seen.
    watched: bool,
    /// Why the events were not watched. Null if they were.
    reason: Option<String>,
    /// How many events were not counted, because there were too many different ones. Null if none were watched.
    lost: Option<u64>,
}

impl From<&finding::Symptom> for Symptom {
    fn from(symptom: &finding::Symptom) -> Self {
        let stamp = |moment: SystemTime| Timestamp::try_from(moment).ok().map(time::rfc3339);
        Self {
            kind: symptom.kind,
            count: symptom.count,
            of: symptom.of,
            proto: match symptom.protocol {
                Some(TCP) => Some("tcp"),
                Some(UDP) => Some("udp"),
                _ => None,
            },
            subject: symptom.subject.clone(),
            reason: symptom.reason.clone(),
            first_at: symptom.times.and_then(|times| stamp(times.first_at)),
            last_at: symptom.times.and_then(|times| stamp(times.last_at)),
            harmful: symptom.is_harmful(),
            explained_by: symptom.explained_by,
        }
    }
}

impl Watched {
    pub(crate) fn new(window: &Window, diagnosis: &Diagnosis) -> Self {
        let (events, all) = (window.events.as_ref(), &diagnosis.symptoms);
        let listed = all.iter().take(MOST_SYMPTOMS).map(Symptom::from).collect();
        Self {
            symptoms: (events.is_ok() || !all.is_empty()).then_some(listed),
            events: Events {
                watched: events.is_ok(),
                reason: events.err().map(ToString::to_string),
                lost: events.ok().map(|events| events.lost),
            },
            all_clear: all_clear(window, all).filter(|_| diagnosis.worst() <= Some(Severity::Info)),
            has_seen_all: events.is_ok_and(|it| it.lost == 0 && it.unwatched.is_empty()),
        }
    }

    /// Adds what was watched to a verdict without a warning. What could not be seen comes first.
    pub(crate) fn qualified(&self, tone: Tone, verdict: String) -> (Tone, String) {
        match &self.all_clear {
            None => (tone, verdict),
            Some(watched) if self.has_seen_all => (tone, format!("{watched} {verdict}")),
            Some(watched) => (Tone::Strong, format!("{watched} {verdict}")),
        }
    }
}
