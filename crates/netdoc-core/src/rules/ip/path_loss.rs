use std::net::IpAddr;

use crate::evidence::excerpts::PingResult;
use crate::rules::prelude::*;
use crate::util::text::shell_word;

pub(crate) static RULE: Rule = Rule {
    cause: "The path to a host loses packets.",
    fires_when: "A pasted ping log has lost 1% of its probes, or has an outage. It is a warning from two lost probes.",
    remedy: "Find the hop where the loss begins.",
    detectors: &[Detector::Pasted(&[], in_ping_log)],
    ..Rule::DEFAULT
};

const NOTICEABLE_SHARE: f64 = 0.01;

fn in_ping_log(window: &Window) -> Option<Vec<Finding>> {
    let pings = Some(&window.now.excerpts.pings).filter(|pings| !pings.is_empty())?;
    Some(pings.iter().filter_map(judge_ping).collect())
}

fn judge_ping(ping: &PingResult) -> Option<Finding> {
    let PingResult { target, sent, lost, outages, error, is_error_local } = ping;
    let share = *lost as f64 / *sent.max(&1) as f64;
    if share < NOTICEABLE_SHARE && *outages == 0 {
        return None;
    }
    let (title, fix) = match (is_error_local, lost == sent) {
        (true, _) => (format!("this host could not send its pings to {target}"), "The path did not lose them, so look on this host: `netdoc doctor`".into()),
        (_, true) => (format!("{target} answered no ping"), format!("It is down, the path is cut, or a firewall drops ICMP. `netdoc ping --tcp PORT {}` tries a service in place of ICMP", shell_word(target))),
        _ => (format!("the path to {target} has lost {} of its pings", show::share(share)), "`netdoc ping --from FILE` gives the times. Ping the first router too, to see whether the loss begins at this host's link".to_owned()),
    };
    let severity = if *lost > 1 && !is_error_local { Severity::Warning } else { Severity::Info };
    let finding = Finding::new(severity, None, title)
        .evidence(format!(
            "{} of {} got no reply",
            show::count(*lost),
            show::plural(*sent, "probe")
        ))
        .evidence(
            (*outages > 0 && lost < sent)
                .then(|| format!("{} of two probes or more", show::plural(*outages, "outage"))),
        )
        .evidence(error.as_ref().map(|error| format!("the last error: {error}")))
        .subjects(target.parse::<IpAddr>().map(|address| Subject::peer((address, 0).into())));
    Some(finding.fix(fix))
}
