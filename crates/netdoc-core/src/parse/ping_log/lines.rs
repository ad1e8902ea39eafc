//! Parses one line of a ping log from iputils, `BusyBox` or netdoc (as a table or as JSON).

use std::time::Duration;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use netdoc_core::store::ping_log::Record;
use netdoc_linux::Errno;

use super::recorded;
use crate::ping::{Change, Outcome, Summary};
use crate::{Cause, Failure};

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
    },
    /// An outage, glitch or shift that netdoc had written to the log.
    Change {
        target: String,
        change: Change,
    },
    End {
        target: String,
        summary: Option<Box<Summary>>,
    },
    /// Understood, but of no use.
    Other,
}

pub(super) fn read(line: &str) -> Option<Line> {
    if line.starts_with('{') {
        return json(Record::open(line)?);
    }
    let (at, rest) = leading_time(line);
    let summary = || {
        let (target, summary) = recorded::summary_in_table(line)?;
        Some(Line::End { target, summary: Some(summary.into()) })
    };
    at.and_then(|sent_at| table(sent_at, rest)).or_else(summary).or_else(|| other_ping(at, rest))
}

pub(super) fn cause_named(name: &str) -> Cause {
    Cause::ALL.into_iter().find(|cause| cause.name() == name).unwrap_or(Cause::Other)
}

pub(super) fn milliseconds(value: f64) -> Option<Duration> {
    Duration::try_from_secs_f64(value / 1000.0).ok().filter(|_| value < 1e9)
}

fn json(record: Record) -> Option<Line> {
    if let Some(change) = recorded::change_in_json(&record) {
        return Some(Line::Change { target: record.target, change });
    } else if record.kind == "summary" {
        let summary = recorded::summary_in_json(&record).map(Box::new);
        return Some(Line::End { target: record.target, summary });
    }
    let (target, rtt) = (record.target, record.rtt_ms.and_then(milliseconds));
    let outcome = match (record.kind.as_str(), record.status.as_deref()) {
        ("probe", Some("reply")) => Outcome::Reply { rtt: rtt?, ttl: record.ttl },
        ("probe", Some("timeout")) => Outcome::Timeout,
        ("probe", _) if record.reason.as_deref() == Some(Outcome::UNREAD_REASON) => Outcome::Unread,
        ("probe", _) => Outcome::Failed(Failure {
            cause: cause_named(&record.error.unwrap_or_default()),
            reason: record.reason.unwrap_or_default().into(),
            reported_by: record.reported_by,
            is_local: false,
        }),
        ("late", _) => Outcome::Late { rtt: rtt? },
        ("duplicate", _) => Outcome::Duplicate { rtt: rtt? },
        _ => return Some(Line::Other),
    };
    Some(Line::Probe { target, seq: record.seq?, sent_at: record.sent_at?.parse().ok()?, outcome })
}

/// `[1595102942.853155]` from `-D`, or a date as `ts`, `date` in a loop or netdoc puts it there.
pub(super) fn leading_time(line: &str) -> (Option<Timestamp>, &str) {
    let parse = |text: &str| {
        let text = text.trim_matches(['[', ']', ':']);
        let unix = || {
            text.parse::<f64>()
                .ok()
                .filter(|seconds| (1e8..1e10).contains(seconds))
                .map(Duration::from_secs_f64)
        };
        let local = || TimeZone::system().to_timestamp(text.parse().ok()?).ok();
        unix()
            .map(|since| Timestamp::UNIX_EPOCH + since)
            .or_else(|| text.contains(':').then(|| text.parse().ok().or_else(local))?)
    };
    let mut ends = line.match_indices(' ').map(|(end, _)| end).take(2);
    ends.find_map(|end| Some((Some(parse(&line[..end])?), line[end..].trim_start())))
        .unwrap_or((None, line))
}

fn table(sent_at: Timestamp, rest: &str) -> Option<Line> {
    let (target, rest) = rest.split_once("  ")?;
    let Some(rest) = rest.trim_start().strip_prefix("seq ") else {
        let change = recorded::change_in_table(sent_at, rest.trim_start());
        return Some(
            change.map_or(Line::Other, |change| Line::Change { target: target.into(), change }),
        );
    };
    let (seq, text) = rest.split_once(' ').map(|(seq, text)| (seq, text.trim_start()))?;
    let outcome = match text
        .split_once(" ms")
        .and_then(|(rtt, kind)| Some((milliseconds(rtt.parse().ok()?)?, kind)))
    {
        Some((rtt, "")) => Outcome::Reply { rtt, ttl: None },
        Some((rtt, ", late")) => Outcome::Late { rtt },
        Some((rtt, _)) => Outcome::Duplicate { rtt },
        None if text.starts_with("timeout") => Outcome::Timeout,
        None if text == Outcome::UNREAD_REASON => Outcome::Unread,
        None => Outcome::Failed(failure(text, None)),
    };
    Some(Line::Probe { target: target.into(), seq: seq.parse().ok()?, sent_at, outcome })
}

