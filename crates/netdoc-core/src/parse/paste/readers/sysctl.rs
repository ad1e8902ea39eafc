use crate::parse::paste::prelude::*;

pub(crate) static TOOL: Tool =
    Tool { name: "sysctl", collect: "sysctl -a", reader: || Box::new(Sysctl) };

const MOST_SETTINGS: usize = 200_000;
const AREAS_KEPT: [&str; 3] = ["net", "fs", "kernel"];
const OTHER_AREAS: [&str; 8] = ["vm", "dev", "user", "abi", "debug", "crypto", "sunrpc", "fscache"];

struct Sysctl;

impl Reader for Sysctl {
    fn read(&mut self, line: &Line<'_>, found: &mut Found) -> Option<Claim> {
        let (key, value) = line.text.split_once('=').map(|(key, value)| (key.trim_end(), value))?;
        // The BSDs have `net.inet`.
        let (area, _) =
            key.split_once('.').filter(|_| !key.contains(' ') && !key.starts_with("net.inet"))?;
        let sysctls = &mut found.snapshot.sysctls;
        if AREAS_KEPT.contains(&area) && sysctls.len() < MOST_SETTINGS {
            let words = value.split_whitespace().take_while(|word| !word.starts_with(['#', '<']));
            sysctls.insert(key.to_owned(), words.collect::<Vec<_>>().join(" "));
        }
        (AREAS_KEPT.contains(&area) || OTHER_AREAS.contains(&area)).then_some(Claim::Evidence)
    }
}
