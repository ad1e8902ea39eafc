//! `add`, `change` and `del`, for both engines.

use netdoc_core::change;
use netdoc_core::evidence::device::Link;
use netdoc_core::evidence::impairment::{Engine, Impairment};
use netdoc_core::finding::Place;
use netdoc_core::util::units::show;
use netdoc_linux::advice;
use netdoc_linux::rtnetlink;

use crate::lease::{Holder, Lease};
use crate::lock::Lock;
use crate::spec::{Changes, Spec};
use crate::undo::Undo;
use crate::{Entry, Error, Id, Ours, Result, describe, entries, guard, kernel, misses, userspace};

#[derive(Debug, Clone, Copy, Default)]
pub struct Options {
    /// None chooses the kernel engine if it can run, and otherwise the userspace engine.
    pub engine: Option<Engine>,
    pub dry_run: bool,
    /// Skips the SSH lockout check, and allows the removal of other tools' netem qdiscs.
    pub force: bool,
}

#[derive(Debug, Clone, Copy)]
pub enum Which<'a> {
    /// An id, and the device that it must be on, if one was named.
    Id(&'a str, Option<&'a Link>),
    AllOn(&'a Link),
}

/// If netdoc dies before it drops this, an `add` or a `change` is undone.
#[derive(Debug, Default)]
pub struct Done {
    /// The impairment that was added or changed, or that would be in a dry run.
    pub applied: Option<Impairment>,
    pub removed: Vec<Impairment>,
    /// Overdue impairments that were removed before the action.
    pub removed_overdue: Vec<Impairment>,
    /// Why the kernel engine was not used, if it was tried.
    pub fallback_reason: Option<String>,
    pub commands: kernel::Commands,
    pub notes: Vec<String>,
    undo: Option<Undo>,
    /// Unresponsive helpers that were killed before the action.
    killed: Vec<Id>,
}

/// Takes the lock and removes what is overdue or unresponsive. A dry run does neither.
fn begin(options: Options) -> Result<(Option<Lock>, Done, Vec<Entry>)> {
    let lock = (!options.dry_run).then(Lock::take).transpose()?;
    let removed_overdue = if options.dry_run { Vec::new() } else { kernel::remove_overdue()? };
    let (killed, notes) = if options.dry_run { Vec::new() } else { userspace::end_unresponsive()? }
        .into_iter()
        .unzip();
    Ok((lock, Done { removed_overdue, notes, killed, ..Done::default() }, entries()?))
}

pub fn add(
    link: &Link,
    changes: &Changes,
    options: Options,
    holder: Option<&Holder>,
) -> Result<Done> {
    let (_lock, mut done, entries) = begin(options)?;
    let spec = changes.applied_to(Spec { lease: Lease::held_by(holder), ..Spec::default() })?;
    let id = Id::next_free(
        &entries.iter().filter_map(|entry| Some(entry.ours.as_ref()?.id)).collect::<Vec<_>>(),
    )?;
    check(link, &spec, entries, options, &mut done)?;
    if options.dry_run {
        let engine = match kernel::commands_to_add(link, id, &spec, false) {
            Err(Error::KernelEngine(obstacle)) if options.engine != Some(Engine::Kernel) => {
                done.notes.push(format!(
                    "tc cannot do this, because {obstacle}. netdoc would use its userspace engine."
                ));
                Engine::Userspace
            }
            commands => {
                done.commands = commands?;
                options.engine.unwrap_or(Engine::Kernel)
            }
        };
        return Ok(Done { applied: Some(describe(id, link.name.clone(), engine, &spec)), ..done });
    }
    // The impairment of a holder ends with netdoc anyway.
    done.undo = holder.is_none().then(|| Undo::prepare(link, id, &spec, None)).transpose()?;
    match options.engine {
        Some(engine) => done.notes.extend(start(engine, link, id, &spec)?),
        None => match kernel::add(link, id, &spec) {
            Err(Error::KernelEngine(obstacle)) => {
                done.notes.extend(
                    userspace::add(link, id, &spec).map_err(|error| error.after(&obstacle))?,
                );
                done.fallback_reason = Some(obstacle.to_string());
            }
            result => result?,
        },
    }

    let engine = options.engine.unwrap_or(if done.fallback_reason.is_some() {
        Engine::Userspace
    } else {
        Engine::Kernel
    });
    read_back(link, (id, engine), &spec, done).inspect_err(|_| drop(stop(engine, id)))
}

