//! What was done, and which impairments are active now.

use std::io;
use std::time::SystemTime;

use netdoc_core::evidence::impairment::{
    Aim, Direction, Distribution, Engine, Impairment, Protocol,
};
use netdoc_core::util::units::{Percent, PortSet, milliseconds, show};
use netdoc_linux::site;
use netdoc_netem::Done;
use schemars::JsonSchema;
use serde::Serialize;

use super::peers::ResolvedPeer;
use crate::render::time::{self, Style};
use crate::render::{Cell, Column, Output, Report, Tone};

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Verb {
    Add,
    Change,
    Del,
    Show,
    Run,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Netem<'a> {
    /// The subcommand: `add`, `change`, `del`, `show` or `run`. A dry run of `run` gives `add`.
    #[schemars(with = "String")]
    action: Verb,
    /// True if `--dry-run` was given, so that nothing was changed. Always false for `show`.
    dry_run: bool,
    /// The impairments that are active after the action.
    impairments: Vec<Row<'a>>,
    /// The impairment that the action added or changed, or would in a dry run. Null for `show` and
    /// `del`.
    applied: Option<Row<'a>>,
    /// The impairments that the action removed, or would in a dry run. This includes any that were
    /// overdue.
    removed: Vec<Row<'a>>,
    /// In a dry run, the `tc` and `ip` commands that would make the change. Otherwise empty.
    commands: &'a [String],
    /// In a dry run of `add` or `change`, the commands that would undo `commands`. Otherwise empty.
    undo_commands: &'a [String],
    /// The host names that this command's `--peer` gave, with their addresses.
    resolved_peers: &'a [ResolvedPeer],
    /// Warnings and remarks about the action, as sentences.
    notes: &'a [String],
    #[serde(skip)]
    done: &'a Done,
    /// The interface on which `del` looked for impairments.
    #[serde(skip)]
    pub(super) searched: Option<&'a str>,
}

#[derive(Serialize, JsonSchema)]
struct Row<'a> {
    /// The impairment's ID, such as `nd1`. For another tool's qdisc it is `INTERFACE/HANDLE`.
    id: &'a str,
    /// The name of the interface.
    dev: &'a str,
    /// Whether outbound packets (`egress`), inbound packets (`ingress`) or both are impaired.
    direction: Direction,
    /// What impairs the packets: the kernel's netem qdisc, or netdoc's helper process.
    engine: Engine,
    /// The delay that is added to each packet, in milliseconds.
    delay_ms: f64,
    /// How much the delay varies up or down, in milliseconds. With the `normal` distribution, this
    /// is the standard deviation.
    jitter_ms: f64,
    /// How the jitter is distributed. Null for another tool's qdisc, because the kernel does not
    /// report it.
    distribution: Option<Distribution>,
    /// The percentage of packets that are dropped on purpose. Null if another tool set a loss model
    /// that netdoc cannot express as a percentage.
    loss_pct: Option<Percent>,
    /// The average number of packets in a burst of loss. Null if the loss is not in bursts.
    burst_packets: Option<f64>,
    /// The percentage of packets that are sent twice.
    duplicate_pct: Percent,
    /// The percentage of packets in which one bit is flipped.
    corrupt_pct: Percent,
    /// The percentage of packets that skip the delay.
    reorder_pct: Percent,
    /// The bandwidth limit, in bytes per second. Null if there is none.
    rate_bytes_per_s: Option<u64>,
    /// The most packets that can wait in the queue.
    limit_packets: u32,
    /// How long the effects apply each time (`--on`), in seconds. Null if they apply all the time.
    on_s: Option<f64>,
    /// How long each pause lasts (`--off`), in seconds. Null if there are no pauses.
    off_s: Option<f64>,
    /// True during a pause, when packets pass unimpaired. The other fields still give the effects
    /// of the on phase.
    paused: bool,
    /// The networks whose packets are impaired, in CIDR form. Empty means all peers. Null if it is
    /// unknown which packets are impaired, for example behind another tool's filters.
    peers: Option<Vec<String>>,
    /// The source or destination ports whose packets are impaired, such as `443,8000-8010`. Null
    /// for all ports, or if they are unknown.
    #[schemars(with = "Option<String>")]
    ports: Option<&'a PortSet>,
    /// The protocol whose packets are impaired. Null for all protocols, or if it is unknown.
    proto: Option<Protocol>,
    /// How many packets have passed through the impairment.
    sent_packets: u64,
    /// How many packets the impairment has dropped, on purpose or because its queue was full.
    dropped_packets: u64,
    /// How many of the dropped packets arrived while the userspace engine's queue was at its memory
    /// limit of 512 MiB. Null for the kernel engine.
    memory_dropped_packets: Option<u64>,
    /// When the impairment is due to end, as an RFC 3339 time. Null if it has no time limit.
    expires_at: Option<String>,
    /// True if the impairment should have ended, but the watchdog process that removes it is gone.
    overdue: bool,
    /// True if netdoc made the impairment, and false if another tool did.
    managed: bool,
    /// The process ID of the userspace engine's helper, or of the kernel engine's watchdog. Null if
    /// there is no such process.
    helper_pid: Option<u32>,
    /// The command that removes the impairment.
    undo: String,
    #[serde(skip)]
    of: &'a Impairment,
}

