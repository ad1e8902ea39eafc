//! The counters of a paste, from whichever tools it holds.

use std::collections::BTreeSet;

use crate::evidence::counters::{Counters, section_of};
use crate::evidence::snapshot::Snapshot;
use crate::parse::proc_files;

/// The kernel has about 500.
const MOST_NAMES: usize = 10_000;
/// Fewer are a selection, whatever their headings.
const FEWEST_IN_A_WHOLE: usize = 12;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Source {
    Named,
    Worded,
}

#[derive(Default)]
pub(super) struct CounterTable {
    /// From /proc or nstat. Exact, so they win over `worded`.
    named: Counters,
    worded: Counters,
    /// Summed over rows, one for each CPU.
    per_cpu: Counters,
    headings: BTreeSet<&'static str>,
    pub(super) has_nstat_header: bool,
    /// The first counter that came twice with different values.
    repeated: Option<String>,
    /// What an earlier run of netstat or nstat listed, and the latest has not.
    stale: BTreeSet<String>,
}

pub(super) fn value(text: &str) -> Option<u64> {
    let in_thousands = || {
        let mut groups = text.split([',', '\'', '_']);
        let is_grouped = groups.next()?.len() <= 3 && groups.all(|group| group.len() == 3);
        is_grouped.then(|| text.replace([',', '\'', '_'], "").parse().ok())?
    };
    // Old builds print through a signed 32-bit integer.
    text.parse()
        .ok()
        .or_else(|| text.starts_with(|c: char| c.is_ascii_digit()).then(in_thousands)?)
        .or_else(|| text.parse::<i32>().ok().map(|wrapped| wrapped.cast_unsigned().into()))
}

pub(super) fn is_full_name(word: &str) -> bool {
    is_name(word) && section_of(word).is_some()
}

/// Of a row of a table that has eight hexadecimal digits in each.
pub(super) fn hex_columns(words: &[&str]) -> Option<usize> {
    let is_hex = |word: &&str| word.len() == 8 && word.bytes().all(|byte| byte.is_ascii_hexdigit());
    (words.len() >= 9 && words.iter().all(is_hex)).then_some(words.len())
}

pub(super) fn is_name(word: &str) -> bool {
    word.starts_with(|c: char| c.is_ascii_uppercase())
        && word.len() < 64
        && word.bytes().all(|byte| byte.is_ascii_alphanumeric())
}

impl CounterTable {
    pub(super) fn keep(&mut self, source: Source, name: String, value: u64) {
        self.stale.remove(&name);
        let counters = if source == Source::Worded { &mut self.worded } else { &mut self.named };
        if !proc_files::is_gauge(&name)
            && counters.len() < MOST_NAMES
            && counters.insert(name.clone(), value).is_some_and(|before| before != value)
        {
            self.repeated.get_or_insert(name);
        }
    }

    pub(super) fn add_cpu_row(&mut self, row: Counters) {
        for (name, value) in row {
            *self.per_cpu.entry(name).or_default() += value;
        }
    }

    /// For a tool whose reader sums the rows by itself.
    pub(super) fn set_sum(&mut self, name: String, sum: u64) {
        self.per_cpu.insert(name, sum);
    }

    pub(super) fn begin_nstat(&mut self) {
        if std::mem::replace(&mut self.has_nstat_header, true) {
            self.stale = self.named.keys().cloned().collect();
        }
    }

    pub(super) fn begin_netstat_section(&mut self, section: &'static str) {
        if !self.headings.insert(section) && section == "Ip" {
            self.stale = self.worded.keys().cloned().collect();
        }
        // The heading shows that the run got this far, though an idle host has no line under it.
        if section == "IpExt" && self.stale.remove("IpExtInOctets") {
            self.worded.remove("IpExtInOctets");
        }
    }

    /// Both tools leave out zeros, so a later run that is whole also replaces what it does not list.
    fn drop_stale(&mut self) {
        let reaches = |name: &str| !self.stale.contains(name);
        if ["IpInReceives", "TcpInSegs", "IpExtInOctets"].into_iter().all(reaches) {
            for name in &self.stale {
                self.worded.remove(name);
                self.named.remove(name);
            }
        }
    }

    pub(super) fn finish(
        mut self,
        snapshot: &mut Snapshot,
        notes: &mut Vec<String>,
        expects_repeats: bool,
    ) {
        self.drop_stale();
        let is_whole = |counters: &Counters| {
            counters.len() >= FEWEST_IN_A_WHOLE
                && ["IpInReceives", "IpInDelivers", "IpOutRequests"]
                    .iter()
                    .all(|name| counters.contains_key(*name))
        };
        // Both tools leave out zeros. A section is whole if it has lines and a later one has begun.
        let has_headings = ["Ip", "Tcp", "Udp", "TcpExt", "IpExt"]
            .iter()
            .all(|section| self.headings.contains(section));
        let lacks_zeros = self.named.values().all(|&value| value > 0);
        let omitted: &[&str] = match (
            has_headings && is_whole(&self.worded),
            self.has_nstat_header && lacks_zeros && is_whole(&self.named),
        ) {
            (_, true) => &["Ip", "Ip6", "Icmp", "Icmp6", "Tcp", "Udp", "Udp6", "TcpExt", "IpExt"],
            (true, _) => &["Ip", "Icmp", "Tcp", "Udp", "TcpExt", "IpExt"],
            _ => &[],
        };
        snapshot.zeros_omitted = omitted.iter().map(ToString::to_string).collect();
        notes.extend(self.repeated.filter(|_| !expects_repeats).map(|name| {
            format!(
                "{name} comes twice with different values, so this may be two moments or two \
                 hosts. The later values are used, and nothing is subtracted. For that, put the output of \
                 `date` before each, or split it and use --since."
            )
        }));
        snapshot.counters = self.worded.into_iter().chain(self.named).chain(self.per_cpu).collect();
        let sources = [
            ("snmp", "Tcp", "nstat -asz"),
            ("snmp6", "Ip6", "nstat -asz"),
            ("netstat", "TcpExt", "nstat -asz"),
            ("softnet", "Softnet", "cat /proc/net/softnet_stat"),
            ("conntrack", "Conntrack", "conntrack -S"),
        ];
        for (source, section, command) in sources {
            let count = snapshot
                .counters
                .keys()
                .filter(|name| {
                    section_of(name).unwrap_or(name).starts_with(section)
                        && (section != "Tcp" || section_of(name) == Some("Tcp"))
                })
                .count();
            let least = if section == "TcpExt" { FEWEST_IN_A_WHOLE * 4 } else { 3 };
            let is_there = count >= least || omitted.contains(&section);
            snapshot.sources.push((
                source.into(),
                if is_there {
                    Ok(())
                } else {
                    Err(crate::evidence::snapshot::not_captured(command))
                },
            ));
        }
    }
}
