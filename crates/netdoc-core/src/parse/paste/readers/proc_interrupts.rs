use crate::parse::paste::prelude::*;

pub(crate) static TOOL: Tool = Tool {
    name: "/proc/interrupts or softirqs",
    collect: "cat /proc/interrupts /proc/softirqs",
    reader: || Box::new(Interrupts),
};

struct Interrupts;

impl Reader for Interrupts {
    fn read(&mut self, line: &Line<'_>, found: &mut Found) -> Option<Claim> {
        // Other tools print `LABEL: 5` too, so outside the table a row needs a second count.
        let has_counts = line.words.get(2).is_some_and(|word| word.parse::<u64>().is_ok());
        let may_be_row = line.is_in_block() || has_counts;
        let row = found
            .cpus
            .table_heading(line.text)
            .or_else(|| found.cpus.table_row(may_be_row.then_some(line.text)?));
        row.map(|()| Claim::Evidence)
    }
}
