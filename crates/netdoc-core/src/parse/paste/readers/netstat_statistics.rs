//! `netstat -s` gives some counters as sentences, and the others as `Name: 5` under a heading.

use crate::evidence::catalogue;
use crate::evidence::counters::SECTIONS;
use crate::parse::paste::counter_table::{Source, is_name, value};
use crate::parse::paste::netstat_sentences::SENTENCES;
use crate::parse::paste::prelude::*;

pub(crate) static TOOL: Tool = Tool {
    name: "netstat -s",
    collect: "netstat -s",
    reader: || Box::<NetstatStatistics>::default(),
};

#[derive(Default)]
struct NetstatStatistics {
    section: Option<&'static str>,
    /// `In` or `Out`, under the heading of an ICMP histogram.
    histogram: Option<&'static str>,
}

impl Reader for NetstatStatistics {
    fn read(&mut self, line: &Line<'_>, found: &mut Found) -> Option<Claim> {
        if let Some(section) =
            SECTIONS.into_iter().find(|section| line.text.strip_suffix(':') == Some(section))
        {
            found.counters.begin_netstat_section(section);
            (self.section, self.histogram) = (Some(section), None);
            return Some(Claim::Understood);
        } else if line.text.ends_with("put histogram:") {
            self.histogram = Some(if line.text.contains("input") { "In" } else { "Out" });
            return Some(Claim::Understood);
        } else if line.text.starts_with("Forwarding is ") {
            return Some(Claim::Understood);
        }
        let words: Vec<&str> =
            line.text.trim_end_matches('.').split_whitespace().take(20).collect();
        let (place, number) =
            words.iter().enumerate().find_map(|(place, word)| Some((place, value(word)?)))?;
        let label = words[0]
            .strip_suffix(':')
            .filter(|name| words.len() == 2 && is_name(name) && *name != "TCP");
        let is_unused = self.section == Some("Sctp")
            || self.section == Some("Icmp6") && self.histogram.is_some();
        let name = match label {
            Some(name) => self.full_name(name, line.is_under_heading())?,
            None if is_unused && line.is_under_heading() => return Some(Claim::Understood),
            None => {
                let sentence = [&words[..place], &["#"], &words[place + 1..]].concat().join(" ");
                self.name_of(&sentence.to_lowercase())?
            }
        };
        found.keep_counter(Source::Worded, name, number);
        Some(Claim::Evidence)
    }

    fn begin(&mut self, _: &str, _: &mut Found) -> bool {
        *self = Self::default();
        false
    }
}

impl NetstatStatistics {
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

    /// In output filtered by grep, the heading is missing or belongs to an earlier section.
    fn full_name(&self, name: &str, is_under_heading: bool) -> Option<String> {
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
            (Some(section), _) if is_under_heading => Some(format!("{section}{name}")),
            (Some(section), _) if known.contains(&format!("{section}{name}")) => {
                Some(format!("{section}{name}"))
            }
            (_, [only]) => Some(only.clone()),
            _ => None,
        }
    }
}
