//! What netdoc's own probes found out, for the rules.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};

use super::snapshot::Snapshot;
use crate::Known;

/// A run of `netdoc load`, with the errors that it met.
#[derive(Debug, Default)]
pub struct LoadResult {
    pub connected: u64,
    pub processes: usize,
    /// Each request had a connection of its own.
    pub is_short: bool,
    /// The limit on open files, if opening a socket failed with `EMFILE`.
    pub file_limit_reached: Option<u64>,
    /// The host's settings, if a connect failed with `EADDRNOTAVAIL`.
    pub out_of_ports: Option<Snapshot>,
    /// The target, if it refused connects, and how many.
    pub refused: Option<(SocketAddr, u64)>,
    /// For HTTP: the URL without its secrets, and the number of responses with each status.
    pub http: Option<(String, BTreeMap<u16, u64>)>,
}

/// A run of `netdoc mtu`.
#[derive(Debug)]
pub struct PathMtu {
    pub peer: IpAddr,
    pub interface: Option<String>,
    /// The largest size that arrives, if larger packets are lost and no router reports it.
    pub silent_above_bytes: Known<Option<u32>>,
}
