use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use crate::evidence::socket::{Protocol, Socket, State, Timer};
use crate::parse::paste::prelude::*;
use crate::parse::paste::socket_columns::{Row, SOME_INODE};
use crate::parse::paste::socket_table::{Listing, MOST_UDP_EXCERPTS};

pub(crate) static TOOL: Tool = Tool {
    name: "/proc/net/tcp or udp",
    collect: "cat /proc/net/tcp /proc/net/tcp6 /proc/net/udp /proc/net/udp6",
    reader: || Box::new(ProcSockets),
};

struct ProcSockets;

impl Reader for ProcSockets {
    fn read(&mut self, line: &Line<'_>, found: &mut Found) -> Option<Claim> {
        if let ["sl", "local_address", ..] = line.words {
            return Some(Claim::Understood);
        }
        let socket = proc_row(line.words)?;
        let drops = line
            .words
            .last()?
            .parse()
            .ok()
            .filter(|&drops| drops > 0 && socket.protocol == Protocol::Udp);
        let excerpts = &mut found.snapshot.excerpts.udp_sockets;
        if drops.is_some() && excerpts.len() < MOST_UDP_EXCERPTS {
            excerpts
                .retain(|(known, _)| (known.local, known.inode) != (socket.local, socket.inode));
            excerpts.push((socket.clone(), drops));
        }
        found.keep_socket(Row { socket, has_names: false }, Listing::Proc);
        Some(Claim::Evidence)
    }
}

/// The kernel prints each word of an address as a number, which on nearly every machine is little-endian.
fn hex_endpoint(word: &str) -> Option<SocketAddr> {
    let (address, port) = word.split_once(':')?;
    let words = (0..address.len() / 8)
        .map(|word| u32::from_str_radix(address.get(word * 8..word * 8 + 8)?, 16).ok());
    let bytes: Vec<u8> =
        words.collect::<Option<Vec<u32>>>()?.into_iter().flat_map(u32::to_le_bytes).collect();
    let address = <[u8; 4]>::try_from(&bytes[..])
        .map(IpAddr::from)
        .or(<[u8; 16]>::try_from(&bytes[..]).map(IpAddr::from))
        .ok()?;
    Some(SocketAddr::new(address.to_canonical(), u16::from_str_radix(port, 16).ok()?))
}

fn proc_row(words: &[&str]) -> Option<Socket> {
    let [slot, local, peer, state, queues, timer, retransmits, _, probes, inode, rest @ ..] = words
    else {
        return None;
    };
    slot.strip_suffix(':')?.parse::<u32>().ok()?;
    let pair = |word: &str| {
        word.split_once(':')
            .and_then(|(a, b)| u32::from_str_radix(a, 16).ok().zip(u32::from_str_radix(b, 16).ok()))
    };
    let state = *State::ALL.get(usize::from_str_radix(state, 16).ok()?.checked_sub(1)?)?;
    // Only UDP's rows end in exactly three more columns.
    let protocol = if rest.len() == 3 { Protocol::Udp } else { Protocol::Tcp };
    let mut socket = Socket::new(protocol, state, hex_endpoint(local)?, hex_endpoint(peer)?);
    (socket.send_q, socket.recv_q) = pair(queues)?;
    let (kind, ticks) = pair(timer)?;
    let kind = [Timer::Retransmit, Timer::Keepalive, Timer::TimeWait, Timer::Persist]
        .get((kind as usize).wrapping_sub(1));
    socket.timer = kind.map(|&kind| (kind, Duration::from_millis(u64::from(ticks) * 10)));
    socket.unanswered =
        u8::from_str_radix(retransmits, 16).unwrap_or(0).max(probes.parse().unwrap_or(0));
    socket.inode = inode.parse().unwrap_or(SOME_INODE);
    socket.unseen.backlog = true;
    Some(socket)
}
