//! Sockets counted by state: `6318 CLOSE_WAIT` from `uniq -c`, or `CLOSE_WAIT 6318` from awk.

use crate::evidence::socket::State;
use crate::parse::paste::counter_table::value;
use crate::parse::paste::prelude::*;
use crate::parse::paste::socket_columns::state;

pub(crate) static TOOL: Tool = Tool {
    name: "counts of states",
    collect: "ss -Htan | cut -d' ' -f1 | sort | uniq -c",
    reader: || Box::<StateCounts>::default(),
};

/// The words of a listing's heading, which such a pipeline counts too.
const HEADINGS: [&str; 5] = ["established)", "Foreign", "State", "servers)", "Address"];

#[derive(Default)]
struct StateCounts {
    /// The one state of a command that ends in `wc -l` or `grep -c`.
    counted: Option<State>,
}

fn upper_case_state(word: &str) -> Option<State> {
    state(word.trim_end_matches(':')).filter(|_| !word.contains(char::is_lowercase))
}

impl Reader for StateCounts {
    fn read(&mut self, line: &Line<'_>, found: &mut Found) -> Option<Claim> {
        let (state, count) = match *line.words {
            [count] => (value(count).and_then(|_| self.counted.take())?, value(count)?),
            [_, word] if HEADINGS.contains(&word) => {
                return value(line.words[0]).map(|_| Claim::Understood);
            }
            [first, second] => upper_case_state(second)
                .zip(value(first))
                .or_else(|| upper_case_state(first).zip(value(second)))?,
            _ => return None,
        };
        found.snapshot.excerpts.state_counts.insert(state, count);
        Some(Claim::Evidence)
    }

    fn begin(&mut self, command: &str, _: &mut Found) -> bool {
        let counts_lines =
            (command.contains("wc -l") || command.contains("grep -c")) && !command.contains(" -v");
        let words = command.split([' ', '|', '"', '\'']).filter(|word| word.len() > 4);
        let mut states = words.filter_map(|word| state(&word.to_uppercase()));
        self.counted = states.next().filter(|_| counts_lines && states.next().is_none());
        false
    }
}
