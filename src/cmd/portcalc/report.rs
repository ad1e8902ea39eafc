//! The arithmetic, step by step, and the ports in use now.

use std::io;
use std::net::{IpAddr, SocketAddr};

use netdoc_core::analysis::ports::{Budget, Demand, Destination};
use netdoc_core::evidence::capture::NotExamined;
use netdoc_core::evidence::conntrack::TrackedFlows;
use netdoc_core::finding::{Diagnosis, Severity};
use netdoc_core::util::units::show;
use schemars::JsonSchema;
use serde::Serialize;

use crate::input::capture::view_not_examined;
use crate::render::{Cell, Column, Listing, Metrics, Output, Report, Tone};

const DESTINATIONS_SHOWN: usize = 10;

#[derive(Serialize, JsonSchema)]
pub(super) struct Portcalc {
    /// The first port of the local port range.
    pub(super) range_low: u16,
    /// The last port of the local port range.
    pub(super) range_high: u16,
    /// How many ports of the range are reserved, so that `connect()` never chooses them.
    pub(super) reserved_ports: u32,
    /// How many ports of the range `connect()` cannot choose because a socket is bound to them.
    pub(super) bound_ports: u32,
    /// How many ports `connect()` can choose from: the range without the reserved and bound ports.
    pub(super) ports: u32,
    /// How long a closed connection stays in TIME_WAIT, in seconds.
    pub(super) time_wait_s: f64,
    /// After how many seconds `tcp_tw_reuse` lets a port in TIME_WAIT be reused. Null if it does
    /// not apply.
    pub(super) reuse_after_s: Option<f64>,
    /// The most ports that `tcp_max_tw_buckets` lets TIME_WAIT hold toward each destination. Null
    /// unless that is fewer than `ports`.
    pub(super) time_wait_cap: Option<u32>,
    /// The percentage of connections that leave a socket in TIME_WAIT on this host. It is 100
    /// unless netdoc sees that the servers close first.
    pub(super) time_wait_pct: f64,
    /// How long each connection stays open, in seconds, from `--hold`.
    pub(super) hold_s: f64,
    /// The most new connections per second from one source address to one destination, if every
    /// connection goes through TIME_WAIT. `fits` also takes `time_wait_cap` and `time_wait_pct`
    /// into account.
    pub(super) per_destination_per_s: f64,
    /// The most new connections per second over all clients, source addresses and destinations.
    pub(super) total_per_s: f64,
    #[serde(flatten)]
    pub(super) demand: Option<Demand>,
    #[serde(flatten)]
    pub(super) live: Option<Live>,
    #[serde(flatten)]
    pub(super) diagnosis: Diagnosis,
    #[serde(skip)]
    pub(super) budget: Budget,
    /// The parts of the input that netdoc could not examine. The report says nothing about them.
    pub(super) not_examined: Vec<NotExamined>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Live {
    /// The value of `net.ipv4.tcp_tw_reuse`: 0 is off, 1 is on, and 2 is on for loopback only. Null
    /// if it is not known.
    pub(super) tcp_tw_reuse: Option<u8>,
    #[serde(skip)]
    pub(super) lacks_timestamps: bool,
    /// The ports in use toward each destination, with the fullest first. Null if the sockets could
    /// not be listed, and `skipped` then says why.
    pub(super) destinations: Option<Vec<Destination>>,
    /// The ten fullest port pools of source NAT. Null if the connection tracking table could not be
    /// read.
    pub(super) nat_pools: Option<Vec<NatPool>>,
}

/// The ports that source NAT has given out on one address toward one destination.
#[derive(Serialize, JsonSchema)]
pub(super) struct NatPool {
    /// The protocol: `tcp` or `udp`.
    proto: &'static str,
    /// The source address that the connections have after NAT.
    source: IpAddr,
    /// The address and port of the destination.
    peer: SocketAddr,
    /// How many ports NAT may choose from.
    ports: u32,
    /// How many of the ports are in use.
    used: u32,
    /// How many of the used ports belong to connections that have closed.
    time_wait: u32,
    /// `used` as a percentage of `ports`.
    used_pct: f64,
    /// The source address before NAT that uses the most ports, with the name of its namespace. Null
    /// if it is not known.
    largest_client: Option<String>,
}

impl NatPool {
    pub(super) fn all_of(flows: &TrackedFlows) -> impl Iterator<Item = Self> {
        flows.nat_pools.iter().map(|pool| Self {
            proto: if pool.is_tcp { "tcp" } else { "udp" },
            source: pool.address,
            peer: pool.destination,
            ports: pool.ports(),
            used: pool.used,
            time_wait: pool.time_wait,
            used_pct: pool.used_share() * 100.0,
            largest_client: pool.sources.first().map(|(source, _)| flows.source_words(*source)),
        })
    }

