//! Bytes into text, as editors and terminals really save it.

/// UTF-8, or UTF-16 in either byte order. Every line then ends in `\n`, and every blank is a plain one.
pub fn decode(bytes: &[u8]) -> String {
    let utf16 = |unit: fn([u8; 2]) -> u16| {
        String::from_utf16_lossy(
            &bytes.as_chunks().0.iter().copied().map(unit).collect::<Vec<u16>>(),
        )
    };
    let text = match bytes {
        _ if !is_utf16(bytes) => String::from_utf8_lossy(bytes).into_owned(),
        [0xfe | 0, ..] => utf16(u16::from_be_bytes),
        _ => utf16(u16::from_le_bytes),
    };
    normalise(&text)
}

/// By its first bytes.
pub fn is_utf16(start: &[u8]) -> bool {
    matches!(
        start,
        [0xff, 0xfe, ..]
            | [0xfe, 0xff, ..]
            | [1..=0x7f, 0, 1..=0x7f, 0, ..]
            | [0, 1..=0x7f, 0, 1..=0x7f, ..]
    )
}

pub(crate) fn normalise(text: &str) -> String {
    text.replace("\r\n", "\n")
        .chars()
        .filter_map(|c| match c {
            '\u{feff}' | '\u{200b}' | '\u{1a}' => None,
            '\r' => Some('\n'),
            '\u{a0}' | '\u{2007}' | '\u{202f}' => Some(' '),
            other => Some(other),
        })
        .collect()
}

#[cfg(test)]
mod tests {
    use super::decode;

    #[test]
    fn every_way_to_save_it_reads_the_same() {
        let windows = "\u{feff}db\u{a0}1\r\nweb\r\n";
        let wide = |text: &str, bytes: fn(u16) -> [u8; 2]| {
            text.encode_utf16().flat_map(bytes).collect::<Vec<u8>>()
        };
        for saved in [
            windows.into(),
            wide(windows, u16::to_le_bytes),
            wide(windows, u16::to_be_bytes),
            wide("db 1\rweb\r", u16::to_le_bytes),
        ] {
            assert_eq!(decode(&saved), "db 1\nweb\n");
        }
    }
}
