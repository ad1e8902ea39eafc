use super::*;
use crate::ping::{History, Summary};

fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

fn config(count: u64, interval_ms: u64) -> Config {
    Config {
        count: Some(count),
        interval: ms(interval_ms),
        timeout: ms(1000),
        first_reply_timeout: ms(3300),
        deadline: None,
        payload_bytes: 56,
        flood: false,
        tcp_port: None,
        sending: crate::Sending::default(),
    }
}

/// Runs a tracker against a path that answers probe `n` after each of `path(n)` milliseconds.
fn simulate(config: Config, path: impl Fn(u64) -> Vec<u64>) -> (Vec<Event>, Summary) {
    let mut tracker = Tracker::new(1, config);
    let mut replies = std::collections::BTreeSet::new();
    let (mut now, mut events) = (Duration::ZERO, Vec::new());
    loop {
        while tracker.due(now).is_some() {
            let number = tracker.next_number();
            tracker.sent(Timestamp::UNIX_EPOCH + now, now);
            replies.extend(path(number).into_iter().map(|delay| (now + ms(delay), number)));
        }
        while replies.first().is_some_and(|&(time, _)| time <= now) {
            let (_, number) = replies.pop_first().unwrap();
            if let Some(found) = tracker.find(u16::try_from(number % 65_536).unwrap(), Some(number))
            {
                tracker.replied(found, Arrival { read: now, waited: Duration::ZERO }, None);
            }
        }
        tracker.expire(now);
        events.extend(tracker.take_events());
        let Some(wake) = tracker.next_wake(now) else { break };
        now = replies.first().map_or(wake, |&(time, _)| time.min(wake));
    }
    let mut history = History::new(true);
    for event in &events {
        history.record(event, now, &mut Vec::new());
    }
    (events, history.finish(&mut Vec::new()))
}

fn verdicts(events: &[Event]) -> usize {
    events
        .iter()
        .filter(|event| !matches!(event.outcome, Outcome::Late { .. } | Outcome::Duplicate { .. }))
        .count()
}

#[test]
fn every_probe_gets_one_record() {
    let (events, summary) =
        simulate(config(10, 100), |n| if n % 5 == 0 { vec![] } else { vec![3] });
    assert_eq!((verdicts(&events), summary.sent, summary.received), (10, 10, 8));
    let lost: Vec<u64> = events
        .iter()
        .filter(|event| event.outcome == Outcome::Timeout)
        .map(|event| event.seq)
        .collect();
    assert_eq!(lost, [5, 10]);
}

#[test]
fn a_growing_queue_makes_replies_late_but_loses_none() {
    let (events, summary) = simulate(config(20, 50), |n| vec![n * 300]);
    assert_eq!((verdicts(&events), summary.received, summary.late), (20, 20, 17));
}

#[test]
fn a_duplicate_is_not_a_second_reply() {
    let (_, summary) = simulate(config(3, 100), |n| if n == 2 { vec![1, 2, 3] } else { vec![1] });
    assert_eq!((summary.received, summary.duplicates), (3, 2));
}

#[test]
fn the_sequence_number_wraps_without_harm() {
    // The first reply comes when its 16 bits belong to another probe.
    let (_, summary) = simulate(config(70_000, 1), |n| vec![if n == 1 { 65_537 } else { 2 }]);
    assert_eq!((summary.sent, summary.received, summary.duplicates), (70_000, 69_999, 0));
}

#[test]
fn a_late_wake_does_not_move_the_schedule() {
    let mut tracker = Tracker::new(1, config(3, 10));
    assert_eq!(tracker.due(ms(4)), Some(0));
    tracker.sent(Timestamp::UNIX_EPOCH, ms(4));
    assert_eq!(tracker.next_wake(ms(4)), Some(ms(10)));
}

#[test]
fn a_stepped_wall_clock_cannot_make_a_round_trip_negative() {
    assert_eq!(Arrival { read: ms(12), waited: ms(1) }.since(ms(10)), ms(1));
    assert_eq!(Arrival { read: ms(12), waited: ms(3_600_000) }.since(ms(10)), ms(2));
}

#[test]
fn statistics_follow_iputils() {
    let (_, summary) =
        simulate(config(4, 100), |n| vec![[10, 20, 30, 40][usize::try_from(n).unwrap() - 1]]);
    let rtts = summary.rtts.unwrap();
    assert_eq!((rtts.min, rtts.average, rtts.max, rtts.median), (ms(10), ms(25), ms(40), ms(20)));
    assert_eq!((rtts.deviation.as_micros(), rtts.jitter), (11_180, Some(ms(10))));
}

#[test]
fn a_flood_follows_the_replies_and_does_not_wait_for_a_lost_one() {
    let (events, _) =
        simulate(
            Config { flood: true, ..config(4, 10) },
            |n| if n == 2 { vec![] } else { vec![2] },
        );
    let mut sent: Vec<Duration> = events.iter().map(|event| event.sent).collect();
    sent.sort_unstable();
    assert_eq!(sent, [0, 2, 12, 14].map(ms));
}

#[test]
fn more_probes_in_flight_than_it_can_remember_wait_and_are_not_lost() {
    let (_, summary) = simulate(config(100_000, 0), |_| vec![500]);
    assert_eq!((summary.received, summary.late), (100_000, 0));
}

#[test]
fn after_a_hold_the_probes_keep_their_spacing() {
    let mut tracker = Tracker::new(1, config(3, 10));
    tracker.hold(ms(500));
    assert_eq!((tracker.due(ms(499)), tracker.due(ms(500))), (None, Some(0)));
    tracker.sent(Timestamp::UNIX_EPOCH, ms(500));
    assert_eq!(tracker.next_wake(ms(500)), Some(ms(510)));
}

#[test]
fn a_path_slower_than_the_timeout_from_the_first_probe_loses_nothing() {
    let (_, summary) = simulate(config(3, 100), |_| vec![2500]);
    assert_eq!((summary.received, summary.late), (3, 3));
}
