//! A conversation written packet by packet, and the files that could hold it.
#![allow(clippy::cast_possible_truncation, clippy::cast_sign_loss)]

pub(super) const CLIENT: usize = 0;
pub(super) const SERVER: usize = 1;
pub(super) const FIN: u8 = 0x11;
pub(super) const SYN: u8 = 2;
pub(super) const RST: u8 = 4;
pub(super) const ACK: u8 = 0x10;
pub(super) const DATA: u8 = 0x18;
const START_NS: u64 = 1_700_000_000_000_000_000;

#[derive(Clone, Copy, Default)]
pub(super) struct Packet {
    pub(super) ns: u64,
    pub(super) from: usize,
    pub(super) port: u16,
    pub(super) flags: u8,
    pub(super) seq: u32,
    pub(super) ack: u32,
    pub(super) length: u16,
    pub(super) window: u16,
    pub(super) id: u16,
    pub(super) ttl: u8,
    pub(super) interface: u8,
    pub(super) timestamp: Option<u32>,
    pub(super) mss: Option<u16>,
    pub(super) payload_start: [u8; 5],
}

#[derive(Default)]
pub(super) struct Script {
    pub(super) packets: Vec<Packet>,
    pub(super) next: [u32; 2],
    pub(super) port: u16,
    ns: u64,
    pub(super) ids: [u16; 2],
}

impl Script {
    /// With the round trips from the capture to the client and to the server.
    pub(super) fn opened(next: [u32; 2], to_client_ms: f64, to_server_ms: f64) -> Self {
        let mut script = Self { next, ..Self::default() };
        script.open(to_client_ms, to_server_ms);
        script
    }

    pub(super) fn open(&mut self, to_client_ms: f64, to_server_ms: f64) {
        self.send(1.0, CLIENT, SYN, 0);
        self.send(to_server_ms, SERVER, SYN | ACK, 0);
        self.send(to_client_ms, CLIENT, ACK, 0);
    }

    pub(super) fn send(
        &mut self,
        after_ms: f64,
        from: usize,
        flags: u8,
        length: u16,
    ) -> &mut Packet {
        let (seq, ack) = (self.next[from], self.next[1 - from]);
        self.next[from] = seq.wrapping_add(u32::from(length) + u32::from(flags & 3 != 0));
        let port = 40_000 + self.port;
        self.again(
            after_ms,
            Packet {
                from,
                port,
                flags,
                seq,
                ack,
                length,
                window: 60_000,
                ttl: 60,
                ..Packet::default()
            },
        )
    }

    pub(super) fn again(&mut self, after_ms: f64, packet: Packet) -> &mut Packet {
        let id = &mut self.ids[packet.from];
        (self.ns, *id) = (self.ns + (after_ms * 1e6) as u64, id.wrapping_add(1));
        self.packets.push(Packet { ns: self.ns, id: *id, ..packet });
        self.packets.last_mut().unwrap()
    }

    pub(super) fn exchanges(
        &mut self,
        count: usize,
        before_request_ms: f64,
        before_response_ms: f64,
    ) {
        for _ in 0..count {
            self.send(before_request_ms, CLIENT, DATA, 80);
            self.send(before_response_ms, SERVER, DATA, 300);
        }
    }

