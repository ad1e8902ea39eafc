//! Why a probe could not run at all.

use std::io;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Usage(String),
    #[error("cannot resolve '{name}': {reason}. Check the spelling, or give an address")]
    Resolve { name: String, reason: String },
    #[error(
        "this user may open neither a ping socket nor a raw one. Allow ping sockets with \
         `sudo sysctl -w net.ipv4.ping_group_range='{gid} {gid}'`, or run netdoc with sudo"
    )]
    PingNotAllowed { gid: u32 },
    #[error(transparent)]
    System(#[from] netdoc_linux::Error),
    /// From the caller's sink for events.
    #[error(transparent)]
    Output(#[from] io::Error),
}
