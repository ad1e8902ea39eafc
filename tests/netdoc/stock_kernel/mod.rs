//! What needs a kernel with netem, or a whole host to spoil. `.ci/run` runs these one at a time
//! under `.ci/stock-kernel`.

mod host_limits;
mod netem;
