//! The kernel engine: netem qdiscs.

mod plan;
mod state;
mod watchdog;

use netdoc_core::change;
use netdoc_core::evidence::device::{Handle, Link, Qdisc};
use netdoc_core::evidence::impairment::{Aim, Cycle, Direction, Effects, Engine, Impairment};
use netdoc_core::finding::Place;

use netdoc_linux::Errno;

use crate::control::{self, Command, Role};
use crate::error::Obstacle;
use crate::spec::Spec;
use crate::tc::splitter::Burst;
use crate::tc::{Change, Step, options};
use crate::{Entry, Error, Id, Ours, Result};
use plan::TcState;
use state::Record;

/// What a dry run would do, as tc and ip commands.
#[derive(Debug, Clone, Default)]
pub struct Commands {
    pub apply: Vec<String>,
    pub undo: Vec<String>,
}

pub(crate) fn list() -> Result<Vec<Entry>> {
    let state = TcState::read()?;
    let foreign =
        state.qdiscs.iter().filter(|qdisc| qdisc.kind == "netem" && plan::owner(qdisc).is_none());
    let ours = Id::all().filter_map(|id| describe_ours(&state, id));
    Ok(ours.chain(foreign.map(|qdisc| Entry { impairment: describe(qdisc), ours: None })).collect())
}

fn foreign_id(qdisc: &Qdisc) -> String {
    format!("{}/{:x}", qdisc.dev, qdisc.handle.major)
}

fn describe(qdisc: &Qdisc) -> Impairment {
    let (effects, limit_packets) = options::decode(&qdisc.options);
    let id = foreign_id(qdisc);
    Impairment {
        id,
        dev: qdisc.dev.clone(),
        engine: Engine::Kernel,
        effects,
        cycle: None,
        direction: Direction::Egress,
        aim: (qdisc.parent == Handle::ROOT).then(Aim::default),
        limit_packets,
        expires_at: None,
        overdue: false,
        unattended: false,
        managed: false,
        sent_packets: qdisc.sent_packets,
        dropped_packets: qdisc.drops,
        memory_drops: None,
        helper_pid: None,
    }
}

/// The values are read from the kernel, in case someone has changed the qdisc with tc.
fn describe_ours(state: &TcState, id: Id) -> Option<Entry> {
    let served =
        state.ifbs().find(|(_, owner, _)| *owner == id).map(|(ifb, _, index)| (ifb.index, index));
    let (inbound, outbound): (Vec<_>, Vec<_>) =
        state.netems(id).partition(|qdisc| served.is_some_and(|(ifb, _)| ifb == qdisc.link_index));
    let (direction, first, link_index) = match (outbound.first(), inbound.first()) {
        (Some(qdisc), None) => (Direction::Egress, qdisc, qdisc.link_index),
        (Some(qdisc), Some(_)) => (Direction::Both, qdisc, qdisc.link_index),
        (None, qdisc) => (Direction::Ingress, qdisc?, served?.1),
    };
    let (link, found) = (state.link(link_index)?, describe(first));
    let record = Record::load(id).filter(|record| record.link_index == link_index);
    // A watchdog that does not answer counts as dead.
    let watchdog = control::ask(Role::Watchdog, id, &Command::Status).ok().flatten();
    let known =
        record.as_ref().map(|record| &record.spec).or(watchdog.as_ref().map(|status| &status.spec));
    let mut spec = known.cloned().unwrap_or_default();
    let Effects { distribution, burst_packets, limit_packets, .. } = spec.effects;
    let burst_packets =
        if found.effects.burst_packets > 0.0 { found.effects.burst_packets } else { burst_packets };
    spec.direction = direction;
    // The kernel has the phase that is really in force, also if the watchdog has died.
    let is_paused =
        spec.cycle.is_some() && found.limit_packets == spec.effects_when(false).queue_limit();
    if spec.cycle.is_none() {
        spec.effects = Effects { distribution, burst_packets, limit_packets, ..found.effects };
    }
    let unattended = watchdog::is_needed(&spec) && watchdog.is_none();
    let takes_all = direction.has_egress() && state.top(id, first).parent == Handle::ROOT;
    let impairment = Impairment {
        aim: known.map(|spec| spec.aim.clone()).or(takes_all.then(Aim::default)),
        cycle: spec.cycle.map(|it| Cycle { on: it.on, off: it.off, is_on: !is_paused }),
        limit_packets: if is_paused { spec.effects.queue_limit() } else { found.limit_packets },
        overdue: unattended && spec.lease.is_over(),
        unattended,
        sent_packets: state.netems(id).map(|netem| netem.sent_packets).sum(),
        dropped_packets: state.netems(id).map(|netem| state.top(id, netem).drops).sum(),
        helper_pid: watchdog.map(|status| status.pid),
        ..crate::describe(id, link.name.clone(), Engine::Kernel, &spec)
    };
    Some(Entry { impairment, ours: Some(Ours { id, link_index, spec }) })
}

