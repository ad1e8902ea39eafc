//! The other files in /proc/net/stat look the same, and their rows must not be mistaken for
//! `softnet_stat`.

use crate::parse::paste::counter_table::hex_columns;
use crate::parse::paste::prelude::*;

pub(crate) static TOOL: Tool = Tool {
    name: "/proc/net/stat/nf_conntrack",
    collect: "cat /proc/net/stat/nf_conntrack",
    reader: || Box::<Conntrack>::default(),
};

#[derive(Default)]
struct Conntrack {
    heading: String,
}

impl Reader for Conntrack {
    fn read(&mut self, line: &Line<'_>, found: &mut Found) -> Option<Claim> {
        let is_heading = line.words[0] == "entries" && line.words.len() >= 9;
        if is_heading {
            self.heading = line.text.into();
        } else if !line.is_in_block()
            || hex_columns(line.words)? != self.heading.split_whitespace().count()
        {
            return None;
        }
        if !self.heading.contains("insert_failed") {
            return Some(Claim::NotUnderstood);
        } else if is_heading {
            return Some(Claim::Understood);
        }
        let table = format!("{}\n{}", self.heading, line.text);
        found.counters.add_cpu_row(proc_files::conntrack_stat(&table).ok()?);
        Some(Claim::Evidence)
    }
}
