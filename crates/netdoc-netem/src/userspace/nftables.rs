//! The nftables table that sends a device's packets to our queue (`linux/netfilter/nf_tables.h`).

use netdoc_linux::netlink::{Attributes, Connection, NETLINK_NETFILTER, Request, attribute};
use netdoc_linux::{Context, Errno, Result, procfs};
use netlink_packet_core::{NLM_F_APPEND, NLM_F_CREATE, NLM_F_EXCL};

use super::resend::MARK;
use crate::Id;

const SUBSYSTEM: u16 = 10;
const BATCH_BEGIN: u16 = 16;
const BATCH_END: u16 = 17;
const NEW_TABLE: u16 = 0;
const NEW_CHAIN: u16 = 3;
const GET_CHAIN: u16 = 4;
const NEW_RULE: u16 = 6;
const FAMILY_INET: u8 = 1;
const TABLE_OWNED: u32 = 2;
const HOOK_POSTROUTING: u32 = 4;
/// After source NAT (100), so that packets are as they go on the wire.
const PRIORITY: u32 = 450;
const CHAIN: &str = "egress";
const META_MARK: u32 = 3;
const META_OIF: u32 = 5;
const CT_STATUS: u32 = 2;
const SOURCE_OR_DESTINATION_NAT: u32 = 1 << 4 | 1 << 5;
const REGISTER: u32 = 1;
const EQUAL: u32 = 0;
const NOT_EQUAL: u32 = 1;
/// Packets pass when nothing reads the queue.
const BYPASS: u16 = 1;

/// The table lasts as long as the connection that is returned.
pub(super) fn divert(id: Id, link_index: u32) -> Result<Connection> {
    let connection = Connection::open(NETLINK_NETFILTER)?;
    let nat = uses_nat(&connection);
    match connection.change_batch(batch(id, link_index, nat, native_queue)) {
        Err(error) if error.errno == Errno::ENOENT => {
            connection.change_batch(batch(id, link_index, nat, xtables_queue))
        }
        result => result,
    }
    .doing("add the nftables rule")?;
    Ok(connection)
}

/// A rule that asks about NAT turns connection tracking on, so it is added only where that is on.
fn uses_nat(connection: &Connection) -> bool {
    let mut found = ["/proc/net/ip_tables_names", "/proc/net/ip6_tables_names"]
        .into_iter()
        .any(|path| procfs::read(path).is_ok_and(|names| names.lines().any(|name| name == "nat")));
    let chains = Request::new(SUBSYSTEM << 8 | GET_CHAIN, Attributes::after(&[0; 4]));
    let is_nat =
        |chain: &[u8]| chain.get(4..).and_then(|body| attribute(body, 7)) == Some(b"nat\0");
    connection.dump(chains, |chain| found |= is_nat(chain)).ok();
    found
}

fn batch(id: Id, link_index: u32, nat: bool, queue: fn(u16) -> Attributes) -> Vec<Request> {
    let table = format!("netdoc-{id}");
    let in_table = || Attributes::after(&[FAMILY_INET, 0, 0, 0]).text(1, &table);
    let create = |kind: u16, payload, flags| {
        Request::new(SUBSYSTEM << 8 | kind, payload).with_flags(NLM_F_CREATE | flags)
    };
    let edge = |kind| {
        Request::new(kind, Attributes::after([[0, 0], SUBSYSTEM.to_be_bytes()].as_flattened()))
    };

    let hook = Attributes::default().be32(1, HOOK_POSTROUTING).be32(2, PRIORITY);
    let rule = |last_steps: &[Attributes]| {
        let ours =
            [meta(META_OIF), compare(EQUAL, link_index), meta(META_MARK), compare(NOT_EQUAL, MARK)];
        let steps = ours
            .iter()
            .chain(last_steps)
            .fold(Attributes::default(), |list, step| list.nested(1, step));
        create(NEW_RULE, in_table().text(2, CHAIN).nested(4, &steps), NLM_F_APPEND)
    };
    let [plain, translated] = id.queue_numbers().map(queue);
    let mut requests = vec![
        edge(BATCH_BEGIN),
        create(NEW_TABLE, in_table().be32(2, TABLE_OWNED), NLM_F_EXCL),
        create(NEW_CHAIN, in_table().text(3, CHAIN).nested(4, &hook).text(7, "filter"), 0),
    ];
    if nat {
        let status = expression("ct", &Attributes::default().be32(1, REGISTER).be32(2, CT_STATUS));
        requests.push(rule(&[
            status,
            mask(SOURCE_OR_DESTINATION_NAT),
            compare(NOT_EQUAL, 0),
            translated,
        ]));
    }
    requests.extend([rule(&[plain]), edge(BATCH_END)]);
    requests
}

fn expression(name: &str, data: &Attributes) -> Attributes {
    Attributes::default().text(1, name).nested(2, data)
}

fn meta(key: u32) -> Attributes {
    expression("meta", &Attributes::default().be32(1, REGISTER).be32(2, key))
}

fn value(value: u32) -> Attributes {
    Attributes::default().bytes(1, &value.to_ne_bytes())
}

fn compare(operator: u32, with: u32) -> Attributes {
    expression(
        "cmp",
        &Attributes::default().be32(1, REGISTER).be32(2, operator).nested(3, &value(with)),
    )
}

fn mask(bits: u32) -> Attributes {
    let registers = Attributes::default().be32(1, REGISTER).be32(2, REGISTER).be32(3, 4);
    expression("bitwise", &registers.nested(4, &value(bits)).nested(5, &value(0)))
}

fn native_queue(number: u16) -> Attributes {
    expression(
        "queue",
        &Attributes::default().bytes(1, &number.to_be_bytes()).bytes(3, &BYPASS.to_be_bytes()),
    )
}

/// For kernels that have only iptables' NFQUEUE target; its info is `xt_NFQ_info_v3`, padded.
fn xtables_queue(number: u16) -> Attributes {
    let info = [number, 1, BYPASS, 0].map(u16::to_ne_bytes);
    expression(
        "target",
        &Attributes::default().text(1, "NFQUEUE").be32(2, 3).bytes(3, info.as_flattened()),
    )
}
