use std::io;
use std::net::IpAddr;
use std::time::Duration;

use netdoc_core::analysis::dns;
use netdoc_core::evidence::dns::{NameLookup, Query, ServerLookup};
use netdoc_core::finding::Diagnosis;
use netdoc_core::rules::{self, Evidence};
use netdoc_core::util::units::{milliseconds, show};
use netdoc_linux::netns::Namespace;
use schemars::JsonSchema;
use serde::Serialize;

use super::prelude::*;
use crate::cmd::flags::fail_on::FailOn;
use crate::cmd::flags::values::{FamilyArgs, positive_duration};
use crate::render::{Cell, Column, Output, Report, Tone, remark};

/// Find out why a name resolves for nslookup but not for programs
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  netdoc dns db.example.com
  netdoc dns -4 --fail-on warning db

It resolves the name as programs do, and asks each server of /etc/resolv.conf directly.
Behind systemd-resolved, it also asks the servers that systemd-resolved forwards to.
Exits 1 if programs cannot resolve the name.")]
pub(crate) struct Args {
    /// The name, as the program has it
    name: String,
    /// How long to wait for each server [default: the resolver's own timeout]
    #[arg(short = 'W', long, value_name = "TIME", value_parser = positive_duration)]
    timeout: Option<Duration>,
    #[command(flatten)]
    family: FamilyArgs,
    #[command(flatten)]
    fail_on: FailOn,
}

#[derive(Serialize, JsonSchema)]
struct Dns<'a> {
    name: &'a str,
    /// What programs get from getaddrinfo.
    system: System<'a>,
    /// Those of resolv.conf, each asked directly.
    servers: Vec<Server<'a>>,
    /// The servers that systemd-resolved forwards to, each asked directly. Empty without systemd-resolved.
    upstream_servers: Vec<Server<'a>>,
    /// What /etc/hosts has for the name; null if it cannot be read.
    hosts_file: Option<Vec<IpAddr>>,
    /// The hosts line of nsswitch.conf.
    nsswitch: Option<&'a str>,
    search: &'a [String],
    ndots: usize,
    explanation: &'static str,
    #[serde(flatten)]
    diagnosis: Diagnosis,
}

#[derive(Serialize, JsonSchema)]
struct System<'a> {
    /// Null where netdoc cannot tell, as under musl; `error` then says why.
    addresses: Option<&'a [IpAddr]>,
    error: Option<String>,
    took_ms: Option<f64>,
    /// True if a static build worked this out from nsswitch.conf, /etc/hosts and the servers' answers.
    predicted: bool,
}

#[derive(Serialize, JsonSchema)]
struct Server<'a> {
    #[serde(rename = "server")]
    address: IpAddr,
    #[serde(flatten)]
    decisive: Asked<'a>,
    /// Down the search list. The fields beside it repeat the one that decides.
    queries: Vec<Asked<'a>>,
}

#[derive(Serialize, JsonSchema)]
struct Asked<'a> {
    name: &'a str,
    addresses: &'a [IpAddr],
    /// As dig spells it; null if there was no answer.
    rcode: Option<&'a str>,
    rtt_ms: Option<f64>,
    /// Why there was no answer.
    error: Option<&'a str>,
    #[serde(skip)]
    query: &'a Query,
}

impl Subcommand for Args {
    const HELP_SECTION: HelpSection = HelpSection::Path;
    const RESOLVER: Resolver = Resolver::Required;
    const SCHEMA: Schema = Some(|shapes| _ = shapes.report::<Dns<'_>>());

    fn run(&self, context: &Context, out: &mut Output) -> Outcome {
        let root = context.namespace.as_ref().map_or("/".into(), Namespace::root);
        let evidence = netdoc_probe::dns::look_up(
            self.name.trim(),
            netdoc_probe::dns::libc_of(&root),
            self.family.family(),
            self.timeout,
            || remark("waiting for the system's resolver, for up to 30 s"),
        )?;
        let mut report = Dns::new(&evidence);
        context.adapt(&mut report.diagnosis.findings);
        out.report(&report)?;
        Ok(if evidence.resolves() {
            self.fail_on.status(&report.diagnosis)?
        } else {
            super::succeeded(false)
        })
    }
}

impl<'a> From<&'a Query> for Asked<'a> {
    fn from(query: &'a Query) -> Self {
        let response = query.response.as_ref();
        Self {
            name: &query.name,
            addresses: query.addresses(),
            rcode: response.ok().map(|response| response.rcode.as_str()),
            rtt_ms: query.rtt.map(milliseconds),
            error: response.err().map(String::as_str),
            query,
        }
    }
}

