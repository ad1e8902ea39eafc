use crate::rules::prelude::*;

pub(crate) static RULE: Rule = Rule {
    cause: "New flows clash in the connection tracking table, and their first packets are dropped.",
    fires_when: "insert_failed rises five times a second or more. In one capture, it has reached 100.",
    remedy: "For DNS lookups, set `options single-request-reopen` or run a local cache. For source NAT, add --random-fully or more addresses.",
    detectors: &[Detector::Host(&[Command::Drops], on_host)],
    caused_by: &[(RuleId::NatPortExhaustion, |_, _, _| true)],
    ..Rule::DEFAULT
};

const FAILED: &str = "ConntrackInsertFailed";
/// Any busy host has a few races a second.
const FREQUENT_PER_S: f64 = 5.0;
/// Since boot: worth a mention, and worth a warning.
const MANY: [u64; 2] = [100, 10_000];

fn on_host(window: &Window) -> Known<Vec<Finding>> {
    let failed = window.counter(FAILED)?;
    let is_rising =
        failed.per_s().map_or(failed.rise() >= MANY[0], |per_s| per_s >= FREQUENT_PER_S);
    let (severity, active) = match failed.delta {
        Some(_) if is_rising => (Severity::Warning, Some(true)),
        None if window.now.from_text && failed.total >= MANY[1] => (Severity::Warning, None),
        None if failed.total >= MANY[0] => (Severity::Info, None),
        _ => return Ok(Vec::new()),
    };
    let pools =
        window.tracked_flows.as_ref().ok().and_then(Option::as_ref).map(|flows| &flows.nat_pools);
    let has_spare_ports =
        pools.is_some_and(|pools| pools.iter().all(|pool| pool.used_share() < 0.5));
    let finding = Finding::new(severity, active, "new flows clash in the connection tracking table, and their first packets are dropped")
        .evidence(failed.describe("insert_failed"))
        .evidence("that delays a DNS lookup by 5 s, or a connect by 1 s; a larger table does not help".to_owned())
        .fix("If DNS lookups stall, put `options single-request-reopen` into the clients' resolv.conf (glibc only), or run a DNS cache on each node")
        .evidence(has_spare_ports.then(|| "no pool of source NAT looks full, so probably two first packets of one flow raced".to_owned()))
        .fix("If connects through source NAT stall, add --random-fully to its rule. If that does not end it, NAT is out of ports and needs a wider range or more addresses");
    Ok(vec![finding])
}
