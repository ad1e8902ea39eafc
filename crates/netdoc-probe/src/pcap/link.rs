//! Link types, as tcpdump.org numbers them, and the header that each puts before a packet.

use super::bytes::{array, be16, be32, byte};
use super::skip::Skip;
use super::tunnels::{Header, Layer, is_ip_ether_type};

const BSD_LOOPBACK: u16 = 0;
const ETHERNET: u16 = 1;
const PPP: u16 = 9;
const PPP_SERIAL: u16 = 50;
const PPPOE: u16 = 51;
pub(super) const RAW: u16 = 101;
const CISCO_HDLC: u16 = 104;
const OPENBSD_LOOPBACK: u16 = 108;
const COOKED: u16 = 113;
const PPP_WITH_DIRECTION: u16 = 204;
const MPLS: u16 = 219;
pub(super) const NFLOG: u16 = 239;
pub(super) const COOKED_V2: u16 = 276;

/// The header's `place` is the interface and the direction, where the link type has them.
pub(super) fn header(link: u16, bytes: &[u8]) -> Result<Header, Skip> {
    Ok(match link {
        ETHERNET => Header::new(14, Layer::of_ether_type(be16(bytes, 12)?)?),
        COOKED => {
            let place = u64::from(be16(bytes, 2)?) << 16 | u64::from(be16(bytes, 0)?);
            Header::new(16, Layer::of_ether_type(be16(bytes, 14)?)?).at(place)
        }
        COOKED_V2 => {
            let index = u32::from_be_bytes(array(bytes, 4)?);
            let place = u64::from(index) << 8 | u64::from(byte(bytes, 10)?);
            Header::new(20, Layer::of_ether_type(be16(bytes, 0)?)?).at(place)
        }
        BSD_LOOPBACK | OPENBSD_LOOPBACK => Header::new(4, Layer::Ip),
        // With two systems' own numbers for raw IP, and the types for only IPv4 and only IPv6.
        RAW | 12 | 14 | 228 | 229 => Header::new(0, Layer::Ip),
        // A serial link of either type may carry Cisco's framing, which has its own addresses.
        PPP | PPP_SERIAL if !matches!(byte(bytes, 0)?, 0x0f | 0x8f) => Header::new(0, Layer::Ppp),
        PPP | PPP_SERIAL | CISCO_HDLC => Header::new(4, Layer::of_ether_type(be16(bytes, 2)?)?),
        PPP_WITH_DIRECTION => Header::new(1, Layer::Ppp),
        PPPOE => Header::new(0, Layer::Pppoe),
        MPLS => Header::new(0, Layer::Mpls),
        NFLOG => nflog(bytes)?,
        _ => return Err(Skip::UnknownLink(link)),
    })
}

/// Netlink attributes in the byte order of the host that wrote them. One holds the packet.
fn nflog(bytes: &[u8]) -> Result<Header, Skip> {
    const PACKET_HEADER: u16 = 1;
    const INPUT_DEVICE: u16 = 4;
    const OUTPUT_DEVICE: u16 = 5;
    const PAYLOAD: u16 = 9;
    const PREFIX: u16 = 10;
    // The first attribute's type is below 256.
    let number = if byte(bytes, 6)? == 0 { u16::from_be_bytes } else { u16::from_le_bytes };
    let (mut offset, mut place, mut ether_type) = (4, 0_u64, 0);
    loop {
        let length = usize::from(number(array(bytes, offset)?));
        let value = bytes.get(offset + 4..offset + length).unwrap_or_default();
        // Each rule that logs a packet is another place at which it is seen.
        let mut add_to_place =
            |part: u32| place = place.wrapping_mul(0x1_0001_0101) ^ u64::from(part);
        match number(array(bytes, offset + 2)?) {
            _ if length < 4 => return Err(Skip::Damaged),
            PAYLOAD if ether_type == 0 || is_ip_ether_type(ether_type) => {
                return Ok(Header::new(offset + 4, Layer::Ip).at(place));
            }
            PAYLOAD => {
                return Ok(Header::new(offset + 4, Layer::of_ether_type(ether_type)?).at(place));
            }
            PACKET_HEADER => {
                ether_type = be16(value, 0)?;
                add_to_place(byte(value, 2)?.into());
            }
            INPUT_DEVICE | OUTPUT_DEVICE => add_to_place(be32(value, 0).unwrap_or(0)),
            PREFIX => value.iter().for_each(|&letter| add_to_place(letter.into())),
            _ => {}
        }
        offset += length.next_multiple_of(4);
    }
}
