//! Counters, in the kernel's names or in the words of `netstat -s`.

use std::collections::BTreeSet;

use super::Kinds;
use super::netstat_sentences::SENTENCES;
use crate::evidence::catalogue;
use crate::evidence::counters::{Counters, SECTIONS, section_of};
use crate::evidence::snapshot::Snapshot;
use crate::parse::proc_files;

const SOFTNET: &str = "/proc/net/softnet_stat";
/// The kernel has about 500.
const MOST_NAMES: usize = 10_000;
/// Fewer are a selection, whatever their headings.
const FEWEST_IN_A_WHOLE: usize = 12;

#[derive(Default)]
pub(super) struct CounterLines {
    /// From /proc or nstat. Exact, so they win over `worded`.
    named: Counters,
    worded: Counters,
    /// Summed over rows, one for each CPU.
    per_cpu: Counters,
    section: Option<&'static str>,
    headings: Vec<&'static str>,
    histogram: Option<&'static str>,
    /// A line of names that waits for its values.
    names: Option<String>,
    conntrack_names: Option<String>,
    has_nstat_header: bool,
    /// The first counter that came twice with different values.
    repeated: Option<String>,
    /// What an earlier run of netstat or nstat listed, and the latest has not.
    stale: BTreeSet<String>,
}

fn value(text: &str) -> Option<u64> {
    // Old builds print through a signed 32-bit integer.
    text.parse()
        .ok()
        .or_else(|| text.parse::<i32>().ok().map(|wrapped| wrapped.cast_unsigned().into()))
}

fn is_name(word: &str) -> bool {
    word.starts_with(|c: char| c.is_ascii_uppercase())
        && word.len() < 64
        && word.bytes().all(|byte| byte.is_ascii_alphanumeric())
}

impl CounterLines {
    pub(super) fn begin(&mut self) {
        (self.section, self.histogram, self.names, self.conntrack_names) = (None, None, None, None);
    }

    pub(super) fn read(
        &mut self,
        line: &str,
        kinds: &mut Kinds,
        cpus: &mut crate::parse::proc_files::cpu::Reader,
    ) -> bool {
        if self.read_heading(line) {
            return true;
        }
        let kind = self
            .read_table(line)
            .or_else(|| self.read_per_cpu(line))
            .or_else(|| self.read_named(line))
            .or_else(|| self.read_worded(line));
        if kind == Some(SOFTNET) {
            cpus.softnet_row(line);
        }
        kinds.extend(kind);
        kind.is_some()
    }

    fn keep(&mut self, is_worded: bool, name: String, value: u64) {
        self.stale.remove(&name);
        let counters = if is_worded { &mut self.worded } else { &mut self.named };
        if !proc_files::is_gauge(&name)
            && counters.len() < MOST_NAMES
            && counters.insert(name.clone(), value).is_some_and(|before| before != value)
        {
            self.repeated.get_or_insert(name);
        }
    }

    fn read_heading(&mut self, line: &str) -> bool {
        let (label, rest) = line.split_once(':').unwrap_or_default();
        match SECTIONS.into_iter().find(|section| *section == label) {
            Some(section) if rest.is_empty() => {
                if section == "Ip" && self.headings.contains(&section) {
                    self.stale = self.worded.keys().cloned().collect();
                }
                // The heading shows that the run got this far, though an idle host has no line under it.
                if section == "IpExt" && self.stale.remove("IpExtInOctets") {
                    self.worded.remove("IpExtInOctets");
                }
                self.headings.extend((!self.headings.contains(&section)).then_some(section));
                (self.section, self.histogram) = (Some(section), None);
            }
            Some(_) if rest.split_whitespace().all(is_name) => self.names = Some(line.to_owned()),
            _ if line.ends_with("put histogram:") => {
                self.histogram = Some(if line.contains("input") { "In" } else { "Out" })
            }
            _ if line == "#kernel" => {
                if std::mem::replace(&mut self.has_nstat_header, true) {
                    self.stale = self.named.keys().cloned().collect();
                }
            }
            _ if line.starts_with("entries ") => self.conntrack_names = Some(line.to_owned()),
            _ => return line.starts_with("Forwarding is "),
        }
        true
    }

