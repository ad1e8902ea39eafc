//! The steps that make, alter or remove an impairment, worked out from what the kernel has now.
//!
//! | Packets | Where the tbf qdisc stands, with the netem qdisc below it |
//! |---|---|
//! | All outbound | At the device's root |
//! | Aimed outbound | In a band of a prio qdisc that all aimed ones share |
//! | Inbound | At the root of an ifb device of its own, to which an ingress filter redirects them |
//!
//! Every object carries the impairment's id, so removal needs no record and also serves as rollback.

use std::path::Path;

use netdoc_core::evidence::device::{Handle, Link, Qdisc};
use netdoc_core::evidence::impairment::Effects;
use netdoc_linux::netlink::{Connection, Field, NETLINK_ROUTE, attribute};
use netdoc_linux::{Context, rtnetlink};
use nix::libc;

use crate::error::Obstacle;
use crate::id::SHARED_ROOT;
use crate::spec::Spec;
use crate::tc::splitter::Burst;
use crate::tc::{self, BANDS, Change, Dev, INGRESS_FILTERS, Place, Step, Then};
use crate::{Id, Result, selector};

const UNIMPAIRED_BAND: Handle = Handle { minor: 1, ..SHARED_ROOT };

/// The namespace's devices and qdiscs.
pub(super) struct TcState {
    pub(super) links: Vec<Link>,
    pub(super) qdiscs: Vec<Qdisc>,
}

fn dev_of(qdisc: &Qdisc) -> Dev {
    Dev { name: qdisc.dev.clone(), index: Some(qdisc.link_index) }
}

fn place_of(qdisc: &Qdisc) -> Place {
    Place { parent: qdisc.parent, handle: qdisc.handle }
}

pub(super) fn deletion(qdisc: &Qdisc) -> Step {
    Step { dev: dev_of(qdisc), change: Change::DeleteQdisc(place_of(qdisc)) }
}

fn is_shared_root(qdisc: &Qdisc) -> bool {
    qdisc.handle == SHARED_ROOT && qdisc.parent == Handle::ROOT && qdisc.kind == "prio"
}

/// The impairment that a qdisc belongs to, if it is one of our netem or tbf qdiscs.
pub(super) fn owner(qdisc: &Qdisc) -> Option<Id> {
    let in_our_place = qdisc.parent == Handle::ROOT || qdisc.parent.major == SHARED_ROOT.major;
    Id::all().find(|id| match qdisc.kind.as_str() {
        "netem" => qdisc.handle == id.handle() && (in_our_place || qdisc.parent == netem_slot(*id)),
        "tbf" => qdisc.handle == id.splitter_handle() && in_our_place,
        _ => false,
    })
}

fn netem_slot(id: Id) -> Handle {
    Handle { minor: 1, ..id.splitter_handle() }
}

impl TcState {
    pub(super) fn read() -> Result<Self> {
        let links = rtnetlink::links()?;
        Ok(Self { qdiscs: rtnetlink::qdiscs(&links)?, links })
    }

    pub(super) fn link(&self, index: u32) -> Option<&Link> {
        self.links.iter().find(|link| link.index == index)
    }

    fn on(&self, link_index: u32) -> impl Iterator<Item = &Qdisc> {
        self.qdiscs.iter().filter(move |qdisc| qdisc.link_index == link_index)
    }

    pub(super) fn netems(&self, id: Id) -> impl Iterator<Item = &Qdisc> {
        self.qdiscs.iter().filter(move |qdisc| qdisc.kind == "netem" && owner(qdisc) == Some(id))
    }

    /// An impairment that an earlier release made has none.
    pub(super) fn splitters(&self, id: Id) -> impl Iterator<Item = &Qdisc> {
        self.qdiscs.iter().filter(move |qdisc| qdisc.kind == "tbf" && owner(qdisc) == Some(id))
    }

    /// The tbf above this netem qdisc, or else the netem qdisc itself.
    pub(super) fn top<'a>(&'a self, id: Id, netem: &'a Qdisc) -> &'a Qdisc {
        self.splitters(id).find(|tbf| tbf.link_index == netem.link_index).unwrap_or(netem)
    }

    /// Each ifb of ours, with its impairment and the interface that it serves.
    pub(super) fn ifbs(&self) -> impl Iterator<Item = (&Link, Id, u32)> {
        self.links.iter().filter_map(|link| Id::of_ifb(link).map(|(id, index)| (link, id, index)))
    }