/// A note for each impairment whose tbf drops full-size packets, because the MTU was raised later.
pub(crate) fn outgrown_by_mtu(dev: Option<&Link>) -> Result<Vec<String>> {
    let state = TcState::read()?;
    let note = |id| {
        let served = state.ifbs().find(|(_, owner, _)| *owner == id).map(|(.., index)| index);
        let tbf = state.splitters(id).next()?;
        let link = state.link(served.unwrap_or(tbf.link_index))?;
        let is_shown = dev.is_none_or(|dev| dev.index == link.index);
        (is_shown && Burst::of(tbf)? < Burst::of_one_packet(link.mtu)).then(|| {
            netdoc_linux::advice!(
                "{id} drops all large packets, because the MTU of {} was raised after it was \
                 added. Remove it with {}, and add it again.",
                &link.name,
                change!(Place::Examined, "netdoc netem del {}", id.to_string())
            )
        })
    };
    Ok(Id::all().filter_map(note).collect())
}

/// Removes what is overdue, half made, or left by an interface that is gone, and replaces dead watchdogs.
/// Returns the removed impairments that were still active. The caller must hold the lock.
pub(crate) fn remove_overdue() -> Result<Vec<Impairment>> {
    let (state, mut removed) = (TcState::read()?, Vec::new());
    for id in Id::all() {
        let record = Record::load(id);
        let is_half_made = record.as_ref().is_some_and(|record| !record.complete);
        match describe_ours(&state, id) {
            Some(entry) if entry.impairment.overdue || is_half_made => {
                remove(id)?;
                removed.push(entry.impairment);
            }
            Some(Entry { impairment, ours: Some(ours) }) if impairment.unattended => {
                watchdog::stop(id)?;
                watchdog::update(id, ours.link_index, &ours.spec)?
            }
            None if record.is_some()
                || state.splitters(id).next().is_some()
                || state.ifbs().any(|(_, owner, _)| owner == id) =>
            {
                remove(id)?
            }
            _ => {}
        }
    }
    Ok(removed)
}

pub(crate) fn add(link: &Link, id: Id, spec: &Spec) -> Result<()> {
    let state = TcState::read()?;
    let steps = state.adding(link, id, spec).map_err(Error::KernelEngine)?;
    Record::new(link.index, spec, false).save(id)?;
    let made = watchdog::update(id, link.index, spec)
        .and_then(|()| apply(&steps))
        // The first on phase may have ended while the qdiscs were made.
        .and_then(|()| spec.cycle.map_or(Ok(()), |_| watchdog::update(id, link.index, spec)))
        .and_then(|()| Record::new(link.index, spec, true).save(id));
    if spec.direction.has_ingress() {
        remove_spare_ifbs(&state).ok();
    }
    made.inspect_err(|_| drop(remove(id)))
}

/// Loading the ifb module creates the unwanted devices ifb0 and ifb1.
fn remove_spare_ifbs(before: &TcState) -> Result<()> {
    let is_spare = |link: &&Link| {
        ["ifb0", "ifb1"].contains(&link.name.as_str())
            && !link.up
            && before.link(link.index).is_none()
    };
    let delete = |link: &Link| Step { dev: link.into(), change: Change::DeleteLink };
    apply(&TcState::read()?.links.iter().filter(is_spare).map(delete).collect::<Vec<_>>())
}

/// False where a change cannot be made in place. The kernel never drops a jitter table, and cannot
/// put a tbf above a qdisc that exists.
pub(crate) fn can_alter(ours: &Ours, effects: &Effects) -> Result<bool> {
    let lacks_splitter =
        Burst::needed(effects, 0).splits() && TcState::read()?.splitters(ours.id).next().is_none();
    Ok(!lacks_splitter && (options::has_table(effects) || !options::has_table(&ours.spec.effects)))
}

