//! Where a trace gets its drops: from the BPF programs, or from perf events where those cannot run.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use netdoc_core::analysis::drop_trace::{Filter, Flow};
use netdoc_core::evidence::capture::NotExamined;
use netdoc_core::util::units::show;
use netdoc_core::{Lack, Missing};
use netdoc_linux::collect::DropWatch;
use netdoc_linux::drop_trace::{Counts, Tracer};
use netdoc_linux::signals::Cancel;
use netdoc_linux::{Errno, Error};

use crate::cmd::drops::flows::{self, SYMBOLS};

const MOST_NOT_EXAMINED: usize = 100;

pub(super) enum Source {
    Bpf(Box<DropWatch>),
    Perf { tracer: Tracer, counts: Counts, why: Missing },
}

/// What a trace could not count.
#[derive(Default)]
pub(super) struct Missed {
    pub(super) lost: u64,
    pub(super) undecided: u64,
    pub(super) not_examined: Vec<NotExamined>,
}

impl Source {
    pub(super) fn start(filter: &Filter, covers_all: bool) -> netdoc_linux::Result<Self> {
        let why = match DropWatch::start(filter.clone(), covers_all) {
            Ok(watch) => return Ok(Self::Bpf(watch.into())),
            Err(why) => why,
        };
        let errno = if why.lack == Lack::Rights { Errno::EPERM } else { Errno::EOPNOTSUPP };
        if filter.is_set() {
            let action = "trace with --port, --peer or --dev, which need BPF";
            return Err(Error::new(action, errno).because(why.to_string()));
        }
        let mut tracer = Tracer::open().map_err(|error| match errno {
            Errno::EPERM => Error::new("trace drops", errno).because(why.to_string()),
            _ => error,
        })?;
        // The rings would fill while the symbols are read.
        LazyLock::force(&SYMBOLS);
        tracer.start()?;
        Ok(Self::Perf { tracer, counts: Counts::new(), why })
    }

    pub(super) fn is_host_wide(&self) -> bool {
        matches!(self, Self::Perf { .. })
    }

    /// Returns early on a signal.
    pub(super) fn wait(&mut self, time: Duration, cancel: &Cancel) {
        match self {
            Self::Bpf(_) => _ = cancel.wait([], Some(time)),
            Self::Perf { tracer, counts, .. } => {
                tracer.count_until(Instant::now() + time, cancel, counts)
            }
        }
    }

    /// The drops since the last call.
    pub(super) fn take(&mut self, is_last: bool, missed: &mut Missed) -> anyhow::Result<Vec<Flow>> {
        match self {
            Self::Bpf(watch) => {
                let dropped = watch.take()?;
                missed.lost += dropped.lost;
                missed.undecided += dropped.undecided;
                for part in dropped.not_examined {
                    let known = &mut missed.not_examined;
                    if !known.contains(&part) && known.len() < MOST_NOT_EXAMINED {
                        known.push(part);
                    }
                }
                let flow = |(namespace, drops)| {
                    let mut flow = flows::located(&drops);
                    flow.key.namespace = namespace;
                    flow
                };
                Ok(dropped.drops.into_iter().map(flow).collect())
            }
            Self::Perf { tracer, counts, .. } => {
                if is_last {
                    missed.lost = tracer.stop(counts)?;
                }
                let flows = std::mem::take(counts).into_iter().map(|(discard, count)| {
                    let reason = discard.reason.map(|reason| tracer.format.name(reason));
                    Flow::unnamed(reason, SYMBOLS.function_at(discard.location), count)
                });
                Ok(flows.collect())
            }
        }
    }

    /// Sentences about what the trace could not see.
    pub(super) fn notes(&self, missed: &Missed, flows: &[Flow]) -> Vec<String> {
        let (fallback, lost) = match self {
            Self::Bpf(_) => (None, "could not be counted, because there were too many flows"),
            Self::Perf { why, .. } => (Some(why), "came too fast to be read"),
        };
        let notes = [
            fallback.map(|why| {
                format!("This trace covers the whole host and names no packet, because {why}.")
            }),
            (missed.lost > 0).then(|| {
                let events = show::plural(missed.lost, "more event");
                format!("{events} {lost}, so the counts may be too low.")
            }),
            (missed.undecided > 0).then(|| {
                format!(
                    "The filter left out {} whose sender or interface is unknown. A packet that \
                     this host sends may be dropped before it has an interface.",
                    show::plural(missed.undecided, "dropped packet")
                )
            }),
            flows.iter().any(|flow| flow.key.reason.is_none()).then(|| {
                "Kernels before 5.17 give only the location, so netdoc recognises few of the \
                 routine drops."
                    .into()
            }),
            (!flows.is_empty() && SYMBOLS.are_hidden()).then(|| {
                "/proc/kallsyms hides its addresses (kernel.kptr_restrict), so locations are \
                 unknown."
                    .into()
            }),
        ];
        notes.into_iter().flatten().collect()
    }
}
