//! The TCP keepalive settings of one socket. Only a BPF program can read them.

use std::time::Duration;

use crate::evidence::snapshot::Snapshot;

/// What the program has set on a socket. None stands for the host's setting, or for no user timeout.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct OwnKeepalive {
    pub is_on: bool,
    pub idle_s: Option<u32>,
    pub interval_s: Option<u32>,
    pub probes: Option<u8>,
    pub user_timeout_ms: Option<u32>,
}

/// The settings that are in force for a socket.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct KeepaliveSettings {
    pub is_on: bool,
    pub idle_s: u32,
    pub interval_s: u32,
    pub probes: u8,
    pub user_timeout_ms: Option<u32>,
    pub has_own_idle: bool,
    pub has_own_interval: bool,
}

impl KeepaliveSettings {
    /// Those of a socket on which the program has set nothing.
    pub fn of_host(host: &Snapshot) -> Option<Self> {
        Some(Self {
            is_on: false,
            idle_s: host.sysctl("net.ipv4.tcp_keepalive_time").ok()?,
            interval_s: host.sysctl("net.ipv4.tcp_keepalive_intvl").ok()?,
            probes: host.sysctl("net.ipv4.tcp_keepalive_probes").ok()?,
            user_timeout_ms: None,
            has_own_idle: false,
            has_own_interval: false,
        })
    }

    #[must_use]
    pub fn with(self, own: OwnKeepalive) -> Self {
        Self {
            is_on: own.is_on,
            idle_s: own.idle_s.unwrap_or(self.idle_s),
            interval_s: own.interval_s.unwrap_or(self.interval_s),
            probes: own.probes.unwrap_or(self.probes),
            user_timeout_ms: own.user_timeout_ms,
            has_own_idle: own.idle_s.is_some(),
            has_own_interval: own.interval_s.is_some(),
        }
    }

    pub fn idle(self) -> Duration {
        Duration::from_secs(self.idle_s.into())
    }

    pub fn interval(self) -> Duration {
        Duration::from_secs(self.interval_s.into())
    }

    pub fn user_timeout(self) -> Option<Duration> {
        self.user_timeout_ms.map(|timeout| Duration::from_millis(timeout.into()))
    }

    /// The longest silence on a connection whose probes are answered.
    pub(crate) fn gap(self) -> Duration {
        self.idle().max(self.interval())
    }

    /// How long after the peer's last packet the kernel gives up an idle connection. A user timeout
    /// replaces the count of probes, but is checked only when a probe is due, and only after the
    /// first one (`tcp_keepalive_timer`).
    pub fn dead_peer_time(self) -> Duration {
        let probes = self.user_timeout_ms.map_or(self.probes.into(), |timeout_ms| {
            let left_ms = u64::from(timeout_ms).saturating_sub(u64::from(self.idle_s) * 1000);
            left_ms.div_ceil(u64::from(self.interval_s.max(1)) * 1000).max(1)
        });
        self.idle() + Duration::from_secs(probes * u64::from(self.interval_s))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_user_timeout_replaces_the_count_of_probes() {
        let dead_after_s = |user_timeout_ms| {
            let settings = KeepaliveSettings {
                is_on: true,
                idle_s: 15,
                interval_s: 10,
                probes: 9,
                user_timeout_ms,
                has_own_idle: true,
                has_own_interval: true,
            };
            settings.dead_peer_time().as_secs()
        };
        let timeouts = [None, Some(1_000), Some(25_000), Some(25_001), Some(600_000)];
        assert_eq!(timeouts.map(dead_after_s), [105, 25, 25, 35, 605]);
    }
}
