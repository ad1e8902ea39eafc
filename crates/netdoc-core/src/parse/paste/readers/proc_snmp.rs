use crate::evidence::counters::SECTIONS;
use crate::parse::paste::counter_table::{Source, is_name};
use crate::parse::paste::prelude::*;

pub(crate) static TOOL: Tool = Tool {
    name: "/proc/net/snmp or netstat",
    collect: "cat /proc/net/snmp /proc/net/netstat",
    reader: || Box::<Snmp>::default(),
};

#[derive(Default)]
struct Snmp {
    /// A line of names that waits for its values.
    names: Option<String>,
}

impl Reader for Snmp {
    fn read(&mut self, line: &Line<'_>, found: &mut Found) -> Option<Claim> {
        let [label, rest @ ..] = line.words else { return None };
        label.strip_suffix(':').filter(|section| SECTIONS.contains(section) && !rest.is_empty())?;
        if rest.iter().all(|word| is_name(word)) {
            self.names = Some(line.text.to_owned());
            return Some(Claim::Understood);
        }
        for (name, value) in
            proc_files::snmp(&format!("{}\n{}", self.names.as_ref()?, line.text)).ok()?
        {
            found.keep_counter(Source::Named, name, value);
        }
        self.names = None;
        Some(Claim::Evidence)
    }
}
