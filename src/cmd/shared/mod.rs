//! What several subcommands have in common.

mod bundle;
pub(super) mod captures;
pub(super) mod input;
pub(super) mod judging;
pub(super) mod sampling;
pub(super) mod socket_row;
pub(super) mod values;
mod watch;
