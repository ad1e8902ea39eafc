use crate::parse::paste::prelude::*;

pub(crate) static TOOL: Tool =
    Tool { name: "/proc/stat", collect: "cat /proc/stat", reader: || Box::new(Stat) };

const TOTALS: [&str; 7] =
    ["intr", "ctxt", "btime", "processes", "procs_running", "procs_blocked", "softirq"];

struct Stat;

impl Reader for Stat {
    fn read(&mut self, line: &Line<'_>, found: &mut Found) -> Option<Claim> {
        let is_total = line.is_in_block()
            && TOTALS.contains(&line.words[0])
            && line.words[1..].iter().all(|word| word.parse::<u64>().is_ok());
        (is_total || found.cpus.stat_row(line.text).is_some()).then_some(Claim::Evidence)
    }
}
