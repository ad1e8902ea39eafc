use crate::analysis::check::Fault;
use crate::analysis::pcap::{Kind, Side};
use crate::evidence::check::{Break, Check, RequestFailure};
use crate::rules::checked::stall_lines;
use crate::rules::pcap_incidents::ServiceIncidents;
use crate::rules::prelude::*;

pub(crate) static RULE: Rule = Rule {
    cause: "The server receives a request and never answers it.",
    fires_when: "The server acknowledges a request, and then closes the connection or sends \
                 nothing for a second or more. It is info if the capture ends first, because the \
                 request may be a long poll. It is also reported when a proxy logs a timeout while it \
                 reads a response. In `netdoc check`, it is reported when the response does not come or \
                 is cut off.",
    remedy: "Look in the server for a crash, a lock or a slow query.",
    detectors: &[
        Detector::Pcap(in_pcap),
        Detector::Pasted(&[], in_program_log),
        Detector::Check(in_check),
    ],
    ..Rule::DEFAULT
};

fn in_pcap(found: &ServiceIncidents<'_>) -> Option<Finding> {
    let Kind::Unanswered(closed_by) = found.kind else { return None };
    let how = match closed_by {
        Some(Side::Client) => "until the client gave up",
        Some(Side::Server) => "and closed the connection",
        None => "up to the end of the capture",
    };
    let requests = show::plural(found.incidents.count, "request");
    let title = format!("{} left {requests} unanswered {how}", found.server());
    Some(found.finding(closed_by.is_some(), title).fix(
        "Unless the request is a long poll, look in the server for a crash, a lock or a slow \
         query at that time",
    ))
}

fn in_program_log(window: &Window) -> Option<Vec<Finding>> {
    let logged = program_errors(window, &[ProgramError::ResponseTimeout])?;
    let title = format!("requests{} got no response in time", logged.addresses_after("to"));
    Some(vec![
        logged.finding(Severity::Warning, title, "a timeout while it waited for a response").fix(
            text!("The connection was made, so look in that server for slow requests, a lock or too few \
             workers. {} shows its response times", look!(Examined, "netdoc pcap <FILE>")),
        ),
    ])
}

fn in_check(check: &Check) -> Known<Vec<Finding>> {
    let (server, visit) = (check.target.endpoint(), &check.visit);
    let (title, how) = match check.fault() {
        Some(Fault::NoResponse(request, &RequestFailure::Broken(how))) => (
            match how {
                Break::Stalled => format!(
                    "{server} accepts the connection, but does not answer the request in {}",
                    show::duration(request.took)
                ),
                Break::Closed => format!("{server} closes the connection without a response"),
                Break::Reset => format!("the connection to {server} is reset before a response"),
            },
            how,
        ),
        Some(Fault::IncompleteBody(response, how)) => {
            let whole = response
                .expected_bytes
                .map(|bytes| format!(" of {}", show::bytes(bytes)))
                .unwrap_or_default();
            (
                format!(
                    "the response of {server} {} after {}{whole}",
                    if how == Break::Stalled { "stalls" } else { "is cut off" },
                    show::bytes(response.body_bytes)
                ),
                how,
            )
        }
        _ => return Ok(Vec::new()),
    };
    let listener =
        visit.connected().and_then(|attempt| attempt.investigation.own.serving_listener());
    let waiting = listener.filter(|listener| listener.recv_q > 0);
    let finding = check
        .finding(title)
        .evidence_lines(if how == Break::Stalled {
            stall_lines(&visit.exchange, visit.retry)
        } else {
            Vec::new()
        })
        .evidence(
            listener.map(|listener| format!("the server is {}", who(listener.owner.as_ref()))),
        )
        .evidence(waiting.map(|listener| {
            format!(
                "its accept queue holds {} that it has not accepted yet",
                show::plural(listener.recv_q, "connection")
            )
        }))
        .evidence(check.proxy.as_ref().map(|proxy| {
            format!(
                "the request goes through the proxy {}, so the proxy may be the cause",
                proxy.endpoint()
            )
        }))
        .subjects(listener.map(Subject::socket))
        .fixes(waiting.map(|_| {
            text!(
                "Run {} to see why the server does not accept connections. It may have reached \
                 its limit of open files",
                look!(Examined, "netdoc doctor")
            )
        }));
    Ok(vec![finding.fix(match how {
        Break::Stalled if visit.exchange.has_unacknowledged_data => {
            "Look for a firewall or a load balancer that lets the handshake through and drops \
             what follows".into()
        }
        Break::Stalled => {
            text!("Look in the server for a lock, a slow query or too few workers. {} there shows \
             whether it has reached a limit. If this request is meant to take long, wait longer \
             with -W", look!(OtherHost, "netdoc doctor"))
        }
        _ => {
            "Look in the server's log for a crash or a rule that closes the connection. A load \
             balancer or a published container port has the same effect when it has no backend".into()
        }
    })])
}
