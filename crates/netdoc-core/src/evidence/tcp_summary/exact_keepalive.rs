//! What the settings of a group's connections say, for those whose settings could be read.

use std::time::Duration;

use crate::evidence::socket::KeepaliveSettings;

#[derive(Debug, Clone, Copy, Default)]
pub struct ExactKeepalive {
    pub(crate) connections: u32,
    pub(crate) with_user_timeout: u32,
    pub(crate) longest_user_timeout: Duration,
    /// The fields below cover only these connections, which have TCP keepalive on.
    pub(crate) on: u32,
    pub(crate) with_own_idle: u32,
    pub(crate) with_own_interval: u32,
    /// The longest time that a program has set itself, so that no sysctl changes it.
    pub(crate) longest_own_time: Duration,
    pub(crate) longest_interval: Duration,
    pub(crate) most_probes: u8,
    pub(crate) longest_dead_peer_time: Duration,
}

impl ExactKeepalive {
    pub(super) fn of(settings: KeepaliveSettings) -> Self {
        let any = Self {
            connections: 1,
            with_user_timeout: settings.user_timeout_ms.is_some().into(),
            longest_user_timeout: settings.user_timeout().unwrap_or_default(),
            ..Self::default()
        };
        if !settings.is_on {
            return any;
        }
        let own_idle = settings.has_own_idle.then(|| settings.idle());
        let own_interval = settings.has_own_interval.then(|| settings.interval());
        Self {
            on: 1,
            with_own_idle: settings.has_own_idle.into(),
            with_own_interval: settings.has_own_interval.into(),
            longest_own_time: own_idle.max(own_interval).unwrap_or_default(),
            longest_interval: settings.interval(),
            most_probes: settings.probes,
            longest_dead_peer_time: settings.dead_peer_time(),
            ..any
        }
    }

    pub(super) fn merge(&mut self, other: &Self) {
        self.connections += other.connections;
        self.with_user_timeout += other.with_user_timeout;
        self.on += other.on;
        self.with_own_idle += other.with_own_idle;
        self.with_own_interval += other.with_own_interval;
        self.longest_user_timeout = self.longest_user_timeout.max(other.longest_user_timeout);
        self.longest_own_time = self.longest_own_time.max(other.longest_own_time);
        self.longest_interval = self.longest_interval.max(other.longest_interval);
        self.most_probes = self.most_probes.max(other.most_probes);
        self.longest_dead_peer_time = self.longest_dead_peer_time.max(other.longest_dead_peer_time);
    }
}
