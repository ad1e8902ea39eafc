//! Builds the parts of an nftables rule. All use one register.

use crate::netlink::Attributes;

pub type Steps = Vec<Attributes>;

pub const REGISTER: u32 = 1;
pub const EQUAL: u32 = 0;
pub const NOT_EQUAL: u32 = 1;
pub const NETWORK_HEADER: u32 = 1;
pub const TRANSPORT_HEADER: u32 = 2;

#[derive(Debug, Clone, Copy)]
pub enum Meta {
    EtherType = 1,
    Mark = 3,
    InputInterface = 4,
    OutputInterface = 5,
    Trace = 12,
    Family = 15,
    Protocol = 16,
}

pub fn fields() -> Attributes {
    Attributes::default()
}

pub fn step(name: &str, data: &Attributes) -> Attributes {
    fields().text(1, name).nested(2, data)
}

pub fn value(bytes: &[u8]) -> Attributes {
    fields().bytes(1, bytes)
}

pub fn compare(operator: u32, with: &[u8]) -> Attributes {
    step("cmp", &fields().be32(1, REGISTER).be32(2, operator).nested(3, &value(with)))
}

fn length(bytes: &[u8]) -> u32 {
    bytes.len().try_into().unwrap_or(0)
}

pub fn mask(bits: &[u8]) -> Attributes {
    let registers = fields().be32(1, REGISTER).be32(2, REGISTER).be32(3, length(bits));
    step("bitwise", &registers.nested(4, &value(bits)).nested(5, &value(&vec![0; bits.len()])))
}

pub fn immediate(register: u32, data: &Attributes) -> Attributes {
    step("immediate", &fields().be32(1, register).nested(2, data))
}

pub fn meta_is(key: Meta, wanted: &[u8]) -> Steps {
    vec![step("meta", &fields().be32(1, REGISTER).be32(2, key as u32)), compare(EQUAL, wanted)]
}

pub fn set_meta(key: Meta, to: &[u8]) -> Steps {
    vec![
        immediate(REGISTER, &value(to)),
        step("meta", &fields().be32(2, key as u32).be32(3, REGISTER)),
    ]
}

pub fn header_has(header: u32, offset: u32, bits: &[u8], wanted: &[u8]) -> Steps {
    let load = step(
        "payload",
        &fields().be32(1, REGISTER).be32(2, header).be32(3, offset).be32(4, length(bits)),
    );
    vec![load, mask(bits), compare(EQUAL, wanted)]
}
