pub(super) mod limit_too_low;
pub(super) mod tiny_rmem_max;
pub(super) mod tw_recycle_on;