    pub(super) fn pcap(&self) -> Vec<u8> {
        Layout::default().write(&self.packets)
    }
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Layout {
    pub(super) link: u16,
    pub(super) vlans: usize,
    pub(super) ipv6: bool,
    pub(super) big_endian: bool,
    pub(super) pcapng: bool,
    /// As pcapng has it: 6 for microseconds, and the top bit for a power of two.
    pub(super) resolution: u8,
    pub(super) snap: usize,
}

impl Default for Layout {
    fn default() -> Self {
        Self {
            link: 1,
            vlans: 0,
            ipv6: false,
            big_endian: false,
            pcapng: false,
            resolution: 6,
            snap: 128,
        }
    }
}

impl Layout {
    fn frame(self, packet: &Packet) -> Vec<u8> {
        let (mut hosts, mut ports) = ([1, 2], [packet.port, 3306]);
        hosts.rotate_left(packet.from);
        ports.rotate_left(packet.from);
        let mut options = packet
            .timestamp
            .map_or(Vec::new(), |time| [[1, 1, 8, 10], time.to_be_bytes(), [0; 4]].concat());
        options.extend(packet.mss.iter().flat_map(|mss| [[2, 4], mss.to_be_bytes()].concat()));
        let mut payload = packet.payload_start.to_vec();
        payload.resize(packet.length.into(), 0);
        let tcp = [
            ports.map(u16::to_be_bytes).as_flattened(),
            [packet.seq, packet.ack].map(u32::to_be_bytes).as_flattened(),
            &[0x50 + 4 * options.len() as u8, packet.flags],
            &packet.window.to_be_bytes(),
            &[0; 4],
            &options,
            &payload,
        ]
        .concat();
        let length = |headers: u16| (tcp.len() as u16 + headers).to_be_bytes();
        let (kind, ip) = if self.ipv6 {
            let address =
                |host| std::net::Ipv6Addr::new(0xfd00, 0, 0, 0, 0, 0, 0, u16::from(host)).octets();
            let destination_options = [6, 0, 1, 4, 0, 0, 0, 0];
            (
                [0x86, 0xdd],
                [
                    &[0x60, 0, 0, 0],
                    &length(8)[..],
                    &[60, packet.ttl],
                    hosts.map(address).as_flattened(),
                    &destination_options,
                ]
                .concat(),
            )
        } else {
            (
                [8, 0],
                [
                    &[0x45, 0],
                    &length(20)[..],
                    &packet.id.to_be_bytes(),
                    &[0x40, 0, packet.ttl, 6, 0, 0, 10, 0, 0, hosts[0], 10, 0, 0, hosts[1]],
                ]
                .concat(),
            )
        };
        let link = match self.link {
            1 => [&[0; 12], &[0x81, 0, 0, 7].repeat(self.vlans)[..], &kind].concat(),
            113 => [&[0; 14], &kind[..]].concat(),
            276 => [&kind[..], &[0, 0, 0, 0, 0, packet.interface], &[0; 12]].concat(),
            0 => vec![2, 0, 0, 0],
            _ => Vec::new(),
        };
        [link, ip, tcp].concat()
    }

    pub(super) fn write(self, packets: &[Packet]) -> Vec<u8> {
        let words = |words: &[u32]| {
            words
                .iter()
                .flat_map(
                    |word| if self.big_endian { word.to_be_bytes() } else { word.to_le_bytes() },
                )
                .collect::<Vec<u8>>()
        };
        let halves = |first: u32, second: u32| {
            if self.big_endian { first << 16 | second } else { second << 16 | first }
        };
        let block = |kind: u32, mut body: Vec<u8>| {
            body.resize(body.len().next_multiple_of(4), 0);
            let length = body.len() as u32 + 12;
            [words(&[kind, length]), body, words(&[length])].concat()
        };
        let per_s = if self.resolution < 0x80 {
            10_u128.pow(self.resolution.into())
        } else {
            1 << (self.resolution - 0x80)
        };
        let mut file = if self.pcapng {
            let interface = [
                words(&[halves(self.link.into(), 0), 0, halves(9, 1)]),
                vec![self.resolution, 0, 0, 0, 0, 0, 0, 0],
            ];
            [
                block(0x0a0d_0d0a, words(&[0x1a2b_3c4d, halves(1, 0), !0, !0])),
                block(1, interface.concat()),
                block(0x77, vec![1]),
            ]
            .concat()
        } else {
            words(&[
                if self.resolution == 9 { 0xa1b2_3c4d } else { 0xa1b2_c3d4 },
                halves(2, 4),
                0,
                0,
                65_535,
                self.link.into(),
            ])
        };
        for packet in packets {
            let (frame, ticks) =
                (self.frame(packet), u128::from(START_NS + packet.ns) * per_s / 1_000_000_000);
            let (kept, unit) =
                (&frame[..frame.len().min(self.snap)], if self.pcapng { 1 << 32 } else { per_s });
            let record = [
                &words(&[
                    (ticks / unit) as u32,
                    (ticks % unit) as u32,
                    kept.len() as u32,
                    frame.len() as u32,
                ]),
                kept,
            ]
            .concat();
            file.extend(if self.pcapng { block(6, [vec![0; 4], record].concat()) } else { record });
        }
        file
    }
}
