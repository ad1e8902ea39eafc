//! Why traffic is slow although nothing is lost.

pub(crate) mod local_queues;
pub(crate) mod path_queues;
pub(crate) mod stalls;
pub(crate) mod transfers;
pub(crate) mod windows;

/// Nobody waits long for a transfer that is this fast.
pub(crate) const FAST_BYTES_PER_S: f64 = 20e6;
