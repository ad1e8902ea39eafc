use super::*;

fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// Probes a second apart; none is one that is lost. A round trip over a second is late.
fn replay(rtts_ms: impl IntoIterator<Item = Option<u64>>) -> (Vec<Change>, Summary) {
    replay_with_link_down(rtts_ms, &[])
}

/// The probes with these numbers were sent while the link was down.
fn replay_with_link_down(
    rtts_ms: impl IntoIterator<Item = Option<u64>>,
    down: &[u64],
) -> (Vec<Change>, Summary) {
    let mut events = Vec::new();
    for (seq, rtt) in (1..).zip(rtts_ms) {
        let sent = ms(1000 * (seq - 1));
        let mut push = |after, outcome| {
            let waited_for_link = down.contains(&seq) && outcome != Outcome::Timeout;
            events.push((
                sent + after,
                Event {
                    target: 0,
                    seq,
                    sent,
                    sent_at: Timestamp::UNIX_EPOCH + sent,
                    outcome,
                    waited_for_link,
                },
            ));
        };
        match rtt.map(ms) {
            Some(rtt) if rtt <= ms(1000) => push(rtt, Outcome::Reply { rtt, ttl: None }),
            late => {
                push(ms(1000), Outcome::Timeout);
                if let Some(rtt) = late {
                    push(rtt, Outcome::Late { rtt });
                }
            }
        }
    }
    events.sort_by_key(|(time, _)| *time);
    let (mut history, mut changes) = (History::new(false), Vec::new());
    for (now, event) in &events {
        history.record(event, *now, &mut changes);
    }
    let summary = history.finish(&mut changes);
    (changes, summary)
}

fn runs(runs: &[(usize, Option<u64>)]) -> Vec<Option<u64>> {
    runs.iter().flat_map(|&(count, rtt)| vec![rtt; count]).collect()
}

#[test]
fn each_outage_is_listed_and_a_single_loss_is_none() {
    let up = (3, Some(5));
    let (_, summary) = replay(runs(&[up, (4, None), up, (1, None), up, (30, None), up, (2, None)]));
    let outages: Vec<_> = summary
        .outages
        .iter()
        .map(|outage| {
            (
                outage.start.as_second(),
                outage.end.map(Timestamp::as_second),
                outage.duration.as_secs(),
                outage.lost,
            )
        })
        .collect();
    assert_eq!(outages, [(3, Some(7), 4, 4), (14, Some(44), 30, 30), (47, None, 1, 2)]);
}

#[test]
fn probes_that_waited_for_the_link_are_an_outage_and_no_spike() {
    // The last slow probe was sent after the link came back, and waited for ARP with the others.
    let queued = [2500, 1500, 500].map(|rtt| (1, Some(rtt)));
    let rtts = runs(&[&[(20, Some(5))], &queued[..], &[(20, Some(5))]].concat());
    let (_, summary) = replay_with_link_down(rtts.clone(), &[21, 22]);
    let outages: Vec<_> =
        summary.outages.iter().map(|it| (it.cause, it.duration, it.lost, it.delayed)).collect();
    assert_eq!(outages, [(Cause::LinkDown, ms(3000), 0, 3)]);
    assert_eq!((summary.link_outage_count, summary.glitch_count, summary.lost()), (1, 0, 0));
    let (_, link_up) = replay(rtts);
    assert_eq!((link_up.outage_count, link_up.glitch_count), (0, 1));
}

#[test]
fn late_replies_are_no_outage() {
    let (changes, summary) = replay(runs(&[(3, Some(5)), (4, Some(4000)), (1, Some(3100))]));
    assert_eq!((summary.outage_count, summary.lost(), summary.late), (0, 0, 5));
    assert!(
        matches!(
            changes[..],
            [Change::Silent { .. }, Change::FalseAlarm { .. }, Change::Glitch(_)]
        ),
        "{changes:?}"
    );
}

#[test]
fn the_summary_counts_all_outages_and_keeps_the_latest_hundred() {
    let (_, summary) = replay([Some(1), None, None].repeat(250));
    assert_eq!((summary.outage_count, summary.outages.len()), (250, 100));
    assert_eq!(summary.outages[0].start.as_second(), 150 * 3 + 1);
    assert!(summary.timeline.len() <= 64);
    assert_eq!(summary.timeline.iter().map(|slice| slice.lost).sum::<u64>(), 500);
}

#[test]
fn a_rise_under_load_is_one_shift_with_its_time_and_its_end_another() {
    for seed in 0..200 {
        let mut random = fastrand::Rng::with_seed(seed);
        let rtt = |second| {
            Some(if (60..160).contains(&second) {
                random.u64(100..=150)
            } else {
                random.u64(29..=32)
            })
        };
        let (_, Summary { shifts, .. }) = replay((0..220).map(rtt));
        let times: Vec<i64> = shifts.iter().map(|shift| shift.at.as_second()).collect();
        assert_eq!(times, [60, 160], "seed {seed}");
        assert!(shifts[0].from <= ms(32) && shifts[0].to >= ms(100));
    }
}

#[test]
fn jitter_and_spikes_are_no_shift() {
    for seed in 0..50 {
        let mut random = fastrand::Rng::with_seed(seed);
        assert_eq!(
            replay((0..1000).map(|_| Some(random.u64(10..=90)))).1.shifts,
            [],
            "seed {seed}"
        );
        let spiky = |second| {
            Some(
                if second % 50 > 42 || random.u8(..20) == 0 && second % 50 < 35 && second % 50 > 5 {
                    400
                } else {
                    20
                },
            )
        };
        assert_eq!(replay((0..1000).map(spiky)).1.shifts, [], "seed {seed}");
    }
}

#[test]
fn a_queue_that_fills_is_one_shift_to_where_it_settles() {
    let (_, summary) =
        replay((0..100).map(|second: u64| Some(20 + second.saturating_sub(20).min(40) * 10)));
    assert_eq!(
        summary.shifts.iter().map(|shift| (shift.from, shift.to)).collect::<Vec<_>>(),
        [(ms(20), ms(420))]
    );
}

#[test]
fn each_brief_stall_and_each_single_loss_is_one_glitch() {
    let stall = [(30, Some(2)), (1, Some(990)), (1, Some(300))];
    let (_, summary) =
        replay(runs(&[&stall.repeat(9)[..], &[(5, Some(2)), (1, None), (5, Some(2))]].concat()));
    let mut expected: Vec<_> =
        (0..9).map(|stall| (30 + 32 * stall, GlitchKind::Spike(ms(990)))).collect();
    expected.push((293, GlitchKind::Loss(Cause::Timeout)));
    let found: Vec<_> =
        summary.glitches.iter().map(|glitch| (glitch.at.as_second(), glitch.kind)).collect();
    assert_eq!((found, summary.outage_count, summary.shift_count), (expected, 0, 0));
}

#[test]
fn jitter_an_outage_and_a_shift_are_no_glitch() {
    for seed in 0..50 {
        let mut random = fastrand::Rng::with_seed(seed);
        assert_eq!(
            replay((0..1000).map(|_| Some(random.u64(10..=90)))).1.glitches,
            [],
            "seed {seed}"
        );
    }
    let (_, summary) = replay(runs(&[(30, Some(5)), (3, None), (30, Some(5)), (60, Some(200))]));
    assert_eq!((summary.outage_count, summary.shift_count, summary.glitch_count), (1, 1, 0));
}
