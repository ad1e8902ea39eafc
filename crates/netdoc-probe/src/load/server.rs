//! The echo server. When a process reaches its limit on open files, another takes over the
//! listener.

use std::collections::HashMap;
use std::io::{self, ErrorKind, Read};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use netdoc_linux::Context;
use netdoc_linux::signals::Cancel;
use nix::libc;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use socket2::{Domain, Socket, Type};

use super::workers::{OpenConnections, PARENT, REPORT_EVERY, Workers, report};
use super::{Cause, MOST_PROCESSES, Run, Tally, file_limit};
use crate::Error;

const LISTENER: u64 = PARENT - 1;

pub struct Listener {
    socket: Socket,
    pub local: SocketAddr,
    /// Created at bind time, so the run's duration counts from then.
    workers: Workers,
}

impl Listener {
    /// Without an address, listens on IPv4 and IPv6, or only on IPv4 if the host has no IPv6.
    pub fn bind(address: Option<IpAddr>, port: u16) -> Result<Self, Error> {
        let open = |address: IpAddr| {
            let local = SocketAddr::new(address, port);
            Socket::new(Domain::for_address(local), Type::STREAM.nonblocking(), None)
                .map(|socket| (socket, local))
        };
        let any =
            || open(Ipv6Addr::UNSPECIFIED.into()).or_else(|_| open(Ipv4Addr::UNSPECIFIED.into()));
        let (socket, local) = address.map_or_else(any, open).doing("open a TCP socket")?;
        socket.set_only_v6(false).ok();
        // The kernel cuts the backlog down to somaxconn.
        let listening = socket
            .set_reuse_address(true)
            .and_then(|()| socket.bind(&local.into()))
            .and_then(|()| socket.listen(i32::MAX));
        listening.doing(format!("listen on {local}")).map_err(Error::of_bind)?;
        Ok(Self { socket, local, workers: Workers::new() })
    }

    pub fn serve(
        self,
        duration: Duration,
        processes: Option<u32>,
        cancel: &Cancel,
        progress: impl FnMut(Duration, &Tally) -> io::Result<()>,
    ) -> Result<Run, Error> {
        file_limit(processes)?;
        let (mut workers, most) = (self.workers, processes.unwrap_or(MOST_PROCESSES) as usize);
        let start = |workers: &mut Workers| workers.start(|parent| work(&self.socket, parent));
        (0..processes.unwrap_or(1)).try_for_each(|_| start(&mut workers))?;
        let mut was_full = false;
        let mut run = workers.supervise(duration, cancel, progress, |workers| {
            match workers.are_all_full() {
                true if workers.count() < most => start(workers),
                is_full => {
                    was_full |= is_full;
                    Ok(())
                }
            }
        })?;
        run.tally.fail(Cause::FdLimit, was_full.into());
        Ok(run)
    }
}

fn work(listener: &Socket, parent: &UnixStream) -> io::Result<(Tally, OpenConnections)> {
    let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
    let listen = || {
        epoll.add(
            listener,
            EpollEvent::new(EpollFlags::EPOLLIN | EpollFlags::EPOLLEXCLUSIVE, LISTENER),
        )
    };
    listen().and_then(|()| epoll.add(parent, EpollEvent::new(EpollFlags::EPOLLIN, PARENT)))?;
    let (mut tally, mut sockets, mut unsent) =
        (Tally::default(), HashMap::<u64, Socket>::new(), HashMap::new());
    let (mut events, mut buffer, mut reported, mut echoed) =
        ([EpollEvent::empty(); 256], [0; 4096], Instant::now(), 0);
    loop {
        let count = epoll
            .wait(&mut events, REPORT_EVERY.try_into().unwrap_or(EpollTimeout::ZERO))
            .unwrap_or(0);
        let was_full = tally.is_full;
        for key in events[..count].iter().map(EpollEvent::data) {
            match (key, sockets.get(&key)) {
                (PARENT, _) => {
                    return Ok((tally, OpenConnections(sockets.into_values().collect())));
                }
                (LISTENER, _) => loop {
                    match listener.accept4(libc::SOCK_NONBLOCK | libc::SOCK_CLOEXEC) {
                        Ok((socket, _)) => {
                            let key = socket.as_raw_fd().cast_unsigned().into();
                            epoll.add(&socket, EpollEvent::new(EpollFlags::EPOLLIN, key))?;
                            sockets.insert(key, socket);
                            tally.connected += 1;
                        }
                        Err(error) => {
                            tally.is_full = super::cause_of(&error) == Cause::FdLimit
                                && epoll.delete(listener).is_ok();
                            break;
                        }
                    }
                },
                (_, Some(socket)) => match echo(socket, key, &epoll, &mut buffer, &mut unsent) {
                    Ok(bytes) => echoed += bytes as u64,
                    Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                    Err(_) => {
                        drop((sockets.remove(&key), unsent.remove(&key)));
                        tally.is_full = tally.is_full && listen().is_err();
                    }
                },
                _ => {}
            }
        }
        (tally.open, tally.requests) = (sockets.len() as u64, echoed / 8);
        if tally.is_full != was_full || reported.elapsed() >= REPORT_EVERY {
            reported = Instant::now();
            report(parent, &tally)?;
        }
    }
}

/// The server stops reading from a client that does not read, so at most one buffer waits for each.
fn echo(
    mut socket: &Socket,
    key: u64,
    epoll: &Epoll,
    buffer: &mut [u8],
    unsent: &mut HashMap<u64, Vec<u8>>,
) -> io::Result<usize> {
    let earlier = (!unsent.is_empty()).then(|| unsent.remove(&key)).flatten();
    let bytes = match &earlier {
        Some(bytes) => bytes,
        None => match socket.read(buffer)? {
            0 => return Err(ErrorKind::UnexpectedEof.into()),
            length => &buffer[..length],
        },
    };
    let sent = socket
        .send(bytes)
        .or_else(|error| if error.kind() == ErrorKind::WouldBlock { Ok(0) } else { Err(error) })?;
    if sent < bytes.len() {
        unsent.insert(key, bytes[sent..].to_vec());
        epoll.modify(socket, &mut EpollEvent::new(EpollFlags::EPOLLOUT, key))?;
    } else if earlier.is_some() {
        epoll.modify(socket, &mut EpollEvent::new(EpollFlags::EPOLLIN, key))?;
    }
    Ok(sent)
}
