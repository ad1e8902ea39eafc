//! Waiting for a packet, a time or a signal, whichever comes first.

use std::os::fd::AsFd;
use std::time::Instant;

use netdoc_linux::signals::Cancel;
use netdoc_linux::{Context, Result};
use socket2::Socket;
use tokio::io::Interest;
use tokio::net::UdpSocket;
use tokio::net::unix::pipe::Receiver;

/// Runs a probe to its end on this thread.
pub fn block_on<T>(probe: impl Future<Output = T>) -> Result<T> {
    Ok(tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .doing("start the event loop")?
        .block_on(probe))
}

/// An error on the queue wakes a socket with nothing to read.
const WAKES: Interest = Interest::READABLE.add(Interest::ERROR);

/// tokio's UDP socket type works for any datagram socket, including ICMP.
pub(crate) fn watch(socket: Socket) -> Result<UdpSocket> {
    socket
        .set_nonblocking(true)
        .and_then(|()| UdpSocket::from_std(socket.into()))
        .doing("watch a socket")
}

/// Returns when a packet or an error has arrived. The caller must then read until the socket would
/// block.
pub(crate) async fn readable(socket: Option<&UdpSocket>) {
    let Some(socket) = socket else { return std::future::pending().await };
    if socket.ready(WAKES).await.is_ok() {
        // This clears tokio's readiness, so that the next call waits for a new event. It takes one
        // interest at a time.
        for interest in [Interest::READABLE, Interest::ERROR] {
            socket.try_io(interest, || Err::<(), _>(std::io::ErrorKind::WouldBlock.into())).ok();
        }
    }
}

pub(crate) async fn until(time: Instant) {
    // Timers tick in milliseconds, which is too coarse for a time that has come already.
    if time <= Instant::now() {
        tokio::task::yield_now().await;
    } else {
        tokio::time::sleep_until(time.into()).await;
    }
}

/// tokio's pipe type works for any descriptor that is only waited on.
pub(crate) fn watch_signals(cancel: &Cancel) -> Result<Receiver> {
    cancel
        .as_fd()
        .try_clone_to_owned()
        .and_then(Receiver::from_owned_fd_unchecked)
        .doing("watch for signals")
}

/// Returns once for each signal.
pub(crate) async fn cancelled(cancel: &Cancel, watched: &Receiver) {
    let take = || cancel.take_request().then_some(()).ok_or(std::io::ErrorKind::WouldBlock.into());
    while watched.readable().await.is_ok() && watched.try_io(take).is_err() {}
}
