use crate::evidence::socket::State;
use crate::parse::paste::counter_table::value;
use crate::parse::paste::prelude::*;

pub(crate) static TOOL: Tool =
    Tool { name: "ss -s", collect: "ss -s", reader: || Box::new(Summary) };

struct Summary;

impl Reader for Summary {
    fn read(&mut self, line: &Line<'_>, found: &mut Found) -> Option<Claim> {
        match *line.words {
            ["TCP:", _, "(estab", ..] => {}
            ["Total:", count] | ["Total:", count, "(kernel", _] => {
                return value(count).map(|_| Claim::Understood);
            }
            ["Transport", "Total", "IP", "IPv6"] => return Some(Claim::Understood),
            ["*" | "RAW" | "UDP" | "TCP" | "INET" | "FRAG", count, _, _] if line.is_in_block() => {
                return value(count).map(|_| Claim::Understood);
            }
            _ => return None,
        }
        let after =
            |word: &str| value(line.text.split_once(word)?.1.split([',', '/', ')']).next()?.trim());
        let states = [("estab", State::Established), ("timewait", State::TimeWait)];
        found
            .snapshot
            .excerpts
            .state_counts
            .extend(states.into_iter().filter_map(|(word, state)| Some((state, after(word)?))));
        found
            .snapshot
            .levels
            .extend(after("orphaned").map(|orphans| ("TCP.orphan".into(), orphans)));
        Some(Claim::Evidence)
    }
}
