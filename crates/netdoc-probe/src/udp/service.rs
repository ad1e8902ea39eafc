//! Requests that real services answer, and short summaries of their replies. No request changes
//! anything on the server.

use std::net::SocketAddr;

use hickory_proto::op::{Message, MessageType};
use hickory_proto::rr::{Name, RecordType};
use netdoc_core::util::units::show;

use super::wire::preview;
use crate::dns;

const STUN_COOKIE: [u8; 4] = [0x21, 0x12, 0xa4, 0x42];
/// Of the form that RFC 9000 reserves to make a server list its versions.
const QUIC_GREASE: [u8; 4] = [0x1a, 0x2a, 0x3a, 0x4a];
/// A server ignores a shorter first packet.
const QUIC_LEAST_BYTES: usize = 1200;
/// A v2c get of sysDescr.0, with the community "public".
const SNMP_GET: &[u8] =
    b"\x30\x26\x02\x01\x01\x04\x06public\xa0\x19\x02\x01\x01\x02\x01\x00\x02\x01\x00\
    \x30\x0e\x30\x0c\x06\x08\x2b\x06\x01\x02\x01\x01\x01\x00\x05\x00";
/// Version 3's engine discovery (RFC 3414, section 4), which needs no credentials.
const SNMP_DISCOVERY: &[u8] =
    b"\x30\x38\x02\x01\x03\x30\x0e\x02\x01\x01\x02\x03\x00\xff\xe3\x04\x01\x04\x02\x01\x03\
    \x04\x10\x30\x0e\x04\x00\x02\x01\x00\x02\x01\x00\x04\x00\x04\x00\x04\x00\
    \x30\x11\x04\x00\x04\x00\xa0\x0b\x02\x01\x01\x02\x01\x00\x02\x01\x00\x30\x00";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Service {
    Dns,
    Ntp,
    Snmp,
    Stun,
    Tftp,
    Quic,
    /// `netdoc udp --listen`
    Netdoc,
}

impl Service {
    pub const BY_NAME: [(&str, Self); 7] = [
        ("dns", Self::Dns),
        ("ntp", Self::Ntp),
        ("snmp", Self::Snmp),
        ("stun", Self::Stun),
        ("tftp", Self::Tftp),
        ("quic", Self::Quic),
        ("netdoc", Self::Netdoc),
    ];

    pub fn name(self) -> &'static str {
        Self::BY_NAME[self as usize].0
    }

    pub(crate) fn usual_on(port: u16) -> Option<Self> {
        match port {
            53 | 5353 => Some(Self::Dns),
            69 => Some(Self::Tftp),
            123 => Some(Self::Ntp),
            161 => Some(Self::Snmp),
            443 | 853 | 8443 => Some(Self::Quic),
            3478 | 19302 => Some(Self::Stun),
            _ => None,
        }
    }

    pub(crate) fn request(self, attempt: u32) -> Option<Vec<u8>> {
        let random =
            |length| std::iter::repeat_with(|| fastrand::u8(..)).take(length).collect::<Vec<u8>>();
        Some(match self {
            Self::Dns => dns::question(Name::root(), RecordType::NS).to_vec().ok()?,
            // Version 4, client mode. The transmit time is only ever echoed.
            Self::Ntp => [&[0x23][..], &[0; 39], &random(8)].concat(),
            Self::Snmp if attempt.is_multiple_of(2) => SNMP_GET.to_vec(),
            Self::Snmp => SNMP_DISCOVERY.to_vec(),
            Self::Stun => [&[0, 1, 0, 0][..], &STUN_COOKIE, &random(12)].concat(),
            Self::Tftp => b"\0\x01netdoc-probe-no-such-file\0octet\0".to_vec(),
            Self::Quic => {
                let mut packet =
                    [&[0xc0][..], &QUIC_GREASE, &[8], &random(8), &[8], &random(8)].concat();
                packet.resize(QUIC_LEAST_BYTES, 0);
                packet
            }
            Self::Netdoc => return None,
        })
    }

    /// Summarises a reply. None if the bytes are not a reply in this protocol.
    pub fn summary_of(self, reply: &[u8]) -> Option<String> {
        match self {
            Self::Dns => dns_gist(reply),
            Self::Ntp => ntp_gist(reply),
            Self::Snmp => snmp_gist(reply),
            Self::Stun => stun_gist(reply),
            Self::Tftp => tftp_gist(reply),
            Self::Quic => quic_gist(reply),
            Self::Netdoc => None,
        }
    }
}

fn dns_gist(reply: &[u8]) -> Option<String> {
    let message = Message::from_vec(reply)
        .ok()
        .filter(|message| message.metadata.message_type == MessageType::Response)?;
    Some(format!(
        "DNS {} for the root zone, {}, recursion {}",
        dns::rcode(&message).name(),
        show::plural(message.answers.len() as u64, "answer"),
        if message.metadata.recursion_available { "on" } else { "off" }
    ))
}

