//! What was done, and what is in force now.

use std::io;
use std::time::SystemTime;

use netdoc_core::evidence::impairment::{
    Aim, Direction, Distribution, Engine, Impairment, Protocol,
};
use netdoc_core::util::units::{Percent, PortSet, milliseconds, show};
use netdoc_netem::Done;
use schemars::JsonSchema;
use serde::Serialize;

use crate::render::time::{self, Style};
use crate::render::{Cell, Column, Output, Report, Tone};

#[derive(Serialize, JsonSchema)]
pub(super) struct Netem<'a> {
    action: &'static str,
    dry_run: bool,
    /// Those in force after the action.
    impairments: Vec<Row<'a>>,
    /// The one that the action made or altered.
    applied: Option<Row<'a>>,
    removed: Vec<Row<'a>>,
    commands: &'a [String],
    undo_commands: &'a [String],
    notes: &'a [String],
    #[serde(skip)]
    done: &'a Done,
    /// Where the action was to find something to remove.
    #[serde(skip)]
    pub(super) searched: Option<&'a str>,
}

#[derive(Serialize, JsonSchema)]
struct Row<'a> {
    id: &'a str,
    dev: &'a str,
    direction: Direction,
    engine: Engine,
    delay_ms: f64,
    jitter_ms: f64,
    /// The kernel does not tell that of another tool's.
    distribution: Option<Distribution>,
    /// Unknown where another tool set a model of its own.
    loss_pct: Option<Percent>,
    burst_packets: Option<f64>,
    duplicate_pct: Percent,
    corrupt_pct: Percent,
    reorder_pct: Percent,
    rate_bytes_per_s: Option<u64>,
    limit_packets: u32,
    /// Empty for all peers; unknown if it is behind another tool's filters.
    peers: Option<Vec<String>>,
    #[schemars(with = "Option<String>")]
    ports: Option<&'a PortSet>,
    proto: Option<Protocol>,
    sent_packets: u64,
    dropped_packets: u64,
    /// Those of them that came while the userspace engine's queue held 512 MiB.
    memory_dropped_packets: Option<u64>,
    expires_at: Option<String>,
    overdue: bool,
    managed: bool,
    helper_pid: Option<u32>,
    undo: &'a str,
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
            undo: &of.undo,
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
    format!("{traffic} {verb} {}{each_way} ({}).", impairment.effects.describe(), impairment.id)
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
        action: &'static str,
        dry_run: bool,
        done: &'a Done,
        in_force: &'a [Impairment],
    ) -> Self {
        Self {
            action,
            dry_run,
            impairments: in_force.iter().map(Row::from).collect(),
            applied: done.applied.as_ref().map(Row::from),
            removed: done.removed_overdue.iter().chain(&done.removed).map(Row::from).collect(),
            commands: &done.commands.apply,
            undo_commands: &done.commands.undo,
            notes: &done.notes,
            done,
            searched: None,
        }
    }

    /// A shell script: all but the commands is comment.
    fn view_dry_run(&self, out: &mut Output) -> io::Result<()> {
        let applied = self.done.applied.iter().map(|impairment| sentence(impairment, "would get"));
        let removed = self.done.removed.iter().map(|gone| removal(gone, "This would remove"));
        let mut comments: Vec<String> =
            applied.chain(removed).chain(self.notes.iter().cloned()).collect();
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
            Column::text("WAY"),
            Column::prose("IMPAIRMENT"),
            Column::text("ENGINE"),
            Column::number("SENT"),
            Column::number("DROPPED"),
        ];
        let cells = |Row { of, .. }: &Row<'_>| {
            let way = match of.direction {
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
            let what: Vec<String> =
                [Some(of.effects.describe()), aim, end].into_iter().flatten().collect();
            let (sent, dropped) = (show::count(of.sent_packets), show::count(of.dropped_packets));
            [of.id.as_str(), &of.dev, way, &what.join("; "), of.engine.name(), &sent, &dropped]
                .map(Cell::new)
        };
        out.table(columns, self.impairments.iter().map(cells))?;
        for Row { of, .. } in &self.impairments {
            of.memory_drops_sentence()
                .iter()
                .try_for_each(|sentence| out.prose(Tone::Warn, &format!("{sentence}.")))?;
            let (tone, state) = match (of.managed, of.overdue, of.unattended) {
                (false, ..) => (Tone::Plain, "was made by another tool"),
                (_, true, _) => (Tone::Bad, "is overdue: its watchdog was killed"),
                (.., true) => (Tone::Warn, "will not end by itself: its watchdog was killed"),
                _ => continue,
            };
            out.prose(tone, &format!("{} {state}. `{}` removes it.", of.id, of.undo))?;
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
                &format!("`{}`", applied.undo),
            );
        }
        self.notes.iter().try_for_each(|note| out.prose(Tone::Warn, note))?;
        if let (Some(dev), true) = (self.searched, self.removed.is_empty() && self.notes.is_empty())
        {
            out.prose(Tone::Strong, &format!("netdoc had no impairment on {dev}."))?;
        }
        match (self.action, self.impairments.is_empty()) {
            ("show", true) => out.prose(Tone::Good, "No impairment is in force."),
            (_, true) => Ok(()),
            ("show", false) => self.view_table(out),
            (_, false) => {
                out.prose(Tone::Warn, "Still in force:").and_then(|()| self.view_table(out))
            }
        }
    }
}
