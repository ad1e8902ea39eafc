//! Why a probe could not run at all.

use std::io;

use netdoc_core::finding::Place::Examined;
use netdoc_core::{change, look};
use netdoc_linux::site::printed;
use netdoc_linux::{Errno, advice, procfs};

const UNMAPPED_GID: u32 = 65_534;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Usage(String),
    #[error(
        "cannot resolve '{name}': {reason}. Check the spelling, give an IP address, or run \
         {} to find the cause", printed(look!(Examined, "netdoc dns <NAME>"))
    )]
    Resolve { name: String, reason: String },
    #[error(
        "this user is not allowed to open a ping socket or a raw socket. Allow ping sockets with \
         {}, or run netdoc with sudo or CAP_NET_RAW",
        printed(change!(Examined, "sudo sysctl -w net.ipv4.ping_group_range={}", [*low, *high].map(|id| id.to_string()).join(" ")))
    )]
    PingNotAllowed { low: u32, high: u32 },
    /// Holds the reason, as a clause.
    #[error("{0}")]
    NotACapture(String),
    #[error(transparent)]
    System(#[from] netdoc_linux::Error),
    /// The caller's event handler could not write.
    #[error(transparent)]
    Output(#[from] io::Error),
}

impl Error {
    /// The suggested range includes the groups that are already allowed to ping.
    pub(crate) fn ping_not_allowed() -> Self {
        let gid = nix::unistd::getegid().as_raw();
        let range = procfs::sysctl("net.ipv4.ping_group_range").unwrap_or_default();
        let range =
            range.split_once(' ').and_then(|(low, high)| low.parse().ok().zip(high.parse().ok()));
        // In a user namespace, the ends of an empty range read as the id of an unmapped group.
        let (low, high) =
            range.filter(|&(low, high)| low <= high && low != UNMAPPED_GID).unwrap_or((gid, gid));
        Self::PingNotAllowed { low: gid.min(low), high: gid.max(high) }
    }

    /// Adds advice to the error of a failed bind.
    pub(crate) fn of_bind(error: netdoc_linux::Error) -> Self {
        let advice = match error.errno {
            Errno::EADDRINUSE => &advice!(
                "the port is in use. {} shows which process has it (add -u for UDP)",
                look!(Examined, "netdoc conns -p")
            ),
            Errno::EACCES => {
                "a port below 1024 needs root or CAP_NET_BIND_SERVICE. Run netdoc with sudo"
            }
            Errno::EADDRNOTAVAIL => "this host has no such address",
            _ => return error.into(),
        };
        error.because(advice).into()
    }
}
