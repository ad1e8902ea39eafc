use crate::parse::paste::counter_table::{Source, is_full_name, value};
use crate::parse::paste::prelude::*;

pub(crate) static TOOL: Tool =
    Tool { name: "/proc/net/snmp6", collect: "cat /proc/net/snmp6", reader: || Box::new(Snmp6) };

struct Snmp6;

impl Reader for Snmp6 {
    fn read(&mut self, line: &Line<'_>, found: &mut Found) -> Option<Claim> {
        let &[name, number] = line.words else { return None };
        found.keep_counter(
            Source::Named,
            is_full_name(name).then_some(name)?.into(),
            value(number)?,
        );
        Some(Claim::Evidence)
    }
}