pub fn change(which: Which<'_>, changes: &Changes, options: Options) -> Result<Done> {
    let (_lock, mut done, entries) = begin(options)?;
    let (mut chosen, others) = choose(which, entries, false)?;
    if chosen.len() > 1 {
        let ids: Vec<&str> = chosen.iter().map(|entry| entry.impairment.id.as_str()).collect();
        let (dev, all) = (&chosen[0].impairment.dev, show::list(&ids));
        return Err(Error::Usage(advice!(
            "{dev} has {all}. Name the impairment to change, as in {}",
            change!(Place::Examined, "netdoc netem change {}", ids[0])
        )));
    }
    let (current, ours) = match (chosen.pop(), which) {
        (Some(Entry { impairment, ours: Some(ours) }), _) => (impairment, ours),
        (_, Which::AllOn(link)) => return Err(Error::NothingThere { dev: link.name.clone() }),
        (_, Which::Id(id, _)) => return Err(Error::NoSuchId(id.into())),
    };
    let link = link_of(&ours)?;
    if current.aim.is_none() {
        return Err(Error::Usage(advice!(
            "the state file that says which packets {} selects is lost. Remove the impairment with \
             {}, and add it again",
            &current.id,
            current.removal()
        )));
    }
    let spec = changes.applied_to(ours.spec.clone())?;
    check(&link, &spec, others, options, &mut done)?;
    if options.dry_run {
        match (current.engine, can_alter(current.engine, &ours, &spec)?) {
            (Engine::Kernel, true) => {
                done.commands = kernel::commands_to_alter(&link, &ours, &spec)?
            }
            (Engine::Kernel, false) => {
                done.commands = kernel::commands_to_add(&link, ours.id, &spec, true)?
            }
            (Engine::Userspace, _) => done.notes.push(no_tc_equivalent(&current)),
        }
        return Ok(Done {
            applied: Some(describe(ours.id, link.name, current.engine, &spec)),
            ..done
        });
    }
    let before = Some((current.engine, ours.spec.clone()));
    done.undo = Some(Undo::prepare(&link, ours.id, &spec, before)?);
    done.notes.extend(replace(current.engine, &link, &ours, &spec)?);
    let now = Ours { spec, ..ours };
    read_back(&link, (ours.id, current.engine), &now.spec, done)
        .inspect_err(|_| drop(replace(current.engine, &link, &now, &ours.spec)))
}

/// Undoes an `add` or a `change` that could not be reported.
pub fn revert(done: &Done) -> Result<()> {
    done.undo.as_ref().map_or(Ok(()), Undo::perform)
}

/// Changes nothing. It has only the notes on the active impairments.
pub fn show(dev: Option<&Link>) -> Result<Done> {
    Ok(Done { notes: kernel::outgrown_by_mtu(dev)?, ..Done::default() })
}

fn link_of(ours: &Ours) -> Result<Link> {
    let link = rtnetlink::links()?.into_iter().find(|link| link.index == ours.link_index);
    link.ok_or_else(|| Error::NoSuchId(ours.id.to_string()))
}

/// Whether the impairment can be changed in place, without being removed first.
fn can_alter(engine: Engine, ours: &Ours, spec: &Spec) -> Result<bool> {
    Ok((&spec.aim, spec.direction) == (&ours.spec.aim, ours.spec.direction)
        && (engine == Engine::Userspace || kernel::can_alter(ours, &spec.effects)?))
}

/// On failure the impairment is left unchanged. Returns a note for the user, if there is one.
pub(crate) fn replace(
    engine: Engine,
    link: &Link,
    ours: &Ours,
    spec: &Spec,
) -> Result<Option<String>> {
    match (engine, can_alter(engine, ours, spec)?) {
        (Engine::Kernel, true) => kernel::alter(link, ours, spec).map(|()| None),
        (Engine::Userspace, true) => userspace::alter(ours.id, spec),
        (_, false) => {
            stop(engine, ours.id)?;
            start(engine, link, ours.id, spec)
                .inspect_err(|_| drop(start(engine, link, ours.id, &ours.spec)))
        }
    }
}

pub fn delete(which: Which<'_>, options: Options) -> Result<Done> {
    let (_lock, mut done, entries) = begin(options)?;
    let is_gone = |id: &str| {
        done.removed_overdue.iter().any(|gone| gone.id == id)
            || Id::parse(id).is_some_and(|id| done.killed.contains(&id))
    };
    if matches!(which, Which::Id(id, _) if is_gone(id)) {
        return Ok(done);
    }
    let (chosen, _) = choose(which, entries, options.force)?;
    if options.dry_run {
        done.commands = kernel::commands_to_remove(&chosen)?;
    }
    for Entry { impairment, ours } in chosen {
        match (options.dry_run, ours) {
            (true, _) => done.notes.extend(
                (impairment.engine == Engine::Userspace).then(|| no_tc_equivalent(&impairment)),
            ),
            (false, Some(ours)) => stop(impairment.engine, ours.id)?,
            (false, None) => kernel::remove_foreign(&impairment)?,
        }
        done.removed.push(impairment);
    }
    Ok(done)
}

