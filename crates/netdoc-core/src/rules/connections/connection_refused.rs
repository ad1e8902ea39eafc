use crate::analysis::check::ConnectCause;
use crate::analysis::pcap::Kind;
use crate::evidence::probes::LoadResult;
use crate::rules::failed_connect::FailedConnect;
use crate::rules::pcap_incidents::ServiceIncidents;
use crate::rules::prelude::*;
use crate::rules::side_effects::behind_that_neighbour;

pub(crate) static RULE: Rule = Rule {
    cause: "Outgoing connection attempts are refused.",
    fires_when: "Outgoing handshakes fail more than once per second, not counting timeouts. \
                 netdoc learns the peer from the sockets that closed, but they close too soon to \
                 show their process. It is also reported when a program's log shows a refused \
                 connection. In `netdoc check`, it is reported when the answer to the SYN is a reset.",
    remedy: "Start the service, correct its address, or remove the firewall rule that rejects \
             the connections.",
    detectors: &[
        Detector::Host(&[Command::Drops], on_host),
        Detector::Load(in_load),
        Detector::Pcap(in_pcap),
        Detector::Pasted(&[], in_program_log),
        Detector::Connect(in_connect),
    ],
    caused_by: &[(RuleId::NeighbourUnreachable, behind_that_neighbour)],
    ..Rule::DEFAULT
};

fn on_host(window: &Window) -> Known<Vec<Finding>> {
    // AttemptFails also counts incoming handshakes that were reset, and connects that timed out.
    let fails = window.counter("TcpAttemptFails")?;
    let mut refusals = fails
        .minus(window.or_zero("TcpExtEmbryonicRsts"))
        .minus(window.or_zero("TcpExtTCPAbortOnTimeout"));
    let opens = window.counter("TcpActiveOpens")?;
    refusals.total = refusals.total.min(opens.total);
    let Some(verdict) =
        judge(refusals, opens, Tolerance { worst: Severity::Critical, ..Tolerance::OCCASIONAL })
    else {
        return Ok(Vec::new());
    };
    let by_icmp = window
        .sum(&["IcmpInDestUnreachs", "Icmp6InDestUnreachs"])
        .is_ok_and(|errors| verdict.count(errors) * 2 >= verdict.count(refusals));
    let mut peers = window.closed_connections.as_ref().map_or_else(
        |_| Vec::new(),
        |closed_connections| {
            closed_connections
                .ranked(|closed| closed.failed + if by_icmp { closed.unanswered } else { 0 })
        },
    );
    peers.truncate(if verdict.active == Some(true) { 5 } else { 0 });
    let whereto = peers.first().map(|(service, _)| format!(" {service}")).unwrap_or_default();
    let is_refusal = ["TcpExtEmbryonicRsts", "TcpExtTCPAbortOnTimeout"]
        .iter()
        .all(|name| window.counter(name).is_ok());
    let (present, past) =
        if is_refusal { ("are refused", "have been refused") } else { ("fail", "have failed") };
    let finding = verdict
        .finding(
            format!("connection attempts{whereto} {present}"),
            format!("connection attempts from this host {past}"),
        )
        .evidence((!is_refusal).then(|| {
            "the TcpExt counters are missing, so this count may also include timeouts and \
             incoming handshakes that were reset"
                .to_owned()
        }))
        .evidence_lines(counter_lines(window, &["TcpAttemptFails"]))
        .evidence(verdict.share_of("outgoing connection attempts"))
        .evidence_lines(peers.iter().map(|(service, count)| {
            format!("{} {service} failed", show::plural(*count, "attempt"))
        }))
        .evidence(by_icmp.then(|| {
            "ICMP errors arrive about as often, so a router or a firewall may be refusing the \
             connections"
                .to_owned()
        }))
        .subjects(peers.iter().map(|(service, _)| Subject::service(*service, None)))
        .fix(text!(
            "Check that the service runs and listens on that address: run {} on the peer",
            look!(OtherHost, "netdoc conns --state listen -p")
        ))
        .fix("If the service does listen, look for a firewall rule that rejects the connections");
    Ok(vec![finding])
}

fn in_load(load: &LoadResult) -> Option<Finding> {
    let (target, count) = load.refused?;
    let title = format!("{target} refused {}", show::plural(count, "connection"));
    let remedy = match load.http {
        Some(_) => "Check that the server runs and listens on that address".into(),
        None => text!(
            "Run {} on the server",
            change!(OtherHost, "netdoc load --listen {}", target.port())
        ),
    };
    let finding =
        Finding::new(Severity::Critical, Some(true), title).subject(Subject::peer(target));
    Some(finding.fix(text!("{}, or look for a firewall rule that rejects the connections", remedy)))
}

fn in_pcap(found: &ServiceIncidents<'_>) -> Option<Finding> {
    let Kind::Refused = found.kind else { return None };
    let title = format!("{} refused {}", found.server(), found.connections());
    Some(found.finding(true, title).fix(text!(
        "Check that the service runs and listens on that address: run {} on the server",
        look!(OtherHost, "netdoc conns --state listen -p")
    )))
}

fn in_program_log(window: &Window) -> Option<Vec<Finding>> {
    let logged = program_errors(window, &[ProgramError::Refused])?;
    let (host, (_, port)) = (logged.host().unwrap_or("HOST"), logged.host_and_port());
    let title = format!(
        "connection attempts{} were refused, so probably nothing listens there",
        logged.addresses_after("to")
    );
    Some(vec![
        logged
            .finding(Severity::Warning, title, "'connection refused'")
            .fix(text!("Check that the service runs and listens on that address: run {} on the host {host}. \
             A firewall rule that rejects the connection gives the same error", look!(OtherHost, "netdoc conns --state listen --port {} -p", port)))
            .fix_if(
                host == "::1" || host == "localhost",
                "Check whether localhost resolves to ::1 while the service listens only on \
                 127.0.0.1",
            )
            .fix_if(
                ["::1", "localhost", "127.0.0.1"].contains(&host),
                "If the program runs in a container, that address is the container itself and \
                 not the host",
            ),
    ])
}

fn in_connect(failed: &FailedConnect<'_>) -> Option<Finding> {
    let ConnectCause::Refused = failed.cause else { return None };
    let to = failed.final_destination();
    let local = failed
        .attempt
        .sides()
        .find(|side| side.view.local_destination.is_some() && side.view.listeners.is_ok());
    let Some(side) = local else {
        let finding = failed.finding(format!("{} refuses the connection", failed.to())).evidence(
            "nothing listens on that address and port, or a firewall answers with a reset"
                .to_owned(),
        );
        return Some(finding.fix(text!(
            "Check the port, and that the service runs. {} on the server shows \
             whether it listens on another address",
            look!(OtherHost, "netdoc check {}", to)
        )));
    };
    let place = failed.place(side);
    Some(match side.view.serving_listener() {
        Some(listener) => failed
            .finding(format!(
                "{} refuses the connection, though {} listens on {}",
                failed.to(),
                who(listener.owner.as_ref()),
                listener.local
            ))
            .subject(Subject::socket(listener))
            .fix(
                "Check whether the listener is bound to one interface, or a firewall rule \
                 answers with a reset",
            ),
        None => failed
            .finding(format!("nothing listens on port {} of {place}", to.port()))
            .fix(text!(
                "Start the service, or correct the port. {} lists the listeners",
                look!(side.place(), "netdoc conns --state listen -p")
            ))
            .fix_if(
                to.ip().is_loopback() && failed.check.is_in_namespace,
                "In a container, that address is the container itself. To reach the host or \
                 another container, use its address",
            ),
    })
}