    fn view(pools: &[Self], out: &mut Output) -> io::Result<()> {
        out.blank()?;
        out.prose(Tone::Plain, "Source NAT has a separate pool of ports for each destination:")?;
        let columns = [
            Column::text("DESTINATION"),
            Column::text("NAT ADDRESS").folds(1),
            Column::number("USED"),
            Column::number("PORTS"),
            Column::number("USED %"),
            Column::text("LARGEST CLIENT").folds(2),
        ];
        let row = |pool: &Self| {
            let (peer, source) = (format!("{} {}", pool.proto, pool.peer), pool.source.to_string());
            let client = pool.largest_client.clone().unwrap_or_default();
            [
                peer,
                source,
                show::count(pool.used),
                show::count(pool.ports),
                format!("{:.1}%", pool.used_pct),
                client,
            ]
            .map(Cell::new)
        };
        Listing::print(out, columns, pools.iter().map(row))
    }
}

impl Portcalc {
    fn why_ports_stay_free(&self) -> Option<String> {
        let ports = show::plural(self.ports, "port");
        let by_server = (self.time_wait_pct < 100.0).then(|| {
            format!(
                "The servers close first, so only {} of the connections keep one of the {ports} in TIME_WAIT.",
                show::share(self.time_wait_pct / 100.0)
            )
        });
        by_server.or(self.time_wait_cap.map(|cap| {
            format!(
                "TIME_WAIT cannot use up the {ports}, because tcp_max_tw_buckets lets it hold only {} of them.",
                show::count(cap)
            )
        }))
    }

    fn verdict(&self) -> (Tone, String) {
        let total = (self.budget.pairs() > 1.0)
            .then(|| format!(", and {} in total", show::number(self.total_per_s)));
        let limit = self.why_ports_stay_free().unwrap_or_else(|| {
            format!(
                "{} allow {} new connections per second toward one destination{}.",
                show::plural(self.ports, "port"),
                show::number(self.per_destination_per_s),
                total.unwrap_or_default()
            )
        });
        let answer = match &self.demand {
            None => limit,
            Some(demand) => {
                let rate = format!("A rate of {} per second", show::number(demand.rate_per_s));
                if !demand.fits {
                    return (Tone::Bad, format!("{rate} does not fit. {limit}"));
                }
                let used = show::share(demand.ports_needed as f64 / f64::from(self.ports));
                format!("{rate} fits, and uses {used} of the ports. {limit}")
            }
        };
        match self.diagnosis.findings.first().filter(|worst| worst.severity > Severity::Info) {
            Some(worst) => {
                (Tone::of(worst.severity), format!("Problem: {}. {answer}", worst.title))
            }
            None => (Tone::Strong, answer),
        }
    }

    fn arithmetic(&self) -> Vec<[String; 3]> {
        let budget = &self.budget;
        let (ports, each) = (show::count(self.ports), show::number(self.per_destination_per_s));
        let less = |count: u32, what: &str| {
            if count > 0 { format!(" - {} {what}", show::count(count)) } else { String::new() }
        };
        let range = format!(
            "{} - {} + 1{}{}",
            self.range_high,
            self.range_low,
            less(budget.reserved, "reserved"),
            less(budget.bound, "bound")
        );
        let wait = match budget.reuse_after {
            Some(after) => format!("{} until reuse", show::duration(after)),
            None => format!("{} in TIME_WAIT", show::duration(budget.time_wait)),
        };
        let cycle = if budget.hold.is_zero() {
            wait
        } else {
            format!("({} open + {wait})", show::duration(budget.hold))
        };
        let mut rows = vec![
            ["Ports".into(), range, format!("= {ports}")],
            ["Per destination".into(), format!("{ports} / {cycle}"), format!("= {each}/s")],
        ];
        if self.why_ports_stay_free().is_some() {
            rows[1][0] = "Worst case".into();
        }
        let factors = [
            (budget.clients, "client"),
            (budget.source_ips, "source IP"),
            (budget.destinations, "destination"),
        ];
        let factors: Vec<String> = factors
            .iter()
            .filter(|(count, _)| *count > 1)
            .map(|&(count, noun)| show::plural(count, noun))
            .collect();
        if !factors.is_empty() {
            rows.push([
                "Total".into(),
                format!("{each} x {}", factors.join(" x ")),
                format!("= {}/s", show::number(self.total_per_s)),
            ]);
        }
        rows.extend(self.demand.iter().map(|demand| {
            let rate = show::number(demand.rate_per_s / budget.pairs());
            let sum = match self.time_wait_cap {
                None if budget.time_wait_share >= 1.0 => {
                    format!("{rate}/s x {}", show::duration(budget.cycle()))
                }
                _ => format!("open or in TIME_WAIT at {rate}/s"),
            };
            ["Ports needed".into(), sum, format!("= {}", show::count(demand.ports_needed))]
        }));
        rows
    }
}

impl Report for Portcalc {
    const COMMAND: &'static str = "portcalc";