fn ntp_gist(reply: &[u8]) -> Option<String> {
    const SERVER: u8 = 4;
    const UNSYNCHRONISED: u8 = 3;
    let packet: &[u8; 48] = reply.first_chunk().filter(|packet| packet[0] & 7 == SERVER)?;
    let (leap, version, stratum, reference) =
        (packet[0] >> 6, packet[0] >> 3 & 7, packet[1], &packet[12..16]);
    Some(match stratum {
        0 if reference.iter().all(u8::is_ascii_uppercase) => {
            format!("NTP v{version} refuses the request with code {}", preview(reference))
        }
        1..16 if leap != UNSYNCHRONISED => format!("NTP v{version}, stratum {stratum}"),
        _ => format!("NTP v{version}, not synchronised"),
    })
}

/// The tag and content of each BER element in a row.
fn elements(mut bytes: &[u8]) -> impl Iterator<Item = (u8, &[u8])> {
    std::iter::from_fn(move || {
        let (tag, length, rest) = match bytes {
            [tag, length @ ..=0x7f, rest @ ..] | [tag, 0x81, length, rest @ ..] => {
                (*tag, u16::from(*length), rest)
            }
            [tag, 0x82, high, low, rest @ ..] => (*tag, u16::from_be_bytes([*high, *low]), rest),
            _ => return None,
        };
        let content;
        (content, bytes) = rest.split_at_checked(length.into())?;
        Some((tag, content))
    })
}

fn snmp_gist(reply: &[u8]) -> Option<String> {
    const SEQUENCE: u8 = 0x30;
    const STRING: u8 = 4;
    const RESPONSE: u8 = 0xa2;
    let part = |bytes, index, tag| {
        elements(bytes).nth(index).filter(|(found, _)| *found == tag).map(|(_, content)| content)
    };
    let message = part(reply, 0, SEQUENCE)?;
    if elements(message).next()?.1 == [3] {
        return (reply != SNMP_DISCOVERY)
            .then(|| "SNMP v3 agent; v2c with community \"public\" got no answer".into());
    }
    let response = part(message, 2, RESPONSE)?;
    let description = part(response, 3, SEQUENCE)
        .and_then(|bindings| part(part(bindings, 0, SEQUENCE)?, 1, STRING));
    Some(description.map_or("SNMP v2c, with no description".into(), |text| {
        format!("SNMP v2c, {}", preview(text))
    }))
}

fn stun_gist(reply: &[u8]) -> Option<String> {
    const XOR_MAPPED_ADDRESS: [u8; 2] = [0, 0x20];
    let (header, mut attributes) =
        reply.split_first_chunk::<20>().filter(|(header, _)| header[4..8] == STUN_COOKIE)?;
    match header[..2] {
        [1, 0x01] => {}
        [1, 0x11] => return Some("STUN refuses the request".into()),
        _ => return None,
    }
    while let Some((&[high, low, length @ ..], rest)) = attributes.split_first_chunk::<4>() {
        let length = usize::from(u16::from_be_bytes(length));
        if let (XOR_MAPPED_ADDRESS, Some([_, _, port_high, port_low, masked @ ..])) =
            ([high, low], rest.get(..length))
        {
            let bytes: Vec<u8> =
                masked.iter().zip(&header[4..]).map(|(byte, mask)| byte ^ mask).collect();
            let address = netdoc_core::util::address::from_octets(&bytes)?;
            let port = u16::from_be_bytes([port_high ^ STUN_COOKIE[0], port_low ^ STUN_COOKIE[1]]);
            return Some(format!("STUN sees this host as {}", SocketAddr::new(address, port)));
        }
        attributes = rest.get(length.next_multiple_of(4)..).unwrap_or_default();
    }
    Some("STUN answers, with no mapped address".into())
}

fn tftp_gist(reply: &[u8]) -> Option<String> {
    match reply {
        [0, 5, 0, 1, ..] => Some("TFTP answers \"not found\" for a test file name".into()),
        [0, 5, 0, code, text @ ..] => {
            Some(format!("TFTP error {code}, {}", preview(text.strip_suffix(&[0]).unwrap_or(text))))
        }
        [0, 3 | 6, ..] => Some("TFTP starts a transfer".into()),
        _ => None,
    }
}

fn quic_gist(reply: &[u8]) -> Option<String> {
    let [0x80..=0xff, 0, 0, 0, 0, ids @ ..] = reply else { return None };
    let mut rest = ids;
    for _ in 0..2 {
        rest = rest.get(1 + usize::from(*rest.first()?)..)?;
    }
    let versions = rest.as_chunks().0.iter().map(|version| u32::from_be_bytes(*version));
    let name = |version| match version {
        1 => "1".to_owned(),
        0x6b33_43cf => "2".to_owned(),
        0xff00_0000..=0xff00_00ff => format!("draft-{}", version & 0xff),
        _ => format!("{version:#010x}"),
    };
    let real: Vec<String> =
        versions.filter(|version| version & 0x0f0f_0f0f != 0x0a0a_0a0a).take(8).map(name).collect();
    Some(format!(
        "QUIC, version {}",
        if real.is_empty() { "unknown".into() } else { show::list(&real) }
    ))
}

#[cfg(test)]
mod tests;
