//! Commands that raise a setting. They never lower it, even when its current value is unknown.

/// A command that sets `key` to `wanted`. Without `wanted`, it doubles the current value.
pub(super) fn raise(key: &str, wanted: Option<u64>) -> String {
    match wanted {
        Some(wanted) => format!("`sysctl -w {key}={wanted}`"),
        None => format!("`sysctl -w {key}=$((2 * $(sysctl -n {key})))`"),
    }
}

/// Four times the value, so that the load can grow, and at least `usual`.
pub(super) fn with_headroom(current: u64, usual: u64) -> u64 {
    current.saturating_mul(4).max(usual)
}
