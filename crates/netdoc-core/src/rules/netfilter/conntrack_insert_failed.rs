use crate::rules::prelude::*;

pub(crate) static RULE: Rule = Rule {
    cause: "New flows collide in the connection tracking table, so the kernel drops their first \
            packets.",
    fires_when: "insert_failed rises by five per second or more. If there is only one reading, \
                 it is reported when the counter has reached 100.",
    remedy: "For DNS lookups, set `options single-request-reopen` or run a local cache. For \
             source NAT, add --random-fully or more addresses.",
    detectors: &[Detector::Host(&[Command::Drops], on_host)],
    caused_by: &[(RuleId::NatPortExhaustion, |_, _, _| true)],
    ..Rule::DEFAULT
};

const FAILED: &str = "ConntrackInsertFailed";
/// Any busy host has a few races a second.
const FREQUENT_PER_S: f64 = 5.0;
/// The counts since boot that give `info` and a warning.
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
    let finding = Finding::new(
        severity,
        active,
        "new flows collide in the connection tracking table, so the kernel drops their first \
         packets",
    )
    .evidence(failed.describe("insert_failed"))
    .evidence(
        "each drop delays a DNS lookup by 5 s or a TCP connection by 1 s, and a larger table \
         does not help"
            .to_owned(),
    )
    .fix(text!(
        "If DNS lookups stall, put {} into the clients' resolv.conf (glibc only), or run a \
             DNS cache on each node",
        Text::code("options single-request-reopen")
    ))
    .evidence(has_spare_ports.then(|| {
        "source NAT does not seem to be short of ports, so the cause is probably a race between \
         the first two packets of one flow"
            .to_owned()
    }))
    .fix(
        "If new connections through source NAT stall, add --random-fully to the NAT rule. If \
         they still stall, NAT is out of ports and needs a wider port range or more addresses",
    );
    Ok(vec![finding])
}
