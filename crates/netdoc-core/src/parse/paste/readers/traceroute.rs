//! traceroute, from Linux or busybox.

use std::time::Duration;

use crate::analysis::path::rate_limit::{Outcome, within_usual_limit};
use crate::evidence::path::{Hop, Node, Protocol, Rejection};
use crate::parse::paste::path_table::{OpenPath, milliseconds, node, rejection};
use crate::parse::paste::prelude::*;

pub(crate) static TOOL: Tool = Tool {
    name: "traceroute",
    collect: "traceroute HOST",
    reader: || Box::<Traceroute>::default(),
};

const PROTOCOLS: [(char, &str, Protocol); 2] =
    [('I', "--icmp", Protocol::Icmp), ('T', "--tcp", Protocol::Tcp)];

#[derive(Default)]
struct Traceroute {
    path: OpenPath,
    /// The round-trip time of each probe of the last hop.
    times: Vec<Option<Duration>>,
}

#[derive(Default)]
struct Row {
    nodes: Vec<Node>,
    times: Vec<Option<Duration>>,
    rejection: Option<Rejection>,
}

impl Reader for Traceroute {
    fn read(&mut self, line: &Line<'_>, found: &mut Found) -> Option<Claim> {
        if let ["traceroute" | "traceroute6" | "Traceroute", "to", rest @ ..] = line.words
            && line.text.contains(" hops max")
        {
            self.path.close();
            self.path.next.target = node(rest).map(|(target, _)| target);
            return Some(Claim::Understood);
        }
        let ttl = line.words[0].parse().ok().filter(|ttl: &u8| *ttl > 0);
        let row = row(&line.words[usize::from(ttl.is_some())..])?;
        let path = match ttl {
            Some(ttl) if line.is_in_block() || row.times.len() > 1 && !row.nodes.is_empty() => {
                self.times.clear();
                self.path.add_hop(found, TOOL.name, Hop { ttl, ..Hop::default() })?
            }
            // A second router of a hop, or the rest of a wrapped line.
            None if line.is_in_block() && self.times.len() < 100 => self.path.current(found)?,
            _ => return None,
        };
        let protocol = *path.protocol.get_or_insert(Protocol::Udp);
        let hop = path.hops.last_mut()?;
        row.nodes.into_iter().for_each(|node| hop.add_node(node));
        self.times.extend(row.times);
        // traceroute sends all the probes of a hop at once.
        let outcomes: Vec<Outcome> =
            self.times.iter().map(|time| (Duration::ZERO, time.is_some())).collect();
        let within =
            outcomes.iter().zip(within_usual_limit(&outcomes)).filter(|(_, is_within)| *is_within);
        hop.probes = outcomes.iter().map(|(_, is_answered)| *is_answered).collect();
        hop.within_limit = Some(within.map(|((_, is_answered), _)| *is_answered).collect());
        hop.rtt = self.times.iter().flatten().copied().collect::<Vec<_>>().into();
        path.rejection = row.rejection.or(path.rejection.take());
        path.note_arrival();
        path.is_answered_by_errors = protocol == Protocol::Udp;
        if let Some(last) = path
            .hops
            .last_mut()
            .filter(|_| path.is_reached == Some(true) && protocol != Protocol::Udp)
        {
            last.within_limit = None;
        }
        Some(Claim::Evidence)
    }

    fn begin(&mut self, command: &str, _: &mut Found) -> bool {
        self.path.begin(command, "traceroute", &PROTOCOLS);
        false
    }
}

/// None unless every word is a router, a time, a star or a mark.
fn row<'a>(mut words: &'a [&'a str]) -> Option<Row> {
    let mut row = Row::default();
    loop {
        words = match words {
            [] => return Some(row).filter(|row| !row.times.is_empty()),
            ["*" | "\\*", rest @ ..] => {
                row.times.push(None);
                rest
            }
            [time, "ms", rest @ ..] => {
                row.times.push(Some(milliseconds(time)?));
                rest
            }
            // Flags, MPLS labels and the number of hops back, after a time or a router.
            [mark, rest @ ..] if mark.starts_with(['!', '<', '\'']) || mark.starts_with("F=") => {
                row.rejection =
                    row.nodes.last().and_then(|by| rejection(mark, by)).or(row.rejection);
                rest
            }
            _ => {
                let (node, rest) = node(words)?;
                let is_timed = matches!(rest, [_, "ms", ..]) || rest.first()?.starts_with('<');
                row.nodes.push(is_timed.then_some(node)?);
                rest
            }
        };
    }
}
