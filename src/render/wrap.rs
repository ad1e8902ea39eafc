//! Breaks text into lines.

use unicode_width::UnicodeWidthStr;

/// Never breaks a command in backticks, so that it can be copied.
pub(super) fn wrap(text: &str, room: usize) -> Vec<String> {
    let mut quoted = false;
    let words = text.split(|c| {
        quoted ^= c == '`';
        c == ' ' && !quoted
    });
    fill(words, " ", room)
}

/// As many pieces to a line as fit.
pub(super) fn fill<'a>(
    pieces: impl Iterator<Item = &'a str>,
    between: &str,
    room: usize,
) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for piece in pieces {
        match lines.last_mut() {
            Some(line) if line.width() + between.len() + piece.width() <= room => {
                line.extend([between, piece])
            }
            _ => lines.push(piece.to_owned()),
        }
    }
    lines
}

#[cfg(test)]
mod tests {
    #[test]
    fn commands_stay_whole_when_prose_wraps() {
        assert_eq!(
            super::wrap("then run `ip route add` and wait", 14),
            ["then run", "`ip route add`", "and wait"]
        );
    }
}
