//! This kernel's names for the reasons of drops and resets. Their numbers differ between kernels.

use std::cell::OnceCell;
use std::collections::BTreeMap;

use netdoc_core::parse::btf::enum_names;

pub(super) const BTF: &str = "/sys/kernel/btf/vmlinux";

/// They are read when the first one is needed.
#[derive(Default)]
pub(super) struct Names(OnceCell<[BTreeMap<u32, String>; 2]>);

impl Names {
    pub(super) fn of_drop(&self, reason: u32) -> Option<String> {
        self.name(0, reason, "SKB_DROP_REASON_")
    }

    pub(super) fn of_reset(&self, reason: u32) -> Option<String> {
        self.name(1, reason, "SK_RST_REASON_")
    }

    /// None for 0, which the programs use where the kernel gives no reason.
    fn name(&self, table: usize, reason: u32, prefix: &str) -> Option<String> {
        let read = || {
            let btf = std::fs::read(BTF).unwrap_or_default();
            ["skb_drop_reason", "sk_rst_reason"].map(|it| enum_names(&btf, it).unwrap_or_default())
        };
        let name = (reason > 0).then(|| self.0.get_or_init(read)[table].get(&reason))?;
        // A module, such as Open vSwitch, can have reasons of its own.
        Some(name.map_or(format!("REASON_{reason}"), |name| name.trim_start_matches(prefix).into()))
    }
}
