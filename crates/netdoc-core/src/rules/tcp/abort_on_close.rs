use crate::rules::prelude::*;

pub(crate) static RULE: Rule = Rule {
    cause: "A process closes connections that still have unread data, so its peers get resets.",
    fires_when: "TCPAbortOnClose rises more than once per second, and for at least 1% of \
                 connections. netdoc learns the service from the sockets that closed.",
    remedy: "Make the program read all data before it closes a connection.",
    detectors: &[Detector::Host(&[Command::Drops], on_host)],
    ..Rule::DEFAULT
};

fn on_host(window: &Window) -> Known<Vec<Finding>> {
    const ABORTS: &str = "TcpExtTCPAbortOnClose";
    let opens = window.traffic(&["TcpActiveOpens", "TcpPassiveOpens"]);
    // TLS libraries often leave close_notify unread, so only a large share since boot counts.
    let tolerance = Tolerance { share: 0.01, past_share: 0.2, ..Tolerance::OCCASIONAL };
    let Some(verdict) = judge(window.counter(ABORTS)?, opens, tolerance) else {
        return Ok(Vec::new());
    };
    let mut services = window
        .closed_connections
        .as_ref()
        .map(|closed_connections| closed_connections.ranked(|closed| closed.unread))
        .unwrap_or_default();
    services.truncate(if verdict.active == Some(true) { 3 } else { 0 });
    let owner = |service| window.owner_of(service);
    let (name, place) = services.first().map_or((who(None), String::new()), |&(service, _)| {
        (who(owner(service)), format!(" {service}"))
    });
    let finding = verdict
        .finding(
            format!("{name} closes connections{place} with data unread, so peers see resets"),
            "connections have been closed with data unread",
        )
        .evidence_lines(counter_lines(window, &[ABORTS]))
        .evidence(verdict.share_of("all connections"))
        .evidence_lines(services.iter().map(|(service, count)| {
            format!("netdoc saw this on {} {service}", show::plural(*count, "connection"))
        }))
        .subjects(services.iter().map(|&(service, _)| Subject::service(service, owner(service))))
        .fix(
            "Read the whole request before closing, or call shutdown(SHUT_WR) and read to the \
             end. A reset can destroy a reply that the peer has not read yet",
        );
    Ok(vec![finding])
}