    /// Removes from this state what these steps would delete.
    pub(super) fn forget_deleted(&mut self, steps: &[Step]) {
        for Step { dev, change } in steps {
            match change {
                Change::DeleteQdisc(place) => self.qdiscs.retain(|qdisc| {
                    let is_it_or_under_it = qdisc.handle == place.handle
                        || qdisc.parent != Handle::ROOT && qdisc.parent.major == place.handle.major;
                    Some(qdisc.link_index) != dev.index || !is_it_or_under_it
                }),
                Change::DeleteLink => self.links.retain(|link| Some(link.index) != dev.index),
                _ => {}
            }
        }
    }

    /// Filters come last, so that a partly applied plan impairs nothing.
    pub(super) fn adding(
        &self,
        link: &Link,
        id: Id,
        spec: &Spec,
    ) -> std::result::Result<Vec<Step>, Obstacle> {
        let (dev, mut steps, mut filters) = (Dev::from(link), Vec::new(), Vec::new());
        let on = |dev: &Dev, change| Step { dev: dev.clone(), change };
        let qdiscs = |parent| {
            let burst = Burst::needed(&spec.effects, link.mtu);
            let below = Place { parent: netem_slot(id), handle: id.handle() };
            [
                Change::AddSplitter(Place { parent, handle: id.splitter_handle() }, burst),
                Change::AddNetem(below, spec.effects),
            ]
        };
        let configured = |qdisc: &Qdisc| Obstacle::Configured {
            dev: link.name.clone(),
            kind: qdisc.kind.clone(),
        };
        let mut filter = |parent, then: Then| {
            let selectors: Vec<_> = if spec.aim.is_all() {
                vec![None]
            } else {
                selector::all(&spec.aim).map(Some).collect()
            };
            // The first filter that matches ends the search, also on the ingress qdisc.
            let spared = selector::spared(&spec.aim)
                .map(|selector| (Some(selector), Then::Class(UNIMPAIRED_BAND)));
            let selected = selectors.into_iter().map(|selector| (selector, then.clone()));
            filters.extend(spared.chain(selected).map(|(selector, then)| {
                let priority = id.filter_priority(selector.is_some_and(|selector| selector.ipv6));
                on(&dev, Change::AddFilter { parent, priority, selector, then })
            }));
        };
        if spec.direction.has_ingress() {
            // Someone's filters could hide packets from ours, and ours would hide them from theirs.
            let ingress = self.on(link.index).find(|qdisc| qdisc.parent == Handle::INGRESS);
            if let Some(qdisc) =
                ingress.filter(|_| self.ifbs().all(|(.., index)| index != link.index))
            {
                return Err(configured(qdisc));
            }
            let ifb = Dev { name: id.ifb_name(link.index), index: None };
            let no_address =
                Path::new("/proc/sys/net/ipv6").exists().then_some(Change::NoIpv6Address);
            let changes =
                [Change::AddIfb].into_iter().chain(qdiscs(Handle::ROOT)).chain(no_address);
            steps.extend(changes.chain([Change::SetUp]).map(|change| on(&ifb, change)));
            steps.extend(ingress.is_none().then(|| on(&dev, Change::AddIngress)));
            filter(INGRESS_FILTERS, Then::Redirect(ifb));
        }
        if spec.direction.has_egress() {
            // Deleting our qdisc restores the kernel's default, but not a configured qdisc.
            let is_shared = !spec.aim.is_all() && self.on(link.index).any(is_shared_root);
            let in_the_way = |qdisc: &&Qdisc| {
                !is_shared && qdisc.handle.major != 0 && qdisc.parent != Handle::INGRESS
            };
            if let Some(qdisc) = self.on(link.index).find(in_the_way) {
                return Err(configured(qdisc));
            }
            let mut parent = Handle::ROOT;
            if !spec.aim.is_all() {
                let mut bands = (2..=BANDS).map(|minor| Handle { minor, ..SHARED_ROOT });
                let is_free = |band: &Handle| {
                    self.on(link.index)
                        .all(|qdisc| qdisc.parent != *band || qdisc.handle.major == 0)
                };
                parent =
                    bands.find(is_free).ok_or_else(|| Obstacle::Full { dev: link.name.clone() })?;
                steps.extend((!is_shared).then(|| on(&dev, Change::AddPrio(SHARED_ROOT))));
                filter(SHARED_ROOT, Then::Class(parent));
            }
            steps.extend(qdiscs(parent).map(|change| on(&dev, change)));
        }
        steps.append(&mut filters);
        Ok(steps)
    }

