//! The names of the kernel's functions.

use crate::procfs;

/// An address further than this from the previous symbol is in code that has no symbol.
const LARGEST_FUNCTION_BYTES: u64 = 1 << 17;

/// The functions, sorted by address. Empty if the kernel hides the addresses by showing each as 0.
pub struct Symbols(Vec<(u64, Box<str>)>);

impl Symbols {
    pub fn read() -> Self {
        let function = |line: &str| {
            let mut words = line.split_ascii_whitespace();
            let address =
                u64::from_str_radix(words.next()?, 16).ok().filter(|&address| address > 0)?;
            let (kind, name) = words.next().zip(words.next())?;
            (matches!(kind, "t" | "T" | "w" | "W") && !name.starts_with("__pfx_"))
                .then(|| (address, name.into()))
        };
        let mut functions: Vec<_> = procfs::read("/proc/kallsyms")
            .unwrap_or_default()
            .lines()
            .filter_map(function)
            .collect();
        functions.sort_by_key(|(address, _)| *address);
        Self(functions)
    }

    pub fn are_hidden(&self) -> bool {
        self.0.is_empty()
    }

    pub fn function_at(&self, address: u64) -> Option<&str> {
        let (start, name) =
            &self.0[self.0.partition_point(|(start, _)| *start <= address).checked_sub(1)?];
        (address - start < LARGEST_FUNCTION_BYTES).then_some(name)
    }
}
