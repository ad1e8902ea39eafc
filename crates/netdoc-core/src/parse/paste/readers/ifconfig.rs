//! The ifconfig of net-tools 2, and the older form that `BusyBox` has too. Also `netstat -i`.

use crate::evidence::device::Link;
use crate::parse::paste::counter_table::value;
use crate::parse::paste::prelude::*;

pub(crate) static TOOL: Tool =
    Tool { name: "ifconfig", collect: "ifconfig -a", reader: || Box::<Ifconfig>::default() };

const OTHER_LINES: [&str; 14] = [
    "inet ",
    "inet6 ",
    "ether ",
    "loop ",
    "unspec ",
    "infiniband ",
    "UP ",
    "BROADCAST ",
    "collisions",
    "RX bytes",
    "Interrupt:",
    "Memory:",
    "Base address",
    "device ",
];
/// Its figures are those of /proc/net/dev.
const COUNTERS: [(&str, &str, &str); 9] = [
    ("RX", "packets", "rx_packets"),
    ("RX", "errors", "rx_errors"),
    ("RX", "dropped", "rx_dropped"),
    ("RX", "overruns", "rx_fifo_errors"),
    ("RX", "frame", "rx_frame_errors"),
    ("TX", "packets", "tx_packets"),
    ("TX", "errors", "tx_errors"),
    ("TX", "dropped", "tx_dropped"),
    ("TX", "carrier", "tx_carrier_errors"),
];
const NETSTAT_COLUMNS: [(&str, &str); 7] = [
    ("RX-OK", "rx_packets"),
    ("RX-ERR", "rx_errors"),
    ("RX-DRP", "rx_dropped"),
    ("RX-OVR", "rx_fifo_errors"),
    ("TX-OK", "tx_packets"),
    ("TX-ERR", "tx_errors"),
    ("TX-DRP", "tx_dropped"),
];

#[derive(Default)]
struct Ifconfig {
    link: Option<String>,
    /// The heading of `netstat -i`.
    columns: Vec<String>,
}

impl Reader for Ifconfig {
    fn read(&mut self, line: &Line<'_>, found: &mut Found) -> Option<Claim> {
        let after = |word: &str| {
            line.text
                .split([' ', ':', '\t'])
                .filter(|each| !each.is_empty())
                .skip_while(|each| !each.eq_ignore_ascii_case(word))
                .nth(1)
                .and_then(value)
        };
        match *line.words {
            [name, flags, ..]
                if flags.starts_with("flags=")
                    || flags == "Link" && line.text.contains(" encap:") =>
            {
                self.link = Some(name.trim_end_matches(':').into())
            }
            ["Kernel", "Interface", "table"] => {}
            ["Iface", "MTU", ..] => {
                self.columns = line.words.iter().map(ToString::to_string).collect()
            }
            [direction @ ("RX" | "TX"), second, _, ..]
                if second.starts_with("packets") || second == "errors" =>
            {
                let interface =
                    self.link.as_deref().filter(|_| line.is_in_block()).unwrap_or(Link::UNNAMED);
                let shown = COUNTERS
                    .iter()
                    .filter(|(way, ..)| *way == direction)
                    .filter_map(|(_, word, counter)| Some((counter, after(word)?)));
                return shown
                    .map(|(counter, number)| found.keep_link_counter(interface, counter, number))
                    .last()?;
            }
            [name, ..] if line.is_in_block() && line.words.len() == self.columns.len() => {
                let cells = self.columns.iter().zip(line.words);
                let shown = cells.filter_map(|(column, cell)| {
                    Some((
                        NETSTAT_COLUMNS.iter().find(|(known, _)| known == column)?.1,
                        value(cell)?,
                    ))
                });
                return shown
                    .map(|(counter, number)| found.keep_link_counter(name, counter, number))
                    .last()?;
            }
            _ if line.is_in_block()
                && OTHER_LINES.iter().any(|start| line.text.starts_with(start)) => {}
            _ => return None,
        }
        if let Some((name, mtu)) =
            self.link.as_deref().zip(after("mtu")).filter(|_| line.words[0] != "Iface")
        {
            let interface = found.link(name)?;
            (interface.mtu, interface.carrier) =
                (mtu.try_into().unwrap_or(0), line.text.contains("RUNNING"));
        }
        Some(Claim::Understood)
    }
}
