//! The number at the start of a value, with its separators.

/// Which of `1,500` and `1.500` is unclear depends on whether the value can have a fraction.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Whole,
    Fractional,
}

/// Splits `2.5 ms` into its digits and what follows them.
pub(super) fn split(text: &str) -> Result<(&str, &str), String> {
    let text = text.trim();
    let text = text.strip_prefix('+').unwrap_or(text);
    if text.is_empty() {
        return Err("it is empty".into());
    }
    if text.starts_with(['-', '\u{2212}']) {
        return Err("it cannot be negative".into());
    }
    let end = text.find(|c: char| !c.is_ascii_digit() && !".,_".contains(c)).unwrap_or(text.len());
    let (digits, rest) = text.split_at(end);
    if !digits.contains(|c: char| c.is_ascii_digit()) {
        return Err("it does not start with a number".into());
    }
    Ok((digits, rest.trim_start()))
}

pub(super) fn parse(digits: &str, kind: Kind) -> Result<f64, String> {
    let digits = digits.replace('_', "");
    let unclear = |separator: char| {
        let fraction = digits.replace(separator, ".");
        let fraction = fraction.trim_end_matches('0').trim_end_matches('.');
        let thousands = digits.replace(separator, "");
        format!("{digits} could mean {thousands} or {fraction}; write one of those")
    };
    let whole_part = digits.split('.').next().unwrap_or_default();
    let commas = digits.matches(',').count();
    let points = digits.matches('.').count();
    let plain = match (commas, points, kind) {
        (1, 0, Kind::Fractional) if is_grouped(&digits, ',') => return Err(unclear(',')),
        (0, 1, Kind::Whole) if is_grouped(&digits, '.') => return Err(unclear('.')),
        (1.., _, _) if is_grouped(whole_part, ',') => {
            digits.replacen(',', "", whole_part.len() / 4)
        }
        (1, 0, _) => digits.replace(',', "."),
        _ => digits.clone(),
    };
    plain
        .parse()
        .ok()
        .filter(|number: &f64| number.is_finite())
        .ok_or_else(|| format!("{digits} is not a number"))
}

fn is_grouped(digits: &str, separator: char) -> bool {
    let mut groups = digits.split(separator);
    let first = groups.next().unwrap_or_default();
    digits.contains(separator)
        && (1..=3).contains(&first.len())
        && !first.starts_with('0')
        && groups.all(|group| group.len() == 3)
}
