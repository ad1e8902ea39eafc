use crate::parse::paste::prelude::*;

pub(crate) static TOOL: Tool =
    Tool { name: "/proc/net/dev", collect: "cat /proc/net/dev", reader: || Box::new(Interfaces) };

/// The file adds missed packets to `rx_dropped`, and several kinds to `rx_frame_errors`.
const COLUMNS: [(usize, &str); 9] = [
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

struct Interfaces;

impl Reader for Interfaces {
    fn read(&mut self, line: &Line<'_>, found: &mut Found) -> Option<Claim> {
        if line.text.starts_with("Inter-|") || line.text.starts_with("face |") {
            return Some(Claim::Understood);
        }
        // A row of /proc/interrupts or softirqs on 16 CPUs has as many columns.
        let (name, rest) = line.text.rsplit_once(':').filter(|(name, _)| {
            name.len() < 16
                && !name.contains(' ')
                && !name.starts_with(char::is_uppercase)
                && name.parse::<u32>().is_err()
        })?;
        let values: Vec<u64> =
            rest.split_whitespace().map(|word| word.parse().ok()).collect::<Option<_>>()?;
        let values: [u64; 16] = values.try_into().ok()?;
        for (column, counter) in COLUMNS {
            found.keep_link_counter(name, counter, values[column])?;
        }
        Some(Claim::Evidence)
    }
}
