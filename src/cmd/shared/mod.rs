//! What several subcommands have in common.

pub(super) mod socket_row;
pub(super) mod values;
