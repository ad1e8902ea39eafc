//! Puts a service's incidents into words.

use std::time::Duration;

use super::incident::{Incidents, Kind};
use super::segment::{Party, Side};
use super::tally::Tally;
use crate::finding::{Finding, Severity, Subject};
use crate::util::units::show;

/// A window that is shut for less than a timeout in all is a burst that was soon read.
const SHUT_WINDOW: Duration = Duration::from_millis(200);
/// A share, and a count, below which resends are what any path has.
const LOSS: (f64, u64) = (0.01, 5);
const IN_WIRESHARK: &str = "see it in Wireshark with the filter";

struct Words {
    id: &'static str,
    is_warning: bool,
    title: String,
    fix: String,
}

#[expect(clippy::unnecessary_wraps, reason = "each kind may have nothing to say")]
fn words(id: &'static str, is_warning: bool, title: String, fix: &str) -> Option<Words> {
    Some(Words { id, is_warning, title, fix: fix.into() })
}

impl Tally {
    pub(super) fn findings(&self, active: Option<bool>) -> impl Iterator<Item = Finding> {
        self.incidents.iter().filter_map(move |(&kind, incidents)| {
            let Words { id, is_warning, title, fix } = self.words(kind, incidents)?;
            let severity = if is_warning { Severity::Warning } else { Severity::Info };
            let mut finding = Finding { id, ..Finding::new(severity, active, title).fix(fix) };
            for (client, incident) in &incidents.examples {
                let numbers: Vec<String> = incident.packets.iter().map(u64::to_string).collect();
                let noun = if numbers.len() == 1 { "packet" } else { "packets" };
                let lasted = (!incident.lasted.is_zero() && kind != Kind::Loss)
                    .then(|| format!(", {}", show::duration(incident.lasted)));
                let detail = incident.detail.as_ref().map(|detail| format!(": {detail}"));
                finding = finding
                    .evidence(format!(
                        "{client}, {noun} {}{}{}",
                        show::list(&numbers),
                        lasted.unwrap_or_default(),
                        detail.unwrap_or_default()
                    ))
                    .subject(Subject {
                        local: Some(self.server),
                        peer: Some(*client),
                        ..Subject::default()
                    });
                finding.packets.extend(&incident.packets);
            }
            let (client, _) = incidents.examples.first()?;
            Some(finding.fix(format!(
                "{IN_WIRESHARK} `tcp.port == {} && tcp.port == {}`",
                client.port(),
                self.server.port()
            )))
        })
    }

    fn who(&self, side: Side) -> String {
        match side {
            Side::Client => format!("a client of {}", self.server),
            Side::Server => self.server.to_string(),
        }
    }

    fn words(&self, kind: Kind, incidents: &Incidents) -> Option<Words> {
        let count = incidents.count;
        let (server, connections) = (self.server, show::plural(count, "connection"));

        let queue_or_loss = "run `netdoc doctor` on the server, which shows a full accept queue. \
                             If it has none, the path loses packets";
        match kind {
            Kind::NeverAnswered => words(
                "connect-timeouts",
                true,
                format!("{connections} to {server} got no answer to several SYNs"),
                "capture at the server. If the SYNs arrive, `netdoc drops --trace` there tells a \
                 firewall from a full queue",
            ),
            Kind::SynResent => words(
                "handshake-retries",
                true,
                format!("{connections} to {server} had to resend the SYN"),
                queue_or_loss,
            ),
            Kind::SynAckResent => words(
                "handshake-retries",
                true,
                format!("{server} had to resend its SYN-ACK on {connections}"),
                queue_or_loss,
            ),
            Kind::Refused => words(
                "connection-refused",
                true,
                format!("{server} refused {connections}"),
                "check that the service runs and listens on that address, with `netdoc conns \
                 --state listen -p` there",
            ),
            Kind::Reset(side) => words(
                "connection-reset",
                true,
                format!("{} reset {connections} with work still waiting", self.who(side)),
                &format!(
                    "unless the {} abandons transfers on purpose, look in its log for a crash or \
                     a timeout",
                    side.name()
                ),
            ),
            Kind::IdleReset(side) => words(
                "connection-reset",
                false,
                format!("{} reset {connections} with nothing waiting", self.who(side)),
                "this is harmless if the program closes that way, as health checks do. After a \
                 long quiet, it is an idle timeout",
            ),
            Kind::Unanswered(closed_by) => {
                let how = match closed_by {
                    Some(Side::Client) => "until the client gave up",
                    Some(Side::Server) => "and closed the connection",
                    None => "up to the end of the capture",
                };
                words(
                    "request-unanswered",
                    closed_by.is_some(),
                    format!("{server} left {} unanswered {how}", show::plural(count, "request")),
                    "unless it is a long poll, look in the server for a crash, a lock or a slow \
                     query at that time",
                )
            }
            Kind::Fall(party) => words(
                "throughput-fall",
                party.is_some(),
                format!("throughput fell and stayed down on {connections} to {server}"),
                fix_for_fall(party),
            ),
            Kind::Loss => self.loss(),
            _ => self.stall(kind, incidents),
        }
    }

