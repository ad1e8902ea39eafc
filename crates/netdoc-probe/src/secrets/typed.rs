//! Secrets in an argument that an error repeats. The argument may be a URL with any mistake in it,
//! so it is not parsed, and more is hidden than in a valid URL.

use super::HIDDEN;

/// `text` without the secrets of the argument `typed`, wherever it repeats them.
pub fn hidden_in(text: &str, typed: &str) -> String {
    let replace = |text: String, (secret, shown): (&str, String)| text.replace(secret, &shown);
    secret_parts(typed).into_iter().fold(text.to_owned(), replace)
}

/// The argument as an error may show it.
pub fn shown(typed: &str) -> String {
    hidden_in(typed, typed)
}

/// Each part comes with its replacement. It includes its delimiter, so that a short secret does not
/// match other words.
fn secret_parts(typed: &str) -> Vec<(&str, String)> {
    let flag_value = typed.strip_prefix("--").and_then(|flag| flag.split_once('='));
    let typed = flag_value.map_or(typed, |(_, value)| value).trim();
    let after_scheme = typed.split_once("://").filter(|(scheme, _)| {
        scheme.chars().all(|letter| letter.is_ascii_alphanumeric() || "+-.:".contains(letter))
    });
    let (rest, is_url) = after_scheme.map_or((typed, false), |(_, rest)| (rest, true));
    if !is_url && typed.starts_with(['/', '.']) {
        return Vec::new();
    }
    let user_end = rest.rfind('@').filter(|&at| is_url || rest[..at].contains(':'));
    let parameters = rest.find(['?', ';', '&', '#']);
    match (user_end, parameters) {
        // The @ may be in a value, or the ? in a password.
        (Some(at), Some(start)) if start < at => vec![(rest, HIDDEN.into())],
        _ => {
            let tail = parameters.map(|start| &rest[start..]);
            let tail = tail.filter(|tail| tail.len() > 1 && (is_url || tail.contains('=')));
            let user = user_end.filter(|&at| at > 0).map(|at| (&rest[..=at], format!("{HIDDEN}@")));
            tail.map(|tail| (tail, format!("{}{HIDDEN}", &tail[..1])))
                .into_iter()
                .chain(user)
                .collect()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_are_hidden_however_wrong_the_url_is() {
        for (typed, expected) in [
            ("https://u:pw@web/a?b=c#d", "https://***@web/a?***"),
            ("--peer=https://token@web", "--peer=https://***@web"),
            ("u:p w@web:80", "***@web:80"),
            ("http:/u:p/w@x@web", "***@web"),
            ("http://u:p?w@web", "http://***"),
            ("http://web/?to=a@b&key=c", "http://***"),
            ("web/?next=http://other&key=c", "web/?***"),
            ("jdbc:sqlserver://db;password=pw", "jdbc:sqlserver://db;***"),
        ] {
            assert_eq!(shown(typed), expected);
        }
    }

    #[test]
    fn other_arguments_stay_as_they_are() {
        for typed in
            ["", "root@web", "eth0@if3", "[::1]:80", "/tmp/10:00@a;b=c", "a;b", "http://web/?"]
        {
            assert_eq!(shown(typed), typed);
        }
    }
}
