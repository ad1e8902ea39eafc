mod coverage;
mod processes;
mod report;
mod udp;

use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use netdoc_core::analysis::pcap::processes::name_in;
use netdoc_core::engine::{self, Evidence};
use netdoc_core::util::units::{PortSet, show};
use netdoc_linux::Context as _;
use netdoc_probe::pcap::{self, Examined, Interruptible, Watch};

use super::prelude::*;
use crate::cmd::flags::fail_on::FailOn;
use crate::cmd::flags::values::positive_duration;
use crate::failure::{Unreadable, Usage};
use crate::render::{Output, Progress, remark};
use coverage::Coverage;
use report::Pcap;

/// Tell from a capture if the server, client or network is slow
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  netdoc pcap db.pcap --port 3306
  netdoc pcap --dev eth0 --for 10s --save db.pcap
  ssh db tcpdump -s 128 -c 100000 -w - port 3306 | netdoc pcap -

netdoc reads only the packet headers, so it also works on TLS traffic, and
`tcpdump -s 128` captures enough. For tunnels and DNS, use -s 256.")]
pub(crate) struct Args {
    /// A pcap or pcapng file, gzipped or not; - is stdin
    #[arg(required_unless_present = "dev", conflicts_with_all = ["dev", "duration", "save", "no_events"])]
    file: Option<PathBuf>,

    /// Capture on this interface; 'any' means all interfaces, and 'nflog:5' a firewall's log group
    #[arg(long, value_name = "IF")]
    dev: Option<String>,

    /// How long to capture
    #[arg(long = "for", value_name = "TIME", default_value = "10s", value_parser = positive_duration)]
    duration: Duration,

    /// Save the headers of each packet in this new file, for Wireshark
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,

    /// Do not watch kernel events with BPF; a short connection may then have no process
    #[arg(long)]
    no_events: bool,

    /// Analyse only these ports, and treat them as the server ports
    #[arg(long, value_name = "PORTS")]
    port: Option<PortSet>,

    #[command(flatten)]
    fail_on: FailOn,
}

impl Subcommand for Args {
    const HELP_SECTION: HelpSection = HelpSection::Slowness;
    const RESOLVER: Resolver = Resolver::Unused;
    const SCHEMA: Schema = Some(|shapes| _ = shapes.report::<Pcap<'_>>());

    fn run(&self, context: &Context, out: &mut Output) -> Outcome {
        let mut examined = match &self.file {
            Some(path) => self.read(path, context)?,
            None => self.watch(self.dev.as_deref().unwrap_or_default(), context)?,
        };
        examined.conclusion.zone = crate::render::time::local_zone().clone();
        let has_traffic =
            !examined.conclusion.services.is_empty() || !examined.udp.flows.is_empty();
        let evidence = Evidence::from(&examined.conclusion).with(Some(&examined.udp));
        let mut diagnosis = diagnose(evidence, engine::Command::Pcap);
        if let Some(processes) = &examined.processes {
            diagnosis.findings.iter_mut().for_each(|finding| name_in(finding, processes));
        }
        examined.conclusion.defer_to(&diagnosis);
        if self.dev.is_some() && self.save.is_none() && !diagnosis.findings.is_empty() {
            examined.conclusion.notes.push(
            "The packets were not saved. To open them in Wireshark, capture again with --save FILE."
                .into(),
        );
        }
        // The report does not show that --save failed, so in JSON the error takes its place.
        if examined.unsaved.is_none() || !out.is_json() {
            out.report(&Pcap::new(&examined, &diagnosis, self.port.is_some()))?;
        }
        let not_examined = Coverage::new(&examined.packets).not_examined;
        if let Some((error, path)) = examined.unsaved.zip(self.save.as_ref()) {
            Err(error).doing(format!("write {}", path.display()))?;
        }
        self.fail_on.status_of_parts(diagnosis.worst(), has_traffic, &not_examined)
    }
}

impl Args {
    fn read(&self, path: &Path, context: &Context) -> anyhow::Result<Examined> {
        if path == "-" && io::stdin().is_terminal() {
            return Err(Usage(
                "the file name - reads a capture from a pipe, as in `tcpdump -w - | netdoc pcap -`"
                    .into(),
            )
            .into());
        }
        let file = if path == "-" {
            io::stdin().as_fd().try_clone_to_owned().map(File::from)
        } else {
            File::open(path)
        };
        let file = file.doing(format!("read {}", path.display()))?;
        let size = file.metadata().map_or(0, |metadata| metadata.len());
        let progress = Progress::bar(size);
        let cancel = context.signals.cancel_on_interrupt()?;
        let source = Interruptible::new(file, &cancel, |read| {
            progress.advance(read, || format!("{} read", show::bytes(read)));
        });
        pcap::examine(source, self.port.clone()).map_err(|error| match error {
            netdoc_probe::Error::NotACapture(reason) => Unreadable::new(path, reason).into(),
            netdoc_probe::Error::System(error) => Unreadable::new(path, error.cause()).into(),
            other => other.into(),
        })
    }

    fn watch(&self, dev: &str, context: &Context) -> anyhow::Result<Examined> {
        let cancel = context.signals.cancel_on_interrupt()?;
        let watch = Watch::begin(dev, !self.no_events)?;
        let save = self.save.as_deref().map(create_capture_file).transpose()?;
        remark(&format!(
            "Capturing on {dev} for {}, or until Ctrl-C.",
            show::duration(self.duration)
        ));
        let tenths = |time: Duration| u64::try_from(time.as_millis() / 100).unwrap_or(u64::MAX);
        let progress = Progress::bar(tenths(self.duration));
        Ok(watch.run(self.duration, self.port.as_ref(), save, &cancel, |elapsed, packets| {
            progress.advance(tenths(elapsed), || show::plural(packets, "packet"));
        })?)
    }
}

/// Only the owner may read the file, because it holds payloads. It never replaces an earlier capture.
pub(super) fn create_capture_file(path: &std::path::Path) -> netdoc_linux::Result<File> {
    let file = File::options().write(true).create_new(true).mode(0o600).open(path);
    file.doing(format!("create {}", path.display()))
}
