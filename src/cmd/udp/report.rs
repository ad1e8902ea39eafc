//! The result of probing some ports.

use std::io;
use std::net::{IpAddr, SocketAddr};

use netdoc_core::util::units::{milliseconds, show};
use netdoc_probe::Target;
use netdoc_probe::udp::{
    Answer, Directions, PortReport, RESOLUTION_FAILS, Service, State, TrainResult,
};
use schemars::JsonSchema;
use serde::Serialize;

use crate::render::{Cell, Column, Output, Report, Tone};

#[derive(Serialize, JsonSchema)]
pub(super) struct Udp<'a> {
    results: Vec<PortResult<'a>>,
}

#[derive(Serialize, JsonSchema)]
struct PortResult<'a> {
    target: String,
    address: IpAddr,
    port: u16,
    state: &'static str,
    reason: String,
    reported_by: Option<IpAddr>,
    replied_from: Option<SocketAddr>,
    service: Option<&'static str>,
    rtt_ms: Option<f64>,
    #[serde(flatten)]
    train: TrainFields,
    #[serde(skip)]
    of: &'a PortReport,
}

/// All null without a train.
#[derive(Serialize, Default, JsonSchema)]
struct TrainFields {
    sent: Option<u32>,
    received: Option<u32>,
    /// Replies that netdoc's own socket had no room for. They do not count as lost.
    unread: Option<u32>,
    loss_pct: Option<f64>,
    forward_loss_pct: Option<f64>,
    return_loss_pct: Option<f64>,
    duplicates: Option<u32>,
    forward_duplicates: Option<u32>,
    return_duplicates: Option<u32>,
    reordered: Option<u32>,
    forward_reordered: Option<u32>,
    return_reordered: Option<u32>,
    rtt_p99_ms: Option<f64>,
    jitter_ms: Option<f64>,
    train_error: Option<String>,
}

impl From<&TrainResult> for TrainFields {
    fn from(train: &TrainResult) -> Self {
        let loss = |sent: u32, arrived: u32| {
            (sent > 0).then(|| f64::from(sent - arrived) * 100.0 / f64::from(sent))
        };
        let one_way = |pick: fn(Directions) -> u32| train.directions.map(pick);
        Self {
            sent: Some(train.sent),
            received: Some(train.received),
            unread: Some(train.unread),
            loss_pct: loss(train.sent, train.received + train.unread),
            forward_loss_pct: train.directions.and_then(|ways| loss(train.sent, ways.arrived)),
            return_loss_pct: train
                .directions
                .and_then(|ways| loss(ways.arrived, train.received + train.unread)),
            duplicates: train.duplicates,
            forward_duplicates: one_way(|ways| ways.forward_duplicates),
            return_duplicates: one_way(|ways| ways.return_duplicates),
            reordered: train.reordered,
            forward_reordered: one_way(|ways| ways.forward_reordered),
            return_reordered: one_way(|ways| ways.return_reordered),
            rtt_p99_ms: train.rtts.as_ref().map(|rtts| milliseconds(rtts.p99)),
            train_error: train.failure.as_ref().map(ToString::to_string),
            jitter_ms: train.rtts.as_ref().and_then(|rtts| rtts.jitter).map(milliseconds),
        }
    }
}

impl<'a> Udp<'a> {
    pub(super) fn new(target: &Target, reports: &'a [PortReport]) -> Self {
        Self { results: reports.iter().map(|report| PortResult::new(target, report)).collect() }
    }
}

impl<'a> PortResult<'a> {
    fn new(target: &Target, of: &'a PortReport) -> Self {
        let (mut reported_by, mut replied_from, mut service) = (None, None, of.asked);
        let (reason, rtt) = match &of.answer {
            Answer::Reply { from, service: spoken, gist, rtt } => {
                (replied_from, service) = (Some(*from), *spoken);
                let elsewhere = match from {
                    _ if from.ip() != of.to.ip() => format!(", from another address, {from}"),
                    _ if from.port() != of.to.port() => format!(", from port {}", from.port()),
                    _ => String::new(),
                };
                (format!("{gist}{elsewhere}"), *rtt)
            }
            Answer::Failed { failure, rtt } => {
                reported_by = failure.reported_by;
                (failure.to_string(), *rtt)
            }
            Answer::Silence { probes: 0, .. } => ("interrupted before it was probed".into(), None),
            Answer::Silence { probes, waited } => (
                format!(
                    "no reply and no error for {} in {}",
                    show::plural(*probes, "probe"),
                    show::duration(*waited)
                ),
                None,
            ),
        };
        let of_train =
            of.train.as_ref().and_then(|train| train.rtts.as_ref()).map(|rtts| rtts.median);
        Self {
            target: target.to_string(),
            address: target.ip(),
            port: of.to.port(),
            state: of.state().name(),
            reason,
            reported_by,
            replied_from,
            service: service.map(Service::name),
            rtt_ms: of_train.or(rtt).map(milliseconds),
            train: of.train.as_ref().map(TrainFields::from).unwrap_or_default(),
            of,
        }
    }

