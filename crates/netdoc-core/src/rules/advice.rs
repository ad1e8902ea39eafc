//! Commands that raise a setting. None can lower it, even where its value is not known.

/// A command that sets `key` to `wanted`. Without that, it doubles the value that the host has.
pub(super) fn raise(key: &str, wanted: Option<u64>) -> String {
    match wanted {
        Some(wanted) => format!("`sysctl -w {key}={wanted}`"),
        None => format!("`sysctl -w {key}=$((2 * $(sysctl -n {key})))`"),
    }
}

/// Four times the value, so that the load can grow, and at least what is usual.
pub(super) fn with_headroom(current: u64, usual: u64) -> u64 {
    current.saturating_mul(4).max(usual)
}
