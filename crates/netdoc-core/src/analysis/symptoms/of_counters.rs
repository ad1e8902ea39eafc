//! The symptoms that counters show where kernel events are not watched. Most name no service.

use crate::evidence::events::Phase;
use crate::evidence::firewall::TCP;
use crate::evidence::tcp_summary::{Closed, Service};
use crate::evidence::window::Window;
use crate::finding::{Harm, Subject, Symptom, SymptomKind};

/// The counters of lost packets that no rule judges by their share, and that traffic from
/// strangers does not raise.
const OWN_LOSSES: [&str; 7] = [
    "IpOutDiscards",
    "IpInDiscards",
    "TcpExtPFMemallocDrop",
    "TcpExtTCPMD5Failure",
    "TcpExtTCPAOBad",
    "TcpExtTCPAbortFailed",
    "TcpExtTCPRetransFail",
];

/// A counter adds up all services, and idle connections too, so it takes more to show harm.
const FEWEST: u64 = 5;

pub(super) fn find(window: &Window) -> Vec<Symptom> {
    let rise = |name: &str| window.or_zero(name).rise();
    let (opened, accepted) = (rise("TcpActiveOpens"), rise("TcpPassiveOpens"));
    let listeners = || window.now.tcp.iter().flat_map(|summary| &summary.services.listeners);
    let groups = || window.now.tcp.iter().flat_map(|summary| summary.groups());
    // Health checks and scanners raise the same counters on a server.
    let is_only_client = accepted == 0
        && rise("TcpExtEmbryonicRsts") == 0
        && listeners().all(|listener| listener.half_open == 0)
        && !groups()
            .any(|(group, it)| matches!(group.service, Service::Inbound(_)) && it.established > 0);
    let established = groups().map(|(_, tally)| u64::from(tally.established)).sum::<u64>();
    let connections = opened.saturating_add(accepted).saturating_add(established);
    let counted = |kind, name: &str, count: u64, of: Option<u64>, is_harmful: bool| Symptom {
        of: of.map(|of| of.max(count)),
        reason: Some(name.into()),
        phase: Phase::InUse,
        harm: Harm::hurts_if(is_harmful && count >= FEWEST && count >= of.unwrap_or(0) / 100),
        ..Symptom::new(kind, count)
    };
    let [timed_out, on_close, on_data] =
        ["Timeout", "Close", "Data"].map(|name| rise(&format!("TcpExtTCPAbortOn{name}")));
    let failed = rise("TcpAttemptFails").saturating_sub(rise("TcpExtEmbryonicRsts"));
    let reset = [timed_out, on_close, on_data]
        .into_iter()
        .fold(rise("TcpEstabResets"), u64::saturating_sub);
    let (resent_syns, all) = (rise("TcpExtTCPSynRetrans"), Some(connections));
    let resent_data = rise("TcpRetransSegs").saturating_sub(resent_syns);
    let mut symptoms = vec![
        // The rule `connection-refused` judges this one.
        counted(SymptomKind::ConnectFailed, "TcpAttemptFails", failed, Some(opened), false),
        counted(
            SymptomKind::ConnectSlow,
            "TcpExtTCPSynRetrans",
            resent_syns,
            Some(opened),
            is_only_client,
        ),
        counted(SymptomKind::ResetReceived, "TcpEstabResets", reset, all, is_only_client),
        counted(SymptomKind::ResetSent, "TcpExtTCPAbortOnClose", on_close, all, false),
        counted(SymptomKind::ResetSent, "TcpExtTCPAbortOnData", on_data, all, false),
        counted(SymptomKind::TimedOut, "TcpExtTCPAbortOnTimeout", timed_out, all, is_only_client),
        counted(
            SymptomKind::Retransmitted,
            "TcpRetransSegs",
            resent_data,
            Some(rise("TcpOutSegs")),
            false,
        ),
    ];
    symptoms
        .extend(OWN_LOSSES.map(|name| counted(SymptomKind::Dropped, name, rise(name), None, true)));
    symptoms.extend(abandoned_connects(window));
    symptoms.retain(|symptom| symptom.count > 0);
    symptoms
}

/// No counter has the connects that a program gives up, but the sockets that closed show them.
fn abandoned_connects(window: &Window) -> impl Iterator<Item = Symptom> {
    let all = || window.closed_connections.iter().flat_map(|closed| &closed.0);
    let symptom = move |(&service, closed): (&Service, &Closed)| {
        let (to, count) = (service.address(), u64::from(closed.unanswered));
        let falls_back = closed.connections == 0
            && all().any(|(other, theirs)| {
                let other = other.address();
                other.port() == to.port()
                    && other.is_ipv4() != to.is_ipv4()
                    && theirs.connections > 0
            });
        Symptom {
            of: Some(count + u64::from(closed.connections) + u64::from(closed.failed)),
            subject: Subject::service(service, window.owner_of(service)),
            protocol: Some(TCP),
            service: Some(service),
            phase: Phase::Handshake,
            // These include the connects that an ICMP error ended, which another rule judges.
            harm: Harm::hurts_if(
                !falls_back && window.or_zero("TcpAttemptFails").rise() * 2 < count,
            ),
            ..Symptom::new(SymptomKind::ConnectFailed, count)
        }
    };
    all().filter(|(_, closed)| closed.unanswered > 0).map(symptom)
}
