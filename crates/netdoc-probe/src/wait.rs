//! Waiting for a packet, a time or a signal, whichever comes first.

use std::future::{Future, poll_fn};
use std::task::Poll;
use std::time::Instant;

use netdoc_linux::{Context, Result};
use socket2::Socket;
use tokio::io::Interest;
use tokio::net::UdpSocket;
use tokio::signal::unix::{Signal, SignalKind, signal};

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

/// tokio's UDP socket serves for any datagram socket, ICMP too.
pub(crate) fn watch(socket: Socket) -> Result<UdpSocket> {
    socket
        .set_nonblocking(true)
        .and_then(|()| UdpSocket::from_std(socket.into()))
        .doing("watch a socket")
}

/// Returns when there is news. The caller must then read until the socket would block.
pub(crate) async fn readable(socket: Option<&UdpSocket>) {
    let Some(socket) = socket else { return std::future::pending().await };
    if socket.ready(WAKES).await.is_ok() {
        // This is how tokio is told to wait for fresh news the next time. It takes one interest at a time.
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

/// SIGINT and SIGTERM, after which a stream still ends with its summary.
pub(crate) struct Interrupts([Signal; 2]);

impl Interrupts {
    pub(crate) fn catch() -> Result<Self> {
        let catch = |kind| signal(kind).doing("catch signals");
        Ok(Self([catch(SignalKind::interrupt())?, catch(SignalKind::terminate())?]))
    }

    pub(crate) async fn next(&mut self) {
        poll_fn(|context| {
            let caught = self.0.iter_mut().any(|signal| signal.poll_recv(context).is_ready());
            if caught { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
    }
}