impl<'a> From<&'a Impairment> for Row<'a> {
    fn from(of: &'a Impairment) -> Self {
        let (effects, aim) = (of.effects, of.aim.as_ref());
        Self {
            id: &of.id,
            dev: &of.dev,
            direction: of.direction,
            engine: of.engine,
            delay_ms: milliseconds(effects.delay),
            jitter_ms: milliseconds(effects.jitter),
            distribution: of.managed.then_some(effects.distribution),
            loss_pct: (!effects.loss_model).then_some(effects.loss),
            burst_packets: effects.burst_chances().map(|_| effects.burst_packets),
            duplicate_pct: effects.duplicate,
            corrupt_pct: effects.corrupt,
            reorder_pct: effects.reorder,
            rate_bytes_per_s: Some(effects.rate_bytes_per_s).filter(|&rate| rate > 0),
            limit_packets: of.limit_packets,
            on_s: of.cycle.map(|cycle| cycle.on.as_secs_f64()),
            off_s: of.cycle.map(|cycle| cycle.off.as_secs_f64()),
            paused: of.cycle.is_some_and(|cycle| !cycle.is_on),
            peers: aim.map(|aim| aim.peers.iter().map(ToString::to_string).collect()),
            ports: aim.and_then(|aim| aim.ports.as_ref()),
            proto: aim.and_then(|aim| aim.protocol),
            sent_packets: of.sent_packets,
            dropped_packets: of.dropped_packets,
            memory_dropped_packets: of.memory_drops,
            expires_at: expiry(of).map(time::rfc3339),
            overdue: of.overdue,
            managed: of.managed,
            helper_pid: of.helper_pid,
            undo: site::line(of.removal()),
            of,
        }
    }
}

fn expiry(impairment: &Impairment) -> Option<jiff::Timestamp> {
    impairment.expires_at?.try_into().ok()
}

fn time_left(impairment: &Impairment) -> Option<String> {
    let left = impairment.expires_at?.duration_since(SystemTime::now()).unwrap_or_default();
    Some(show::duration(std::time::Duration::from_secs_f64(left.as_secs_f64().round())))
}

/// `TCP packets leaving eth0 now get 2ms delay (nd1).`
pub(super) fn sentence(impairment: &Impairment, verb: &str) -> String {
    let mut traffic = impairment.traffic();
    traffic.get_mut(..1).map(str::make_ascii_uppercase);
    let each_way = if impairment.direction == Direction::Both { " each way" } else { "" };
    let (effects, cycle) = (impairment.effects.describe(), impairment.describe_cycle());
    format!("{traffic} {verb} {effects}{each_way}{cycle} ({}).", impairment.id)
}

