//! Runs the target that `FUZZ_TARGET` names.
#![no_main]

#[path = "../netdoc/firewall/replay.rs"]
mod replay;
#[path = "../netdoc/fuzz/targets.rs"]
mod targets;

use std::sync::LazyLock;

static TARGET: LazyLock<targets::Target> = LazyLock::new(|| {
    let wanted = std::env::var("FUZZ_TARGET").unwrap_or_default();
    let found = targets::TARGETS.into_iter().find(|(name, _)| *name == wanted);
    let names = targets::TARGETS.map(|(name, _)| name);
    found.unwrap_or_else(|| panic!("set FUZZ_TARGET to one of {names:?}")).1
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    TARGET(bytes);
});
