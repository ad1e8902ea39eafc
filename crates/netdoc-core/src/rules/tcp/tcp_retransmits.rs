use crate::analysis::pcap::{Kind, Party};
use crate::evidence::socket::Socket;
use crate::evidence::tcp_summary::{Service, Tally, TcpSummary};
use crate::rules::pcap_incidents::ServiceIncidents;
use crate::rules::prelude::*;
use crate::rules::side_effects::{enough_to_explain, impairment_loses_packets};
use crate::rules::stalls::stalled;

pub(crate) static RULE: Rule = Rule {
    cause: "The path loses packets, so TCP has to retransmit data.",
    fires_when: "TCP retransmits 0.5% of all data, or 1% of the data of one service. Handshakes, \
                 spurious retransmissions and connections whose peer no longer answers are not \
                 counted.",
    remedy: "Find the hop or the policer that drops the packets. If this host drops them, netdoc \
             reports that as a finding of its own.",
    detectors: &[
        Detector::Host(&[Command::Drops], on_host),
        Detector::Pcap(in_pcap),
        Detector::Pasted(&[Command::Drops], in_rates),
    ],
    caused_by: &[
        (RuleId::TcpReceiveBuffer, enough_to_explain),
        (RuleId::QdiscDrops, enough_to_explain),
        (RuleId::InterfaceDrops, enough_to_explain),
        (RuleId::NicThrottled, enough_to_explain),
        (RuleId::SoftnetBacklog, enough_to_explain),
        (RuleId::NetemActive, impairment_loses_packets),
    ],
    ..Rule::DEFAULT
};

/// Congestion control and tail loss probes cause a few retransmissions on any healthy path.
const RESENDS: Tolerance =
    Tolerance { events: 3, per_s: 1.0, share: 0.005, past_share: 0.01, worst: Severity::Critical };
/// In a packet capture, retransmissions below this share or this count are normal.
const USUAL_LOSS: (f64, u64) = (0.01, 5);

/// Segments of data that were resent because they were lost, as far as the counters tell.
fn lost_segments(window: &Window) -> Known<Reading> {
    let needless = window
        .listed("TcpExtTCPDSACKRecvSegs")
        .unwrap_or_else(|| window.or_zero("TcpExtTCPDSACKRecv"));
    let mut lost = window
        .counter("TcpRetransSegs")?
        .minus(window.or_zero("TcpExtTCPSynRetrans"))
        .minus(needless);
    // A peer that answers nothing is another finding.
    let resent =
        |socket: &Socket| socket.info.as_ref().map_or(0, |info| u64::from(info.retransmits));
    for socket in window.now.tcp.iter().flat_map(|summary| stalled(window, summary)) {
        let before = window.earlier_tcp().and_then(|earlier| earlier.suspect(socket.cookie));
        lost = lost.minus(window.reading(resent(socket), |_| Some(before.map_or(0, resent))));
    }
    Ok(lost)
}

/// Each service's resent and sent segments, with the connections that closed meanwhile.
fn by_service(window: &Window) -> Vec<(Service, Reading, Reading)> {
    let Ok(summary) = &window.now.tcp else { return Vec::new() };
    let earlier = window
        .earlier_tcp()
        .map(|earlier| earlier.merged(|group, _| Some(group.service)))
        .unwrap_or_default();
    let mut services = summary.merged(|group, _| Some(group.service));
    for service in
        window.closed_connections.iter().flat_map(|closed_connections| closed_connections.0.keys())
    {
        services.entry(*service).or_default();
    }
    let readings = |(service, now): (Service, Tally)| {
        let (before, closed) = (
            earlier.get(&service).cloned().unwrap_or_default(),
            window.closed(service).unwrap_or_default(),
        );
        let resent = window
            .reading(now.resent + closed.resent, |_| window.earlier_tcp().map(|_| before.resent));
        let sent = window.reading(now.data_segments_out + closed.data_segments_out, |_| {
            Some(before.data_segments_out)
        });
        (service, resent, sent)
    };
    services.into_iter().map(readings).filter(|(_, resent, _)| resent.total > 0).collect()
}

