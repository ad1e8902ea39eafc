//! A live capture.

use std::fs::File;
use std::time::{Duration, Instant};

use netdoc_core::analysis::pcap::{Segment, processes};
use netdoc_core::evidence::socket::Protocol;
use netdoc_core::util::units::PortSet;
use netdoc_linux::Context;
use netdoc_linux::flow_owners::FlowOwners;
use netdoc_linux::signals::Cancel;

use super::Examined;
use super::counter::PacketCounter;
use super::decode::{Decoded, Packet};
use super::live::{self, Tap};
use super::writer::Writer;
use crate::Error;

const PROGRESS_EVERY: Duration = Duration::from_millis(100);

/// Watches an interface, `any` or `nflog:GROUP`, until the time is over or a signal comes.
pub struct Watch {
    tap: Tap,
    owners: FlowOwners,
}

impl Watch {
    /// With `watches_events`, the kernel names the process of each connect, where that is allowed.
    pub fn begin(dev: &str, watches_events: bool) -> Result<Self, Error> {
        // The events begin first, so that they cover every captured connection.
        let owners = FlowOwners::start(watches_events);
        Ok(Self { tap: Tap::open(dev)?, owners })
    }

    /// `progress` is told the time and the packets so far.
    pub fn run(
        mut self,
        duration: Duration,
        ports: Option<&PortSet>,
        save: Option<File>,
        cancel: &Cancel,
        mut progress: impl FnMut(Duration, u64),
    ) -> Result<Examined, Error> {
        let copy = save.map(|file| Writer::of_link(file, live::FRAME_BYTES, self.tap.link()));
        let mut copy = copy.transpose().doing("save the packets")?;
        let mut counter = PacketCounter::new(ports.cloned());
        let (start, mut next_look) = (Instant::now(), Duration::ZERO);
        // Packets that arrived before the end are still read.
        let (mut ended_at, mut unsaved) = (None, None);
        let stopped = loop {
            match self.tap.next() {
                Ok(Some(frame)) if ended_at.is_none_or(|end| frame.at <= end) => {
                    let mut saved_bytes = live::HEADER_BYTES.into();
                    counter.add(&frame, |decoded| {
                        saved_bytes = bytes_to_save(decoded);
                        ask_for_owners(&mut self.owners, &decoded.packet, ports);
                    });
                    let saved = &frame.bytes[..frame.bytes.len().min(saved_bytes)];
                    if let Some(Err(error)) =
                        copy.as_mut().map(|copy| copy.add(frame.at, saved, frame.wire_length))
                    {
                        (copy, unsaved) = (None, Some(error));
                        break Some("the packets could not be saved");
                    }
                }
                Ok(_) if ended_at.is_some() => break None,
                Ok(_) => {}
                Err(_) => break Some("the interface is down or gone"),
            }
            let elapsed = start.elapsed();
            if ended_at.is_none() && elapsed >= next_look.min(duration) {
                ended_at = (elapsed >= duration || cancel.is_requested()).then(|| self.tap.stop());
                next_look = elapsed + PROGRESS_EVERY;
                progress(elapsed, counter.packets.all);
            }
        };
        let unsaved = unsaved.or(copy.and_then(|copy| copy.finish().err()));
        counter.end_at(ended_at.unwrap_or(Duration::MAX).min(live::now()));
        counter.packets.dropped = self.tap.dropped();
        let stopped = stopped.map(|why| format!("The capture ended early, because {why}."));
        let mut examined = counter.finish(stopped, true);
        let owners = self.owners.finish();
        let (found, note) = processes::of_services(&owners, &examined.conclusion, &examined.udp);
        examined.conclusion.notes.extend(note);
        Ok(Examined { processes: Some(found), unsaved, ..examined })
    }
}

/// The file holds no more of a payload than the analysis needs.
fn bytes_to_save(decoded: &Decoded<'_>) -> usize {
    match &decoded.packet {
        Packet::Udp(datagram, _) if datagram.dns.is_some() => usize::MAX,
        _ => decoded.ip_offset + usize::from(live::HEADER_BYTES),
    }
}

fn ask_for_owners(owners: &mut FlowOwners, packet: &Packet<'_>, ports: Option<&PortSet>) {
    let (protocol, source, destination) = match packet {
        // A reset may come from a port that has no socket.
        Packet::Tcp(segment) if segment.flags & Segment::RST == 0 => {
            (Protocol::Tcp, segment.source, segment.destination)
        }
        Packet::Udp(datagram, _) => (Protocol::Udp, datagram.source, datagram.destination),
        _ => return,
    };
    if ports.is_none_or(|ports| ports.contains(source.port()) || ports.contains(destination.port()))
    {
        owners.ask(protocol, source, destination);
        // The receiver of datagrams may never send one.
        if protocol == Protocol::Udp {
            owners.ask(protocol, destination, source);
        }
    }
}
