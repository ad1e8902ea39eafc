//! /proc/stat, softirqs, interrupts and `softnet_stat`, a line at a time, live or pasted.

use crate::evidence::cpu::{Counts, Irq, Sample, Ticks};

const MOST_CPUS: usize = 8192;
const MOST_IRQS: usize = 20_000;
const CARD_MARKS: [&str; 9] =
    ["txrx", "tx-rx", "-rx-", "-tx-", "_comp", "-input.", "-output.", "-fp-", "ntfy-blk"];
const CARD_PREFIXES: [&str; 7] = ["eth", "ens", "enp", "eno", "enx", "wl", "iwl"];

#[derive(Debug, Default)]
pub struct Reader {
    pub sample: Sample,
    /// The CPU of each column, from the last heading.
    columns: Vec<u32>,
    softnet_rows: u32,
}

impl Reader {
    /// The file that the line is from, if it is one of these.
    pub fn line(&mut self, line: &str) -> Option<&'static str> {
        let mut words = line.split_whitespace();
        let first = words.next()?;
        if first.starts_with("CPU") {
            self.columns = line
                .split_whitespace()
                .take(MOST_CPUS)
                .map(|word| word.strip_prefix("CPU")?.parse().ok())
                .collect::<Option<_>>()?;
            for cpu in self.columns.clone() {
                self.cpu(cpu);
            }
            return Some("/proc/interrupts or softirqs");
        }
        if let Some(cpu) = first.strip_prefix("cpu") {
            // Guest time is part of user time already.
            let ticks: Vec<u64> =
                words.take(8).map(|word| word.parse().ok()).collect::<Option<_>>()?;
            let ticks = Ticks {
                softirq: *ticks.get(6)?,
                idle: ticks[3].saturating_add(ticks[4]),
                all: ticks.iter().fold(0, |sum: u64, each| sum.saturating_add(*each)),
            };
            cpu.parse()
                .ok()
                .and_then(|cpu| self.cpu(cpu))
                .into_iter()
                .for_each(|counts| counts.ticks = Some(ticks));
            return Some("/proc/stat");
        }
        if ["intr", "ctxt", "btime", "processes", "procs_running", "procs_blocked", "softirq"]
            .contains(&first)
            && words.clone().all(|word| word.parse::<u64>().is_ok())
            && !self.sample.cpus.is_empty()
        {
            return Some("/proc/stat");
        }
        let label = first
            .strip_suffix(':')
            .filter(|label| !self.columns.is_empty() && !label.contains(char::is_lowercase))?;
        let counts: Vec<u64> =
            words.by_ref().take(self.columns.len()).map_while(|word| word.parse().ok()).collect();
        let (counts, last_word): (Vec<(u32, u64)>, _) =
            (self.columns.iter().copied().zip(counts).collect(), words.last().unwrap_or_default());
        counts.first()?;
        let name = last_word.to_lowercase();
        let is_card = CARD_MARKS.iter().any(|mark| name.contains(mark))
            || CARD_PREFIXES.iter().any(|prefix| name.starts_with(prefix));
        match label.parse() {
            _ if label == "NET_RX" => counts.into_iter().for_each(|(cpu, count)| {
                self.cpu(cpu).into_iter().for_each(|counts| counts.net_rx = Some(count))
            }),
            Ok(number) if is_card && self.sample.irqs.len() < MOST_IRQS => {
                self.sample.irqs.push(Irq {
                    number,
                    name: last_word.into(),
                    node: None,
                    counts: counts.into_iter().filter(|(_, count)| *count > 0).collect(),
                });
            }
            _ => {}
        }
        Some("/proc/interrupts or softirqs")
    }

    /// Old kernels do not name the CPU, and leave out those that are offline.
    pub fn softnet_row(&mut self, line: &str) {
        let values: Vec<u32> =
            line.split_whitespace().map_while(|word| u32::from_str_radix(word, 16).ok()).collect();
        let cpu = values.get(12).copied().unwrap_or(self.softnet_rows);
        self.softnet_rows += 1;
        if let (&[packets, dropped, squeezed, ..], Some(counts)) = (&values[..], self.cpu(cpu)) {
            (counts.packets, counts.dropped, counts.squeezed) =
                (Some(packets.into()), Some(dropped.into()), Some(squeezed.into()));
        }
    }

    fn cpu(&mut self, cpu: u32) -> Option<&mut Counts> {
        ((cpu as usize) < MOST_CPUS).then(|| self.sample.cpus.entry(cpu).or_default())
    }
}
