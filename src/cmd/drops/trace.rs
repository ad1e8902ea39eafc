//! `drops --trace`: the kernel's reasons, each second and in all.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use netdoc_core::analysis::drop_trace::{self, Format};
use netdoc_core::util::units::{seconds, show};
use netdoc_linux::drop_trace::{Counts, Symbols, Tracer};
use netdoc_linux::signals::Cancel;
use schemars::JsonSchema;
use serde::Serialize;

use crate::cmd::Outcome;
use crate::render::{Cell, Column, Output, Record, Tone, time};

const ROUND: Duration = Duration::from_secs(1);

#[derive(Serialize, JsonSchema)]
#[serde(tag = "type", rename_all = "lowercase")]
pub(super) enum Entry {
    /// Tracing has begun. Drops are counted from now on.
    Tracing {
        /// How long the trace will run, in seconds.
        for_s: f64,
        /// Always true, since the trace covers every namespace of the host.
        host_wide: bool,
    },
    /// The drops of one second. A second without drops has no record.
    Sample {
        /// The end of that second, in RFC 3339.
        at: String,
        /// The drops of that second, by reason.
        reasons: Vec<Reason>,
        #[serde(skip)]
        time: Timestamp,
    },
    /// The drops of the whole trace.
    Summary {
        /// How long the trace ran, in seconds.
        elapsed_s: f64,
        /// Always true, since the trace covers every namespace of the host.
        host_wide: bool,
        /// The drops by reason. Routine reasons come last, and within each kind the most frequent comes first.
        reasons: Vec<Reason>,
        /// The number of drops that came too fast to be read. They are missing from `reasons`.
        lost_events: u64,
        /// Sentences about what the trace could not see.
        notes: Vec<String>,
    },
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Reason {
    /// The kernel's name for the reason. Null before Linux 5.17.
    #[serde(rename = "reason")]
    name: Option<String>,
    /// The kernel function that dropped the packets. Null if the kernel hides its addresses.
    location: Option<String>,
    /// The number of packets dropped.
    count: u64,
    /// Packets dropped per second.
    per_s: f64,
    /// True if healthy hosts also drop packets for this reason.
    routine: bool,
    /// What the reason means. Null if netdoc does not know it.
    meaning: Option<String>,
}

pub(super) fn run(duration: Duration, cancel: &Cancel, out: &mut Output) -> Outcome {
    let (mut tracer, symbols) = (Tracer::open()?, Symbols::read());
    tracer.start()?;
    let (start, mut total) = (Instant::now(), Counts::new());
    out.record(&Entry::Tracing { for_s: seconds(duration), host_wide: true })?;
    while start.elapsed() < duration && !cancel.is_requested() {
        let (began, mut counts) = (Instant::now(), Counts::new());
        tracer.count_until((began + ROUND).min(start + duration), cancel, &mut counts);
        if !counts.is_empty() {
            let (time, reasons) =
                (Timestamp::now(), reasons(&counts, began.elapsed(), &tracer.format, &symbols));
            out.record(&Entry::Sample { at: time::rfc3339(time), reasons, time })?;
        }
        for (discard, count) in counts {
            *total.entry(discard).or_default() += count;
        }
    }
    let (lost_events, elapsed) = (tracer.stop(&mut total)?, start.elapsed());
    let notes = [
        (lost_events > 0).then(|| {
            format!(
                "{} came too fast to be read, so the counts are too low.",
                show::plural(lost_events, "more drop")
            )
        }),
        (!tracer.format.has_reasons()).then(|| {
            "Kernels before 5.17 give only the location, so netdoc recognises few of the routine drops."
                .into()
        }),
        symbols.are_hidden().then(|| {
            "/proc/kallsyms hides its addresses (kernel.kptr_restrict), so locations are unknown."
                .into()
        }),
    ];
    out.record(&Entry::Summary {
        elapsed_s: seconds(elapsed),
        host_wide: true,
        reasons: reasons(&total, elapsed, &tracer.format, &symbols),
        lost_events,
        notes: notes.into_iter().flatten().collect(),
    })?;
    Ok(ExitCode::SUCCESS)
}

fn reasons(counts: &Counts, elapsed: Duration, format: &Format, symbols: &Symbols) -> Vec<Reason> {
    let mut by_function: BTreeMap<_, u64> = BTreeMap::new();
    for (discard, count) in counts {
        *by_function.entry((discard.reason, symbols.function_at(discard.location))).or_default() +=
            count;
    }
    let mut reasons: Vec<Reason> = by_function
        .into_iter()
        .map(|((reason, function), count)| {
            let name = reason.map(|reason| format.name(reason));
            let meaning = drop_trace::meaning(name.as_deref(), function);
            Reason {
                name,
                location: function.map(str::to_owned),
                count,
                per_s: count as f64 / seconds(elapsed),
                routine: meaning.as_ref().is_some_and(|meaning| meaning.is_routine),
                meaning: meaning.map(|meaning| netdoc_linux::site::printed(meaning.text)),
            }
        })
        .collect();
    reasons.sort_by_key(|reason| (reason.routine, Reverse(reason.count)));
    reasons
}

impl Record for Entry {
    fn view(&self, out: &mut Output) -> io::Result<()> {
        match self {
            Self::Tracing { for_s, .. } => {
                let duration = show::duration(Duration::from_secs_f64(*for_s));
                out.prose(
                    Tone::Plain,
                    &format!(
                        "Tracing drops on the whole host, in every namespace, for {duration} or \
                         until Ctrl-C."
                    ),
                )
            }
            Self::Sample { reasons, time, .. } => {
                let label = |reason: &Reason| {
                    format!(
                        "{} {}",
                        reason
                            .name
                            .as_ref()
                            .or(reason.location.as_ref())
                            .map_or("unknown", String::as_str),
                        show::count(reason.count)
                    )
                };
                let trouble: Vec<String> =
                    reasons.iter().filter(|reason| !reason.routine).map(label).collect();
                if trouble.is_empty() {
                    return Ok(());
                }
                out.hanging(
                    (Tone::Faint, &time::line_start(*time)),
                    Tone::Plain,
                    &trouble.join(", "),
                )
            }
            Self::Summary { elapsed_s, reasons, notes, .. } => {
                let (trouble, routine) =
                    reasons.split_at(reasons.partition_point(|reason| !reason.routine));
                let elapsed = show::duration(Duration::from_secs_f64(*elapsed_s));
                let dropped = |reasons: &[Reason]| {
                    show::plural(reasons.iter().map(|reason| reason.count).sum::<u64>(), "packet")
                };
                out.blank()?;
                match (trouble, routine) {
                    ([], []) => out.prose(
                        Tone::Good,
                        &format!(
                            "The kernel dropped nothing in {elapsed}. Drops in the network card or in XDP \
                             do not show here."
                        ),
                    )?,
                    ([], _) => {
                        out.prose(Tone::Good, &format!("The kernel made only routine drops in {elapsed}. Healthy hosts have these too."))?
                    }
                    _ => out.prose(
                        Tone::Strong,
                        &format!("The kernel dropped {} in {elapsed}:", dropped(trouble)),
                    )?,
                }
                table(out, trouble, Tone::Bad)?;
                if !trouble.is_empty() && !routine.is_empty() {
                    out.blank()?;
                    out.prose(
                        Tone::Plain,
                        &format!(
                            "It also dropped {} for routine reasons. Healthy hosts have these too:",
                            dropped(routine)
                        ),
                    )?;
                }
                table(out, routine, Tone::Plain)?;
                out.notes(notes)
            }
        }
    }
}

fn table(out: &mut Output, reasons: &[Reason], tone: Tone) -> io::Result<()> {
    if reasons.is_empty() {
        return Ok(());
    }
    let row = |reason: &Reason| {
        [
            Cell::new(show::count(reason.count)),
            Cell::maybe(reason.name.as_ref()).tone(tone),
            Cell::maybe(reason.location.as_ref()),
            Cell::maybe(reason.meaning.as_ref()),
        ]
    };
    out.table(
        [
            Column::number("COUNT"),
            Column::text("REASON"),
            Column::text("FUNCTION"),
            Column::prose("MEANING"),
        ],
        reasons.iter().map(row),
    )
}
