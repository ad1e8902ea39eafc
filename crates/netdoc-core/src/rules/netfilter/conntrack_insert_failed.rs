use crate::detect::prelude::*;

pub(crate) static RULE: Rule = Rule {
    cause: "New flows collide in the connection tracking table, so the kernel drops their first \
            packets.",
    fires_when: "insert_failed rises by five per second or more. If there is only one reading, \
                 it is reported when the counter has reached 100.",
    remedy: "For DNS lookups, set `options single-request-reopen` or run a local cache. For \
             source NAT, add --random-fully or more addresses.",
    detectors: &[&on(Host, on_host)],
    also_in: &[Command::Drops],
    caused_by: &[(RuleId::NatPortExhaustion, always)],
    explains: &[Claim::Reasons("NETFILTER_DROP")],
    ..Rule::DEFAULT
};

const FAILED: &str = "ConntrackInsertFailed";
/// Any busy host has a few races a second.
const FREQUENT_PER_S: f64 = 5.0;
/// The counts since boot that give `info` and a warning.
const MANY: [u64; 2] = [100, 10_000];

struct Collisions {
    are_frequent: bool,
}

impl Fault for Collisions {
    fn harm(&self) -> Harm {
        Harm::hurts_if(self.are_frequent)
    }

    fn title(&self) -> String {
        "new flows collide in the connection tracking table, so the kernel drops their first packets".into()
    }

    fn fixes(&self) -> Vec<Text> {
        lines![
            text!(
                "If DNS lookups stall, put {} into the clients' resolv.conf (glibc only), or run a \
                 DNS cache on each node",
                Text::code("options single-request-reopen")
            ),
            "If new connections through source NAT stall, add --random-fully to the NAT rule. If \
             they still stall, NAT is out of ports and needs a wider port range or more addresses"
        ]
    }
}

fn on_host(window: &Window) -> Known<Option<Finding>> {
    let failed = window.counter(FAILED)?;
    let is_rising =
        failed.per_s().map_or(failed.rise() >= MANY[0], |per_s| per_s >= FREQUENT_PER_S);
    let are_frequent = is_rising || window.now.from_text && failed.total >= MANY[1];
    let mut flows = window.tracked_flows.iter().flatten();
    let finding = Collisions { are_frequent }
        .seen(is_rising.then_some(true))
        .evidence(failed.describe("insert_failed"))
        .evidence(
            "each drop delays a DNS lookup by 5 s or a TCP connection by 1 s, and a larger table \
             does not help",
        )
        .evidence_if(
            flows.any(|flows| flows.nat_pools.iter().all(|pool| pool.used_share() < 0.5)),
            "source NAT does not seem to be short of ports, so the cause is probably a race between \
             the first two packets of one flow",
        );
    Ok((is_rising || failed.delta.is_none() && failed.total >= MANY[0]).then_some(finding))
}