    pub(super) fn altering(&self, id: Id, before: Effects, effects: Effects) -> Vec<Step> {
        let alter = |qdisc| Step {
            dev: dev_of(qdisc),
            change: Change::AlterNetem { place: place_of(qdisc), before, effects },
        };
        self.netems(id).map(alter).collect()
    }

    pub(super) fn altering_splitters(&self, id: Id, burst: Burst) -> Vec<Step> {
        let alter =
            |tbf| Step { dev: dev_of(tbf), change: Change::AlterSplitter(place_of(tbf), burst) };
        self.splitters(id).map(alter).collect()
    }

    /// Filters are removed first, because one that redirects to a missing ifb drops its packets.
    pub(super) fn removing(&self, ids: &[Id]) -> Result<Vec<Step>> {
        let is_leaving = |qdisc: &Qdisc| owner(qdisc).is_some_and(|id| ids.contains(&id));
        let ifbs: Vec<_> = self.ifbs().filter(|(_, id, _)| ids.contains(id)).collect();
        let mut steps = Vec::new();
        for qdisc in &self.qdiscs {
            let serves = |index: &u32| *index == qdisc.link_index;
            if is_shared_root(qdisc) {
                let others_filter = filters_removed(qdisc, ids, &mut steps)?;
                let bands = || {
                    self.on(qdisc.link_index).filter(|band| {
                        band.parent.major == SHARED_ROOT.major && band.handle.major != 0
                    })
                };
                if others_filter || !bands().all(is_leaving) {
                    steps.extend(bands().filter(|band| is_leaving(band)).map(deletion));
                } else {
                    steps.push(deletion(qdisc));
                }
            } else if qdisc.kind == "ingress" && ifbs.iter().any(|(.., index)| serves(index)) {
                if !filters_removed(qdisc, ids, &mut steps)? {
                    steps.push(deletion(qdisc));
                }
            } else if qdisc.parent == Handle::ROOT
                && is_leaving(qdisc)
                && !ifbs.iter().any(|(ifb, ..)| serves(&ifb.index))
            {
                steps.push(deletion(qdisc));
            }
        }
        steps.extend(
            ifbs.into_iter().map(|(ifb, ..)| Step { dev: ifb.into(), change: Change::DeleteLink }),
        );
        Ok(steps)
    }
}

/// Adds the steps that take these impairments' filters off a qdisc. True if any others stay.
fn filters_removed(qdisc: &Qdisc, ids: &[Id], steps: &mut Vec<Step>) -> Result<bool> {
    let (parent, mut priorities) = (qdisc.handle, std::collections::BTreeSet::new());
    let request = tc::message(libc::RTM_GETTFILTER, (qdisc.link_index, tc::under(parent), 0), None);
    Connection::open(NETLINK_ROUTE)?
        .dump(request, |filter| {
            let is_u32 =
                filter.get(20..).and_then(|body| attribute(body, libc::TCA_KIND)) == Some(b"u32\0");
            priorities.extend(u32::at(filter, 16).map(|info| (info >> 16, is_u32)))
        })
        .doing(format!("list the filters of {}", qdisc.dev))?;
    for priority in ids.iter().flat_map(|id| [false, true].map(|ipv6| id.filter_priority(ipv6))) {
        if priorities.remove(&(priority.into(), true)) {
            steps.push(Step {
                dev: dev_of(qdisc),
                change: Change::DeleteFilters { parent, priority },
            });
        }
    }
    Ok(!priorities.is_empty())
}

/// What would undo a plan that has not been applied.
pub(super) fn undoing(steps: &[Step]) -> Vec<Step> {
    let mut undo: Vec<Step> = Vec::new();
    for Step { dev, change } in steps.iter().rev() {
        let change = match *change {
            Change::AddSplitter(place, _) if dev.index.is_some() => Change::DeleteQdisc(place),
            Change::AddPrio(handle) => Change::DeleteQdisc(Place { parent: Handle::ROOT, handle }),
            Change::AddIngress => Change::DeleteQdisc(tc::under(Handle::INGRESS)),
            Change::AddFilter { parent, priority, .. } => {
                Change::DeleteFilters { parent, priority }
            }
            Change::AddIfb => Change::DeleteLink,
            _ => continue,
        };
        let step = Step { dev: dev.clone(), change };
        if undo.iter().all(|earlier| earlier.command() != step.command()) {
            undo.push(step);
        }
    }
    undo
}