    fn metrics(&self, metrics: &mut Metrics) {
        metrics.add(
            "netdoc_local_ports",
            "The local ports that connect() may choose from.",
            [([], self.ports.into())],
        );
        metrics.add(
            "netdoc_port_ceiling_per_second",
            "The most new connections per second toward one destination.",
            [([], self.per_destination_per_s)],
        );
        if let Some(Live { destinations, .. }) = &self.live {
            let fullest = destinations
                .as_ref()
                .map(|all| ([], all.first().map_or(0.0, |fullest| fullest.used_pct / 100.0)));
            metrics.add(
                "netdoc_fullest_destination_ports_ratio",
                "The share of the ports in use toward the fullest destination.",
                fullest,
            );
            metrics.diagnosis(&self.diagnosis);
        }
    }

    fn view(&self, out: &mut Output) -> io::Result<()> {
        let (tone, verdict) = self.verdict();
        view_not_examined(&self.not_examined, out)?;
        out.verdict(tone, &verdict)?;
        out.table(
            [Column::text(""), Column::prose(""), Column::text("")],
            self.arithmetic().into_iter().map(|row| row.map(Cell::new)),
        )?;
        if let Some(live) = &self.live {
            out.blank()?;
            live.view(out)?;
            live.nat_pools
                .iter()
                .filter(|pools| !pools.is_empty())
                .try_for_each(|pools| NatPool::view(pools, out))?;
        }
        out.findings_after_blank(&self.diagnosis.findings)?;
        out.skipped(&self.diagnosis.skipped)
    }
}

impl Live {
    fn view(&self, out: &mut Output) -> io::Result<()> {
        let reuse = match self.tcp_tw_reuse {
            None => "tcp_tw_reuse is not known.",
            Some(1 | 2) if self.lacks_timestamps => {
                "tcp_tw_reuse has no effect, because tcp_timestamps is 0."
            }
            Some(1) => {
                "tcp_tw_reuse is on. A port still stays in TIME_WAIT for 60s if the peer sends no \
                 TCP timestamps, or if the program binds before it connects."
            }
            Some(2) => "tcp_tw_reuse is 2: ports in TIME_WAIT are reused on loopback only.",
            Some(_) => "tcp_tw_reuse is off.",
        };
        out.prose(Tone::Plain, reuse)?;
        let Some(destinations) = &self.destinations else { return Ok(()) };
        if destinations.is_empty() {
            return out.prose(Tone::Plain, "No outbound connection uses a port now.");
        }
        out.blank()?;
        let columns = [
            Column::text("DESTINATION"),
            Column::text("SOURCE").folds(1),
            Column::number("USED"),
            Column::number("TIME-WAIT"),
            Column::number("USED %"),
        ];
        let row = |destination: &Destination| {
            let Destination { peer, source, used, time_wait, used_pct, .. } = destination;
            [
                peer.to_string(),
                source.to_string(),
                show::count(*used),
                show::count(*time_wait),
                format!("{used_pct:.1}%"),
            ]
            .map(Cell::new)
        };
        Listing::print(out, columns, destinations.iter().take(DESTINATIONS_SHOWN).map(row))?;
        match destinations.len().saturating_sub(DESTINATIONS_SHOWN) {
            0 => Ok(()),
            more => out.prose(
                Tone::Faint,
                &format!("and {} more; --json lists them", show::count(more as u64)),
            ),
        }
    }
}
