//! The nftables table that sends a device's packets to our queue (`linux/netfilter/nf_tables.h`).

use netdoc_core::evidence::device::Link;
use netdoc_core::evidence::firewall::Family;
use netdoc_linux::firewall::message::{self, OwnedTable};
use netdoc_linux::firewall::statements::{Meta, Steps, meta_is};
use netdoc_linux::netlink::{Connection, NETLINK_NETFILTER, Request, attribute};
use netdoc_linux::{Context, Errno, Result, datagram, procfs};

use super::expression;
use super::place::Place;
use super::resend::MARK;
use crate::spec::Spec;
use crate::{Id, selector};

/// Marks a packet that one impairment has taken, so that no other takes it.
/// The mark is cleared once the packet has passed the chains of all impairments.
pub(super) const TAKEN: u32 = MARK + 1;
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

/// A rule that asks about NAT turns connection tracking on, so it is added only where NAT is in use.
fn uses_nat(connection: &Connection) -> bool {
    let mut found = ["ip_tables_names", "ip6_tables_names"].into_iter().any(|path| {
        procfs::read_net(path).is_ok_and(|names| names.lines().any(|name| name == "nat"))
    });
    let chains = message::request(message::GET_CHAIN, message::header(None));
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
    let (family, place) = if taps.is_some() {
        (Family::Netdev, Place::Frames)
    } else {
        (Family::Inet, Place::Routing)
    };
    let mut table = OwnedTable::new(family, format!("netdoc-{id}"));
    let mark_is = |mark: u32| meta_is(Meta::Mark, &mark.to_ne_bytes());
    let [outbound_queue, translated_queue, inbound_queue] = id.queue_numbers();

    let ways = [(spec.direction.has_egress(), false), (spec.direction.has_ingress(), true)];
    for (_, inbound) in ways.into_iter().filter(|(is_wanted, _)| *is_wanted) {
        let (name, (hook, priority), interface, number) = if inbound {
            ("ingress", INBOUND, Meta::InputInterface, inbound_queue)
        } else {
            ("egress", OUTBOUND, Meta::OutputInterface, outbound_queue)
        };
        let (hook, device) = match place {
            Place::Routing => (hook, None),
            Place::Frames => {
                (if inbound { NETDEV_INGRESS } else { NETDEV_EGRESS }, Some(link.name.as_str()))
            }
        };
        let (take, after) = (format!("{name}-take"), format!("{name}-after"));
        table.base_chain(&after, hook, priority + i32::from(AFTER_ALL_IDS), device);
        table.rule(&after, &[mark_is(TAKEN), expression::set_mark(0)]);
        table.chain(&take);
        table.rule(&take, &[mark_is(TAKEN), expression::accept()]);
        if !inbound {
            table.rule(&take, &[mark_is(MARK), expression::accept()]);
        }
        table.rule(&take, &[mark_is(0), expression::set_mark(TAKEN)]);
        if nat && !inbound {
            table.rule(&take, &[expression::is_translated(), queue(translated_queue)]);
        }
        let hand_over = taps.map_or_else(
            || queue(number),
            |taps| expression::forward_to(taps[usize::from(inbound)]),
        );
        table.rule(&take, &[hand_over]);
        table.base_chain(name, hook, priority + i32::from(id.rank()), device);
        for selector in selector::spared(&spec.aim) {
            table
                .rule(name, &[expression::selects(selector, place, inbound), expression::accept()]);
        }
        for selector in selector::all(&spec.aim) {
            let on_link = match place {
                Place::Routing => meta_is(interface, &link.index.to_ne_bytes()),
                Place::Frames => Steps::new(),
            };
            table.rule(
                name,
                &[on_link, expression::selects(selector, place, inbound), expression::go_to(&take)],
            );
        }
    }
    table.into_batch()
}
