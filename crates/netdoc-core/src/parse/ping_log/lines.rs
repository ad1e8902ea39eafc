//! Parses one line of a ping log from iputils, `BusyBox` or netdoc (as a table or as JSON).

use std::net::IpAddr;

use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::recorded;
use super::values::{cause_named, leading_time, milliseconds};
use crate::analysis::ping::{Change, Summary};
use crate::evidence::failure::{Cause, Failure};
use crate::evidence::ping::Outcome;
use crate::store::ping_log::Record;

pub(super) enum Line {
    /// A run begins. `BusyBox` numbers its probes from 0.
    Start {
        target: String,
        address: String,
        first_seq: u64,
    },
    /// The heading of a closing line.
    Statistics {
        target: String,
    },
    /// A result from another ping. The time is when the line was printed, and a lost probe has no
    /// line.
    Heard {
        /// The sender. Only a reply has one.
        from: Option<String>,
        seq: u64,
        at: Option<Timestamp>,
        outcome: Outcome,
    },
    /// A probe that this host did not send. Its line has no number.
    Unsent(Failure),
    Closing {
        sent: u64,
        received: u64,
    },
    /// netdoc's own record, with the time of sending.
    Probe {
        target: String,
        seq: u64,
        sent_at: Timestamp,
        outcome: Outcome,
        waited_for_link: bool,
    },
    /// An outage, glitch or shift that netdoc had written to the log.
    Change {
        target: String,
        change: Change,
    },
    End {
        target: String,
        address: Option<IpAddr>,
        summary: Option<Box<Summary>>,
    },
    /// Understood, but of no use.
    Other,
}

/// Whether the line may be all that is left of several. A crash leaves NULs in place of the data
/// that was not written, and a lost piece of a file joins two lines.
pub(super) fn may_hide_several(line: &str) -> bool {
    let is_repeated = |mark: &str| line.matches(mark).nth(1).is_some();
    line.contains('\0') || ["seq=", " bytes from ", "time=", "  seq "].into_iter().any(is_repeated)
}

pub(super) fn read(line: &str, zone: &TimeZone) -> Option<Line> {
    if may_hide_several(line) || line.contains(char::REPLACEMENT_CHARACTER) {
        return None;
    } else if line.starts_with('{') {
        return json(Record::open(line)?);
    }
    let (at, rest) = leading_time(line, zone);
    let summary = || {
        let (target, address, summary) = recorded::summary_in_table(line)?;
        Some(Line::End { target, address, summary: Some(summary.into()) })
    };
    at.and_then(|sent_at| table(sent_at, rest, zone))
        .or_else(summary)
        .or_else(|| other_ping(at, rest))
}

fn json(record: Record) -> Option<Line> {
    if let Some(change) = recorded::change_in_json(&record) {
        return Some(Line::Change { target: record.target, change });
    } else if record.kind == "summary" {
        let summary = recorded::summary_in_json(&record).map(Box::new);
        return Some(Line::End { target: record.target, address: record.totals.address, summary });
    }
    let (target, rtt) = (record.target, record.rtt_ms.and_then(milliseconds));
    let outcome = match (record.kind.as_str(), record.status.as_deref()) {
        ("probe", Some("reply")) => Outcome::Reply { rtt: rtt?, ttl: record.ttl },
        ("probe", Some("timeout")) => Outcome::Timeout,
        ("probe", _) if record.reason.as_deref() == Some(Outcome::UNREAD_REASON) => Outcome::Unread,
        ("probe", Some("error")) => Outcome::Failed(Failure {
            cause: cause_named(&record.error.unwrap_or_default()),
            mtu_bytes: record.reason.as_deref().and_then(mtu_in),
            reason: record.reason.unwrap_or_default().into(),
            reported_by: record.reported_by,
            is_local: false,
        }),
        ("late", _) => Outcome::Late { rtt: rtt? },
        ("duplicate", _) => Outcome::Duplicate { rtt: rtt? },
        ("probe" | "outage" | "glitch" | "shift", _) => return None,
        // A later release may add types. But this line is about a probe, whose result would be lost.
        _ if record.seq.is_some() => return None,
        _ => return Some(Line::Other),
    };
    let (seq, sent_at) = (record.seq?, record.sent_at?.parse().ok()?);
    let waited_for_link = record.waited_for_link == Some(true);
    Some(Line::Probe { target, seq, sent_at, outcome, waited_for_link })
}

