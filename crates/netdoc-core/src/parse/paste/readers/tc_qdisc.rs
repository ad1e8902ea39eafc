use crate::evidence::device::{Handle, Qdisc};
use crate::parse::paste::counter_table::value;
use crate::parse::paste::prelude::*;
use crate::util::units;

pub(crate) static TOOL: Tool =
    Tool { name: "tc -s qdisc", collect: "tc -s qdisc", reader: || Box::<Tc>::default() };

pub(crate) const MOST_QDISCS: usize = 5000;
const UNNAMED: &str = "DEV";

#[derive(Default)]
struct Tc {
    /// tc leaves the interface out when its command names it.
    dev: Option<String>,
    /// The qdisc whose heading was just read. It is kept once its line of statistics follows.
    heading: Option<Qdisc>,
    latest_dev: String,
    /// The last line of statistics was that of the qdisc that was kept last.
    awaits_backlog: bool,
}

fn handle(word: &str) -> Option<Handle> {
    let number = |digits: &str| {
        if digits.is_empty() { Some(0) } else { u16::from_str_radix(digits, 16).ok() }
    };
    let (major, minor) = word.split_once(':')?;
    Some(Handle { major: number(major)?, minor: number(minor)? })
}

/// `1514b`, `145Kb` or `2Mb`.
fn size(word: &str) -> Option<u32> {
    let word = word.strip_suffix('b')?;
    let unit: u32 = [('K', 1 << 10), ('M', 1 << 20)]
        .into_iter()
        .find_map(|(letter, unit)| word.ends_with(letter).then_some(unit))
        .unwrap_or(1);
    unit.checked_mul(word.trim_end_matches(['K', 'M']).parse().ok()?)
}

fn after<'a>(words: &[&'a str], word: &str) -> Option<&'a str> {
    Some(
        words
            .iter()
            .skip_while(|each| each.trim_start_matches('(') != word)
            .nth(1)?
            .trim_end_matches([',', ')']),
    )
}

impl Reader for Tc {
    #[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "a positive rate")]
    fn read(&mut self, line: &Line<'_>, found: &mut Found) -> Option<Claim> {
        let words = line.words;
        match *words {
            ["qdisc", kind, own, ..] => {
                let rate = after(words, if kind == "cake" { "bandwidth" } else { "rate" })
                    .filter(|_| ["tbf", "cake"].contains(&kind))
                    .and_then(|rate| units::bits_per_second(rate).ok());
                self.heading = Some(Qdisc {
                    dev: after(words, "dev").or(self.dev.as_deref()).unwrap_or(UNNAMED).into(),
                    kind: kind.into(),
                    handle: handle(own)?,
                    parent: after(words, "parent").map_or(Some(Handle::ROOT), handle)?,
                    rate_bytes_per_s: rate.map(|bits_per_s| (bits_per_s / 8.0) as u64),
                    ..Qdisc::default()
                });
            }
            // A class counts the same packets as its qdisc.
            ["class", _, own, ..] => self.heading = handle(own).map(|_| None)?,
            ["backlog", bytes, ..] if line.is_in_block() && self.awaits_backlog => {
                let latest = found.snapshot.qdiscs.as_mut().ok().and_then(|all| all.last_mut());
                latest?.backlog_bytes = size(bytes)?;
                self.awaits_backlog = false;
            }
            ["Sent", bytes, "bytes", packets, ..] if line.is_in_block() => {
                let counts = (value(packets)?, value(after(words, "dropped")?)?);
                self.awaits_backlog = false;
                let Some(heading) = self.heading.take() else { return Some(Claim::Understood) };
                self.latest_dev.clone_from(&heading.dev);
                let (sent_packets, drops) = counts;
                let overlimits = after(words, "overlimits").and_then(value);
                let qdisc =
                    Qdisc { sent_packets, drops, sent_bytes: value(bytes), overlimits, ..heading };
                self.awaits_backlog = keep(found, qdisc);
                return Some(Claim::Evidence);
            }
            _ if line.is_in_block()
                && line.is_under_heading()
                && (line.indent > 0
                    || ["backlog", "maxpacket", "new_flows_len", "flows", "gc", "rate"]
                        .contains(&words[0])) =>
            {
                // Older releases print the number first.
                let before =
                    words.windows(2).find(|pair| pair[1] == "flows_plimit").map(|pair| pair[0]);
                if let Some(drops) = after(words, "flows_plimit").or(before).and_then(value) {
                    let sum = found
                        .snapshot
                        .excerpts
                        .flow_limit_drops
                        .entry(self.latest_dev.clone())
                        .or_default();
                    *sum = sum.saturating_add(drops);
                }
            }
            _ => return None,
        }
        Some(Claim::Understood)
    }

    fn begin(&mut self, command: &str, _: &mut Found) -> bool {
        let words: Vec<&str> = command.split_whitespace().collect();
        *self = Self { dev: after(&words, "dev").map(Into::into), ..Self::default() };
        false
    }
}

/// False if there are too many.
fn keep(found: &mut Found, qdisc: Qdisc) -> bool {
    let mut all = std::mem::replace(&mut found.snapshot.qdiscs, Ok(Vec::new())).unwrap_or_default();
    let same_dev = all.iter().find(|other| other.dev == qdisc.dev).map(|other| other.link_index);
    let link_index =
        same_dev.unwrap_or(all.iter().map(|other| other.link_index).max().unwrap_or(0) + 1);
    all.retain(|other| (other.link_index, other.parent) != (link_index, qdisc.parent));
    let has_room = all.len() < MOST_QDISCS;
    if has_room {
        all.push(Qdisc { link_index, ..qdisc });
    }
    found.snapshot.qdiscs = Ok(all);
    has_room
}
