//! Whether new connections may take over ports in TIME_WAIT, and whether they do.

use std::net::SocketAddr;
use std::time::Duration;

use super::REUSE_AFTER;
use crate::advice::sysctl;
use crate::evidence::snapshot::Snapshot;
use crate::evidence::tcp_summary::Service;
use crate::evidence::window::Window;
use crate::finding::ShellCommand;

const REUSED: &str = "TcpExtTWRecycled";
/// With only one sample, reuse counts as working if this share of all connects since boot reused a
/// port.
const REUSED_SHARE: f64 = 0.1;

/// This host's settings.
#[derive(Debug, Clone, Copy)]
pub struct Reuse {
    /// `tcp_tw_reuse`: 0 is off, 1 is on, and 2 is on for loopback only.
    pub mode: Option<u8>,
    pub lacks_timestamps: bool,
    pub(super) delay: Duration,
}

impl Default for Reuse {
    fn default() -> Self {
        Self { mode: None, lacks_timestamps: false, delay: REUSE_AFTER }
    }
}

impl Reuse {
    pub(super) fn of(host: &Snapshot) -> Self {
        Self {
            mode: host.sysctl("net.ipv4.tcp_tw_reuse").ok(),
            lacks_timestamps: host.sysctl::<u8>("net.ipv4.tcp_timestamps") == Ok(0),
            delay: host
                .sysctl("net.ipv4.tcp_tw_reuse_delay")
                .map_or(REUSE_AFTER, Duration::from_millis),
        }
    }

    pub(super) fn is_allowed(self, is_loopback: bool) -> bool {
        !self.lacks_timestamps && (self.mode == Some(1) || self.mode == Some(2) && is_loopback)
    }

    /// The command that turns reuse on. None if it is already on.
    pub(crate) fn command(self, is_loopback: bool) -> Option<ShellCommand> {
        let is_on = Self { lacks_timestamps: false, ..self }.is_allowed(is_loopback);
        let settings = [
            (!is_on).then_some(("net.ipv4.tcp_tw_reuse", 1)),
            self.lacks_timestamps.then_some(("net.ipv4.tcp_timestamps", 1)),
        ];
        sysctl::set_all(&settings.into_iter().flatten().collect::<Vec<_>>())
    }

    /// How many ports toward the peer are too new to be reused. None unless reuse is seen to work.
    ///
    /// The settings do not prove it: the peer may send no timestamps, and `bind` never reuses a port.
    pub(crate) fn waiting_ports(self, window: &Window, peer: SocketAddr) -> Option<f64> {
        let reused = window.counter(REUSED).ok().filter(|reused| reused.total > 0)?;
        if reused.delta.is_none() {
            let connects = window.counter("TcpActiveOpens").ok()?.total;
            return (reused.total as f64 >= REUSED_SHARE * connects as f64).then_some(0.0);
        }
        // The counter is for all peers together, so this one must have had connections meanwhile.
        let closed =
            window.closed(Service::Outbound(peer)).map(|closed| u64::from(closed.connections));
        let own = closed.map_or(reused.rise(), |closed| closed.min(reused.rise()));
        // On loopback the peer has this host's timestamp setting, so reuse works even if no
        // connection closed during the window.
        let is_seen =
            own > 0 && Some(own * 2) >= closed || peer.ip().is_loopback() && closed == Some(0);
        let per_s = window.interval().map_or(0.0, |interval| own as f64 / interval.as_secs_f64());
        is_seen.then_some(per_s * self.delay.as_secs_f64())
    }
}