fn table(sent_at: Timestamp, rest: &str, zone: &TimeZone) -> Option<Line> {
    let (target, rest) = rest.split_once("  ")?;
    let Some(rest) = rest.trim_start().strip_prefix("seq ") else {
        let change = recorded::change_in_table(sent_at, rest.trim_start(), zone);
        let is_notice = ["down ", "up "].iter().any(|label| rest.trim_start().starts_with(label));
        let change = change.map(|change| Line::Change { target: target.into(), change });
        return change.or(is_notice.then_some(Line::Other));
    };
    let (seq, text) = rest.split_once(' ').map(|(seq, text)| (seq, text.trim_start()))?;
    let (text, waited_for_link) =
        text.strip_suffix(Outcome::WAITED_FOR_LINK).map_or((text, false), |text| (text, true));
    let outcome = match text
        .split_once(" ms")
        .and_then(|(rtt, kind)| Some((milliseconds(rtt.parse().ok()?)?, kind)))
    {
        Some((rtt, "")) => Outcome::Reply { rtt, ttl: None },
        Some((rtt, ", late")) => Outcome::Late { rtt },
        Some((rtt, ", duplicate")) => Outcome::Duplicate { rtt },
        Some(_) => return None,
        None if text.starts_with("timeout") => Outcome::Timeout,
        None if text == Outcome::UNREAD_REASON => Outcome::Unread,
        None => {
            // What is left of a round-trip time is no reason for a loss.
            let is_words = text.starts_with(char::is_alphabetic) && !text.ends_with(" ms");
            let failure = Some(failure(text, None));
            Outcome::Failed(failure.filter(|failure| is_words || failure.cause != Cause::Other)?)
        }
    };
    Some(Line::Probe {
        target: target.into(),
        seq: seq.parse().ok()?,
        sent_at,
        outcome,
        waited_for_link,
    })
}

/// A probe's line has no field for the MTU, so it is taken from the words of netdoc or another ping.
fn mtu_in(reason: &str) -> Option<u32> {
    let reason = reason.to_lowercase();
    let mut numbers = reason.split_once("mtu")?.1.split(|c: char| !c.is_ascii_digit());
    numbers.find_map(|digits| digits.parse().ok())
}

/// Finds the cause by key words, for a line that has no field for it. These must match the text of
/// other pings, and the tables of this and all earlier releases of netdoc.
fn failure(text: &str, reporter: Option<&str>) -> Failure {
    let causes = [
        // First, because the name of a rule may contain any of the other words.
        ("firewall", Cause::LocalFirewall),
        ("prohibit", Cause::Prohibited),
        ("filter", Cause::Prohibited),
        ("port unreach", Cause::Refused),
        ("refused with", Cause::Refused),
        ("protocol unreach", Cause::Refused),
        ("this host has no ", Cause::NoRoute),
        ("a route on this host", Cause::NoRoute),
        ("blackhole route", Cause::NoRoute),
        ("unreachable", Cause::Unreachable),
        ("no route", Cause::Unreachable),
        ("does not answer", Cause::Unreachable),
        ("time to live", Cause::TtlExceeded),
        ("hop limit", Cause::TtlExceeded),
        ("ttl", Cause::TtlExceeded),
        ("frag needed", Cause::TooBig),
        ("too big", Cause::TooBig),
        ("larger than", Cause::TooBig),
        ("carrier", Cause::LinkDown),
        ("is down", Cause::LinkDown),
    ];
    let text = text.to_lowercase();
    let cause = causes
        .into_iter()
        .find(|(words, _)| text.contains(words))
        .map_or(Cause::Other, |(_, cause)| cause);
    Failure {
        cause,
        mtu_bytes: mtu_in(&text),
        reason: text.into(),
        reported_by: reporter.and_then(|address| address.parse().ok()),
        is_local: false,
    }
}

