//! `ip -s link` and `ip -s addr`. Each line of numbers follows a line that names its columns.

use crate::parse::paste::counter_table::{shortened_value, value};
use crate::parse::paste::prelude::*;

pub(crate) static TOOL: Tool =
    Tool { name: "ip -s link", collect: "ip -s -s link", reader: || Box::<IpLink>::default() };

const OTHER_LINES: [&str; 10] = [
    "link/",
    "altname ",
    "inet ",
    "inet6 ",
    "valid_lft ",
    "alias ",
    "vf ",
    "addrgenmode ",
    "bridge",
    "bond",
];
const KINDS: [&str; 7] = ["veth", "vxlan", "vlan", "tun", "macvlan", "ipip", "gre"];

#[derive(Default)]
struct IpLink {
    link: Option<String>,
    /// `rx` or `tx`, with the columns of the next line.
    columns: Option<(String, Vec<String>)>,
}

fn counter_name(direction: &str, column: &str) -> Option<String> {
    Some(match column {
        "packets" | "errors" | "dropped" => format!("{direction}_{column}"),
        "overrun" => "rx_over_errors".into(),
        "missed" | "length" | "crc" | "frame" | "carrier" => format!("{direction}_{column}_errors"),
        "fifo" if direction == "rx" => "rx_fifo_errors".into(),
        _ => return None,
    })
}

impl Reader for IpLink {
    fn read(&mut self, line: &Line<'_>, found: &mut Found) -> Option<Claim> {
        if let [index, name, flags, "mtu", mtu, ..] = line.words {
            index.strip_suffix(':')?.parse::<u32>().ok().filter(|_| flags.starts_with('<'))?;
            let name = name.strip_suffix(':')?.split('@').next()?;
            let interface = found.link(name)?;
            (interface.mtu, interface.carrier) = (mtu.parse().ok()?, !flags.contains("NO-CARRIER"));
            interface.kind = name.starts_with("veth").then(|| "veth".into());
            *self = Self { link: Some(name.into()), columns: None };
            return Some(Claim::Understood);
        }
        let name = self.link.as_deref().filter(|_| line.is_in_block())?;
        match *line.words {
            [direction @ ("RX" | "TX"), "errors:", ref columns @ ..]
            | [direction @ ("RX:" | "TX:"), ref columns @ ..] => {
                self.columns = Some((
                    direction[..2].to_lowercase(),
                    columns.iter().map(ToString::to_string).collect(),
                ));
            }
            [kind, ..] if KINDS.contains(&kind) && line.is_under_heading() => {
                found.link(name)?.kind = Some(kind.into())
            }
            _ if OTHER_LINES.iter().any(|start| line.text.starts_with(start)) => {}
            _ => {
                let numbers: Vec<u64> = line
                    .words
                    .iter()
                    .map(|word| value(word).or_else(|| shortened_value(word)))
                    .collect::<Option<_>>()?;
                let (direction, columns) =
                    self.columns.take().filter(|(_, columns)| columns.len() == numbers.len())?;
                for (column, number) in columns.iter().zip(numbers) {
                    if column == "transns" {
                        found.snapshot.excerpts.carrier_changes.insert(name.into(), number);
                    } else if let Some(counter) = counter_name(&direction, column) {
                        found.keep_link_counter(name, &counter, number);
                    }
                }
                return Some(Claim::Evidence);
            }
        }
        Some(Claim::Understood)
    }
}