/// Removes the impairment of a `netem run`, if it is still there. It is found by its holder,
/// because its id may have been reused.
pub fn release(holder: &Holder) -> Result<Option<Impairment>> {
    let _lock = Lock::take()?;
    userspace::end_unresponsive()?;
    for Entry { impairment, ours } in entries()? {
        if let Some(Ours { id, .. }) = ours.filter(|ours| ours.spec.lease.is_held_by(holder)) {
            return stop(impairment.engine, id).map(|()| Some(impairment));
        }
    }
    Ok(None)
}

pub(crate) fn start(engine: Engine, link: &Link, id: Id, spec: &Spec) -> Result<Option<String>> {
    match engine {
        Engine::Kernel => kernel::add(link, id, spec).map(|()| None),
        Engine::Userspace => userspace::add(link, id, spec),
    }
}

pub(crate) fn stop(engine: Engine, id: Id) -> Result<()> {
    match engine {
        Engine::Kernel => kernel::remove(id),
        Engine::Userspace => userspace::remove(id),
    }
}

fn no_tc_equivalent(impairment: &Impairment) -> String {
    format!("{} uses the userspace engine, so there is no tc command for it.", impairment.id)
}

/// Splits the entries into those that `which` selects and the rest.
fn choose(
    which: Which<'_>,
    entries: Vec<Entry>,
    foreign_too: bool,
) -> Result<(Vec<Entry>, Vec<Entry>)> {
    let (chosen, others): (Vec<_>, Vec<_>) =
        entries.into_iter().partition(|Entry { impairment, ours }| match which {
            Which::Id(id, link) => {
                impairment.id == id && link.is_none_or(|link| link.name == impairment.dev)
            }
            Which::AllOn(link) => impairment.dev == link.name && (foreign_too || ours.is_some()),
        });
    match (which, chosen.first()) {
        (Which::Id(id, _), None) => Err(Error::NoSuchId(id.into())),
        (Which::Id(..), Some(Entry { ours: None, impairment })) if !foreign_too => {
            Err(Error::NotOurs(Box::new(impairment.clone())))
        }
        _ => Ok((chosen, others)),
    }
}

/// Refuses an aim that hides another completely, or an impairment that could cut off SSH.
/// Aims may overlap in part. The lower id then gets the packet.
fn check(
    link: &Link,
    spec: &Spec,
    others: Vec<Entry>,
    options: Options,
    done: &mut Done,
) -> Result<()> {
    let clashes = |other: &Impairment| {
        let same_packets = spec.aim.is_all()
            || other.aim.as_ref().is_some_and(|aim| aim.is_all() || *aim == spec.aim);
        other.managed
            && other.dev == link.name
            && other.direction.overlaps(spec.direction)
            && same_packets
    };
    let others: Vec<Impairment> = others.into_iter().map(|entry| entry.impairment).collect();
    if let Some(other) = others.iter().find(|other| clashes(other)) {
        return Err(Error::AlreadyImpaired(Box::new(other.clone())));
    }
    done.notes.extend(misses::shared_with(link, spec, &others));
    done.notes.extend(misses::routed_elsewhere(link, spec));
    if options.dry_run && spec.cycle.is_some() {
        done.notes.push("tc has no --on and --off, so its commands make no pauses.".into());
    }
    match guard::protect_ssh(link, spec) {
        Err(_) if options.force => {}
        Err(error @ Error::WouldLockOut { .. }) if options.dry_run => {
            done.notes.push(format!("netdoc would refuse: {error}."))
        }
        result => result?,
    }
    Ok(())
}

/// Reads the new impairment back. One with a very short `--for` may have ended already.
fn read_back(link: &Link, (id, engine): (Id, Engine), spec: &Spec, done: Done) -> Result<Done> {
    let found =
        entries()?.into_iter().find(|entry| entry.ours.as_ref().is_some_and(|ours| ours.id == id));
    let expired = || spec.lease.is_over().then(|| describe(id, link.name.clone(), engine, spec));
    let applied = found
        .map(|entry| entry.impairment)
        .or_else(expired)
        .ok_or_else(|| Error::NothingThere { dev: link.name.clone() })?;
    done.undo.iter().for_each(Undo::note_applied);
    Ok(Done { applied: Some(applied), ..done })
}
