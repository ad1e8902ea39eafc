//! What several subcommands have in common.

pub(super) mod input;
pub(super) mod judging;
pub(super) mod sampling;
pub(super) mod socket_row;
pub(super) mod values;
