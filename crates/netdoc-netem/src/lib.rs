//! Adds delay and loss to an interface, and takes them away again. No other part of netdoc changes
//! the system.
//!
//! The kernel engine is a netem qdisc. Where that is missing, or would displace someone's qdisc,
//! the user-space engine passes the packets through a helper process.

mod error;
mod id;
mod kernel;
mod lock;
mod userspace;

use std::time::Duration;

use netdoc_core::device::Link;
use netdoc_core::impairment::{Effects, Engine, Impairment};
use netdoc_core::units::Percent;
use netdoc_linux::rtnetlink;

pub use error::Error;
use id::Id;
use lock::Lock;

type Result<T> = std::result::Result<T, Error>;

/// The values that a command names. Those it leaves out stay as they are.
#[derive(Debug, Clone, Copy, Default)]
pub struct Changes {
    pub delay: Option<Duration>,
    pub loss: Option<Percent>,
}

impl Changes {
    fn applied_to(self, effects: Effects) -> Effects {
        Effects {
            delay: self.delay.unwrap_or(effects.delay),
            loss: self.loss.unwrap_or(effects.loss),
            ..effects
        }
    }
}

/// Delayed packets wait in the queue, so tc's 1,000 turn delay into loss. This holds twice what
/// 1 Gbit/s of full-size packets puts in flight.
#[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "clamped first")]
fn queue_limit(effects: &Effects) -> u32 {
    const PACKETS_PER_S: f64 = 1e9 / 8.0 / 1500.0;
    (2.0 * PACKETS_PER_S * effects.delay.as_secs_f64()).round().clamp(10_000.0, 200_000.0) as u32
}

pub struct Added {
    pub impairment: Impairment,
    /// Why the kernel engine was not used, if it was tried.
    pub fallback_reason: Option<String>,
}

/// The named interface, or that of the default route.
pub fn device(name: Option<&str>) -> Result<Link> {
    let links = rtnetlink::links()?;
    let found = match name {
        Some(name) => links.iter().find(|link| link.name == name),
        None => rtnetlink::default_routes()?
            .first()
            .and_then(|route| links.iter().find(|link| link.index == route.link_index)),
    };
    found.cloned().ok_or_else(|| {
        let names: Vec<&str> = links.iter().map(|link| link.name.as_str()).take(12).collect();
        Error::NoDevice { name: name.map(str::to_owned), known: names.join(", ") }
    })
}

/// Every impairment in force in this namespace, whoever made it.
pub fn list() -> Result<Vec<Impairment>> {
    let links = rtnetlink::links()?;
    let mut impairments = kernel::list(&links)?;
    impairments.extend(userspace::list(&links)?);
    Ok(impairments)
}

fn ours_on(link: &Link) -> Result<Vec<(Id, Impairment)>> {
    let on_link = list()?.into_iter().filter(|impairment| impairment.dev == link.name);
    Ok(on_link.filter_map(|impairment| Some((Id::parse(&impairment.id)?, impairment))).collect())
}

fn read_back(link: &Link, id: Id) -> Result<Impairment> {
    let found = ours_on(link)?.into_iter().find(|(other, _)| *other == id);
    found
        .map(|(_, impairment)| impairment)
        .ok_or_else(|| Error::NothingThere { dev: link.name.clone() })
}

pub fn add(link: &Link, changes: Changes, engine: Option<Engine>) -> Result<Added> {
    let _lock = Lock::take()?;
    if let Some((_, existing)) = ours_on(link)?.pop() {
        return Err(Error::AlreadyImpaired(Box::new(existing)));
    }
    let id = Id::first_free(&list()?)?;
    let effects = changes.applied_to(Effects::default());
    let mut fallback_reason = None;
    match engine {
        Some(Engine::Kernel) => kernel::add(link, id, &effects)?,
        Some(Engine::Userspace) => userspace::add(link, id, &effects)?,
        None => match kernel::add(link, id, &effects) {
            Err(Error::KernelEngine(obstacle)) => {
                userspace::add(link, id, &effects).map_err(|error| error.after(&obstacle))?;
                fallback_reason = Some(obstacle.to_string());
            }
            result => result?,
        },
    }
    Ok(Added { impairment: read_back(link, id)?, fallback_reason })
}

pub fn change(link: &Link, changes: Changes) -> Result<Impairment> {
    let _lock = Lock::take()?;
    let (id, current) =
        ours_on(link)?.pop().ok_or_else(|| Error::NothingThere { dev: link.name.clone() })?;
    let effects = changes.applied_to(current.effects);
    match current.engine {
        Engine::Kernel => kernel::change(link, id, &effects)?,
        Engine::Userspace => userspace::change(id, &effects)?,
    }
    read_back(link, id)
}

/// Removes all of ours from the device, and returns them.
pub fn delete(link: &Link) -> Result<Vec<Impairment>> {
    let _lock = Lock::take()?;
    let remove = |(id, impairment): (Id, Impairment)| {
        match impairment.engine {
            Engine::Kernel => kernel::delete(link, id)?,
            Engine::Userspace => userspace::delete(id)?,
        }
        Ok(impairment)
    };
    ours_on(link)?.into_iter().map(remove).collect()
}
