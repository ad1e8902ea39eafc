//! The tables of nftables, which include those of iptables-nft.

use std::collections::HashMap;

use netdoc_core::evidence::firewall::{BaseChain, Chain, Family, Frontend, Hook, Table};

use super::expressions::{self, Names};
use super::message::{self, be32, be64, split};
use super::sets;
use crate::netlink::{Connection, NETLINK_NETFILTER, Request, attribute, attributes, text};
use crate::{Context, Errno, Error, Result};

const ACTION: &str = "read the nftables rules";
const TABLE_DORMANT: u32 = 1;
const IPTABLES_TABLES: [&str; 5] = ["filter", "nat", "mangle", "raw", "security"];
pub(super) const IPTABLES_CHAINS: [(&str, Hook); 5] = [
    ("PREROUTING", Hook::Prerouting),
    ("INPUT", Hook::Input),
    ("FORWARD", Hook::Forward),
    ("OUTPUT", Hook::Output),
    ("POSTROUTING", Hook::Postrouting),
];

/// Sends a request for a dump, and visits the payload of each reply.
pub type Kernel<'a> = dyn FnMut(Request, &mut dyn FnMut(&[u8])) -> Result<()> + 'a;

/// The reading takes several dumps, and a change between or during them can hide or repeat rules.
pub(super) fn read() -> Result<Vec<Table>> {
    const TRIES: usize = 4;
    let connection = Connection::open(NETLINK_NETFILTER)?;
    let generation = || {
        let (request, mut number) =
            (message::request(message::GET_GENERATION, message::header(None)), None);
        let read = connection
            .get(request, |payload| number = payload.get(4..).and_then(|body| be32(body, 1)));
        read.doing(ACTION).map(|()| number)
    };
    for _ in 0..TRIES {
        let before = generation()?;
        let tables = read_with(&mut |request, visit| connection.dump(request, visit))?;
        if generation()? == before {
            return Ok(tables);
        }
    }
    Err(Error::new(ACTION, Errno::EAGAIN).because("they changed during each reading"))
}

pub fn read_with(kernel: &mut Kernel<'_>) -> Result<Vec<Table>> {
    let mut tables = Vec::new();
    dump(kernel, message::GET_TABLE, |family, name, body| {
        if be32(body, 2).unwrap_or(0) & TABLE_DORMANT == 0 {
            tables.push(Table {
                frontend: Frontend::Nft,
                program: String::new(),
                family,
                name,
                chains: Vec::new(),
            });
        }
        Some(())
    })?;
    if tables.is_empty() {
        return Ok(tables);
    }
    let places: HashMap<(Family, String), usize> = tables
        .iter()
        .enumerate()
        .map(|(index, table)| ((table.family, table.name.clone()), index))
        .collect();
    let mut names: Vec<Names> = tables.iter().map(|_| Names::default()).collect();
    dump(kernel, message::GET_CHAIN, |family, table, body| {
        let (index, name) = (*places.get(&(family, table))?, text(attribute(body, 3)?));
        let chains = &mut tables[index].chains;
        names[index].chains.insert(name.clone(), chains.len());
        chains.push(Chain { name, base: base_chain(family, body), rules: Vec::new() });
        Some(())
    })?;
    let mut headers = Vec::new();
    dump(kernel, message::GET_SET, |family, table, body| {
        headers.push((*places.get(&(family, table))?, sets::Header::decode(body)?));
        Some(())
    })?;
    for (index, header) in headers {
        // A set that was removed meanwhile is unknown to the rules that name it.
        if let Ok(set) = sets::read(kernel, &tables[index], &header, &names[index]) {
            names[index].sets.insert(header.name, (set.into(), header.key_bytes));
        }
    }
    dump(kernel, message::GET_RULE, |family, table, body| {
        let index = *places.get(&(family, table))?;
        let chain = *names[index].chains.get(&text(attribute(body, 2)?))?;
        tables[index].chains[chain].rules.push(expressions::rule(body, family, &names[index]));
        Some(())
    })?;
    for table in &mut tables {
        table.frontend = frontend(table);
        table.program = super::program(table.frontend, table.family);
    }
    Ok(tables)
}

/// The first attribute of each kind of object is the name of its table.
fn dump(
    kernel: &mut Kernel<'_>,
    kind: u16,
    mut visit: impl FnMut(Family, String, &[u8]) -> Option<()>,
) -> Result<()> {
    let mut each = |payload: &[u8]| {
        split(payload).and_then(|(family, body)| visit(family, text(attribute(body, 1)?), body));
    };
    kernel(message::request(kind, message::header(None)), &mut each).doing(ACTION)
}

fn base_chain(family: Family, body: &[u8]) -> Option<BaseChain> {
    let hook = attribute(body, 4)?;
    let listed = attributes(attribute(hook, 4).unwrap_or_default()).map(|(_, name)| name);
    Some(BaseChain {
        hook: match (family, be32(hook, 1)?) {
            (Family::Netdev, 0) | (_, 5) => Hook::Ingress,
            (Family::Netdev, _) => Hook::Egress,
            (_, number) => IPTABLES_CHAINS.get(number as usize)?.1,
        },
        priority: be32(hook, 2)?.cast_signed(),
        is_nat: attribute(body, 7) == Some(b"nat\0"),
        reroutes: attribute(body, 7) == Some(b"route\0"),
        devices: attribute(hook, 3).into_iter().chain(listed).map(text).collect(),
        policy_drops: be32(body, 5) == Some(0),
        policy_packets: attribute(body, 8).and_then(|counters| be64(counters, 2)),
    })
}

/// Adding a rule with `nft` to a table of iptables can make it unreadable for iptables.
fn frontend(table: &Table) -> Frontend {
    let is_built_in = |chain: &Chain| {
        chain.base.as_ref().is_none_or(|base| IPTABLES_CHAINS.contains(&(&chain.name, base.hook)))
    };
    let is_of_iptables = matches!(table.family, Family::Ip | Family::Ip6)
        && IPTABLES_TABLES.contains(&&*table.name)
        && table.chains.iter().all(is_built_in);
    if is_of_iptables { Frontend::IptablesNft } else { Frontend::Nft }
}
