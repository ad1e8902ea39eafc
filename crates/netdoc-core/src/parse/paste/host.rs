//! Settings, levels and interfaces: `sysctl -a`, sockstat, /proc/net/dev and `ethtool -S`.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Kinds;
use crate::evidence::counters::Counters;
use crate::evidence::device::{Link, driver_stat};
use crate::evidence::snapshot::Snapshot;
use crate::parse::proc_files;

const MOST_SETTINGS: usize = 200_000;
const MOST_LINKS: usize = 20_000;
/// The file adds missed packets to `rx_dropped`, and several kinds to `rx_frame_errors`.
const DEV_COLUMNS: [(usize, &str); 9] = [
    (1, "rx_packets"),
    (2, "rx_errors"),
    (3, "rx_dropped"),
    (4, "rx_fifo_errors"),
    (5, "rx_frame_errors"),
    (9, "tx_packets"),
    (10, "tx_errors"),
    (11, "tx_dropped"),
    (14, "tx_carrier_errors"),
];

#[derive(Default)]
pub(super) struct HostLines {
    pub(super) uptime: Option<Duration>,
    sysctls: BTreeMap<String, String>,
    levels: Counters,
    links: BTreeMap<String, Link>,
    /// The card whose statistics these lines are.
    card: Option<String>,
    has_driver_statistics: bool,
}

impl HostLines {
    pub(super) fn begin(&mut self, command: &str) {
        self.card = command
            .split_once("ethtool -S ")
            .and_then(|(_, rest)| rest.split_whitespace().next())
            .map(str::to_owned);
    }

    pub(super) fn read(&mut self, line: &str, kinds: &mut Kinds) -> bool {
        if line == "NIC statistics:" {
            self.card.get_or_insert_with(|| "the card".into());
            return true;
        }
        let kind = self
            .read_sysctl(line)
            .or_else(|| self.read_levels(line))
            .or_else(|| self.read_link(line));
        kinds.extend(kind);
        kind.is_some() || line.starts_with("Inter-|") || line.starts_with("face |")
    }

    fn read_sysctl(&mut self, line: &str) -> Option<&'static str> {
        let (key, value) = line.split_once('=').map(|(key, value)| (key.trim_end(), value))?;
        let (area, _) = key.split_once('.').filter(|_| !key.contains(' '))?;
        ["net", "fs", "kernel", "vm", "dev", "user", "abi", "debug", "crypto", "sunrpc", "fscache"]
            .contains(&area)
            .then_some(())?;
        // The BSDs have these too.
        (!key.starts_with("net.inet")).then_some(())?;
        if matches!(area, "net" | "fs" | "kernel") && self.sysctls.len() < MOST_SETTINGS {
            let words = value.split_whitespace().take_while(|word| !word.starts_with(['#', '<']));
            self.sysctls.insert(key.to_owned(), words.collect::<Vec<_>>().join(" "));
        }
        Some("sysctl")
    }

    fn read_levels(&mut self, line: &str) -> Option<&'static str> {
        let files = line
            .starts_with("Max open")
            .then(|| proc_files::file_limits(line))
            .flatten()
            .map(|(soft, _)| ("Files.limit", soft));
        if let Some((name, level)) =
            files.or_else(|| Some(("Memory.available", proc_files::available_memory(line)?)))
        {
            self.levels.insert(name.into(), level);
            return Some("limits or meminfo");
        }
        let (label, rest) = line.split_once(": ")?;
        let is_sockstat = ["sockets", "TCP", "UDP", "UDPLITE", "RAW", "FRAG"]
            .contains(&label.trim_end_matches('6'));
        (is_sockstat
            && rest.len() < 200
            && (rest.starts_with("inuse ") || rest.starts_with("used ")))
        .then_some(())?;
        self.levels.extend(proc_files::sockstat(line).ok()?);
        Some("/proc/net/sockstat")
    }

    fn link(&mut self, name: &str) -> Option<&mut Link> {
        let fresh = || Link { name: name.to_owned(), up: true, carrier: true, ..Link::default() };
        (self.links.len() < MOST_LINKS)
            .then(|| self.links.entry(name.to_owned()).or_insert_with(fresh))
    }

    fn read_link(&mut self, line: &str) -> Option<&'static str> {
        let (name, rest) = line.rsplit_once(':')?;
        let values: Vec<u64> =
            rest.split_whitespace().map(|word| word.parse().ok()).collect::<Option<_>>()?;
        match values[..] {
            [value] if driver_stat(name).is_some() => {
                let card = self.card.clone().unwrap_or_else(|| "the card".into());
                self.link(&card)?.driver_counters.insert(name.to_owned(), value);
                self.has_driver_statistics = true;
                Some("ethtool -S")
            }
            [_] if self.card.is_some() && name.contains('_') => Some("ethtool -S"),
            _ if values.len() == 16
                && !name.contains(' ')
                && !name.starts_with(char::is_uppercase)
                && name.len() < 16
                && name.parse::<u32>().is_err() =>
            {
                self.link(name)?.counters = DEV_COLUMNS
                    .iter()
                    .map(|&(column, counter)| (counter.to_owned(), values[column]))
                    .collect();
                Some("/proc/net/dev")
            }
            _ => None,
        }
    }

    pub(super) fn finish(self, snapshot: &mut Snapshot) {
        (snapshot.sysctls, snapshot.levels, snapshot.uptime) =
            (self.sysctls, self.levels, self.uptime);
        if !self.links.is_empty() {
            snapshot.links = Ok((1..)
                .zip(self.links.into_values())
                .map(|(index, link)| Link { index, ..link })
                .collect());
        }
        if self.has_driver_statistics {
            snapshot.driver_statistics = Ok(());
        }
    }
}
