pub(super) mod conntrack_idle_timeout;
pub(super) mod conntrack_insert_failed;
pub(super) mod conntrack_invalid;
pub(super) mod firewall_drop;
mod firewall_fault;
mod firewall_in_check;
pub(super) mod nat_port_exhaustion;
