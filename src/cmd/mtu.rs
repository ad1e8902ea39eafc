use std::io;
use std::net::IpAddr;
use std::time::Duration;

use netdoc_core::Missing;
use netdoc_core::engine;
use netdoc_core::evidence::probes::PathMtu;
use netdoc_core::finding::Diagnosis;
use netdoc_probe::Target;
use netdoc_probe::mtu::{self, Limit, Measurement};
use schemars::JsonSchema;
use serde::Serialize;

use super::prelude::*;
use crate::cmd::flags::fail_on::FailOn;
use crate::cmd::flags::values::{SourceArgs, positive_duration};
use crate::render::{Output, Progress, Report, Tone};

/// Measure the path MTU to a host, and detect an MTU black hole
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  netdoc mtu 10.0.0.2
  netdoc mtu -6 --fail-on critical db     Exit 1 if there is a black hole

The path MTU is the size of the largest packet that reaches the host. In a black
hole, larger packets are dropped and the sender is not told.

The host must answer pings. Exits 1 if it does not.")]
pub(crate) struct Args {
    /// A host name or an address
    host: String,
    /// Give up if no ping, however small, gets a reply for this long
    #[arg(short = 'W', long, value_name = "TIME", default_value = "4s", value_parser = positive_duration)]
    timeout: Duration,
    #[command(flatten)]
    source: SourceArgs,
    #[command(flatten)]
    fail_on: FailOn,
}

#[derive(Serialize, JsonSchema)]
struct Mtu {
    /// The host name or address, as it was given.
    target: String,
    /// The IP address that was probed.
    address: IpAddr,
    /// The size of the largest IP packet that reached the target, in bytes. Null if it could not be
    /// measured.
    path_mtu_bytes: Option<u32>,
    /// True if larger packets are lost and no ICMP error reports the right limit. Null if the path
    /// MTU could not be measured.
    blackhole: Option<bool>,
    /// The router that reported the limit, or the sender of the ICMP error that stopped the
    /// measurement. Null if there is none, and for a black hole.
    reported_by: Option<IpAddr>,
    /// The MTU that a router reported in an ICMP error, in bytes. Null if none did.
    reported_mtu_bytes: Option<u32>,
    /// The interface through which the probes left. Null if it is unknown.
    interface: Option<String>,
    /// The MTU of that interface, in bytes. Null if the interface is unknown.
    interface_mtu_bytes: Option<u32>,
    /// The MTU that the kernel had for the route before the measurement, in bytes. Null unless it
    /// is below the interface's MTU.
    route_mtu_bytes: Option<u32>,
    /// How many probes were sent.
    probes: usize,
    /// Why the path MTU could not be measured, such as `timeout` or `no-route`. Null if it was
    /// measured.
    error: Option<&'static str>,
    /// What sets the limit, or why it could not be measured, in words. The wording may change.
    reason: String,
    #[serde(flatten)]
    diagnosis: Diagnosis,
}

impl Subcommand for Args {
    const HELP_SECTION: HelpSection = HelpSection::Path;
    const RESOLVER: Resolver = Resolver::Preferred;
    const SCHEMA: Schema = Some(|shapes| _ = shapes.report::<Mtu>());

    fn run(&self, _: &Context, out: &mut Output) -> Outcome {
        let source = self.source.source()?;
        let target = Target::resolve(&self.host, self.source.family(), &source)?;
        let progress = Progress::default();
        let measuring = mtu::measure(&target, &source, self.timeout, move |size| {
            progress.show(&format!("packets of {size} bytes arrive; trying larger ones"))
        });
        let report = Mtu::new(&target, netdoc_probe::block_on(measuring)??);
        out.report(&report)?;
        Ok(if report.error.is_none() {
            self.fail_on.status(&report.diagnosis)?
        } else {
            super::succeeded(false)
        })
    }
}

