//! `sar -n`, in any of its reports. It prints rates, and no totals.

use crate::parse::log::split_time;
use crate::parse::paste::prelude::*;

pub(crate) static TOOL: Tool =
    Tool { name: "sar", collect: "sar -n DEV,EDEV,TCP,ETCP,UDP", reader: || Box::<Sar>::default() };

/// The first column of each report about the network.
const REPORTS: [&str; 9] = [
    "IFACE",
    "active/s",
    "atmptf/s",
    "idgm/s",
    "totsck",
    "irec/s",
    "ihdrerr/s",
    "imsg/s",
    "ierr/s",
];
pub(crate) const MOST_RATES: usize = 50_000;

#[derive(Default)]
struct Sar {
    columns: Vec<String>,
}

impl Reader for Sar {
    fn read(&mut self, line: &Line<'_>, found: &mut Found) -> Option<Claim> {
        if line.words[0] == "Linux" && line.text.ends_with("CPU)") {
            return Some(Claim::Understood);
        }
        let average = line.text.strip_prefix("Average:");
        let cells: Vec<&str> =
            average.or_else(|| Some(split_time(line.text)?.1))?.split_whitespace().collect();
        if REPORTS.contains(cells.first()?) {
            self.columns = cells.iter().map(ToString::to_string).collect();
            return Some(Claim::Understood);
        } else if !line.is_in_block() || cells.len() != self.columns.len() {
            return None;
        }
        let named = usize::from(self.columns[0] == "IFACE");
        let interface = cells[..named].concat();
        let number = |cell: &&str| {
            cell.replace(',', ".").parse().ok().filter(|rate| (0.0..1e15).contains(rate))
        };
        let rates: Vec<f64> = cells[named..].iter().map(number).collect::<Option<_>>()?;
        let all = &mut found.snapshot.excerpts.rates;
        for (column, per_s) in self.columns[named..].iter().zip(rates) {
            let key = (interface.clone(), column.clone());
            // The average only repeats the rows, so it is used only if there are no rows.
            if all.len() < MOST_RATES && (average.is_none() || !all.contains_key(&key)) {
                let rate = all.entry(key).or_default();
                (rate.sum, rate.samples, rate.highest) =
                    (rate.sum + per_s, rate.samples.saturating_add(1), rate.highest.max(per_s));
            }
        }
        Some(Claim::Evidence)
    }
}