fn on_host(window: &Window) -> Known<Vec<Finding>> {
    let is_retrying = |summary: &TcpSummary| {
        summary.merged(|_, _| Some(())).values().any(|tally| tally.syn_retrying > 0)
    };
    if window.now.tcp.as_ref().is_ok_and(is_retrying) {
        // Without this counter, resent SYNs would count as lost data.
        window.counter("TcpExtTCPSynRetrans")?;
    }
    let lost = lost_segments(window)?;
    let sent = window
        .listed("TcpExtTCPOrigDataSent")
        .map_or_else(|| window.counter("TcpOutSegs"), Ok)?
        .plus(lost);
    let mut services = by_service(window);
    services.sort_by_key(|(_, resent, _)| std::cmp::Reverse((resent.rise(), resent.total)));
    // Heavy traffic elsewhere must not hide one lossy path.
    let lossy_path = services.iter().find_map(|&(_, resent, sent)| {
        let proven = resent.minus(resent.minus(lost));
        judge(proven, sent, Tolerance { events: 5, share: 0.01, ..RESENDS })
            .filter(|verdict| verdict.active == Some(true))
    });
    let overall = judge(lost, sent, RESENDS);
    let Some(verdict) =
        overall.filter(|verdict| verdict.active == Some(true)).or(lossy_path).or(overall)
    else {
        return Ok(Vec::new());
    };
    services.retain(|&(_, resent, sent)| {
        verdict.count(resent) > 0
            && verdict.count(resent) as f64 >= RESENDS.share * verdict.count(sent) as f64
    });
    services.truncate(3);
    let line = |&(service, resent, sent): &(Service, Reading, Reading)| {
        let (resent, sent) = (show::count(verdict.count(resent)), show::count(verdict.count(sent)));
        format!("{} {service} resent {resent} of {sent} segments", who(window.owner_of(service)))
    };
    let share = show::share(verdict.share);
    let whereto = services
        .first()
        .filter(|_| services.len() == 1)
        .map(|(service, ..)| format!(" {service}"))
        .unwrap_or_default();
    let peer = services.iter().find_map(|(service, ..)| {
        matches!(service, Service::Outbound(_)).then(|| service.address().ip())
    });
    let finding = verdict
        .finding(
            format!(
                "TCP has to resend {share} of the data sent{whereto}, because packets are lost"
            ),
            format!("{share} of the data sent has had to be resent"),
        )
        .evidence_lines(counter_lines(window, &["TcpRetransSegs"]))
        .evidence(window.counter("TcpExtTCPSynRetrans").is_err().then(|| {
            "the counter TCPSynRetrans is missing, so this count may also include resent SYNs"
                .to_owned()
        }))
        .evidence_lines(services.iter().map(line))
        .subjects(
            services
                .iter()
                .map(|&(service, ..)| Subject::service(service, window.owner_of(service))),
        )
        .fixes(suspect_shaper(window))
        .fix(match peer {
            Some(peer) => {
                text!(
                    "Measure the path with {}, and run {} on the peer",
                    look!(Examined, "netdoc ping -c 500 -i 20ms {}", peer),
                    look!(OtherHost, "netdoc drops")
                )
            }
            None => text!(
                "See which peers are affected: {}",
                look!(Examined, "netdoc conns --sort retransmits --top 10")
            ),
        })
        .fix(
            "If packets are lost only under load, look for a saturated link or a policer. If \
             they are also lost without load, look for a faulty link",
        );
    Ok(vec![finding])
}

/// A shaper may drop just before the sample, while the retransmissions fall inside it.
fn suspect_shaper(window: &Window) -> Option<Text> {
    let mut qdiscs = window.now.qdiscs.iter().flatten();
    let shaper = qdiscs.find(|qdisc| {
        qdisc.rate_bytes_per_s.is_some() && qdisc.drops > 0 && qdisc.backlog_bytes > 0
    })?;
    Some(text!(
        "First suspect the {} qdisc on {}. It has dropped packets before, and packets wait in \
             it now. {} shows whether it still drops",
        &shaper.kind,
        &shaper.dev,
        look!(Examined, "netdoc drops --interval 10s")
    ))
}

fn in_pcap(found: &ServiceIncidents<'_>) -> Option<Finding> {
    let (Kind::Loss, service) = (found.kind, found.service) else { return None };
    let has = |wanted: fn(&Kind) -> bool| service.incidents.keys().any(wanted);
    // A full accept queue ignores a connection's first data too, and that is no loss on the path.
    let has_retries = has(|kind| matches!(kind, Kind::SynResent | Kind::SynAckResent));
    let ignored = if has_retries { service.first_data_resends } else { 0 };
    let lost = service.data_resends.saturating_sub(service.needless_resends + ignored);
    let share = lost as f64 / service.data_segments as f64;
    let is_explained = has(|kind| {
        matches!(kind, Kind::NotAcking(_) | Kind::Fall(Some(Party::Network)) | Kind::FinResent(_))
    });
    if share < USUAL_LOSS.0 || lost < USUAL_LOSS.1 || is_explained {
        return None;
    }
    let (share, lost, all) =
        (show::share(share), show::count(lost), show::count(service.data_segments));
    let server = service.server;
    let title =
        format!("{share} of the segments to and from {server} had to be resent: {lost} of {all}");
    Some(found.finding(true, title).fix(text!(
        "Find where the segments are lost: run {} at both ends, then {} to each hop between \
             them",
        look!(OtherHost, "netdoc drops"),
        look!(OtherHost, "netdoc ping <HOST>")
    )))
}

fn in_rates(window: &Window) -> Option<Vec<Finding>> {
    const HIGH_SHARE: f64 = 0.02;
    let excerpts = &window.now.excerpts;
    let (resent, sent) = (
        excerpts.rate("", "retrans/s").or(excerpts.rate("", "retrseg/s"))?.mean(),
        excerpts.rate("", "oseg/s")?.mean(),
    );
    let finding = Finding::new(
        Severity::Warning,
        None,
        format!("TCP resends {} of its segments", show::share(resent / (sent + resent))),
    )
    .evidence(format!(
        "sar shows {} segments resent and {} sent per second",
        show::number(resent),
        show::number(sent)
    ))
    .fix(text!(
        "Run {} on that host to see which peers are affected",
        look!(Examined, "netdoc doctor")
    ));
    Some(Vec::from_iter((resent >= 1.0 && resent >= HIGH_SHARE * sent).then_some(finding)))
}