    fn read_table(&mut self, line: &str) -> Option<&'static str> {
        let counters = proc_files::snmp(&format!("{}\n{line}", self.names.as_ref()?)).ok()?;
        self.names = None;
        for (name, value) in counters {
            self.keep(false, name, value);
        }
        Some("/proc/net/snmp or netstat")
    }

    fn read_per_cpu(&mut self, line: &str) -> Option<&'static str> {
        let columns = line
            .split_whitespace()
            .try_fold(0, |columns, word| (word.len() == 8).then_some(columns + 1))
            .filter(|&columns| columns >= 9)?;
        let (kind, row) = match self
            .conntrack_names
            .as_ref()
            .filter(|names| names.split_whitespace().count() == columns)
        {
            Some(names) => (
                "/proc/net/stat/nf_conntrack",
                proc_files::conntrack_stat(&format!("{names}\n{line}")),
            ),
            None => (SOFTNET, proc_files::softnet_stat(line)),
        };
        for (name, value) in row.ok()? {
            *self.per_cpu.entry(name).or_default() += value;
        }
        Some(kind)
    }

    /// A line of nstat or snmp6, or all of nstat's JSON.
    fn read_named(&mut self, line: &str) -> Option<&'static str> {
        let has_section =
            |name: &str| is_name(name) && SECTIONS.iter().any(|section| name.starts_with(section));
        if line.starts_with(['{', '"', '}']) {
            let pairs = line
                .split([',', '{', '}'])
                .map(str::trim)
                .filter(|pair| !pair.is_empty() && *pair != r#""kernel":"#);
            let pair = |pair: &str| {
                let (name, number) = pair.split_once(':')?;
                Some((
                    Some(name.trim().trim_matches('"'))
                        .filter(|name| has_section(name))?
                        .to_owned(),
                    value(number.trim())?,
                ))
            };
            let pairs: Vec<(String, u64)> = pairs.map(pair).collect::<Option<_>>()?;
            self.has_nstat_header |= line.contains(r#""kernel""#);
            let kind = (!pairs.is_empty() || self.has_nstat_header).then_some("nstat");
            for (name, value) in pairs {
                self.keep(false, name, value);
            }
            return kind;
        }
        let mut words = line.split_whitespace();
        let (name, number) =
            (words.next().filter(|name| has_section(name))?, value(words.next()?)?);
        let kind = match (words.next().map(str::parse::<f64>), words.next()) {
            (None, _) => "/proc/net/snmp6",
            (Some(Ok(_)), None) => "nstat",
            _ => return None,
        };
        self.keep(false, name.to_owned(), number);
        Some(kind)
    }

    fn read_worded(&mut self, line: &str) -> Option<&'static str> {
        let words: Vec<&str> = line.trim_end_matches('.').split_whitespace().take(20).collect();
        let (place, number) =
            words.iter().enumerate().find_map(|(place, word)| Some((place, value(word)?)))?;
        let raw = words[0]
            .strip_suffix(':')
            .filter(|name| words.len() == 2 && is_name(name) && *name != "TCP");
        let name = if let Some(name) = raw {
            self.full_name(name)?
        } else if self.section == Some("Sctp")
            || self.section == Some("Icmp6") && self.histogram.is_some()
        {
            // No rule reads these.
            return Some("netstat -s").filter(|_| !self.worded.is_empty());
        } else {
            self.name_of(
                &[&words[..place], &["#"], &words[place + 1..]].concat().join(" ").to_lowercase(),
            )?
        };
        self.keep(true, name, number);
        Some("netstat -s")
    }

    fn name_of(&self, sentence: &str) -> Option<String> {
        let &(section, name, _) = SENTENCES.iter().find(|(.., known)| *known == sentence)?;
        let heading = self.section.filter(|heading| {
            heading.starts_with(section) && !heading.ends_with("Ext") && !heading.ends_with("Msg")
        });
        match (section, name) {
            ("", _) => Some(format!("Icmp{}{name}", self.histogram?)),
            // Too common a phrase to be trusted without its heading.
            ("Udp", "InDatagrams" | "OutDatagrams") => Some(format!("{}{name}", heading?)),
            // IPv6 and UDP-Lite share the sentences.
            _ => Some(format!("{}{name}", heading.unwrap_or(section))),
        }
    }

    /// In a grepped fragment the heading is missing, or is of an earlier section.
    fn full_name(&self, name: &str) -> Option<String> {
        let known: Vec<String> = ["TcpExt", "Tcp", "Udp", "IpExt", "Ip", "Icmp"]
            .iter()
            .map(|section| format!("{section}{name}"))
            .filter(|full| catalogue::find(full).is_some())
            .collect();
        match (self.section, &known[..]) {
            (Some(section @ ("Ip6" | "Icmp6" | "Udp6" | "Sctp")), _)
                if name.starts_with(section) =>
            {
                Some(name.to_owned())
            }
            (section, _) if name.starts_with("TCP") && section != Some("MPTcpExt") => {
                Some(format!("TcpExt{name}"))
            }
            (Some(section), _) => Some(format!("{section}{name}")),
            (None, [only]) => Some(only.clone()),
            (None, _) => None,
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

    pub(super) fn finish(mut self, snapshot: &mut Snapshot, notes: &mut Vec<String>) {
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
        notes.extend(self.repeated.map(|name| {
            format!(
                "{name} comes twice with different values, so this may be two moments or two \
                 hosts. The later values are used, and nothing is subtracted. For that, split it \
                 and use --since."
            )
        }));
        snapshot.counters = self.worded.into_iter().chain(self.named).chain(self.per_cpu).collect();
        let sources = [
            ("snmp", "Tcp", "nstat -asz"),
            ("snmp6", "Ip6", "nstat -asz"),
            ("netstat", "TcpExt", "nstat -asz"),
            ("softnet", "Softnet", "cat /proc/net/softnet_stat"),
            ("conntrack", "Conntrack", "cat /proc/net/stat/nf_conntrack"),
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
