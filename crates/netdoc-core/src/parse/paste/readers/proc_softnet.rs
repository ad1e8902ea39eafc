use crate::parse::paste::counter_table::hex_columns;
use crate::parse::paste::prelude::*;

pub(crate) static TOOL: Tool = Tool {
    name: "/proc/net/softnet_stat",
    collect: "cat /proc/net/softnet_stat",
    reader: || Box::new(Softnet),
};

struct Softnet;

impl Reader for Softnet {
    fn read(&mut self, line: &Line<'_>, found: &mut Found) -> Option<Claim> {
        hex_columns(line.words)?;
        found.counters.add_cpu_row(proc_files::softnet_stat(line.text).ok()?);
        found.cpus.softnet_row(line.text);
        Some(Claim::Evidence)
    }
}
