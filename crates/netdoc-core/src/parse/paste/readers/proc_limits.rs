use crate::parse::paste::prelude::*;

pub(crate) static TOOL: Tool = Tool {
    name: "limits or meminfo",
    collect: "cat /proc/PID/limits /proc/meminfo",
    reader: || Box::new(Limits),
};

struct Limits;

impl Reader for Limits {
    fn read(&mut self, line: &Line<'_>, found: &mut Found) -> Option<Claim> {
        let files = proc_files::file_limits(line.text).map(|(soft, _)| ("Files.limit", soft));
        let memory = || Some(("Memory.available", proc_files::available_memory(line.text)?));
        let (name, level) = files.or_else(memory)?;
        found.snapshot.levels.insert(name.into(), level);
        Some(Claim::Evidence)
    }
}
