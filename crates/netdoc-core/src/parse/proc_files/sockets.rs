//! A row of `/proc/net/tcp`, `tcp6`, `udp` or `udp6`.

use std::net::SocketAddr;
use std::time::Duration;

use crate::evidence::socket::{Protocol, Socket, State, Timer};

/// The kernel prints each word of an address as a number, which on nearly every machine is little-endian.
fn hex_endpoint(word: &str) -> Option<SocketAddr> {
    let (address, port) = word.split_once(':')?;
    let words = (0..address.len() / 8)
        .map(|word| u32::from_str_radix(address.get(word * 8..word * 8 + 8)?, 16).ok());
    let bytes: Vec<u8> =
        words.collect::<Option<Vec<u32>>>()?.into_iter().flat_map(u32::to_le_bytes).collect();
    let address = crate::util::address::from_octets(&bytes)?;
    Some(SocketAddr::new(address.to_canonical(), u16::from_str_radix(port, 16).ok()?))
}

pub fn socket_row(words: &[&str]) -> Option<Socket> {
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
    socket.inode = inode.parse().unwrap_or(Socket::SOME_INODE);
    socket.unseen.backlog = true;
    // gVisor prints 0 for every timer, and also for the retransmission timeout, which Linux never does.
    socket.unseen.timer = protocol == Protocol::Tcp && rest.get(2) == Some(&"0");
    Some(socket)
}
