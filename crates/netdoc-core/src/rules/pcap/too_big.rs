//! A router's "packet too big" in a capture, for `mtu-mismatch` and `pmtu-blackhole`.

use crate::analysis::pcap::{Facts, IcmpError, Side};
use crate::detect::prelude::*;

struct TooBig<'a> {
    found: &'a ServiceIncidents<'a>,
    sender: Side,
    /// None if only the size of the resends shows it.
    error: Option<IcmpError>,
}

impl Fault for TooBig<'_> {
    fn harm(&self) -> Harm {
        Harm::hurts_if(self.found.kind == Kind::TooBigIgnored(self.sender))
    }

    fn title(&self) -> String {
        let (who, connections) = (self.found.who(self.sender), self.found.connections());
        let Some(IcmpError { sender: router, mtu, .. }) = self.error else {
            return format!(
                "{who} resent its data in smaller packets on {connections}, as it does when a router reports a smaller MTU"
            );
        };
        let mtu = mtu.map_or("a smaller MTU".into(), |mtu| format!("an MTU of {mtu}"));
        let reaction = match self.harm() {
            Harm::Hurts => "keeps sending packets that are too large",
            _ => "had to resend its data in smaller packets",
        };
        format!("the router {router} reports {mtu}, and {who} {reaction} on {connections}")
    }

    fn fixes(&self) -> Vec<Text> {
        let Some(error) = self.error else {
            return lines![
                "To see which router it is and its MTU, capture ICMP too, with a snap length of 128 or more"
            ];
        };
        let (icmp, headers) = if error.sender.is_ipv4() {
            ("ICMP fragmentation-needed", 40)
        } else {
            ("ICMPv6 packet-too-big", 60)
        };
        let to = error.mtu.map(|mtu| format!(" to {}", mtu.saturating_sub(headers)));
        let clamp = format!("clamp the MSS{} on {}", to.unwrap_or_default(), error.sender);
        let side = self.sender.name();
        match self.harm() {
            Harm::Hurts => lines![
                format!(
                    "The {icmp} message passes the capture point, but has no effect. Let it \
                     through the firewalls and load balancers up to the {side}, and through the \
                     {side}'s own firewall"
                ),
                format!("Until then, {clamp}")
            ],
            _ => lines![format!(
                "Path MTU discovery works here, and these resends are not packet loss. To avoid \
                 them, {clamp}"
            )],
        }
    }
}

fn finding(found: &ServiceIncidents<'_>, sender: Side) -> Finding {
    let error =
        if let Some(Facts::Icmp(error)) = found.incidents.facts { Some(error) } else { None };
    found.finding(&TooBig { found, sender, error })
}

pub(crate) fn heeded(found: &ServiceIncidents<'_>) -> Option<Finding> {
    let Kind::TooBig(sender) = found.kind else { return None };
    Some(finding(found, sender))
}

pub(crate) fn ignored(found: &ServiceIncidents<'_>) -> Option<Finding> {
    let Kind::TooBigIgnored(sender) = found.kind else { return None };
    Some(finding(found, sender))
}
