//! What a DNS query asks for, and the names of DNS's numbers.

use std::borrow::Cow;
use std::fmt::{self, Write};

pub(super) const SERVFAIL: u8 = 2;
pub(super) const REFUSED: u8 = 5;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Question<'a> {
    /// As on the wire, each with its length before it, and without the root.
    pub labels: &'a [u8],
    pub kind: u16,
}

/// `AAAA db.example`, with unusual bytes escaped as dig does.
impl fmt::Display for Question<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ", type_name(self.kind))?;
        let mut rest = self.labels;
        while let Some((&length, after)) = rest.split_first() {
            let (label, after) = after.split_at(after.len().min(length.into()));
            for &byte in label {
                if byte.is_ascii_alphanumeric() || b"-_*".contains(&byte) {
                    f.write_char(byte.into())?;
                } else {
                    write!(f, "\\{byte:03}")?;
                }
            }
            rest = after;
            f.write_str(if rest.is_empty() { "" } else { "." })?;
        }
        f.write_str(if self.labels.is_empty() { "." } else { "" })
    }
}

pub(super) fn type_name(kind: u16) -> Cow<'static, str> {
    Cow::Borrowed(match kind {
        1 => "A",
        2 => "NS",
        5 => "CNAME",
        6 => "SOA",
        12 => "PTR",
        15 => "MX",
        16 => "TXT",
        28 => "AAAA",
        33 => "SRV",
        43 => "DS",
        48 => "DNSKEY",
        64 => "SVCB",
        65 => "HTTPS",
        255 => "ANY",
        _ => return format!("TYPE{kind}").into(),
    })
}

pub(super) fn code_name(code: u8) -> Cow<'static, str> {
    const NAMES: [&str; 6] = ["NOERROR", "FORMERR", "SERVFAIL", "NXDOMAIN", "NOTIMP", "REFUSED"];
    NAMES.get(usize::from(code)).map_or_else(|| format!("RCODE{code}").into(), |&name| name.into())
}
