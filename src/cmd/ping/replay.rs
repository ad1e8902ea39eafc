//! `ping --from`: the outages, glitches, shifts and summaries of a log.

use std::io;
use std::path::Path;

use netdoc_core::parse::paste::plain_lines;
use netdoc_core::parse::ping_log::{Entry, Log, LogEvent};
use netdoc_core::util::units::show;

use super::Args;
use super::changes::ChangeRecord;
use super::probes::Layout;
use super::summary::SummaryRecord;
use crate::cmd::{Outcome, succeeded};
use crate::failure::Unreadable;
use crate::input::text;
use crate::render::{Output, remark, time};

const LINES_MISSING: &str = "Lines are missing, so netdoc cannot tell which gaps are outages. This \
                             happens if ping ran with -q or -f, or if the log was cut";

pub(super) fn run(args: &Args, path: &Path, out: &mut Output) -> Outcome {
    let (mut log, mut not_understood, mut probes, mut all_pass) =
        (Log::new(time::local_zone().clone()), 0_u64, 0, true);
    let (mut incomplete, mut has_changes) = (None, false);
    let mut print = |log: &mut Log, out: &mut Output| {
        log.take_entries().try_for_each(|Entry { target, has_times, event }| -> io::Result<()> {
            let layout = Layout {
                times: args.times(),
                has_times,
                target_width: 0,
                timeout: std::time::Duration::ZERO,
            };
            match event {
                LogEvent::Change(change) => {
                    has_changes = true;
                    let record = ChangeRecord::new(&target, change, layout);
                    if record.is_final() && !args.quiet { out.record(&record) } else { Ok(()) }
                }
                LogEvent::LinesMissing { sent, received, replies_shown } => {
                    let counted =
                        format!("ping counted {received} of {sent} probes to {target} as answered");
                    incomplete.get_or_insert(format!(
                        "{counted}, but the log shows {replies_shown}. {LINES_MISSING}"
                    ));
                    Ok(())
                }
                LogEvent::Mixed => {
                    incomplete.get_or_insert(format!(
                        "the sequence numbers for {target} go back and forth, so several pings to \
                         that address wrote to this log. netdoc cannot tell their lines apart. Give \
                         each ping its own file"
                    ));
                    Ok(())
                }
                LogEvent::Summary(summary) if summary.sent == 0 => Ok(()),
                LogEvent::Summary(summary) => {
                    (probes, all_pass) =
                        (summary.sent.saturating_add(probes), all_pass && args.passes(&summary));
                    out.record(&SummaryRecord::new(
                        (&target, target.parse().ok()),
                        &summary,
                        layout,
                    ))
                }
            }
        })
    };
    let read = text::each_line(path, u64::MAX, |raw| {
        plain_lines(raw, |_, line| not_understood += u64::from(!log.feed(line)));
        print(&mut log, out)?;
        // The input may never end, as with `tail -f`.
        anyhow::ensure!(!out.is_closed());
        Ok(())
    });
    read.or_else(|error| if out.is_closed() { Ok(()) } else { Err(error) })?;
    log.finish();
    print(&mut log, out)?;
    if let Some(reason) = incomplete {
        return Err(Unreadable::new(path, reason).into());
    }
    if probes == 0 && has_changes {
        remark("The log has no probe lines and no summary, so the number of probes is unknown.");
    } else if probes == 0 {
        let wanted =
            "it has no probe. netdoc reads the output of ping from iputils, BusyBox or netdoc";
        return Err(Unreadable::new(path, wanted).into());
    }
    if not_understood > 0 {
        remark(&format!(
            "netdoc did not understand {} of the log.",
            show::plural(not_understood, "line")
        ));
    }
    Ok(succeeded(all_pass))
}
