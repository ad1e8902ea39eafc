//! Asks the kernel about the ipsets that iptables rules use (`linux/netfilter/ipset/ip_set.h`).
//!
//! A set can have millions of elements, so none are listed. The kernel tests each packet.

use std::collections::HashMap;

use netdoc_core::evidence::firewall::{Condition, Ipset, Packet, Ruleset, Step, TCP, UDP};

use crate::Errno;
use crate::netlink::{Attributes, Connection, NETLINK_NETFILTER, Request, attribute, octets, text};

const SUBSYSTEM: u16 = 6;
const TEST: u16 = 11;
const HEADER: u16 = 12;
const GET_BY_INDEX: u16 = 15;
const SET_NAME: u16 = 2;
const TYPE_NAME: u16 = 3;
const DATA: u16 = 7;
const INDEX: u16 = 11;
const NETWORK_ORDER: u16 = 1 << 14;

fn request(command: u16, add: impl FnOnce(Attributes) -> Attributes) -> Request {
    // Only the question by index needs protocol 7, of Linux 5.0.
    let protocol = if command == GET_BY_INDEX { 7 } else { 6 };
    Request::new(
        SUBSYSTEM << 8 | command,
        add(Attributes::after(&[2, 0, 0, 0]).bytes(1, &[protocol])),
    )
}

fn name_and_kind(index: u16) -> Option<(String, String)> {
    let connection = Connection::open(NETLINK_NETFILTER).ok()?;
    let ask = |request, wanted| {
        let mut answer = None;
        let read = |payload: &[u8]| {
            answer = payload.get(4..).and_then(|body| attribute(body, wanted)).map(text)
        };
        connection.get(request, read).ok().and(answer)
    };
    let by_index =
        request(GET_BY_INDEX, |it| it.bytes(INDEX | NETWORK_ORDER, &index.to_be_bytes()));
    let name = ask(by_index, SET_NAME)?;
    let kind = ask(request(HEADER, |it| it.text(SET_NAME, &name)), TYPE_NAME)?;
    Some((name, kind))
}

/// A rule has only the index of its set.
pub(super) fn add_names(ruleset: &mut Ruleset) {
    let mut known = HashMap::new();
    let chains = ruleset.tables.iter_mut().flat_map(|table| &mut table.chains);
    for step in chains.flat_map(|chain| &mut chain.rules).flat_map(|rule| &mut rule.steps) {
        if let Step::If(Condition::InIpset { set, .. }) = step
            && let Some(found) = known.entry(set.index).or_insert_with(|| name_and_kind(set.index))
        {
            (set.name, set.kind) = found.clone();
        }
    }
}

/// None for a kind of set that has more than addresses and ports.
pub(super) fn has(set: &Ipset, packet: &Packet) -> Option<bool> {
    const PORT: u16 = 4;
    const PROTOCOL: u16 = 7;
    let (mut element, mut address_attributes) = (Attributes::default(), [1, 20].into_iter());
    let mut of_source = set.of_source.iter();
    for part in set.kind.split_once(':')?.1.split(',') {
        let end = packet.end(*of_source.next()?)?;
        element = match part {
            "ip" | "net" => {
                let version = if end.is_ipv4() { 1 } else { 2 };
                let address =
                    Attributes::default().bytes(version | NETWORK_ORDER, &octets(end.ip()));
                element.nested(address_attributes.next()?, &address)
            }
            "port" if end.port() != 0 && [TCP, UDP].contains(&packet.protocol) => element
                .bytes(PORT | NETWORK_ORDER, &end.port().to_be_bytes())
                .bytes(PROTOCOL, &[packet.protocol]),
            _ => return None,
        };
    }
    let test = request(TEST, |it| it.text(SET_NAME, &set.name).nested(DATA, &element));
    match Connection::open(NETLINK_NETFILTER).ok()?.change(test) {
        Ok(()) => Some(true),
        // ipset has error numbers of its own, and "not in the set" is one of them.
        Err(error) => (error.errno == Errno::UnknownErrno).then_some(false),
    }
}