    fn row(&self) -> [Cell; 4] {
        let tone = match self.of.state() {
            State::Open => Tone::Good,
            State::NoAnswer => Tone::Warn,
            _ => Tone::Bad,
        };
        [
            Cell::new(self.port.to_string()),
            Cell::new(self.state).tone(tone),
            Cell::maybe(self.rtt_ms.map(|rtt| format!("{rtt:.3} ms"))),
            Cell::new(&self.reason),
        ]
    }

    fn view_train(&self, out: &mut Output) -> io::Result<()> {
        let train = &self.train;
        let Some(sent) = train.sent else { return Ok(()) };
        let times = [
            ("median", self.rtt_ms.filter(|_| train.rtt_p99_ms.is_some())),
            ("p99", train.rtt_p99_ms),
            ("jitter", train.jitter_ms),
        ];
        let times =
            times.iter().filter_map(|(name, value)| Some(format!(", {name} {:.3} ms", (*value)?)));
        out.blank()?;
        out.prose(
            Tone::Strong,
            &format!(
                "Port {}: {}{}",
                self.port,
                show::plural(sent, "probe"),
                times.collect::<String>()
            ),
        )?;
        let ways = [
            ("there", train.forward_loss_pct, train.forward_reordered, train.forward_duplicates),
            ("back", train.return_loss_pct, train.return_reordered, train.return_duplicates),
            ("round trip", train.loss_pct, train.reordered, train.duplicates),
        ];
        let rows = ways.into_iter().filter_map(|(way, loss, reordered, duplicates)| {
            let loss = Cell::new(show::share(loss? / 100.0)).tone(if loss? > 0.0 {
                Tone::Bad
            } else {
                Tone::Good
            });
            Some([
                Cell::new(way),
                loss,
                Cell::maybe(reordered.map(show::count)),
                Cell::maybe(duplicates.map(show::count)),
            ])
        });
        out.table(
            [
                Column::text("WAY"),
                Column::number("LOSS"),
                Column::number("REORDERED"),
                Column::number("DUPLICATED"),
            ],
            rows,
        )?;
        if let Some(unread @ 1..) = train.unread {
            let note = format!(
                "netdoc's own socket had no room for {unread} of the replies. They do not count as lost."
            );
            out.prose(Tone::Warn, &note)?;
        }
        if let Some(error) = &train.train_error {
            out.prose(
                Tone::Warn,
                &format!("Not all of this is loss on the path. During the train: {error}."),
            )?;
        } else if train.forward_loss_pct.is_none()
            && train.loss_pct > Some(0.0)
            && train.received > Some(0)
        {
            out.prose(
                Tone::Plain,
                "The direction of the loss is unknown: that takes the count of a `netdoc udp \
                 --listen` at the far end.",
            )?;
        }
        Ok(())
    }
}

impl Report for Udp<'_> {
    const COMMAND: &'static str = "udp";

    fn view(&self, out: &mut Output) -> io::Result<()> {
        let Some(first) = self.results.first() else { return Ok(()) };
        let address = first.address.to_string();
        out.prose(
            Tone::Strong,
            &if first.target == address {
                address
            } else {
                format!("{} ({address})", first.target)
            },
        )?;
        let columns = [
            Column::number("PORT"),
            Column::text("STATE"),
            Column::number("RTT"),
            Column::prose("REASON"),
        ];
        out.table(columns, self.results.iter().map(PortResult::row))?;
        self.results.iter().try_for_each(|result| result.view_train(out))?;

        let silent = self.results.iter().find_map(|result| match result.of.answer {
            Answer::Silence { waited, .. } => Some((result.port, waited)),
            _ => None,
        });
        let Some((port, waited)) = silent else { return Ok(()) };
        let is_up = self
            .results
            .iter()
            .any(|result| matches!(result.of.state(), State::Open | State::Closed));
        let host = match (is_up, waited < RESOLUTION_FAILS) {
            (true, _) => "",
            (false, false) => " The host may also be down.",
            (false, true) => {
                " The host may also be down, which takes a router 3 s to report: try -W 4s."
            }
        };
        out.blank()?;
        out.prose(
            Tone::Plain,
            &format!(
                "Silence proves nothing: a firewall may drop the probe or the answer, or the \
                 service may ignore what it does not understand.{host}"
            ),
        )?;
        out.prose(
            Tone::Plain,
            &format!(
                "To find out, run `netdoc udp --listen {port}` there while the port is free, or \
                 send what the service expects with --service or --payload."
            ),
        )
    }
}
