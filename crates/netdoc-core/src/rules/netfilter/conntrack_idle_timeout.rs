use crate::detect::prelude::*;
use crate::evidence::conntrack::{ESTABLISHED_TIMEOUT, InTable, is_private, short_timeout};
use crate::evidence::events::{Direction, Drops};

pub(crate) static RULE: Rule = Rule {
    cause: "Connection tracking on this gateway forgets idle TCP connections so soon that their \
            next packets are dropped.",
    fires_when: "This host forwards and tracks connections, and \
                 nf_conntrack_tcp_timeout_established is two hours or less. That alone is info. It \
                 is a warning if kernel events show dropped data of connections that are no longer \
                 in the table.",
    remedy: "Raise the timeout, or have the clients send TCP keepalive probes more often than it.",
    detectors: &[&on(Live, on_host)],
    also_in: &[Command::Drops],
    caused_by: &[(RuleId::ConntrackInvalid, same_peer)],
    explains: &[Claim::AtSubjects(&[SymptomKind::Dropped])],
    ..Rule::DEFAULT
};

/// Far more than the two hours after which Linux sends the first keepalive probe.
const LONG_TIMEOUT_S: u64 = 86_400;
/// Any busy gateway gets one late packet now and then.
const FEWEST_PACKETS: u64 = 2;
const MOST_FLOWS: usize = 5;

struct Forgets {
    timeout: Duration,
    drops_their_data: bool,
}

impl Fault for Forgets {
    fn harm(&self) -> Harm {
        Harm::hurts_if(self.drops_their_data)
    }

    fn title(&self) -> String {
        format!(
            "connection tracking forgets connections that are idle for {}{}",
            show::duration(self.timeout),
            if self.drops_their_data { ", and their data is dropped" } else { "" }
        )
    }

    fn fixes(&self) -> Vec<Text> {
        let timeout_s = self.timeout.as_secs().max(1);
        lines![
            text!(
                "{} the timeout: {}. Dead connections then stay in the table for longer, so check \
                 that nf_conntrack_max has room. Connections that are already forgotten must \
                 reconnect",
                if self.drops_their_data { "Raise" } else { "If idle connections fail, raise" },
                sysctl::set(ESTABLISHED_TIMEOUT, LONG_TIMEOUT_S)
            ),
            text!(
                "Or have the clients send a TCP keepalive probe every {}s. On a client, {} shows \
                 which connections are at risk",
                (timeout_s / 3).max(1).to_string(),
                look!(OtherHost, "netdoc keepalive --idle-timeout {}s", timeout_s)
            )
        ]
    }
}

fn on_host(window: &Window) -> Known<Option<Finding>> {
    let Some(timeout) = short_timeout(&window.now)? else { return Ok(None) };
    let all = || window.events.iter().flat_map(|events| &events.drops);
    let mut forgotten: Vec<&Drops> = all().filter(|drops| is_forgotten(drops, all())).collect();
    let packets = forgotten.iter().fold(0, |sum, it| it.times.count.saturating_add(sum));
    let drops_their_data = packets >= FEWEST_PACKETS;
    forgotten.retain(|_| drops_their_data);
    let invalid = window.or_zero("ConntrackInvalid");
    // The table is also empty when it has just forgotten every connection.
    let entries = window.now.sysctl::<u64>("net.netfilter.nf_conntrack_count")?;
    if entries == 0 && invalid.total == 0 && !drops_their_data {
        return Ok(None);
    }
    let line = |drops: &&Drops| {
        let (source, destination) = drops.end_words()?;
        Some(format!(
            "{} with data from {source} to {destination} had no entry in the table, and could not pass",
            show::plural(drops.times.count, "packet")
        ))
    };
    let is_unseen =
        window.events.is_err() || all().any(|it| it.may_be_forgotten() && it.in_table.is_none());
    let limit = match (drops_their_data, is_unseen) {
        (true, _) => {
            "netdoc did not see these entries expire. A flush of the table, or a failover from \
             another gateway, has the same effect"
        }
        (false, true) => {
            "netdoc could not see whether this harms a connection. That needs kernel events and \
             the table, and so root"
        }
        (false, false) => {
            "netdoc saw no harm in this sample. A forgotten connection fails only when it is used again"
        }
    };
    let finding = Forgets { timeout, drops_their_data }
        .seen(window.ongoing())
        .evidence(format!(
            "nf_conntrack_tcp_timeout_established is {}; the default is 432000, which is 5 days",
            timeout.as_secs()
        ))
        .evidence_lines(forgotten.iter().filter_map(line).take(MOST_FLOWS))
        .evidence_if(invalid.is_rising(), invalid.describe("invalid packets"))
        .evidence(limit)
        .subjects(forgotten.iter().filter_map(|drops| subject(drops)));
    Ok(Some(Finding {
        affected: forgotten.iter().filter_map(|drops| drops.container.clone()).collect(),
        comes_in_bursts: drops_their_data,
        ..finding
    }))
}

/// Whether these are packets of a connection that once worked. Anyone can forge data without a
/// handshake, so the sender must be known here, or be on a private network.
fn is_forgotten<'a>(drops: &Drops, mut all: impl Iterator<Item = &'a Drops>) -> bool {
    let is_wanted = match drops.in_table {
        None | Some(InTable::ThisFlow) => false,
        Some(InTable::SameHosts) => true,
        Some(InTable::Nothing) => {
            let is_inside = drops.ends.is_some_and(|(source, _)| is_private(source.ip()));
            drops.direction == Direction::Forwarded && (is_inside || drops.container.is_some())
        }
    };
    // A rule that also drops their new connections blocks these hosts on purpose.
    is_wanted && !all.any(|other| other.phase == Phase::Handshake && other.ends == drops.ends)
}

/// The server is the peer. A client's port is 0.
fn subject(drops: &Drops) -> Option<Subject> {
    let (source, destination) = drops.ends?;
    let is_reply = destination.port() == 0 || drops.direction == Direction::Received;
    let (client, server) = if is_reply { (destination, source) } else { (source, destination) };
    Some(Subject { local: Some(client), ..Subject::peer(server) })
}
