//! JSON that is safe to print on a terminal.

use std::io::{self, Write};

use serde::Serialize;

/// JSON leaves DEL, the C1 controls and bidi marks raw, and a terminal would obey them.
struct EscapingFormatter;

impl serde_json::ser::Formatter for EscapingFormatter {
    #[inline]
    fn write_string_fragment<W: ?Sized + Write>(
        &mut self,
        writer: &mut W,
        fragment: &str,
    ) -> io::Result<()> {
        if fragment.bytes().all(|byte| byte < 0x7f) {
            return writer.write_all(fragment.as_bytes());
        }
        fragment.chars().try_for_each(|c| {
            if netdoc_core::util::text::is_control_or_bidi(c) {
                write!(writer, "\\u{:04x}", u32::from(c))
            } else {
                write!(writer, "{c}")
            }
        })
    }
}

pub(super) fn write_json(writer: impl Write, value: &impl Serialize) -> io::Result<()> {
    Ok(value.serialize(&mut serde_json::Serializer::with_formatter(writer, EscapingFormatter))?)
}
