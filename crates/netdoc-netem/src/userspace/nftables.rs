//! The nftables table that sends a device's packets to our queue (`linux/netfilter/nf_tables.h`).

use netdoc_core::evidence::device::Link;
use netdoc_linux::netlink::{Attributes, Connection, NETLINK_NETFILTER, Request, attribute};
use netdoc_linux::{Context, Errno, Result, datagram, procfs};
use netlink_packet_core::{NLM_F_APPEND, NLM_F_CREATE, NLM_F_EXCL};

use super::expression::{self, Meta, Steps};
use super::place::Place;
use super::resend::MARK;
use crate::spec::Spec;
use crate::{Id, selector};

/// On a packet from when one impairment takes it until it has passed them all, so that no other does.
pub(super) const TAKEN: u32 = MARK + 1;
const SUBSYSTEM: u16 = 10;
const BATCH_BEGIN: u16 = 16;
const BATCH_END: u16 = 17;
const NEW_TABLE: u16 = 0;
const NEW_CHAIN: u16 = 3;
const GET_CHAIN: u16 = 4;
const NEW_RULE: u16 = 6;
const FAMILY_INET: u8 = 1;
const FAMILY_NETDEV: u8 = 5;
const TABLE_OWNED: u32 = 2;
/// A hook, and the priority after which our chains come in the order of their ids. Both are outside
/// NAT and connection tracking, so that packets are as they are on the wire.
const OUTBOUND: (u32, i32) = (4, 450);
const INBOUND: (u32, i32) = (0, -600);
const NETDEV_INGRESS: u32 = 0;
const NETDEV_EGRESS: u32 = 1;
const AFTER_ALL_IDS: u16 = 100;
const LARGEST_BATCH_BYTES: usize = 1 << 20;

/// The table lasts as long as the connection that is returned. With taps, whole frames go to those.
pub(super) fn divert(
    id: Id,
    link: &Link,
    spec: &Spec,
    taps: Option<[u32; 2]>,
) -> Result<Connection> {
    let connection = Connection::open(NETLINK_NETFILTER)?;
    datagram::enlarge_buffers(&connection, LARGEST_BATCH_BYTES);
    let nat = taps.is_none() && uses_nat(&connection);
    let batch = |queue| batch((id, link, spec), taps, nat, queue);
    match connection.change_batch(batch(expression::native_queue)) {
        Err(error) if error.errno == Errno::ENOENT => {
            connection.change_batch(batch(expression::xtables_queue))
        }
        result => result,
    }
    .doing("add the nftables rule")?;
    Ok(connection)
}

/// A rule that asks about NAT turns connection tracking on, so it is added only where that is on.
fn uses_nat(connection: &Connection) -> bool {
    let mut found = ["ip_tables_names", "ip6_tables_names"].into_iter().any(|path| {
        procfs::read_net(path).is_ok_and(|names| names.lines().any(|name| name == "nat"))
    });
    let chains = Request::new(SUBSYSTEM << 8 | GET_CHAIN, Attributes::after(&[0; 4]));
    let is_nat =
        |chain: &[u8]| chain.get(4..).and_then(|body| attribute(body, 7)) == Some(b"nat\0");
    connection.dump(chains, |chain| found |= is_nat(chain)).ok();
    found
}

fn batch(
    (id, link, spec): (Id, &Link, &Spec),
    taps: Option<[u32; 2]>,
    nat: bool,
    queue: fn(u16) -> Steps,
) -> Vec<Request> {
    let table = format!("netdoc-{id}");
    let (family, place) =
        if taps.is_some() { (FAMILY_NETDEV, Place::Frames) } else { (FAMILY_INET, Place::Routing) };
    let in_table = || Attributes::after(&[family, 0, 0, 0]).text(1, &table);
    let create = |kind: u16, payload, flags| {
        Request::new(SUBSYSTEM << 8 | kind, payload).with_flags(NLM_F_CREATE | flags)
    };
    let edge = |kind| {
        Request::new(kind, Attributes::after([[0, 0], SUBSYSTEM.to_be_bytes()].as_flattened()))
    };
    let rule = |chain: &str, parts: &[Steps]| {
        let steps =
            parts.iter().flatten().fold(Attributes::default(), |list, step| list.nested(1, step));
        create(NEW_RULE, in_table().text(2, chain).nested(4, &steps), NLM_F_APPEND)
    };
    let mark_is = |mark: u32| expression::meta_is(Meta::Mark, &mark.to_ne_bytes());
    let [outbound_queue, translated_queue, inbound_queue] = id.queue_numbers();

    let mut requests =
        vec![edge(BATCH_BEGIN), create(NEW_TABLE, in_table().be32(2, TABLE_OWNED), NLM_F_EXCL)];
    let ways = [(spec.direction.has_egress(), false), (spec.direction.has_ingress(), true)];
    for (_, inbound) in ways.into_iter().filter(|(is_wanted, _)| *is_wanted) {
        let (name, (hook, priority), interface, number) = if inbound {
            ("ingress", INBOUND, Meta::InputInterface, inbound_queue)
        } else {
            ("egress", OUTBOUND, Meta::OutputInterface, outbound_queue)
        };
        let hooked = |name: &str, rank: u16| {
            let hook = match place {
                Place::Routing => Attributes::default().be32(1, hook),
                Place::Frames => Attributes::default()
                    .be32(1, if inbound { NETDEV_INGRESS } else { NETDEV_EGRESS })
                    .text(3, &link.name),
            }
            .be32(2, (priority + i32::from(rank)).cast_unsigned());
            create(NEW_CHAIN, in_table().text(3, name).nested(4, &hook).text(7, "filter"), 0)
        };
        let (take, after) = (format!("{name}-take"), format!("{name}-after"));
        requests.extend([
            hooked(&after, AFTER_ALL_IDS),
            rule(&after, &[mark_is(TAKEN), expression::set_mark(0)]),
            create(NEW_CHAIN, in_table().text(3, &take), 0),
            rule(&take, &[mark_is(TAKEN), expression::accept()]),
        ]);
        requests.extend((!inbound).then(|| rule(&take, &[mark_is(MARK), expression::accept()])));
        requests.push(rule(&take, &[mark_is(0), expression::set_mark(TAKEN)]));
        requests.extend(
            (nat && !inbound)
                .then(|| rule(&take, &[expression::is_translated(), queue(translated_queue)])),
        );
        let hand_over = taps.map_or_else(
            || queue(number),
            |taps| expression::forward_to(taps[usize::from(inbound)]),
        );
        requests.extend([rule(&take, &[hand_over]), hooked(name, id.rank())]);
        let on_link = || match place {
            Place::Routing => expression::meta_is(interface, &link.index.to_ne_bytes()),
            Place::Frames => Steps::new(),
        };
        let aimed = |selector| {
            rule(
                name,
                &[
                    on_link(),
                    expression::selects(selector, place, inbound),
                    expression::go_to(&take),
                ],
            )
        };
        requests.extend(selector::all(&spec.aim).map(aimed));
    }
    requests.push(edge(BATCH_END));
    requests
}
