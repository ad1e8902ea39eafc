pub(super) mod queue_delay;
pub(super) mod server_stall;
pub(super) mod shaper_limit;
pub(super) mod window_limit;

use crate::detect::prelude::*;

/// The most transfers, services or stalls that a finding lists.
const MOST_LINES: usize = 3;

fn same_interface(_: &Window, cause: &Finding, effect: &Finding) -> bool {
    let interface = |finding: &Finding| finding.subjects.iter().find_map(|it| it.interface.clone());
    interface(cause).is_some() && interface(cause) == interface(effect)
}
