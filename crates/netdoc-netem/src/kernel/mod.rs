//! The kernel engine: a netem qdisc at the root of the device.

mod options;

use netdoc_core::device::{Handle, Link, Qdisc};
use netdoc_core::impairment::{Effects, Engine, Impairment};
use netdoc_core::text::shell_word;
use netdoc_linux::netlink::{Connection, NETLINK_ROUTE, Request};
use netdoc_linux::{Context, Errno, rtnetlink};
use netlink_packet_core::{DefaultNla, NLM_F_CREATE, NLM_F_EXCL};
use netlink_packet_route::tc::{TcAttribute, TcHandle, TcMessage};
use nix::libc;

use crate::error::Obstacle;
use crate::{Error, Id, Result, queue_limit};

pub(crate) fn list(links: &[Link]) -> Result<Vec<Impairment>> {
    Ok(rtnetlink::qdiscs(links)?
        .iter()
        .filter(|qdisc| qdisc.kind == "netem")
        .map(describe)
        .collect())
}

fn describe(qdisc: &Qdisc) -> Impairment {
    let ours = Id::all().find(|id| id.handle() == qdisc.handle && qdisc.parent == Handle::ROOT);
    let (effects, limit_packets) = options::decode(&qdisc.options);
    let dev = shell_word(&qdisc.dev);
    Impairment {
        id: ours
            .map_or_else(|| format!("{}/{:x}", qdisc.dev, qdisc.handle.major), |id| id.to_string()),
        dev: qdisc.dev.clone(),
        engine: Engine::Kernel,
        effects,
        limit_packets,
        managed: ours.is_some(),
        sent_packets: qdisc.sent_packets,
        dropped_packets: qdisc.drops,
        helper_pid: None,
        undo: match (ours, qdisc.parent) {
            (Some(_), _) => format!("netdoc netem del --dev {dev}"),
            (None, Handle::ROOT) => format!("tc qdisc del dev {dev} root"),
            (None, parent) => format!("tc qdisc del dev {dev} parent {parent}"),
        },
    }
}

pub(crate) fn add(link: &Link, id: Id, effects: &Effects) -> Result<()> {
    // The kernel brings its defaults back when ours is deleted, but nothing that was configured.
    let configured = |qdisc: &Qdisc| {
        qdisc.link_index == link.index && qdisc.handle.major != 0 && qdisc.parent != Handle::INGRESS
    };
    if let Some(qdisc) = rtnetlink::qdiscs(&[])?.into_iter().find(configured) {
        return Err(Error::KernelEngine(Obstacle::Configured {
            dev: link.name.clone(),
            kind: qdisc.kind,
        }));
    }
    match send(
        request(libc::RTM_NEWQDISC, link, id, Some(effects)).with_flags(NLM_F_CREATE | NLM_F_EXCL),
    ) {
        Err(error) if error.errno == Errno::ENOENT => Err(Error::KernelEngine(Obstacle::NoNetem)),
        result => Ok(result.doing(format!("add netem to {}", link.name))?),
    }
}

pub(crate) fn change(link: &Link, id: Id, effects: &Effects) -> Result<()> {
    Ok(send(request(libc::RTM_NEWQDISC, link, id, Some(effects)))
        .doing(format!("change netem on {}", link.name))?)
}

/// The request names our handle, so the kernel refuses it if another qdisc has taken our place.
pub(crate) fn delete(link: &Link, id: Id) -> Result<()> {
    Ok(send(request(libc::RTM_DELQDISC, link, id, None))
        .doing(format!("remove netem from {}", link.name))?)
}

fn request(kind: u16, link: &Link, id: Id, effects: Option<&Effects>) -> Request {
    let mut message = TcMessage::with_index(link.index.cast_signed());
    message.header.parent = TcHandle::ROOT;
    message.header.handle = TcHandle { major: id.handle().major, minor: 0 };
    message.attributes.push(TcAttribute::Kind("netem".into()));
    if let Some(effects) = effects {
        let options = options::encode(effects, queue_limit(effects));
        message.attributes.push(TcAttribute::Other(DefaultNla::new(libc::TCA_OPTIONS, options)));
    }
    Request::typed(kind, &message)
}

fn send(request: Request) -> netdoc_linux::Result<()> {
    Connection::open(NETLINK_ROUTE)?.change(request)
}
