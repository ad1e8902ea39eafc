//! A selector as a u32 filter, in tc's syntax and in the kernel's format (`linux/pkt_cls.h`).

use std::net::IpAddr;

use crate::selector::{Selector, TypeBlock};

const TERMINAL: u8 = 1;

/// Four bytes at an offset from the IP header, under a mask.
#[derive(Clone, Copy)]
struct Key {
    offset: u32,
    mask: u32,
    value: u32,
}

pub(super) struct Matches {
    pub(super) words: String,
    keys: Vec<Key>,
}

impl Matches {
    /// With no selector, it matches every frame.
    pub(super) fn of(selector: Option<Selector>, inbound: bool) -> Self {
        let mut matches = Self { words: String::new(), keys: Vec::new() };
        if let Some(selector) = selector {
            matches.add_all(selector, inbound);
        }
        if matches.keys.is_empty() {
            matches.add("u32 0 0", [(0, 0, 0)]);
        }
        matches
    }

    fn add(&mut self, words: &str, keys: impl IntoIterator<Item = (u32, u32, u32)>) {
        self.words.extend([" match ", words]);
        self.keys.extend(keys.into_iter().map(|(offset, mask, value)| Key { offset, mask, value }));
    }

    fn add_all(
        &mut self,
        Selector { ipv6, peer, protocol, ports, icmp_types }: Selector,
        inbound: bool,
    ) {
        let (ip, source, destination, transport) =
            if ipv6 { ("ip6", 8, 24, 40) } else { ("ip", 12, 16, 20) };
        if let Some(peer) = peer {
            let (end, start) = if inbound { ("src", source) } else { ("dst", destination) };
            let keys =
                (start..).step_by(4).zip(words_of(peer.netmask())).zip(words_of(peer.network()));
            let keys = keys
                .map(|((offset, mask), value)| (offset, mask, value))
                .filter(|(_, mask, _)| *mask != 0);
            self.add(&format!("{ip} {end} {peer}"), keys);
        }
        if let Some(protocol) = protocol {
            let (offset, shift) = if ipv6 { (4, 8) } else { (8, 16) };
            self.add(
                &format!("{ip} protocol {protocol} 0xff"),
                [(offset, 0xff << shift, u32::from(protocol) << shift)],
            );
        }
        if let Some(TypeBlock { first, mask }) = icmp_types {
            let key = (transport, u32::from(mask) << 24, u32::from(first) << 24);
            self.add(&format!("u8 {first} {mask:#x} at {transport}"), [key]);
        }
        let Some(ports) = ports else { return };
        if !ipv6 {
            // The ports are at this offset only without IP options, and not in a later fragment.
            self.add("ip ihl 5 0xf", [(0, 0x0f00_0000, 0x0500_0000)]);
            self.add("u16 0 0x1fff at 6", [(4, 0x1fff, 0)]);
        }
        let (end, shift) = if ports.is_source { ("sport", 16) } else { ("dport", 0) };
        let key = (transport, u32::from(ports.mask) << shift, u32::from(ports.first) << shift);
        self.add(&format!("{ip} {end} {} {:#x}", ports.first, ports.mask), [key]);
    }

    /// `tc_u32_sel`
    pub(super) fn encode(&self) -> Vec<u8> {
        let mut bytes = vec![0; 16];
        (bytes[0], bytes[2]) = (TERMINAL, self.keys.len().try_into().unwrap_or(0));
        for key in &self.keys {
            bytes.extend(
                [key.mask.to_be_bytes(), key.value.to_be_bytes(), key.offset.to_ne_bytes(), [0; 4]]
                    .as_flattened(),
            );
        }
        bytes
    }
}

fn words_of(address: IpAddr) -> Vec<u32> {
    let bytes = netdoc_linux::netlink::octets(address);
    bytes.as_chunks().0.iter().map(|word| u32::from_be_bytes(*word)).collect()
}