pub(super) fn engine(impairment: &Impairment, done: &Done) -> String {
    let role = if impairment.engine == Engine::Kernel { "watchdog" } else { "helper" };
    let process =
        impairment.helper_pid.map(|pid| format!(" ({role} pid {pid})")).unwrap_or_default();
    let because = done
        .fallback_reason
        .as_ref()
        .map(|reason| format!(", because {reason}"))
        .unwrap_or_default();
    format!("{}{process}{because}.", impairment.engine.name())
}

pub(super) fn removal(gone: &Impairment, verb: &str) -> String {
    let drops =
        gone.memory_drops_sentence().map(|sentence| format!(" {sentence}.")).unwrap_or_default();
    format!(
        "{verb} {} from {} ({}, {} engine).{drops}",
        gone.effects.describe(),
        gone.dev,
        gone.id,
        gone.engine.name()
    )
}

impl<'a> Netem<'a> {
    pub(super) fn new(
        action: Verb,
        dry_run: bool,
        (done, resolved_peers): (&'a Done, &'a [ResolvedPeer]),
        active: &'a [Impairment],
    ) -> Self {
        Self {
            action,
            dry_run,
            impairments: active.iter().map(Row::from).collect(),
            applied: done.applied.as_ref().map(Row::from),
            removed: done.removed_overdue.iter().chain(&done.removed).map(Row::from).collect(),
            commands: &done.commands.apply,
            undo_commands: &done.commands.undo,
            resolved_peers,
            notes: &done.notes,
            done,
            searched: None,
        }
    }

    /// Prints a valid shell script: every line that is not a command is a comment.
    fn view_dry_run(&self, out: &mut Output) -> io::Result<()> {
        let applied = self.done.applied.iter().map(|impairment| sentence(impairment, "would get"));
        let removed = self.done.removed.iter().map(|gone| removal(gone, "This would remove"));
        let mut comments: Vec<String> = applied
            .chain(removed)
            .chain(self.resolved_peers.iter().map(ResolvedPeer::sentence))
            .chain(self.notes.iter().cloned())
            .collect();
        if comments.is_empty() {
            comments.push("There is nothing to do.".into());
        }
        let comment =
            |out: &mut Output, text: &str| out.line(&[(Tone::Faint, "# "), (Tone::Faint, text)]);
        comments.iter().try_for_each(|text| comment(out, text))?;
        self.commands.iter().try_for_each(|command| out.line(&[(Tone::Plain, command)]))?;
        if !self.undo_commands.is_empty() {
            let when = self
                .done
                .applied
                .as_ref()
                .and_then(time_left)
                .map(|left| format!(", after {left}"));
            comment(out, &format!("To undo{}:", when.unwrap_or_default()))?;
        }
        self.undo_commands.iter().try_for_each(|command| comment(out, &format!("  {command}")))
    }

