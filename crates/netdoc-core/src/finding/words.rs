//! The words of a command. A value from outside is always one word, whatever it contains.

use std::fmt::Display;

/// Made by [`words!`](crate::words), or from one value.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Words {
    pub(super) words: Vec<String>,
    /// The user must fill something in before the command can run.
    pub(super) has_blank: bool,
}

/// Splits netdoc's own template at its spaces, and then puts a value in the place of each `{}`.
/// `<PORT>` is a blank for the user to fill in.
#[macro_export]
macro_rules! words {
    ($template:literal $(, $value:expr)* $(,)?) => {{
        // The compiler counts the values. `concat!` forbids names in the braces.
        let _ = format_args!(concat!($template) $(, stringify!($value))*);
        $crate::finding::Words::fill($template, vec![$($value.into()),*])
    }};
}

impl Words {
    pub fn blank(name: &'static str) -> Self {
        Self { words: vec![name.into()], has_blank: true }
    }

    /// The value if it is known, and otherwise a blank with this name.
    pub fn or_blank(value: Option<impl Into<Self>>, name: &'static str) -> Self {
        value.map_or_else(|| Self::blank(name), Into::into)
    }

    /// For a blank within a value.
    pub(crate) fn with_blank_if(self, has_blank: bool) -> Self {
        Self { has_blank: self.has_blank || has_blank, ..self }
    }

    #[doc(hidden)]
    pub fn fill(template: &'static str, values: Vec<Self>) -> Self {
        let mut values = values.into_iter();
        let mut word_by_word = |word: &'static str| {
            let mut pieces = word.split("{}").map(|piece| Self {
                words: Vec::from_iter((!piece.is_empty()).then(|| piece.replace(['<', '>'], ""))),
                has_blank: piece.contains('<'),
            });
            let first = pieces.next().unwrap_or_default();
            pieces.fold(first, |word, piece| {
                word.joined(values.next().unwrap_or_default()).joined(piece)
            })
        };
        template.split_whitespace().map(&mut word_by_word).collect()
    }

    /// The last word of `self` and the first of `next` become one.
    fn joined(mut self, next: Self) -> Self {
        let mut rest = next.words.into_iter();
        if let Some(last) = self.words.last_mut() {
            last.extend(rest.next());
        }
        self.words.extend(rest);
        Self { has_blank: self.has_blank || next.has_blank, ..self }
    }
}

impl<T: Display> From<T> for Words {
    /// A program would take a value that begins with a dash for an option, and a shell cannot pass
    /// a NUL or a final newline. Such a value becomes a blank.
    fn from(value: T) -> Self {
        let word = value.to_string();
        if word.starts_with('-') || word.ends_with('\n') || word.contains('\0') {
            Self::blank("NAME")
        } else {
            Self { words: vec![word], has_blank: false }
        }
    }
}

impl FromIterator<Self> for Words {
    fn from_iter<I: IntoIterator<Item = Self>>(parts: I) -> Self {
        parts.into_iter().fold(Self::default(), |mut all, part| {
            all.words.extend(part.words);
            Self { has_blank: all.has_blank || part.has_blank, ..all }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_one_word_and_is_not_read_as_a_template() {
        let filled = words!("ip {} dev {} a={}:{} {}", words!("-6 link"), "x {} <y>", 1, 2, "");
        assert_eq!(filled.words, ["ip", "-6", "link", "dev", "x {} <y>", "a=1:2", ""]);
        assert!(!filled.has_blank);
        assert_eq!(words!("a {} b", Words::default()).words, ["a", "b"]);
    }

    #[test]
    fn a_blank_or_a_value_that_looks_like_an_option_makes_the_command_incomplete() {
        let filled = words!("ls /proc/<PID>/fd");
        assert_eq!((filled.words[1].as_str(), filled.has_blank), ("/proc/PID/fd", true));
        let filled = words!("netdoc path {}", "--output=/etc/passwd");
        assert_eq!((filled.words[2].as_str(), filled.has_blank), ("NAME", true));
    }
}