impl Mtu {
    fn new(
        target: &Target,
        Measurement { interface, route_mtu, probes, outcome }: Measurement,
    ) -> Self {
        let (interface, interface_mtu_bytes) = interface.unzip();
        let dev = interface.as_deref().unwrap_or("the interface");
        let silent_above_bytes = match &outcome {
            Ok((size, limit)) => Ok(matches!(limit, Limit::Blackhole { .. }).then_some(*size)),
            Err(failure) => Err(Missing::new(failure.to_string())),
        };
        let path = PathMtu { peer: target.ip(), interface: interface.clone(), silent_above_bytes };

        let diagnosis = diagnose(&path, engine::Command::Mtu);
        let (reason, claim) = match outcome {
            Ok((_, Limit::Interface)) => {
                (format!("no link on the path has a smaller MTU than {dev}"), None)
            }
            Ok((_, Limit::Reported(report))) => match report.by {
                Some(router) if report.mtu.is_none() => (
                    format!(
                        "a filter on {router} rejects larger packets, and senders cannot adapt to \
                         that"
                    ),
                    Some(report),
                ),
                Some(router) => (
                    format!("{router} reports this MTU by ICMP, so senders adapt to it"),
                    Some(report),
                ),
                None => {
                    ("this host's firewall or a tunnel on it refuses larger packets".into(), None)
                }
            },
            Ok((_, Limit::Blackhole { claimed })) => {
                let claim = claimed.and_then(|report| {
                    Some(format!(", although {} reports an MTU of {}", report.by?, report.mtu?))
                });
                (format!("a black hole drops larger packets{}", claim.unwrap_or_default()), claimed)
            }
            Err(ref failure) => (failure.to_string(), None),
        };
        let blackhole = outcome.is_ok().then_some(!diagnosis.findings.is_empty());
        Self {
            target: target.to_string(),
            address: target.ip(),
            path_mtu_bytes: outcome.as_ref().ok().map(|(size, _)| *size),
            blackhole,
            reported_by: match &outcome {
                Ok(_) => claim.and_then(|report| report.by).filter(|_| blackhole == Some(false)),
                Err(failure) => failure.reported_by,
            },
            reported_mtu_bytes: claim.and_then(|report| report.mtu),
            interface,
            interface_mtu_bytes,
            route_mtu_bytes: route_mtu,
            probes,
            error: outcome.err().map(|failure| failure.cause.name()),
            reason,
            diagnosis,
        }
    }
}

impl Report for Mtu {
    const COMMAND: &'static str = "mtu";

    fn view(&self, out: &mut Output) -> io::Result<()> {
        let Some(size) = self.path_mtu_bytes else {
            return out.prose(
                Tone::Bad,
                &format!("The path MTU to {} is unknown: {}.", self.target, self.reason),
            );
        };
        let (tone, problem) = if self.blackhole == Some(true) {
            (Tone::Bad, " Larger packets are silently dropped (an MTU black hole).")
        } else {
            (Tone::Strong, "")
        };
        out.verdict(tone, &format!("The path MTU to {} is {size} bytes.{problem}", self.target))?;
        let payload = size - mtu::overhead(self.address.is_ipv6());
        let lines = [
            ("limit", Some(self.reason.clone())),
            (
                "interface",
                self.interface
                    .as_ref()
                    .zip(self.interface_mtu_bytes)
                    .map(|(dev, mtu)| format!("{dev} has an MTU of {mtu}")),
            ),
            (
                "route",
                self.route_mtu_bytes.filter(|&mtu| mtu != size).map(|mtu| {
                    format!(
                        "the kernel has an MTU of {mtu} for this route, which the probes ignored"
                    )
                }),
            ),
            (
                "payload",
                Some(format!(
                    "up to {payload} bytes fit in UDP or a ping, and {} in TCP (the MSS)",
                    payload.saturating_sub(12)
                )),
            ),
        ];
        for (label, text) in lines {
            text.iter().try_for_each(|text| {
                out.hanging((Tone::Faint, &format!("{label:<11}")), Tone::Plain, text)
            })?;
        }
        out.findings_after_blank(&self.diagnosis.findings)
    }
}
