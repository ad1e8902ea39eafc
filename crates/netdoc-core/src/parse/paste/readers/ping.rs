//! Sets the lines of a ping log aside, for the caller to read.

use crate::parse::paste::prelude::*;

pub(crate) static TOOL: Tool =
    Tool { name: "ping", collect: "ping -D -c 100 HOST", reader: || Box::new(Ping) };

const MARKS: [&str; 5] =
    ["icmp_seq=", ": seq=", " ping statistics ---", " packets transmitted", r#""type":"probe""#];
const STARTS: [&str; 6] =
    ["PING ", "Request timeout for icmp_seq ", "ping: ", "rtt min/", "round-trip min/", "^C"];
/// Bounds the memory if the caller never takes the lines.
const MOST_WAITING_LINES: usize = 100_000;

struct Ping;

impl Reader for Ping {
    fn read(&mut self, line: &Line<'_>, found: &mut Found) -> Option<Claim> {
        let text = line.text;
        let has_prefix = !text.starts_with('[')
            && text.split(' ').next()?.contains([':', '/'])
            && !text.starts_with("ping:")
            && !text.starts_with('{')
            && crate::parse::log::split_time(text).is_none();
        let is_marked = MARKS.iter().any(|mark| text.contains(mark))
            || STARTS.iter().any(|start| text.starts_with(start));
        if (has_prefix || !is_marked) && !crate::parse::ping_log::is_own_line(text) {
            return None;
        }
        if text.starts_with("ping: ") {
            found.log.read(None, text);
        }
        if found.ping_lines.len() < MOST_WAITING_LINES {
            found.ping_lines.push(text.into());
        }
        Some(Claim::Understood)
    }
}
