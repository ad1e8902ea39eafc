//! tracepath, from iputils. It stops at a hop's first answer, so it shows no partial loss.

use crate::evidence::path::{Hop, Protocol, Tally};
use crate::parse::paste::path_table::{OpenPath, milliseconds, node, rejection};
use crate::parse::paste::prelude::*;

pub(crate) static TOOL: Tool = Tool {
    name: "tracepath",
    collect: "tracepath -b HOST",
    reader: || Box::<Tracepath>::default(),
};

const TRIES: u64 = 3;

#[derive(Default)]
struct Tracepath {
    path: OpenPath,
}

impl Reader for Tracepath {
    fn read(&mut self, line: &Line<'_>, found: &mut Found) -> Option<Claim> {
        let (number, rest) = match line.words {
            ["1?:", "[LOCALHOST]", ..] | ["Resume:", "pmtu", ..] => {
                self.path.close();
                return Some(Claim::Understood);
            }
            ["Too", "many", "hops:", ..] => return Some(Claim::Understood),
            words => words.split_first()?,
        };
        let ttl: u8 =
            number.strip_suffix(':')?.trim_end_matches('?').parse().ok().filter(|ttl| *ttl > 0)?;
        let mut hop = Hop { ttl, probes: Tally { sent: TRIES, lost: TRIES }, ..Hop::default() };
        let mut marks: &[&str] = &[];
        if rest != ["no", "reply"] {
            let (node, after) = node(rest)?;
            let time = milliseconds(after.first()?.strip_suffix("ms")?)?;
            (hop.nodes, hop.probes, hop.rtt) =
                (vec![node], Tally { sent: 1, lost: 0 }, vec![time].into());
            marks = &after[1..];
        }
        // The router before says that the packet is too large, and the hop is tried again.
        if marks.contains(&"pmtu") {
            return Some(Claim::Understood);
        }
        let rejection = marks.iter().find_map(|mark| rejection(mark, hop.nodes.first()?));
        // The first hop is printed twice.
        self.path.current(found).and_then(|path| path.hops.pop_if(|last| last.ttl == ttl));
        let path = self.path.add_hop(found, TOOL.name, hop)?;
        (path.protocol, path.is_answered_by_errors) = (Some(Protocol::Udp), true);
        (path.is_reached, path.rejection) = (Some(marks.contains(&"reached")), rejection);
        Some(Claim::Evidence)
    }

    fn begin(&mut self, command: &str, _: &mut Found) -> bool {
        self.path.begin(command, "tracepath", &[]);
        false
    }
}
