//! The counter files under /proc/net.

use super::{lines, malformed};
use crate::evidence::counters::Counters;
use crate::{Known, Missing};

/// Settings and levels that stand among the counters.
const GAUGES: [&str; 8] = [
    "IpForwarding",
    "IpDefaultTTL",
    "TcpRtoAlgorithm",
    "TcpRtoMin",
    "TcpRtoMax",
    "TcpMaxConn",
    "TcpCurrEstab",
    "MPTcpExtMPCurrEstab",
];

pub(crate) fn is_gauge(name: &str) -> bool {
    GAUGES.contains(&name)
}

/// `snmp` and `netstat`: a line of names, then a line of values, for each section.
pub fn snmp(text: &str) -> Known<Counters> {
    let mut counters = Counters::new();
    let mut lines = lines(text);
    while let Some((number, header)) = lines.next() {
        let Some((section, names)) = header.split_once(':') else {
            return malformed(number, "does not start with a section such as 'Tcp:'");
        };
        let Some((number, row)) = lines.next() else {
            return malformed(number, "has no line of values after it");
        };
        let Some(values) = row.strip_prefix(section).and_then(|row| row.strip_prefix(':')) else {
            return malformed(number, format!("should hold the values of '{section}:'"));
        };
        if names.split_whitespace().count() != values.split_whitespace().count() {
            return malformed(number, "does not have one value for each name");
        }
        for (name, value) in names.split_whitespace().zip(values.split_whitespace()) {
            let name = format!("{section}{name}");
            if !is_gauge(&name) {
                counters.insert(name, decimal(number, value)?);
            }
        }
    }
    non_empty(counters)
}

/// `snmp6`: a name and a value on each line.
pub fn snmp6(text: &str) -> Known<Counters> {
    let counters = lines(text).map(|(number, line)| match line.split_once(char::is_whitespace) {
        Some((name, value)) if name.chars().all(|c| c.is_ascii_alphanumeric()) => {
            Ok((name.to_owned(), decimal(number, value.trim())?))
        }
        _ => malformed(number, "is not a name and a value"),
    });
    non_empty(counters.collect::<Known<_>>()?)
}

/// `softnet_stat`: hexadecimal, a row for each CPU, no header.
pub fn softnet_stat(text: &str) -> Known<Counters> {
    sum_columns(
        &["SoftnetProcessed", "SoftnetDropped", "SoftnetTimeSqueeze"].map(String::from),
        lines(text),
    )
}

/// `stat/nf_conntrack`: hexadecimal, a row for each CPU under a header.
pub fn conntrack_stat(text: &str) -> Known<Counters> {
    let mut lines = lines(text);
    let header = match lines.next() {
        Some((_, header)) if header.starts_with("entries") => header,
        Some((number, _)) => {
            return malformed(number, "is not the header, which starts with 'entries'");
        }
        None => "",
    };
    let names: Vec<String> =
        header.split_whitespace().map(|name| format!("Conntrack{}", camel_case(name))).collect();
    let mut counters = sum_columns(&names, lines)?;
    // A level, repeated on every row.
    counters.remove("ConntrackEntries");
    Ok(counters)
}

fn sum_columns<'a>(
    names: &[String],
    rows: impl Iterator<Item = (usize, &'a str)>,
) -> Known<Counters> {
    let mut counters = Counters::new();
    for (number, row) in rows {
        let mut values = row.split_whitespace();
        for name in names {
            let Some(value) = values.next().and_then(|value| u32::from_str_radix(value, 16).ok())
            else {
                return malformed(number, format!("has no hexadecimal value for {name}"));
            };
            *counters.entry(name.clone()).or_default() += u64::from(value);
        }
    }
    non_empty(counters)
}

fn decimal(line_number: usize, value: &str) -> Known<u64> {
    value.parse().or_else(|_| malformed(line_number, format!("has '{value}' instead of a number")))
}

fn non_empty(counters: Counters) -> Known<Counters> {
    if counters.is_empty() { Err(Missing::new("it holds no counters")) } else { Ok(counters) }
}

fn camel_case(name: &str) -> String {
    name.split('_')
        .flat_map(|word| {
            word.chars().take(1).map(|c| c.to_ascii_uppercase()).chain(word.chars().skip(1))
        })
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sections_keep_equal_names_apart_and_gauges_are_left_out() {
        let text = "Tcp: MaxConn InSegs\nTcp: -1 7\nTcpExt: RcvPruned\nTcpExt: 2\nMPTcpExt: \
                    RcvPruned\nMPTcpExt: 3\n";
        let expected = [("MPTcpExtRcvPruned", 3), ("TcpExtRcvPruned", 2), ("TcpInSegs", 7)];
        assert_eq!(
            snmp(text).unwrap(),
            expected.map(|(name, value)| (name.to_owned(), value)).into()
        );
    }

    #[test]
    fn a_file_saved_on_windows_reads_the_same() {
        assert_eq!(snmp("\u{feff}Udp: NoPorts\r\n\r\nUdp: 4 \r\n"), snmp("Udp: NoPorts\nUdp: 4"));
    }

    #[test]
    fn damage_is_named_by_line() {
        let error = snmp("Udp: NoPorts InErrors\nUdp: 4\n").unwrap_err();
        assert_eq!(error.to_string(), "line 2 does not have one value for each name");
        assert!(snmp("").is_err());
        assert!(snmp6("Ip6InReceives many").is_err());
    }

    #[test]
    fn rows_of_cpus_are_summed_as_hexadecimal() {
        let softnet =
            softnet_stat("000000ff 00000010 00000001 0\nffffffff 00000001 00000000 0").unwrap();
        assert_eq!((softnet["SoftnetProcessed"], softnet["SoftnetDropped"]), (0x1_0000_00fe, 17));
        let conntrack = conntrack_stat("entries insert_failed drop\n0a 01 10\n0a 02 00\n").unwrap();
        assert_eq!((conntrack["ConntrackInsertFailed"], conntrack["ConntrackDrop"]), (3, 16));
        assert!(!conntrack.contains_key("ConntrackEntries"));
    }
}
