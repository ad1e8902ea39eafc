pub(super) mod conntrack_full;
mod kernel_table;
pub(super) mod neighbour_table_full;
pub(super) mod softnet_backlog;
pub(super) mod tcp_memory;
pub(super) mod too_many_orphans;
