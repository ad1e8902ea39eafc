//! Sockets and loads inside the lab. A background load ends with its test, or after five minutes.

use std::io::{Read, Write};
use std::net::{IpAddr, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use socket2::{Domain, Socket, Type};

use super::{Host, Lab};

/// Repeats a step on a thread until it is dropped.
pub(crate) struct Load {
    stop: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl Drop for Load {
    fn drop(&mut self) {
        self.stop.store(true, Ordering::Relaxed);
        // A load that has died makes its test pass for the wrong reason.
        if let Some(Err(panic)) = self.thread.take().map(JoinHandle::join)
            && !thread::panicking()
        {
            std::panic::resume_unwind(panic);
        }
    }
}

impl Host {
    /// The step must not block for long.
    pub(crate) fn every(&self, pause_ms: u64, mut step: impl FnMut() + Send + 'static) -> Load {
        let ended = Arc::new(AtomicBool::new(false));
        let (told_to_stop, start) = (ended.clone(), Instant::now());
        let repeat = move || {
            while !told_to_stop.load(Ordering::Relaxed) && start.elapsed() < Duration::from_mins(5)
            {
                step();
                thread::sleep(Duration::from_millis(pause_ms));
            }
        };
        Load { stop: ended, thread: Some(self.enter(|| thread::spawn(repeat))) }
    }

    pub(crate) fn tcp_socket(&self, like: IpAddr) -> Socket {
        self.enter(|| {
            Socket::new(Domain::for_address((like, 0).into()), Type::STREAM, None).unwrap()
        })
    }

    pub(crate) fn listen(&self, at: impl Into<SocketAddr>, backlog: i32) -> TcpListener {
        let at = at.into();
        let socket = self.tcp_socket(at.ip());
        socket.set_reuse_address(true).unwrap();
        socket.bind(&at.into()).and_then(|()| socket.listen(backlog)).unwrap();
        socket.into()
    }

    pub(crate) fn connect(&self, to: impl Into<SocketAddr>) -> TcpStream {
        let to = to.into();
        self.enter(|| TcpStream::connect_timeout(&to, Duration::from_secs(20)).unwrap())
    }

    pub(crate) fn udp(&self, at: impl Into<SocketAddr>) -> UdpSocket {
        let at = at.into();
        self.enter(|| UdpSocket::bind(at).unwrap())
    }

    pub(crate) fn udp_echo(&self, at: impl Into<SocketAddr>) -> Load {
        let socket = self.udp(at);
        socket.set_read_timeout(Some(Duration::from_millis(50))).unwrap();
        let mut buffer = vec![0; 1 << 16];
        self.every(0, move || {
            if let Ok((length, from)) = socket.recv_from(&mut buffer) {
                socket.send_to(&buffer[..length], from).ok();
            }
        })
    }

    /// Sends a few datagrams every 20 ms, and takes in any answers.
    pub(crate) fn keep_sending(
        &self,
        to: impl Into<SocketAddr>,
        bytes: usize,
        at_a_time: usize,
    ) -> Load {
        let to = to.into();
        let socket = self.udp((if to.is_ipv4() { self.v4 } else { self.v6 }, 0));
        socket.set_nonblocking(true).unwrap();
        self.every(20, move || {
            while socket.recv(&mut [0]).is_ok() {}
            (0..at_a_time).for_each(|_| drop(socket.send_to(&vec![0; bytes], to)));
        })
    }

    /// Writes as fast as the connection takes it.
    pub(crate) fn keep_writing(&self, mut stream: TcpStream) -> Load {
        stream.set_write_timeout(Some(Duration::from_millis(50))).unwrap();
        let chunk = vec![0; 1 << 16];
        self.every(0, move || drop(stream.write(&chunk)))
    }

    /// Reads up to `bytes` at a time, with a pause between.
    pub(crate) fn keep_reading(&self, mut stream: TcpStream, bytes: usize, pause_ms: u64) -> Load {
        stream.set_read_timeout(Some(Duration::from_millis(50))).unwrap();
        let mut buffer = vec![0; bytes];
        self.every(pause_ms, move || drop(stream.read(&mut buffer)))
    }
}

/// The client's and the server's end of a connection, with the listener still open.
pub(crate) fn connection(
    lab: &Lab,
    to: impl Into<SocketAddr>,
) -> (TcpStream, TcpStream, TcpListener) {
    let to = to.into();
    let listener = lab.server.listen(to, 16);
    let client = lab.client.connect(to);
    (client, listener.accept().unwrap().0, listener)
}

#[test]
fn a_panic_in_a_load_fails_its_test() {
    super::lab(|lab| {
        let (started, has_started) = std::sync::mpsc::channel();
        let load = lab.client.every(0, move || {
            started.send(()).unwrap();
            panic!("the load has died");
        });
        has_started.recv().unwrap();
        assert!(std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| drop(load))).is_err());
    });
}
