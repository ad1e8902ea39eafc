//! Whether a packet meets a condition: yes, no, or it cannot be told.

use std::net::IpAddr;

use super::{Host, describe, parts};
use crate::evidence::firewall::{Condition, Element, Field, Operand, Packet, Set, left_aligned};

/// The error names what the answer depends on.
pub(super) type Answer<T = bool> = Result<T, String>;

pub(super) struct Matcher<'a> {
    pub(super) packet: &'a Packet,
    pub(super) host: Host<'a>,
    /// The chain runs before connection tracking has looked at the packet.
    pub(super) is_before_tracking: bool,
}

impl Matcher<'_> {
    pub(super) fn meets(&self, condition: &Condition) -> Answer {
        match condition {
            Condition::Range { operand, low, high, is_negated } => {
                Ok((low..=high).contains(&&self.value(operand)?) != *is_negated)
            }
            Condition::InSet { operands, set, is_negated } => {
                Ok(self.element(operands, set)?.is_some() != *is_negated)
            }
            Condition::AnyOf { conditions, is_negated } => {
                let mut answer = Ok(false);
                for condition in conditions {
                    match self.meets(condition) {
                        Ok(true) => return Ok(!is_negated),
                        Ok(false) => {}
                        unknown => answer = unknown,
                    }
                }
                Ok(answer? != *is_negated)
            }
            Condition::Unknown(name) => Err(name.to_string()),
        }
    }

    pub(super) fn element<'s>(
        &self,
        operands: &[Operand],
        set: &'s Set,
    ) -> Answer<Option<&'s Element>> {
        if set.elements.is_empty() {
            return Ok(None);
        }
        let values =
            operands.iter().map(|operand| self.value(operand)).collect::<Answer<Vec<_>>>()?;
        let has_values = |element: &&Element| {
            let high = element.high.as_ref().unwrap_or(&element.low);
            let ranges = parts(&element.low, operands).zip(parts(high, operands));
            !element.low.is_empty()
                && ranges.zip(&values).all(|((low, high), value)| (low..=high).contains(value))
        };
        let catch_all = || set.elements.iter().find(|element| element.low.is_empty());
        Ok(set.elements.iter().find(has_values).or_else(catch_all))
    }

    pub(super) fn value(&self, operand: &Operand) -> Answer<u128> {
        if operand.mask == 0 {
            return Ok(operand.xor);
        }
        let value =
            self.field(operand).ok_or_else(|| describe::operand_name(operand, self.packet))?;
        let unused_bits = 8 * (16 - operand.bytes.clamp(1, 16));
        let value = if operand.is_reversed { value.swap_bytes() << unused_bits } else { value };
        Ok(value & operand.mask ^ operand.xor)
    }

    fn field(&self, operand: &Operand) -> Option<u128> {
        const SEEN_REPLY_AND_CONFIRMED: u32 = 1 << 1 | 1 << 3;
        const DESTINATION_NAT: u32 = 1 << 5;
        let (packet, ipv6) = (self.packet, self.packet.source.is_ipv6());
        let word = |value: u32| left_aligned(&value.to_ne_bytes());
        let tracked = |value: u128| (!self.is_before_tracking).then_some(value);
        Some(match operand.field {
            Field::Network(offset) => header_bytes(&packet.network_header(), offset, operand)?,
            Field::Transport(offset) => header_bytes(&packet.transport_header(), offset, operand)?,
            Field::EtherType => left_aligned(if ipv6 { &[0x86, 0xdd] } else { &[0x08, 0x00] }),
            Field::IpFamily => left_aligned(&[if ipv6 { 10 } else { 2 }]),
            Field::Protocol => left_aligned(&[packet.protocol]),
            Field::InputIndex => word(packet.input.index),
            Field::OutputIndex => word(packet.output.index),
            Field::InputName => left_aligned(packet.input.name.as_bytes()),
            Field::OutputName => left_aligned(packet.output.name.as_bytes()),
            Field::Mark => word(packet.mark?),
            Field::ConnectionMark => tracked(word(packet.connection_mark?))?,
            Field::ConnectionState => tracked(word(packet.tracking as u32))?,
            Field::ConnectionStatus => {
                let known = SEEN_REPLY_AND_CONFIRMED | DESTINATION_NAT;
                let status = (u32::from(packet.is_reply) * SEEN_REPLY_AND_CONFIRMED)
                    | (u32::from(packet.has_destination_nat) * DESTINATION_NAT);
                tracked(word(status)).filter(|_| operand.mask & !word(known) == 0)?
            }
            Field::ConnectionDirection => tracked(left_aligned(&[packet.is_reply.into()]))?,
            Field::User => word(packet.owner?.0),
            Field::Group => word(packet.owner?.1),
            // PACKET_HOST. On loopback and on the way out the kernel has other rules.
            Field::PacketType => (packet.input.index > 1).then_some(0)?,
            Field::SourceType => word(self.address_type(packet.source.ip())),
            Field::DestinationType => word(self.address_type(packet.destination.ip())),
            Field::ReversePath { is_strict } => {
                let back = (self.host.route)(&packet.reply())?.index;
                word(if is_strict && back != packet.input.index { 0 } else { back })
            }
            Field::Unknown(_) => return None,
        })
    }

    fn address_type(&self, address: IpAddr) -> u32 {
        const UNICAST: u32 = 1;
        const LOCAL: u32 = 2;
        const MULTICAST: u32 = 5;
        match address {
            _ if self.host.has(address) => LOCAL,
            _ if address.is_multicast() => MULTICAST,
            _ => UNICAST,
        }
    }
}

/// None if a byte that the operand looks at is not known.
fn header_bytes(known: &[(usize, Vec<u8>)], offset: usize, operand: &Operand) -> Option<u128> {
    let mut bytes = operand.mask.to_be_bytes();
    for (index, byte) in bytes.iter_mut().enumerate().filter(|(_, mask)| **mask != 0) {
        let in_part = |(start, part): &(usize, Vec<u8>)| {
            part.get((offset + index).checked_sub(*start)?).copied()
        };
        *byte = known.iter().find_map(in_part)?;
    }
    Some(u128::from_be_bytes(bytes))
}
