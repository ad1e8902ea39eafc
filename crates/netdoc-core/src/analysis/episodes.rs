//! Joins the findings of samples that follow each other into episodes.

use std::net::SocketAddr;
use std::time::Duration;

use crate::finding::{Finding, RuleId, Severity, Subject};
use crate::store::recording::Span;

/// A fault is not over before it is absent for this many samples. A shorter gap can be just the
/// wait before a SYN is retransmitted.
const QUIET_SAMPLES: u32 = 2;
const MOST_EPISODES: usize = 10_000;

/// The result of the rules for one sample.
#[derive(Debug, Clone)]
pub struct Judged {
    pub span: Span,
    pub findings: Vec<Finding>,
    /// The checks that lacked their evidence.
    pub unknown: Vec<RuleId>,
}

/// One fault over consecutive samples. Each time is in microseconds since 1970. It is the end of
/// a sample, unless the finding knows when the fault began and ended.
#[derive(Debug, Clone)]
pub struct Episode {
    /// The finding from the worst sample.
    pub finding: Finding,
    pub first_us: i64,
    pub last_us: i64,
    pub worst_us: i64,
    pub samples: u64,
    /// False if the recording stops before the fault was seen to end.
    pub has_ended: bool,
    quiet_samples: u32,
    /// Its start and its end, if its findings give them.
    period: Option<(i64, i64)>,
}

#[derive(Debug, Default)]
pub struct Episodes {
    all: Vec<Episode>,
    /// Indexes of the episodes that may still continue.
    open: Vec<usize>,
    /// True if episodes were left out because there were more than `MOST_EPISODES`.
    pub is_cut_short: bool,
}

impl Episodes {
    /// Nothing is known of a gap, so no episode spans one.
    pub fn note_gap(&mut self) {
        self.open.clear();
    }

    pub fn add(&mut self, Judged { span, findings, unknown }: Judged) {
        let (current, earlier): (Vec<_>, Vec<_>) =
            findings.into_iter().partition(Finding::is_current);
        let occurrences = current.into_iter().flat_map(|finding| {
            let mut periods: Vec<_> = finding.occurrences.iter().copied().map(Some).collect();
            periods.extend(periods.is_empty().then_some(None));
            periods.into_iter().map(move |period| (finding.clone(), period))
        });
        for (finding, period) in occurrences {
            let is_same = |index: &&usize| {
                let episode = &self.all[**index];
                let overlaps = |((_, end), (start, _)): ((i64, i64), (i64, i64))| start <= end;
                is_same_fault(&episode.finding, &finding)
                    && episode.period.zip(period).is_none_or(overlaps)
            };
            if let Some(&index) = self.open.iter().find(is_same) {
                self.all[index].extend(finding, span.end_us, period);
            } else if self.all.len() < MOST_EPISODES {
                let time = span.end_us;
                self.open.push(self.all.len());
                self.all.push(Episode {
                    finding,
                    first_us: time,
                    last_us: time,
                    worst_us: time,
                    samples: 1,
                    has_ended: false,
                    quiet_samples: 0,
                    period,
                });
            } else {
                self.is_cut_short = true;
            }
        }
        self.open.retain(|&index| {
            let episode = &mut self.all[index];
            if episode.last_us != span.end_us && !unknown.contains(&episode.finding.id) {
                let quiet = Duration::from_micros(span.end_us.abs_diff(episode.last_us));
                let same = earlier.iter().filter(|it| is_same_fault(&episode.finding, it));
                episode.has_ended = episode.finding.has_ended(quiet, same);
                episode.quiet_samples = episode.quiet_samples.saturating_add(1);
            }
            !episode.has_ended || episode.quiet_samples < QUIET_SAMPLES
        });
    }

    /// Oldest first.
    pub fn finish(mut self) -> Vec<Episode> {
        for episode in &mut self.all {
            (episode.first_us, episode.last_us) =
                episode.period.unwrap_or((episode.first_us, episode.last_us));
        }
        self.all
    }
}

impl Episode {
    fn extend(&mut self, finding: Finding, time_us: i64, period: Option<(i64, i64)>) {
        self.period = self.period.zip(period).map(|((start, _), (_, end))| (start, end));
        self.samples += u64::from(self.last_us != time_us);
        (self.last_us, self.quiet_samples, self.has_ended) = (time_us, 0, false);
        if finding.weight() > self.finding.weight() {
            (self.finding, self.worst_us) = (finding, time_us);
        }
    }
}

impl Finding {
    /// Whether this is the same stall as `earlier`, seen again after it has gone on.
    pub fn has_lasted_longer_than(&self, earlier: &Self) -> bool {
        self.id == RuleId::ServerStall && self.per_s > earlier.per_s
    }

    /// Ranks the samples of one fault. A sample that names the process ranks above one with a
    /// higher rate.
    pub fn weight(&self) -> (Severity, bool, f64) {
        (self.severity, self.subjects.iter().any(|subject| subject.pid.is_some()), self.per_s)
    }
}

/// A detail of the culprit that only one of the findings has does not count as a difference.
pub fn is_same_fault(one: &Finding, other: &Finding) -> bool {
    fn agree<T: PartialEq>(one: Option<T>, other: Option<T>) -> bool {
        one.zip(other).is_none_or(|(one, other)| one == other)
    }
    let overlap = |(a, b): (SocketAddr, SocketAddr)| {
        a == b || a.port() == b.port() && (a.ip().is_unspecified() || b.ip().is_unspecified())
    };
    let is_same_culprit = |(one, other): (&Subject, &Subject)| {
        let listener = |subject: &Subject| subject.local.filter(|_| subject.peer.is_none());
        let peer = |subject: &Subject| subject.peer.map(|peer| peer.ip());
        agree(one.process.as_ref(), other.process.as_ref())
            && agree(one.interface.as_ref(), other.interface.as_ref())
            && listener(one).zip(listener(other)).is_none_or(overlap)
            && agree(peer(one), peer(other))
    };
    let mut pairs =
        one.subjects.iter().flat_map(|a| other.subjects.iter().map(move |b| (a, b))).peekable();
    (one.id, one.variant, &one.namespace) == (other.id, other.variant, &other.namespace)
        && (pairs.peek().is_none() || pairs.any(is_same_culprit))
}
