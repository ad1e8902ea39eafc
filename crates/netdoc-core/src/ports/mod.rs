//! How many connections the local port range allows.

use std::time::Duration;

use crate::units::PortRange;

/// Fixed in the kernel (`TCP_TIMEWAIT_LEN`); `tcp_fin_timeout` does not change it.
pub const TIME_WAIT: Duration = Duration::from_mins(1);

/// A client that opens a new connection for each request and closes first.
#[derive(Debug, Clone)]
pub struct Budget {
    pub range: PortRange,
    /// Ports of the range that `connect` never picks.
    pub reserved: u32,
    pub time_wait: Duration,
}

impl Budget {
    pub fn ports(&self) -> u32 {
        self.range.size().saturating_sub(self.reserved)
    }

    /// A port serves each destination once, and is free again after TIME_WAIT.
    pub fn per_destination_per_s(&self) -> f64 {
        f64::from(self.ports()) / self.time_wait.as_secs_f64()
    }
}
