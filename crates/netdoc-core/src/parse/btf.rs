//! The names in one enum of the kernel's BTF. They differ between kernels, and the BPF loader does
//! not offer them. The format is in the kernel's `Documentation/bpf/btf.rst`.

use std::collections::BTreeMap;

const ENUM: u32 = 6;

/// None if the enum is absent or the data is damaged.
pub fn enum_names(btf: &[u8], wanted: &str) -> Option<BTreeMap<u32, String>> {
    let word = |bytes: &[u8], index: usize| {
        Some(u32::from_le_bytes(*bytes.get(index * 4..)?.first_chunk()?))
    };
    let section = |index| {
        let body = btf.get(word(btf, 1)? as usize..)?;
        body.get(word(btf, index)? as usize..)?.get(..word(btf, index + 1)? as usize)
    };
    let (mut types, strings) = (section(2)?, section(4)?);
    let name = |offset: u32| {
        std::ffi::CStr::from_bytes_until_nul(strings.get(offset as usize..)?).ok()?.to_str().ok()
    };
    loop {
        let info = word(types, 1)?;
        let (kind, members) = (info >> 24 & 0x1f, info as usize & 0xff_ffff);
        let words = match kind {
            1 | 14 | 17 => 1,
            3 => 3,
            4 | 5 | 15 | 19 => 3 * members,
            ENUM | 13 => 2 * members,
            _ => 0,
        };
        let (record, rest) = types.split_at_checked(12 + 4 * words)?;
        if kind == ENUM && members > 0 && name(word(record, 0)?) == Some(wanted) {
            let entry = |pair: &[u8]| Some((word(pair, 1)?, name(word(pair, 0)?)?.to_owned()));
            return record[12..].chunks(8).map(entry).collect();
        }
        types = rest;
    }
}
