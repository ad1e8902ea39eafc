use crate::evidence::counters::Counters;
use crate::parse::paste::counter_table::{Source, value};
use crate::parse::paste::first_values::Place;
use crate::parse::paste::prelude::*;

pub(crate) static TOOL: Tool =
    Tool { name: "conntrack -S", collect: "conntrack -S", reader: || Box::<Conntrack>::default() };

const COUNTERS: [(&str, &str); 8] = [
    ("found", "ConntrackFound"),
    ("invalid", "ConntrackInvalid"),
    ("insert", "ConntrackInsert"),
    ("insert_failed", "ConntrackInsertFailed"),
    ("drop", "ConntrackDrop"),
    ("early_drop", "ConntrackEarlyDrop"),
    ("error", "ConntrackIcmpError"),
    ("search_restart", "ConntrackSearchRestart"),
];

#[derive(Default)]
struct Conntrack {
    latest_cpu: Option<u64>,
    sums: Counters,
}

impl Reader for Conntrack {
    fn read(&mut self, line: &Line<'_>, found: &mut Found) -> Option<Claim> {
        if let &[name, number] = line.words
            && !name.contains('=')
        {
            // Without the privilege to query the kernel, conntrack prints one counter on each line.
            let is_ours = name == "entries"
                || line.is_in_block()
                    && name.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'_');
            let number = value(number).filter(|_| is_ours)?;
            let Some((_, counter)) = COUNTERS.iter().find(|(known, _)| *known == name) else {
                return Some(Claim::Understood);
            };
            found.keep_counter(Source::Named, (*counter).into(), number);
            return Some(Claim::Evidence);
        }
        let pairs: Vec<(&str, u64)> = line
            .words
            .iter()
            .map(|word| {
                word.split_once('=').and_then(|(name, number)| Some((name, value(number)?)))
            })
            .collect::<Option<_>>()?;
        match pairs[0] {
            ("cpu", cpu) => {
                // The rows of a later run replace the earlier ones.
                if self.latest_cpu.replace(cpu) >= Some(cpu) {
                    self.sums.clear();
                }
            }
            // The rest of a wrapped row.
            _ if line.is_in_block() => {}
            _ => return None,
        }
        for (column, number) in pairs {
            let Some((_, name)) = COUNTERS.iter().find(|(known, _)| *known == column) else {
                continue;
            };
            let sum = self.sums.entry((*name).into()).or_default();
            *sum = sum.saturating_add(number);
            found.counters.set_sum((*name).into(), *sum);
            found.first_values.note(Place::Host, name, *sum, found.now);
        }
        Some(Claim::Evidence)
    }
}
