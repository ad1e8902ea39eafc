use crate::parse::paste::prelude::*;

pub(crate) static TOOL: Tool = Tool {
    name: "/proc/net/sockstat",
    collect: "cat /proc/net/sockstat /proc/net/sockstat6",
    reader: || Box::new(Sockstat),
};

const SECTIONS: [&str; 6] = ["sockets", "TCP", "UDP", "UDPLITE", "RAW", "FRAG"];

struct Sockstat;

impl Reader for Sockstat {
    fn read(&mut self, line: &Line<'_>, found: &mut Found) -> Option<Claim> {
        let [label, "inuse" | "used", ..] = line.words else { return None };
        let is_section = SECTIONS.contains(&label.strip_suffix(':')?.trim_end_matches('6'));
        let text = (is_section && line.text.len() < 200).then_some(line.text)?;
        found.snapshot.levels.extend(proc_files::sockstat(text).ok()?);
        Some(Claim::Evidence)
    }
}
