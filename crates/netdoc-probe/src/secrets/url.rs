//! Divides a valid URL into what may be shown and what is secret.

use url::{Host, Position, Url};

use super::HIDDEN;

pub(super) enum Part<'a> {
    Delimiter(&'static str),
    /// A segment of the path, or the name of a parameter.
    Name(&'a str),
    Value(&'a str),
}

/// The path and the query, in order.
pub(super) fn parts(url: &Url) -> Vec<Part<'_>> {
    let mut parts = Vec::new();
    for (index, segment) in url.path().split('/').enumerate() {
        parts.extend((index > 0).then_some(Part::Delimiter("/")));
        for (index, piece) in segment.split(';').enumerate() {
            parts.extend((index > 0).then_some(Part::Delimiter(";")));
            match name_and_value(piece) {
                None if index == 0 => parts.push(Part::Name(piece)),
                _ => add_parameter(&mut parts, piece),
            }
        }
    }
    for (index, piece) in url.query().into_iter().flat_map(|query| query.split('&')).enumerate() {
        parts.push(Part::Delimiter(if index == 0 { "?" } else { "&" }));
        add_parameter(&mut parts, piece);
    }
    parts
}

/// None for a value without a name. Such a value may end with the `=` of Base64.
fn name_and_value(parameter: &str) -> Option<(&str, &str)> {
    parameter.split_once('=').filter(|(_, value)| value.contains(|letter| letter != '='))
}

fn add_parameter<'a>(parts: &mut Vec<Part<'a>>, parameter: &'a str) {
    match name_and_value(parameter) {
        Some((name, value)) => {
            parts.extend([Part::Name(name), Part::Delimiter("="), Part::Value(value)])
        }
        None => parts.extend((!parameter.is_empty()).then_some(Part::Value(parameter))),
    }
}

/// The URL without its user, password, fragment and values. A label of its host, a segment of its
/// path or the name of a parameter is hidden too if `is_secret` says so.
pub(crate) fn without_secrets(url: &Url, is_secret: impl Fn(&str) -> bool) -> String {
    let name = |name| if is_secret(name) { HIDDEN } else { name };
    let host = match url.host() {
        Some(Host::Domain(domain)) => domain.split('.').map(name).collect::<Vec<_>>().join("."),
        _ => url.host_str().unwrap_or_default().to_owned(),
    };
    let shown = parts(url).into_iter().map(|part| match part {
        Part::Delimiter(delimiter) => delimiter,
        Part::Name(text) => name(text),
        Part::Value(_) => HIDDEN,
    });
    let port = &url[Position::AfterHost..Position::AfterPort];
    format!("{}://{host}{port}{}", url.scheme(), shown.collect::<String>())
}
