//! The messages of nftables (`linux/netfilter/nf_tables.h`), for reading it and for adding a table.

use netdoc_core::evidence::firewall::Family;
use netlink_packet_core::{NLM_F_APPEND, NLM_F_CREATE, NLM_F_EXCL};

use super::statements::Steps;
use crate::netlink::{Attributes, Request, attribute};

const SUBSYSTEM: u16 = 10;
const BATCH_BEGIN: u16 = 16;
const BATCH_END: u16 = 17;
const NEW_TABLE: u16 = 0;
const NEW_CHAIN: u16 = 3;
const NEW_RULE: u16 = 6;
pub(super) const GET_TABLE: u16 = 1;
pub const GET_CHAIN: u16 = 4;
pub(super) const GET_RULE: u16 = 7;
pub(super) const GET_SET: u16 = 10;
pub(super) const GET_SET_ELEMENTS: u16 = 13;
pub(super) const GET_GENERATION: u16 = 16;
const TABLE_OWNED: u32 = 2;
const FAMILIES: [(u8, Family); 5] = [
    (1, Family::Inet),
    (2, Family::Ip),
    (5, Family::Netdev),
    (7, Family::Bridge),
    (10, Family::Ip6),
];

/// The start of a message about one family, or about all.
pub fn header(family: Option<Family>) -> Attributes {
    let number =
        FAMILIES.iter().find(|(_, each)| Some(*each) == family).map_or(0, |(number, _)| *number);
    Attributes::after(&[number, 0, 0, 0])
}

pub fn request(kind: u16, payload: Attributes) -> Request {
    Request::new(SUBSYSTEM << 8 | kind, payload)
}

/// The family and the attributes of a message from the kernel. None for the ARP family.
pub(super) fn split(payload: &[u8]) -> Option<(Family, &[u8])> {
    let (_, family) = FAMILIES.iter().find(|(number, _)| Some(number) == payload.first())?;
    Some((*family, payload.get(4..)?))
}

pub(super) fn be32(attributes: &[u8], kind: u16) -> Option<u32> {
    Some(u32::from_be_bytes(*attribute(attributes, kind)?.first_chunk()?))
}

pub(super) fn be64(attributes: &[u8], kind: u16) -> Option<u64> {
    Some(u64::from_be_bytes(*attribute(attributes, kind)?.first_chunk()?))
}

/// The bytes of a nested `NFTA_DATA_VALUE`.
pub(super) fn data(attributes: &[u8], kind: u16) -> Option<&[u8]> {
    attribute(attribute(attributes, kind)?, 1)
}

/// A table that the kernel removes when the connection that added it closes, from Linux 5.12.
pub struct OwnedTable {
    family: Family,
    name: String,
    requests: Vec<Request>,
}

impl OwnedTable {
    pub fn new(family: Family, name: String) -> Self {
        let mut table = Self { family, name, requests: vec![batch_edge(BATCH_BEGIN)] };
        table.create(NEW_TABLE, table.in_table().be32(2, TABLE_OWNED), NLM_F_EXCL);
        table
    }

    fn in_table(&self) -> Attributes {
        header(Some(self.family)).text(1, &self.name)
    }

    fn create(&mut self, kind: u16, payload: Attributes, flags: u16) {
        self.requests.push(request(kind, payload).with_flags(NLM_F_CREATE | flags));
    }

    /// A chain that is only jumped to.
    pub fn chain(&mut self, name: &str) {
        self.create(NEW_CHAIN, self.in_table().text(3, name), 0);
    }

    pub fn base_chain(&mut self, name: &str, hook: u32, priority: i32, device: Option<&str>) {
        let hook = Attributes::default().be32(1, hook).be32(2, priority.cast_unsigned());
        let hook = device.into_iter().fold(hook, |hook, device| hook.text(3, device));
        self.create(NEW_CHAIN, self.in_table().text(3, name).nested(4, &hook).text(7, "filter"), 0);
    }

    pub fn rule(&mut self, chain: &str, parts: &[Steps]) {
        let steps =
            parts.iter().flatten().fold(Attributes::default(), |list, step| list.nested(1, step));
        self.create(NEW_RULE, self.in_table().text(2, chain).nested(4, &steps), NLM_F_APPEND);
    }

    pub fn into_batch(mut self) -> Vec<Request> {
        self.requests.push(batch_edge(BATCH_END));
        self.requests
    }
}

fn batch_edge(kind: u16) -> Request {
    Request::new(kind, Attributes::after([[0, 0], SUBSYSTEM.to_be_bytes()].as_flattened()))
}