    fn view_table(&self, out: &mut Output) -> io::Result<()> {
        let columns = [
            Column::text("ID"),
            Column::text("DEV"),
            Column::text("DIRECTION"),
            Column::prose("IMPAIRMENT"),
            Column::text("ENGINE"),
            Column::number("SENT"),
            Column::number("DROPPED"),
        ];
        let cells = |Row { of, .. }: &Row<'_>| {
            let direction = match of.direction {
                Direction::Egress => "out",
                Direction::Ingress => "in",
                Direction::Both => "both",
            };
            let aim = of
                .aim
                .as_ref()
                .filter(|aim| !aim.is_all())
                .map(|aim| Aim::describe(aim, of.direction));
            let end = time_left(of).filter(|_| !of.unattended).map(|left| format!("{left} left"));
            let phase = of.cycle.map(|cycle| if cycle.is_on { "on now" } else { "off now" }.into());
            let what: Vec<String> =
                [Some(of.describe()), phase, aim, end].into_iter().flatten().collect();
            let (sent, dropped) = (show::count(of.sent_packets), show::count(of.dropped_packets));
            [
                of.id.as_str(),
                &of.dev,
                direction,
                &what.join("; "),
                of.engine.name(),
                &sent,
                &dropped,
            ]
            .map(Cell::new)
        };
        out.table(columns, self.impairments.iter().map(cells))?;
        for Row { of, .. } in &self.impairments {
            of.memory_drops_sentence()
                .iter()
                .try_for_each(|sentence| out.prose(Tone::Warn, &format!("{sentence}.")))?;
            let (tone, state) = match (of.managed, of.overdue, of.unattended) {
                (false, ..) => (Tone::Plain, "was made by another tool"),
                (_, true, _) => {
                    (Tone::Bad, "should have ended, but its watchdog process was killed")
                }
                (.., true) if of.cycle.is_some() => (
                    Tone::Warn,
                    "will not switch or end by itself, because its watchdog process was killed",
                ),
                (.., true) => {
                    (Tone::Warn, "will not end by itself, because its watchdog process was killed")
                }
                _ => continue,
            };
            out.prose(
                tone,
                &format!("{} {state}. Remove it with {}.", of.id, site::printed(of.removal())),
            )?;
        }
        Ok(())
    }
}

impl Report for Netem<'_> {
    const COMMAND: &'static str = "netem";

    fn view(&self, out: &mut Output) -> io::Result<()> {
        if self.dry_run {
            return self.view_dry_run(out);
        }
        self.done
            .removed_overdue
            .iter()
            .try_for_each(|gone| out.prose(Tone::Warn, &removal(gone, "Removed the overdue")))?;
        self.done
            .removed
            .iter()
            .try_for_each(|gone| out.prose(Tone::Strong, &removal(gone, "Removed")))?;
        if let Some(applied) = &self.done.applied {
            out.prose(Tone::Strong, &sentence(applied, "now get"))?;
            out.hanging((Tone::Plain, "Engine: "), Tone::Plain, &engine(applied, self.done))?;
            for peer in self.resolved_peers {
                out.hanging((Tone::Plain, "Peer:   "), Tone::Plain, &peer.sentence())?;
            }
            self.notes
                .iter()
                .try_for_each(|note| out.hanging((Tone::Warn, "Note:   "), Tone::Plain, note))?;
            if let Some((left, at)) = time_left(applied).zip(expiry(applied)) {
                out.hanging(
                    (Tone::Plain, "Ends:   "),
                    Tone::Plain,
                    &format!("in {left}, at {:.19}.", Style::Local.show(at)),
                )?;
            }
            return out.hanging(
                (Tone::Plain, "Undo:   "),
                Tone::Plain,
                &site::printed(applied.removal()),
            );
        }
        self.notes.iter().try_for_each(|note| out.prose(Tone::Warn, note))?;
        if let (Some(dev), true) = (self.searched, self.removed.is_empty() && self.notes.is_empty())
        {
            out.prose(Tone::Strong, &format!("netdoc had no impairment on {dev}."))?;
        }
        match (self.action, self.impairments.is_empty()) {
            (Verb::Show, true) => out.prose(Tone::Good, "No impairment is active."),
            (_, true) => Ok(()),
            (Verb::Show, false) => {
                let count = self.impairments.len() as u64;
                let verb = if count == 1 { "is" } else { "are" };
                let tone = if self.impairments.iter().any(|row| row.overdue) {
                    Tone::Bad
                } else {
                    Tone::Strong
                };
                out.verdict(
                    tone,
                    &format!("{} {verb} active.", show::plural(count, "impairment")),
                )?;
                self.view_table(out)
            }
            (_, false) => {
                out.prose(Tone::Warn, "Still active:").and_then(|()| self.view_table(out))
            }
        }
    }
}
