pub(super) mod conntrack_idle_timeout;
pub(super) mod conntrack_insert_failed;
pub(super) mod firewall_drop;
mod firewall_fault;
mod firewall_for_client;
mod firewall_in_check;
mod firewall_kept_out;
mod firewall_reason;
pub(super) mod nat_port_exhaustion;
