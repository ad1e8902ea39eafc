use std::io;
use std::time::Duration;

use netdoc_core::finding::{Diagnosis, Severity};
use netdoc_core::units::show;
use serde::Serialize;

use super::Outcome;
use super::shared::sampling::{Sampled, SamplingArgs};
use super::shared::values::positive_duration;
use crate::render::time::seconds;
use crate::render::{Output, Report, Tone};

/// Run every check, and name the cause, the culprit and the fix
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  netdoc doctor                            What is wrong now?
  netdoc doctor --watch                    Catch what comes and goes
  netdoc doctor --json --fail-on warning   For a health check

It changes nothing: fixes are printed, never applied.")]
pub(crate) struct Args {
    #[command(flatten)]
    sampling: SamplingArgs,
    /// When a balancer, NAT or firewall forgets an idle connection
    #[arg(long, value_name = "TIME", value_parser = positive_duration)]
    idle_timeout: Option<Duration>,
}

#[derive(Serialize)]
struct Doctor {
    interval_s: Option<f64>,
    #[serde(flatten)]
    diagnosis: Diagnosis,
}

pub(super) fn run(args: &Args, out: &mut Output) -> Outcome {
    args.sampling.run(out, None, args.idle_timeout, |window, diagnosis| Doctor {
        interval_s: window.interval().map(seconds),
        diagnosis,
    })
}

impl Sampled for Doctor {
    fn diagnosis(&self) -> &Diagnosis {
        &self.diagnosis
    }
}

impl Report for Doctor {
    const COMMAND: &'static str = "doctor";

    fn view(&self, out: &mut Output) -> io::Result<()> {
        let Diagnosis { findings, skipped, checks } = &self.diagnosis;
        out.findings(findings)?;
        let sampled = self.interval_s.map_or("on one sample".into(), |seconds| {
            format!("over {}", show::duration(Duration::from_secs_f64(seconds)))
        });
        let ran = format!("{} {sampled}", show::plural(*checks as u64, "check"));
        let tally = |severity: Severity| {
            let count = findings.iter().filter(|finding| finding.severity == severity).count();
            (count > 0).then(|| format!("{count} {}", severity.name()))
        };
        let counts: Vec<String> = [Severity::Critical, Severity::Warning, Severity::Info]
            .into_iter()
            .filter_map(tally)
            .collect();
        match findings.first() {
            Some(worst) => out.prose(
                Tone::Plain,
                &format!("{ran}: {}. More: `netdoc explain {}`", counts.join(", "), worst.id),
            )?,
            None => out.prose(Tone::Good, &format!("{ran} found nothing wrong."))?,
        }
        out.skipped(skipped)
    }
}