    fn stall(&self, kind: Kind, &Incidents { count, lasted, .. }: &Incidents) -> Option<Words> {
        let cost =
            format!("{}, for {} in all", show::plural(count, "time"), show::duration(lasted));
        match kind {
            Kind::ZeroWindow(side) => words(
                "zero-window",
                lasted >= SHUT_WINDOW,
                format!("{} shut its window {cost}", self.who(side)),
                &format!(
                    "the {} does not read fast enough: `netdoc doctor` there names the process",
                    side.name()
                ),
            ),
            Kind::IgnoredDuplicateAcks(side) => words(
                "duplicate-acks-ignored",
                true,
                format!("{} left duplicate acks unanswered {cost}", self.who(side)),
                &format!(
                    "capture at the {}, to see whether the acks arrive and the resend leaves. \
                     `netdoc drops` there shows a kernel that cannot resend",
                    side.name()
                ),
            ),
            Kind::NotAcking(side) => words(
                "peer-not-acking",
                true,
                format!("{} stopped acknowledging data {cost}", self.who(side)),
                "capture at the other end, to see whether the segment arrives. If only large ones \
                 fail, run `netdoc mtu`",
            ),
            Kind::FinResent(side) => words(
                "fin-resent",
                true,
                format!("{} resent a FIN that its own ack had overtaken {cost}", self.who(side)),
                "find what reorders packets of one connection on the path: a bond, several queues \
                 or several routes",
            ),
            Kind::Nagle(side) => words(
                "nagle-delay",
                count > 1,
                format!("{} waited for a delayed ack {cost}", self.who(side)),
                &format!(
                    "set TCP_NODELAY in the {}, or have it write each message with one call",
                    side.name()
                ),
            ),
            Kind::NeverArrived(side) => words(
                "data-never-arrived",
                true,
                format!(
                    "later data from {} arrived, but not what came before it, {cost}",
                    self.who(side)
                ),
                "something on the path drops the same segments each time. If they are the \
                 full-size ones, `netdoc mtu` finds the black hole",
            ),
            _ => None,
        }
    }

    fn loss(&self) -> Option<Words> {
        let has = |wanted: fn(&Kind) -> bool| self.incidents.keys().any(wanted);
        // A full accept queue ignores a connection's first data too, and that is no loss on the path.
        let turned_away = if has(|kind| matches!(kind, Kind::SynResent | Kind::SynAckResent)) {
            self.first_data_resends
        } else {
            0
        };
        let lost = self.data_resends.saturating_sub(self.needless_resends + turned_away);
        let share = lost as f64 / self.data_segments as f64;
        let is_explained = has(|kind| {
            matches!(
                kind,
                Kind::NotAcking(_) | Kind::Fall(Some(Party::Network)) | Kind::FinResent(_)
            )
        });
        if share < LOSS.0 || lost < LOSS.1 || is_explained {
            return None;
        }
        let (lost, all) = (show::count(lost), show::count(self.data_segments));
        words(
            "tcp-retransmits",
            true,
            format!(
                "{} of the segments to and from {} had to be resent: {lost} of {all}",
                show::share(share),
                self.server
            ),
            "find where they are lost: `netdoc drops` at both ends, then `netdoc ping` to each \
             hop between",
        )
    }
}

fn fix_for_fall(party: Option<Party>) -> &'static str {
    match party {
        Some(Party::Network) => {
            "look for a rate limit whose burst allowance ran out, such as a cloud provider's: \
             `netdoc drops` shows those that the host can see"
        }
        Some(_) => "the receiver began to read more slowly: find what changed in that program",
        None => {
            "the sender had less to send from then on: if that was not meant, find what changed in \
             that program"
        }
    }
}
