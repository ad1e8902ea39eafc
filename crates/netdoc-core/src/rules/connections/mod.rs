pub(super) mod accept_queue_overflow;
pub(super) mod bound_elsewhere;
pub(super) mod close_wait_leak;
pub(super) mod connect_timeouts;
pub(super) mod connection_refused;
pub(super) mod fd_limit;
mod listener_samples;
pub(super) mod some_addresses_down;
pub(super) mod syn_queue_overflow;