impl<'a> Dns<'a> {
    fn new(evidence: &'a NameLookup) -> Self {
        let server = |lookup: &'a ServerLookup| {
            Some(Server {
                address: lookup.server.ip(),
                decisive: lookup.decisive(&evidence.name)?.into(),
                queries: lookup.queries.iter().map(Asked::from).collect(),
            })
        };
        let system = match &evidence.system {
            Ok(found) => System {
                addresses: Some(found.addresses.as_deref().unwrap_or_default()),
                error: found.addresses.clone().err(),
                took_ms: Some(milliseconds(found.took)),
                predicted: evidence.is_system_predicted,
            },
            Err(missing) => System {
                addresses: None,
                error: Some(missing.to_string()),
                took_ms: None,
                predicted: false,
            },
        };
        Self {
            name: &evidence.name,
            system,
            servers: evidence.servers.iter().filter_map(server).collect(),
            upstream_servers: evidence.upstream.iter().filter_map(server).collect(),
            hosts_file: evidence
                .hosts
                .as_ref()
                .ok()
                .map(|entries| entries.iter().map(|entry| entry.address).collect()),
            nsswitch: evidence.name_service.as_ref().ok().map(|order| order.line.as_str()),
            search: &evidence.resolv_conf.search,
            ndots: evidence.resolv_conf.ndots,
            explanation: dns::explain(evidence),
            diagnosis: rules::diagnose(
                Evidence { dns: Some(evidence), ..Evidence::default() },
                rules::Command::Dns,
            ),
        }
    }
}

fn answer(addresses: &[IpAddr], otherwise: &str) -> Cell {
    const MOST: usize = 6;
    let mut words: Vec<String> = addresses.iter().take(MOST).map(ToString::to_string).collect();
    words
        .extend(addresses.len().checked_sub(MOST + 1).map(|more| format!("and {} more", more + 1)));
    if words.is_empty() {
        Cell::new(otherwise).tone(Tone::Bad)
    } else {
        Cell::new(words.join(" ")).tone(Tone::Good)
    }
}

impl Report for Dns<'_> {
    const COMMAND: &'static str = "dns";

    fn view(&self, out: &mut Output) -> io::Result<()> {
        let time = |ms: f64| Cell::new(format!("{} ms", show::number(ms)));
        let error = self.system.error.as_deref().unwrap_or_default();
        let system = [
            Cell::new("programs"),
            Cell::new(self.name),
            self.system.took_ms.map(time).unwrap_or_default(),
            self.system
                .addresses
                .map_or(Cell::new("unknown").tone(Tone::Warn), |found| answer(found, error)),
        ];
        let servers = self.servers.iter().map(|server| (server, ""));
        let upstream = self.upstream_servers.iter().map(|server| (server, " (upstream)"));
        let servers = servers.chain(upstream).map(|(Server { address, decisive, .. }, role)| {
            [
                Cell::new(format!("{address}{role}")),
                Cell::new(decisive.name),
                time(decisive.rtt_ms.unwrap_or(milliseconds(decisive.query.took))),
                answer(decisive.addresses, decisive.query.outcome()),
            ]
        });
        let columns = [
            Column::text("ASKED"),
            Column::prose("NAME"),
            Column::number("TIME"),
            Column::prose("ANSWER"),
        ];
        let hosts_file = self.hosts_file.iter().filter(|found| !found.is_empty()).map(|found| {
            [Cell::new("/etc/hosts"), Cell::new(self.name), Cell::default(), answer(found, "")]
        });
        out.table(columns, [system].into_iter().chain(hosts_file).chain(servers))?;
        out.blank()?;
        out.findings(&self.diagnosis.findings)?;
        out.prose(Tone::Plain, self.explanation)?;
        if self.system.addresses.is_none()
            && !self.diagnosis.skipped.iter().any(|skipped| skipped.reason == error)
        {
            out.notes(&[error.to_owned()])?;
        }
        if self.system.predicted {
            out.notes(&["this static build cannot load the system's resolver. It works out what programs get from nsswitch.conf, /etc/hosts and the answers above".into()])?;
        }
        out.skipped(&self.diagnosis.skipped)
    }
}
