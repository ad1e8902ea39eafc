use crate::detect::prelude::*;
use crate::evidence::device::DriverStat;

pub(crate) static RULE: Rule = Rule {
    cause: "The cloud provider throttles this machine, because it exceeds a network limit (an \
            allowance).",
    fires_when: "One of the driver's *_allowance_exceeded statistics rises.",
    remedy: "Stay below that limit, or use a larger instance.",
    detectors: &[&on(Host, on_host)],
    also_in: &[Command::Drops],
    explains: &[Claim::Anywhere(EFFECTS_OF_LOSS)],
    ..Rule::DEFAULT
};

struct Throttled<'a> {
    interface: &'a str,
    /// The driver's name for the limit.
    allowance: &'a str,
    verdict: Verdict,
}

impl Fault for Throttled<'_> {
    fn harm(&self) -> Harm {
        self.verdict.loss()
    }

    fn title(&self) -> String {
        let limit = match self.allowance {
            "bw_in" => "inbound bandwidth",
            "bw_out" => "outbound bandwidth",
            "pps" => "packets per second",
            "conntrack" => "tracked connections",
            "linklocal" => "packets to DNS, NTP and metadata",
            other => other,
        };
        let verb = self.verdict.tense("throttles", "has throttled");
        format!("the cloud provider {verb} {} for exceeding the limit on {limit}", self.interface)
    }

    fn fixes(&self) -> Vec<Text> {
        let larger = "or use a larger instance. Bandwidth that is sold as 'up to' lasts only until \
                      the burst credits run out";
        let fix = match self.allowance {
            "bw_in" => &format!("Spread the traffic, {larger}"),
            "bw_out" => &format!("Pace the senders, {larger}"),
            "pps" => "Send fewer, larger packets, or use a larger instance",
            "conntrack" => {
                "Reuse connections, open the security group so that the provider does not track \
                 them, or use a larger instance"
            }
            "linklocal" => "Cache DNS and metadata answers on this host",
            _ => "See the provider's limits for this size of machine",
        };
        lines![format!("{fix}. No sysctl can raise this limit")]
    }
}

fn on_host(window: &Window) -> Known<Vec<Finding>> {
    let (links, mut findings) = (window.now.links.as_ref()?, Vec::new());
    window.now.driver_statistics.clone()?;
    for link in links {
        let packets = ["rx_packets", "tx_packets"].map(|name| window.link_counter(link, name));
        let packets =
            packets.into_iter().flatten().reduce(Reading::plus).unwrap_or(Reading::UNKNOWN);
        for (name, exceeded) in driver_counters(window, link, DriverStat::AllowanceExceeded) {
            let Some(verdict) = judge(exceeded, packets, Tolerance::NONE) else { continue };
            let verdict = verdict.of_link(window, link);
            let (interface, allowance) = (&link.name, name.trim_end_matches("_allowance_exceeded"));
            let finding = verdict.finding(&Throttled { interface, allowance, verdict });
            findings.push(
                finding.evidence(exceeded.describe(name)).subject(Subject::interface(interface)),
            );
        }
    }
    Ok(findings)
}
