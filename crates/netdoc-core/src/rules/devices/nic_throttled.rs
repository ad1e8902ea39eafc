use crate::evidence::device::DriverStat;
use crate::rules::culprit::driver_counters;
use crate::rules::prelude::*;

pub(crate) static RULE: Rule = Rule {
    cause: "The cloud provider throttles this machine, because it exceeds a network limit (an \
            allowance).",
    fires_when: "One of the driver's *_allowance_exceeded statistics rises.",
    remedy: "Stay below that limit, or use a larger instance.",
    detectors: &[Detector::Host(&[Command::Drops], on_host)],
    ..Rule::DEFAULT
};

fn on_host(window: &Window) -> Known<Vec<Finding>> {
    let links = window.now.links.as_ref()?;
    window.now.driver_statistics.clone()?;
    let mut findings = Vec::new();
    for link in links {
        let packets = ["rx_packets", "tx_packets"]
            .iter()
            .filter_map(|name| window.link_counter(link, name))
            .reduce(Reading::plus);
        for (name, exceeded) in driver_counters(window, link, DriverStat::AllowanceExceeded) {
            let Some(verdict) =
                judge(exceeded, packets.unwrap_or(Reading::UNKNOWN), Tolerance::NONE)
            else {
                continue;
            };
            let (limit, fix) = match name.trim_end_matches("_allowance_exceeded") {
                "bw_in" => (
                    "inbound bandwidth",
                    "Spread the traffic, or use a larger instance. Bandwidth that is sold as 'up \
                     to' lasts only until the burst credits run out",
                ),
                "bw_out" => (
                    "outbound bandwidth",
                    "Pace the senders, or use a larger instance. Bandwidth that is sold as 'up \
                     to' lasts only until the burst credits run out",
                ),
                "pps" => {
                    ("packets per second", "Send fewer, larger packets, or use a larger instance")
                }
                "conntrack" => (
                    "tracked connections",
                    "Reuse connections, open the security group so that the provider does not \
                     track them, or use a larger instance",
                ),
                "linklocal" => (
                    "packets to DNS, NTP and metadata",
                    "Cache DNS and metadata answers on this host",
                ),
                other => (other, "See the provider's limits for this size of machine"),
            };
            let finding = verdict.finding(
                format!(
                    "the cloud provider throttles {} for exceeding the limit on {limit}",
                    link.name
                ),
                format!(
                    "the cloud provider has throttled {} for exceeding the limit on {limit}",
                    link.name
                ),
            );
            findings.push(
                finding
                    .evidence(exceeded.describe(name))
                    .subject(Subject::interface(&link.name))
                    .fix(format!("{fix}. No sysctl can raise this limit")),
            );
        }
    }
    Ok(findings)
}
