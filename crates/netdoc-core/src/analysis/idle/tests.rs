use super::*;
use crate::evidence::idle::Control;
use crate::evidence::idle::Outcome::*;
use crate::finding::Text;

const FIN: Outcome = Closed { by_reset: false };

fn measured(trials: &[(u64, Outcome)], control: Control, repeat: Option<Repeat>) -> IdleTrials {
    let trial = |&(seconds, outcome): &(u64, Outcome)| {
        let planned = Duration::from_secs(seconds);
        Trial { planned, outcome, idle: Some(planned), was_interrupted: false }
    };
    IdleTrials { trials: trials.iter().map(trial).collect(), control, repeat }
}

/// What survived, what was lost, and the keepalive time, in seconds.
fn figures(limit: &IdleLimit<'_>) -> [Option<u64>; 3] {
    [limit.survived, limit.lost(), limit.keepalive()].map(|time| Some(time?.as_secs()))
}

fn fixes(limit: &IdleLimit<'_>) -> String {
    let defaults = |key: &str| Some(if key.ends_with("time") { 7200 } else { 75 });
    limit.fixes("db:5432", defaults).iter().map(Text::printed).collect()
}

#[test]
fn idle_times_rise_to_the_length_of_the_run() {
    for longest in (1..3000).chain([604_800]) {
        let times = idle_times(Duration::from_secs(longest));
        assert_eq!(times.len() as u64, longest.min(12), "{times:?}");
        assert!(times.is_sorted_by(|a, b| a < b) && !times[0].is_zero(), "{times:?}");
        assert_eq!(times.last().unwrap().as_secs(), longest);
    }
}

#[test]
fn the_fix_for_a_path_lowers_only_the_settings_that_are_too_long() {
    let trials = [(230, Survived), (290, Survived), (340, Silent), (480, ResetAtProbe)];
    let trials = measured(&trials, Control::Answering, None);
    let limit = IdleLimit::of(&trials);
    assert_eq!(figures(&limit), [Some(290), Some(340), Some(145)]);
    assert_eq!(limit.ended_by(), Some(EndedBy::Path));
    assert!(fixes(&limit).contains("`sysctl -w net.ipv4.tcp_keepalive_time=145`"));
}

#[test]
fn mixed_results_are_called_so_and_the_settings_follow_the_shortest_loss() {
    let trials =
        measured(&[(10, Survived), (25, Silent), (50, Survived)], Control::Answering, None);
    let limit = IdleLimit::of(&trials);
    assert_eq!(figures(&limit), [Some(50), Some(25), Some(5)]);
    assert!(limit.verdict("db:5432").contains("mixed"));
}

#[test]
fn a_close_is_a_timeout_unless_it_fails_to_repeat() {
    for (repeat, lost, words) in [
        (Repeat::ClosedToo, Some(60), "closed a connection that was idle for 60s"),
        (Repeat::Unfinished, Some(60), "A restart of the server would look the same"),
        (Repeat::NotAccepted, None, "has probably stopped"),
        (Repeat::Differed, None, "may have restarted"),
    ] {
        let trials = measured(&[(50, Survived), (60, FIN)], Control::Closed, Some(repeat));
        let limit = IdleLimit::of(&trials);
        assert_eq!(figures(&limit)[..2], [Some(50), lost]);
        assert_eq!(limit.failure().is_some(), lost.is_none());
        assert!((limit.verdict("db:5432") + &limit.caveats().concat()).contains(words), "{words}");
        assert!(!fixes(&limit).contains("TCP_KEEPIDLE"));
    }
}

#[test]
fn a_run_without_a_result_claims_none() {
    for (outcome, failure) in [
        (Unconfirmed, Failure::NotFromIdleness),
        (NeverIdle, Failure::NeverIdle),
        (Untested, Failure::Interrupted),
        (NotAccepted, Failure::NotAccepted),
    ] {
        let trials = measured(&[(10, outcome)], Control::FellSilent, None);
        let limit = IdleLimit::of(&trials);
        assert_eq!((figures(&limit), limit.failure()), ([None; 3], Some(failure)));
        assert!(limit.verdict("db:5432").contains("is unknown"));
    }
}
