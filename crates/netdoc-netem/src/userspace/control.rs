//! How netdoc talks to a helper: one JSON datagram each way, over an abstract socket.
//!
//! Abstract names have no permissions, so both sides check who the other is.

use std::io::{self, ErrorKind, IoSliceMut};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::time::Duration;

use netdoc_core::impairment::Effects;
use netdoc_linux::Context;
use nix::sys::socket::{self, ControlMessageOwned, MsgFlags, UnixAddr, UnixCredentials, sockopt};
use nix::unistd::geteuid;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{Error, Id, Result};

const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Command {
    Status,
    Change(Effects),
    Stop,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Status {
    pub(super) pid: u32,
    pub(super) link_index: u32,
    pub(super) effects: Effects,
    pub(super) sent_packets: u64,
    pub(super) dropped_packets: u64,
}

fn address(id: Id) -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name(format!("netdoc-netem-{id}"))
}

fn trusted(uid: u32) -> bool {
    uid == 0 || uid == geteuid().as_raw()
}

/// None if no helper has that id.
pub(super) fn ask(id: Id, command: &Command) -> Result<Option<Status>> {
    let exchange = || {
        let socket = UnixDatagram::unbound()?;
        // This also gives the socket a name of its own, to which the answer can go.
        socket::setsockopt(&socket, sockopt::PassCred, &true)?;
        socket.set_read_timeout(Some(PATIENCE))?;
        socket.set_write_timeout(Some(PATIENCE))?;
        socket.send_to_addr(&serde_json::to_vec(command)?, &address(id)?)?;
        receive::<Option<Status>>(&socket)
    };
    match exchange() {
        Err(error) if error.kind() == ErrorKind::ConnectionRefused => Ok(None),
        Err(error) if error.kind() == ErrorKind::WouldBlock => Err(Error::Busy(format!(
            "the helper of {id} does not answer. Killing the netdoc-netem process removes its impairment"
        ))),
        result => match result.doing(format!("talk to the helper of {id}"))? {
            (_, uid, _) if !trusted(uid) => Ok(None),
            (None, ..) => Err(Error::NotPermitted),
            (status, ..) => Ok(status),
        },
    }
}

fn receive<T: DeserializeOwned>(socket: &UnixDatagram) -> io::Result<(T, u32, Option<UnixAddr>)> {
    let (mut buffer, mut control) = ([0; 4096], nix::cmsg_space!(UnixCredentials));
    let mut parts = [IoSliceMut::new(&mut buffer)];
    let message = socket::recvmsg::<UnixAddr>(
        socket.as_raw_fd(),
        &mut parts,
        Some(&mut control),
        MsgFlags::empty(),
    )?;
    let uid = message.cmsgs()?.find_map(|detail| match detail {
        ControlMessageOwned::ScmCredentials(credentials) => Some(credentials.uid()),
        _ => None,
    });
    let (length, sender) = (message.bytes, message.address);
    Ok((serde_json::from_slice(&buffer[..length])?, uid.unwrap_or(u32::MAX), sender))
}

/// The helper's end. It never waits, so a slow caller cannot hold up packets.
pub(super) struct Desk(UnixDatagram);

pub(super) struct Caller(UnixAddr);

impl Desk {
    pub(super) fn open(id: Id) -> io::Result<Self> {
        let socket = UnixDatagram::bind_addr(&address(id)?)?;
        socket::setsockopt(&socket, sockopt::PassCred, &true)?;
        socket.set_nonblocking(true)?;
        Ok(Self(socket))
    }

    /// Anyone may ask for the status; only root and the helper's user may give orders.
    pub(super) fn next(&self) -> Option<(Command, Caller)> {
        let (command, uid, sender) = receive(&self.0).ok()?;
        let caller = Caller(sender?);
        if matches!(command, Command::Status) || trusted(uid) {
            return Some((command, caller));
        }
        self.answer(&caller, None);
        None
    }

    pub(super) fn answer(&self, caller: &Caller, status: Option<&Status>) {
        if let Ok(bytes) = serde_json::to_vec(&status) {
            socket::sendto(self.0.as_raw_fd(), &bytes, &caller.0, MsgFlags::MSG_DONTWAIT).ok();
        }
    }

    /// Frees the name before the answer goes out, so that the caller finds it gone.
    pub(super) fn close_and_answer(self, caller: &Caller, status: &Status) {
        drop(self);
        if let Ok(socket) = UnixDatagram::unbound() {
            Self(socket).answer(caller, Some(status));
        }
    }
}

impl AsFd for Desk {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
