//! Transfers that move one full buffer per round trip, and no more.

use std::time::Duration;

use super::transfers::{Transfer, downloads, limited_share, uploads};
use crate::evidence::socket::Socket;
use crate::evidence::window::Window;

/// On a shorter path the programs set the speed, and not the round trip.
pub(crate) const LONG_PATH: Duration = Duration::from_millis(2);
/// The kernel keeps a buffer that it may tune at twice the data of a round trip, or more.
const FILLED_SHARE: f64 = 0.65;
/// A send buffer also holds the kernel's overhead, and is refilled only when a third is free.
const FILLED_SHARE_OF_SEND_BUFFER: f64 = 0.35;
/// A sender that paces its packets waits for the window only for a part of each round trip.
const WAITING_SHARE: f64 = 0.15;
const UNSCALED_BYTES: u32 = 65_535;
const LARGEST_SCALE: u8 = 14;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Buffer {
    Send,
    Receive,
    PeersReceive,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Limited<'a> {
    pub(crate) transfer: Transfer<'a>,
    pub(crate) buffer: Buffer,
    /// The data that may be on its way at one time.
    pub(crate) window_bytes: u32,
    pub(crate) round_trip: Duration,
    /// The share of the time in which the sender waited for the buffer.
    pub(crate) waiting_share: Option<f64>,
}

impl Limited<'_> {
    /// Whether the window is about as large as TCP allows without a window scale.
    pub(crate) fn lacks_scaling(&self) -> bool {
        let scales = self.transfer.socket.info.as_ref().and_then(|info| info.window_scales);
        let is_unscaled = matches!(
            (self.buffer, scales),
            (Buffer::PeersReceive, Some((0, _))) | (Buffer::Receive, Some((_, 0)))
        );
        is_unscaled && self.window_bytes > UNSCALED_BYTES / 16 * 15
    }
}

pub(crate) fn limited(window: &Window) -> Vec<Limited<'_>> {
    let uploads = uploads(window).into_iter();
    let uploads =
        uploads.filter_map(|it| by_peers_window(window, it).or_else(|| by_send_buffer(window, it)));
    let downloads = downloads(window).into_iter().filter_map(|it| by_own_window(window, it));
    uploads.chain(downloads).collect()
}

/// A buffer that still grows limits the transfer only for now. The window of a slow reader opens
/// and closes.
fn steady(window: &Window, socket: &Socket, size: fn(&Socket) -> Option<u32>) -> Option<u32> {
    let now = size(socket)?;
    let before = window.before(socket).map_or(Some(now), size)?;
    (now.abs_diff(before) <= now.max(before) / 8).then_some(now.max(before))
}

/// The lowest round trip counts, because a larger buffer would only lengthen a queue on the path.
fn filling(transfer: Transfer<'_>, buffer: Buffer, bytes: u32, share: f64) -> Option<Limited<'_>> {
    let round_trip = transfer.socket.min_rtt().filter(|lowest| *lowest >= LONG_PATH)?;
    let per_round_trip = transfer.bytes_per_s? * round_trip.as_secs_f64();
    // One write can take a send buffer far past its size.
    let is_within = buffer == Buffer::Send || per_round_trip <= 1.5 * f64::from(bytes);
    let fills = is_within && per_round_trip >= share * f64::from(bytes);
    let limited =
        Limited { transfer, buffer, window_bytes: bytes, round_trip, waiting_share: None };
    (bytes > 0 && fills).then_some(limited)
}

fn by_peers_window<'a>(window: &Window, upload: Transfer<'a>) -> Option<Limited<'a>> {
    let offered = |socket: &Socket| {
        let info = socket.info.as_ref()?;
        // Before Linux 5.4 the window is unknown. A sender that waits for it has all of it in flight.
        info.peer_window.or(socket.send_q.checked_sub(info.unsent_bytes?))
    };
    let bytes = steady(window, upload.socket, offered)?;
    let share = limited_share(window, upload.socket, |info| info.window_limited)?;
    let limited = filling(upload, Buffer::PeersReceive, bytes, FILLED_SHARE)?;
    (share >= WAITING_SHARE).then_some(Limited { waiting_share: Some(share), ..limited })
}

fn by_send_buffer<'a>(window: &Window, upload: Transfer<'a>) -> Option<Limited<'a>> {
    let bytes = steady(window, upload.socket, |socket| Some(socket.memory?.send_limit))?;
    let share = limited_share(window, upload.socket, |info| info.send_buffer_limited)?;
    let waiting_share = Some(share).filter(|share| *share >= WAITING_SHARE);
    // The kernel counts no waiting while a little data is unsent, but then the rest is in flight.
    let is_in_flight = upload.socket.info.as_ref()?.unsent_bytes? <= upload.socket.send_q / 4;
    let filled = match waiting_share {
        Some(_) => FILLED_SHARE_OF_SEND_BUFFER,
        None if is_in_flight => FILLED_SHARE,
        None => return None,
    };
    Some(Limited { waiting_share, ..filling(upload, Buffer::Send, bytes, filled)? })
}

fn by_own_window<'a>(window: &Window, download: Transfer<'a>) -> Option<Limited<'a>> {
    let socket = download.socket;
    let size = |socket: &Socket| Some(socket.memory?.receive_limit);
    let offered = |socket: &Socket| {
        let info = socket.info.as_ref()?;
        let (_, scale) = info.window_scales.unwrap_or((0, LARGEST_SCALE));
        Some(info.largest_receive_window?.min(UNSCALED_BYTES << scale.min(LARGEST_SCALE)))
    };
    let bytes = steady(window, socket, offered)?;
    let is_fixed = size(window.before(socket)?) == size(socket) || bytes == UNSCALED_BYTES;
    // Unread data in both samples means that the program is the limit.
    let is_read = socket.recv_q.min(window.before(socket)?.recv_q) < bytes / 2;
    filling(download, Buffer::Receive, bytes, FILLED_SHARE).filter(|_| is_fixed && is_read)
}