/// Finds the cause by key words in the reason. These must match the text of other pings, and that
/// of this and all earlier releases of netdoc.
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
        reason: text.into(),
        reported_by: reporter.and_then(|address| address.parse().ok()),
        is_local: false,
    }
}

/// `ping: sendmsg: Operation not permitted`, and the like.
fn local_error(line: &str) -> Option<Failure> {
    const ERRORS: [(&str, Errno); 7] = [
        ("not permitted", Errno::EPERM),
        ("message too l", Errno::EMSGSIZE),
        ("no buffer space", Errno::ENOBUFS),
        ("network is unreachable", Errno::ENETUNREACH),
        ("network unreachable", Errno::ENETUNREACH),
        ("network is down", Errno::ENETDOWN),
        ("invalid argument", Errno::EINVAL),
    ];
    let line = line.strip_prefix("ping: ").unwrap_or(line).to_lowercase();
    let (_, words) = line
        .split_once(": ")
        .filter(|(call, _)| ["sendmsg", "sendto", "local error", "connect"].contains(call))?;
    let known = ERRORS.into_iter().find(|(phrase, _)| words.contains(phrase));
    let failure = known.map_or_else(
        || Failure::local(Cause::Other, words.to_owned()),
        |(_, errno)| Failure::of_send(errno),
    );
    let mtu = words.split_once("mtu").map(|(_, mtu)| mtu.trim_matches(['=', ':', ' ']));
    Some(mtu.map_or(failure, |mtu| {
        Failure::local(Cause::TooBig, format!("the probe is larger than this host's MTU of {mtu}"))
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
        let received = rest.split([',', ' ']).find_map(|word| word.parse().ok()).unwrap_or(0);
        return Some(Line::Closing { sent: sent.parse().ok()?, received });
    }
    if let Some(failure) = local_error(line) {
        return Some(Line::Unsent(failure));
    }
    let Some((before, after)) = line.split_once("seq=") else {
        let known = ["---", "rtt ", "round-trip", "pipe ", "PATTERN", "WARNING", "ping: ", "^C"];
        let of_our_summary = [
            " lost: ",
            " ms",
            "last error: ",
            " outage",
            " glitch",
            " shift",
            "TARGET ",
            " answered",
            "% ",
        ];
        let is_known = known.iter().any(|start| line.starts_with(start))
            || of_our_summary.iter().any(|words| line.contains(words));
        return is_known.then_some(Line::Other);
    };
    let (seq, rest) = after.split_once(' ').unwrap_or((after, ""));
    let sender = before
        .split_once("rom ")
        .map(|(_, sender)| sender.trim_end_matches("icmp_").trim_end_matches([':', ' ']));
    let sender = sender
        .and_then(|sender| sender.rsplit([' ', '(']).next())
        .map(|address| address.trim_end_matches(')'));
    let outcome = match rest.split_once("time=") {
        Some((_, time)) => {
            let rtt = milliseconds(time.split([' ', 'm']).next()?.replace(',', ".").parse().ok()?)?;
            if time.contains("DUP") {
                Outcome::Duplicate { rtt }
            } else {
                Outcome::Reply { rtt, ttl: None }
            }
        }
        None if before.starts_with("no answer yet") => Outcome::Timeout,
        None if before.starts_with("From ") => Outcome::Failed(failure(rest, sender)),
        None => return None,
    };
    let from = sender.filter(|_| !matches!(outcome, Outcome::Failed(_))).map(Into::into);
    Some(Line::Heard { from, seq: seq.parse::<u16>().ok()?.into(), at, outcome })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reason_has_the_same_cause_in_earlier_and_current_words() {
        let ttl_exceeded = Failure {
            reported_by: Some([10, 0, 1, 1].into()),
            is_local: false,
            ..Failure::local(Cause::TtlExceeded, "TTL exceeded")
        };
        for (earlier, current) in [
            ("the TTL ran out, says 10.0.1.1", ttl_exceeded),
            ("this host has no route to it", Failure::of_send(Errno::ENETUNREACH)),
            ("this host's firewall refused to send it", Failure::of_send(Errno::EPERM)),
            ("a route on this host prohibits it", Failure::of_send(Errno::EACCES)),
            ("the interface is down", Failure::of_send(Errno::ENETDOWN)),
            ("a route on this host marks it unreachable", Failure::of_send(Errno::EHOSTUNREACH)),
            (
                "this host will not route it, as with a blackhole route",
                Failure::of_send(Errno::EINVAL),
            ),
            ("this host has no address to send it from", Failure::of_send(Errno::EADDRNOTAVAIL)),
            ("it is larger than the MTU", Failure::of_send(Errno::EMSGSIZE)),
            (
                "this host's firewall dropped it, by chain out in table ip filter",
                Failure::of_send(Errno::EPERM),
            ),
            ("protocol unreachable", Failure::local(Cause::Refused, "protocol unreachable")),
        ] {
            for text in [earlier, &current.to_string()] {
                assert_eq!(failure(text, None).cause, current.cause, "{text}");
            }
        }
    }
}
