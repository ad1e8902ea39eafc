use crate::analysis::pcap::{Kind, Side};
use crate::rules::pcap_incidents::ServiceIncidents;
use crate::rules::prelude::*;

pub(crate) static RULE: Rule = Rule {
    cause: "The server takes a request and never answers it.",
    fires_when: "It acknowledges one and then closes, or is silent for a second or more. It \
                 is info if the capture ends first, since that may be a long poll. \
                 Or a proxy logs a timeout while it reads a response.",
    remedy: "Look in the server for a crash, a lock or a slow query.",
    detectors: &[Detector::Pcap(in_pcap), Detector::Pasted(&[], in_program_log)],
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
        "unless it is a long poll, look in the server for a crash, a lock or a slow query at that \
         time",
    ))
}

fn in_program_log(window: &Window) -> Option<Vec<Finding>> {
    let logged = program_errors(window, &[ProgramError::ResponseTimeout])?;
    let title = format!("requests{} got no response in time", logged.addresses_after("to"));
    Some(vec![logged.finding(Severity::Warning, title, "a timeout while it waited for a response").fix("The connection was made, so look in that server for slow requests, a lock or too few workers. `netdoc pcap` shows its response times")])
}
