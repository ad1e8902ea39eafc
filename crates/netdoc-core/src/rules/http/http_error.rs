use crate::analysis::check::{Fault, status_words};
use crate::evidence::check::{Check, RequestFailure, Response};
use crate::evidence::probes::LoadResult;
use crate::rules::prelude::*;

pub(crate) static RULE: Rule = Rule {
    cause: "The server answers with an error.",
    fires_when: "The HTTP status is 400 or higher, the redirects do not end, or the answer is \
                 not HTTP. A status below 500 is a warning. In `netdoc load`, it is reported when any \
                 response has a status of 400 or higher.",
    remedy: "The network works. Correct the request, or read the server's log.",
    detectors: &[Detector::Check(in_check), Detector::Load(in_load)],
    ..Rule::DEFAULT
};

fn in_check(check: &Check) -> Known<Vec<Finding>> {
    let server = check.target.endpoint();
    let finding = match check.fault() {
        Some(Fault::Status(response)) => error_status(check, response),
        Some(Fault::NoResponse(_, RequestFailure::NotHttp(start))) => check
            .finding(format!("{server} does not answer in HTTP/1"))
            .evidence(format!("its answer begins with \"{start}\""))
            .fix(format!(
                "Check the port. If the server uses another protocol, give the target as \
                 {server}, without a scheme"
            )),
        Some(Fault::TooManyRedirects) => check
            .finding(format!("the redirects of {} do not end", check.target.host))
            .evidence_lines(
                check
                    .redirects
                    .iter()
                    .take(3)
                    .map(|redirect| format!("{} answers {}", redirect.from, redirect.status)),
            )
            .fix(
                "If a proxy in front of the server terminates TLS, have it send \
                 X-Forwarded-Proto. Without that header, the server redirects to https forever. A \
                 site that needs cookies gives the same result, because netdoc sends none",
            ),
        _ => return Ok(Vec::new()),
    };
    Ok(vec![finding])
}

fn in_load(load: &LoadResult) -> Option<Finding> {
    let (url, statuses) = load.http.as_ref()?;
    let (&status, &count) = statuses.range(400..).max_by_key(|(_, count)| **count)?;
    let all = show::plural(statuses.values().sum::<u64>(), "request");
    let title = format!("{url} answered {} of {all} with status {status}", show::count(count));
    let has_successes = statuses.range(..400).next().is_some();
    let fix = match status {
        405 => {
            "The network works. This path does not allow that HTTP method. Choose another with -X"
                .into()
        }
        429 | 503 if has_successes => {
            "The server rate-limits its clients, or is overloaded. Its log says which. Lower \
             --rate or --connections until the errors stop, to find the load that the server can \
             sustain"
                .into()
        }
        _ => advice(status),
    };
    Some(Finding::new(severity(status), Some(true), title).fix(fix))
}

fn severity(status: u16) -> Severity {
    if status >= 500 { Severity::Critical } else { Severity::Warning }
}

fn advice(status: u16) -> Text {
    let words = match status {
        401 => {
            "The network works. The server requires credentials, or does not accept those in the \
             URL"
        }
        403 => {
            "The network works. Check the server's access rules for this path and for this \
             host's address"
        }
        404 | 410 => {
            "The network works. Check the path, and that the server has a virtual host for this \
             name"
        }
        405 => "The network works. netdoc sends GET, which this path does not allow",
        429 => "The network works. This client has sent more requests than the server allows",
        502 | 504 => {
            return text!(
                "This server is a proxy, and the server behind it fails or does not answer. Run {} on \
             the proxy, against its upstream",
                look!(OtherHost, "netdoc check <URL>")
            );
        }
        503 => {
            "The server is overloaded or in maintenance, or it is a proxy with no healthy server \
             behind it. Its log says which"
        }
        _ => "The network works. The server's log has the reason",
    };
    words.into()
}

fn error_status(check: &Check, response: &Response) -> Finding {
    Finding {
        severity: severity(response.status),
        ..check.finding(format!("{} answers {}", check.target.shown, status_words(response)))
    }
    .evidence(response.server.as_ref().map(|server| format!("its Server header is \"{server}\"")))
    .evidence(response.excerpt.as_ref().map(|text| format!("its body says \"{text}\"")))
    .evidence(check.proxy.as_ref().filter(|_| !check.target.speaks_tls).map(|proxy| {
        format!(
            "the response came through the proxy {}, which may have generated it instead of the \
             server",
            proxy.endpoint()
        )
    }))
    .fix(advice(response.status))
}