fn altering(state: &TcState, link: &Link, id: Id, from: &Spec, to: &Spec) -> Vec<Step> {
    let mut steps = state.altering_splitters(id, Burst::needed(&to.effects, link.mtu));
    steps.extend(state.altering(id, from.effects, to.effects_now()));
    steps
}

/// Switches between the phases of a cycle.
fn set_effects(id: Id, effects: Effects) -> Result<()> {
    apply(&TcState::read()?.altering(id, effects, effects))
}

pub(crate) fn alter(
    link: &Link,
    Ours { id, link_index, spec: before }: &Ours,
    spec: &Spec,
) -> Result<()> {
    let switch = |from: &Spec, to: &Spec| {
        // Set a time limit before the change, and clear one only after it. In between, the watchdog
        // must not switch phases.
        let lease = if to.lease.ends() { &to.lease } else { &from.lease }.clone();
        watchdog::update(*id, *link_index, &Spec { lease, cycle: None, ..to.clone() })?;
        Record::new(*link_index, to, true).save(*id)?;
        apply(&altering(&TcState::read()?, link, *id, from, to))?;
        watchdog::update(*id, *link_index, to)
    };
    switch(before, spec).inspect_err(|_| drop(switch(spec, before)))
}

pub(crate) fn remove(id: Id) -> Result<()> {
    tear_down(&[id])?;
    watchdog::stop(id)
}

fn tear_down(ids: &[Id]) -> Result<()> {
    for step in TcState::read()?.removing(ids)? {
        match step.apply() {
            // Its interface went away just now.
            Err(error) if error.errno == Errno::ENODEV => {}
            result => result?,
        }
    }
    ids.iter().copied().for_each(Record::forget);
    Ok(())
}

fn foreign_deletion(state: &TcState, impairment: &Impairment) -> Vec<Step> {
    let is_it = |qdisc: &&Qdisc| qdisc.kind == "netem" && foreign_id(qdisc) == impairment.id;
    state.qdiscs.iter().filter(is_it).map(plan::deletion).collect()
}

pub(crate) fn remove_foreign(impairment: &Impairment) -> Result<()> {
    apply(&foreign_deletion(&TcState::read()?, impairment))
}

fn apply(steps: &[Step]) -> Result<()> {
    steps.iter().try_for_each(|step| {
        step.apply().map_err(|error| match step.missing_module(&error) {
            Some(module) => Error::KernelEngine(Obstacle::NoModule(module)),
            // Some kernels allow no second netem qdisc beside one that duplicates packets.
            None if error.cause().contains("duplicat") => {
                Error::KernelEngine(Obstacle::Refused(error.cause()))
            }
            None => error.into(),
        })
    })
}

fn lines(steps: &[Step]) -> Vec<String> {
    steps.iter().map(|step| netdoc_linux::site::line(step.command())).collect()
}

/// With `replacing`, as if the impairment of this id had been removed first.
pub(crate) fn commands_to_add(
    link: &Link,
    id: Id,
    spec: &Spec,
    replacing: bool,
) -> Result<Commands> {
    let mut state = TcState::read()?;
    let mut steps = if replacing { state.removing(&[id])? } else { Vec::new() };
    state.forget_deleted(&steps);
    let adding = state.adding(link, id, spec).map_err(Error::KernelEngine)?;
    let undo = lines(&plan::undoing(&adding));
    steps.extend(adding);
    Ok(Commands { apply: lines(&steps), undo })
}

pub(crate) fn commands_to_alter(link: &Link, ours: &Ours, spec: &Spec) -> Result<Commands> {
    let state = TcState::read()?;
    let [before, spec] = [&ours.spec, spec].map(|spec| Spec { cycle: None, ..spec.clone() });
    Ok(Commands {
        apply: lines(&altering(&state, link, ours.id, &before, &spec)),
        undo: lines(&altering(&state, link, ours.id, &spec, &before)),
    })
}

pub(crate) fn commands_to_remove(entries: &[Entry]) -> Result<Commands> {
    let state = TcState::read()?;
    let ids: Vec<Id> = entries.iter().filter_map(|entry| Some(entry.ours.as_ref()?.id)).collect();
    let mut steps = state.removing(&ids)?;
    steps.extend(entries.iter().flat_map(|entry| foreign_deletion(&state, &entry.impairment)));
    Ok(Commands { apply: lines(&steps), undo: Vec::new() })
}