/// `ping: sendmsg: Operation not permitted`, and the like.
fn local_error(line: &str) -> Option<Failure> {
    const ERRORS: [(&str, Failure); 7] = [
        ("not permitted", Failure::FIREWALL),
        ("message too l", Failure::TOO_BIG),
        ("no buffer space", Failure::QUEUE_FULL),
        ("network is unreachable", Failure::NO_ROUTE),
        ("network unreachable", Failure::NO_ROUTE),
        ("network is down", Failure::LINK_DOWN),
        ("invalid argument", Failure::NOT_ROUTED),
    ];
    let line = line.strip_prefix("ping: ").unwrap_or(line).to_lowercase();
    let (_, words) = line
        .split_once(": ")
        .filter(|(call, _)| ["sendmsg", "sendto", "local error", "connect"].contains(call))?;
    let known = ERRORS.into_iter().find(|(phrase, _)| words.contains(phrase));
    let failure = known
        .map_or_else(|| Failure::local(Cause::Other, words.to_owned()), |(_, failure)| failure);
    let mtu = words.split_once("mtu").map(|(_, mtu)| mtu.trim_matches(['=', ':', ' ']));
    Some(mtu.map_or(failure, |mtu| {
        let reason = format!("the probe is larger than this host's MTU of {mtu}");
        Failure { mtu_bytes: mtu_in(&reason), ..Failure::local(Cause::TooBig, reason) }
    }))
}

fn other_ping(at: Option<Timestamp>, line: &str) -> Option<Line> {
    if let Some(rest) = line.strip_prefix("PING ") {
        // `db (10.0.0.1)`, or in IPv6 also `db(db.example (fd00::1))`.
        let target = rest.split([' ', '(']).next()?.into();
        let address = rest.split(')').next()?.rsplit('(').next()?.into();
        return Some(Line::Start { target, address, first_seq: (!rest.contains("): ")).into() });
    }
    if let Some((target, _)) =
        line.split_once("--- ").and_then(|(_, rest)| rest.split_once(" ping statistics"))
    {
        return Some(Line::Statistics { target: target.into() });
    }
    if let Some((sent, rest)) = line.split_once(" packets transmitted") {
        // Without the word after it, the number may have been cut short.
        let (count, _) = rest.split_once("received")?;
        let received = count.split([',', ' ']).find_map(|word| word.parse().ok())?;
        return Some(Line::Closing { sent: sent.parse().ok()?, received });
    }
    if let Some(failure) = local_error(line) {
        return Some(Line::Unsent(failure));
    }
    let Some((before, after)) = line.split_once("seq=") else {
        let known = ["---", "rtt ", "round-trip", "pipe ", "PATTERN", "WARNING", "ping: ", "^C"];
        let of_our_summary = [
            " lost: ",
            "replies took up to ",
            "last error: ",
            " outage",
            " glitch",
            " shift",
            "TARGET ",
            " answered",
            "% ",
        ];
        // BSD's line for a lost probe. The gap in the numbers counts that loss.
        let is_known = line.starts_with("Request timeout for icmp_seq ")
            || known.iter().any(|start| line.starts_with(start))
            || of_our_summary.iter().any(|words| line.contains(words))
            || line.starts_with("from ") && line.ends_with(" ms");
        let is_of_probe = ["bytes from", "ttl=", "time="].iter().any(|mark| line.contains(mark));
        return (is_known && !is_of_probe).then_some(Line::Other);
    };
    let (seq, rest) = after.split_once(' ').unwrap_or((after, ""));
    let sender = before
        .split_once("rom ")
        .map(|(_, sender)| sender.trim_end_matches("icmp_").trim_end_matches([':', ' ']));
    let sender = sender
        .and_then(|sender| sender.rsplit([' ', '(']).next())
        .map(|address| address.trim_end_matches(')'));
    let is_in_address = |c: char| c.is_alphanumeric() || ".:%-_".contains(c);
    if sender.is_some_and(|sender| !sender.chars().all(is_in_address)) {
        return None;
    }
    let outcome = match rest.split_once("time=") {
        Some((_, time)) => {
            // Without its unit, the number may have been cut short.
            let (number, _) = time.split_once("ms")?;
            let rtt = milliseconds(number.trim().replace(',', ".").parse().ok()?)?;
            if time.contains("DUP") {
                Outcome::Duplicate { rtt }
            } else {
                Outcome::Reply { rtt, ttl: None }
            }
        }
        None if before.starts_with("no answer yet") => Outcome::Timeout,
        None if before.starts_with("From ") && !rest.is_empty() => {
            Outcome::Failed(failure(rest, sender))
        }
        None => return None,
    };
    let from = sender.filter(|_| !matches!(outcome, Outcome::Failed(_))).map(Into::into);
    Some(Line::Heard { from, seq: seq.parse::<u16>().ok()?.into(), at, outcome })
}
