use crate::analysis::check::{Fault, status_words};
use crate::evidence::check::{Break, Check, Proxy, Request, RequestFailure};
use crate::rules::checked::dns_cause;
use crate::rules::failed_connect::FailedConnect;
use crate::rules::prelude::*;
use crate::util::text::shell_word;

pub(crate) static RULE: Rule = Rule {
    cause: "The proxy that an environment variable names does not forward the request.",
    fires_when: "The proxy's name does not resolve, its port cannot be reached, or it answers \
                 with an error of its own.",
    remedy: "Correct the variable, repair the proxy, or add the host to no_proxy.",
    detectors: &[Detector::Check(in_check)],
    ..Rule::DEFAULT
};

fn in_check(check: &Check) -> Known<Vec<Finding>> {
    Ok(failed_proxy(check).into_iter().collect())
}

fn failed_proxy(check: &Check) -> Option<Finding> {
    let proxy = check.proxy.as_ref().filter(|_| check.proxy_has_failed())?;
    let which = format!("the proxy {} from {}", proxy.endpoint(), proxy.origin());
    let exchange = &check.visit.exchange;
    let finding = if let Some(request) = exchange.request.as_ref().or(exchange.tunnel.as_ref()) {
        by_answer(check, proxy, &which, request)
    } else {
        let (title, cause) = match check.visit.fault() {
            Some(Fault::Connect(attempt)) => (
                format!("{which} cannot be reached"),
                FailedConnect::new(check, attempt).explained(),
            ),
            _ => (
                format!("the name of {which} does not resolve"),
                dns_cause(check, check.name.as_ref()?),
            ),
        };
        let finding = Finding::new(Severity::Critical, Some(true), title)
            .fix(format!("Check the value of {}", proxy.origin()));
        match cause {
            Some(cause) => finding
                .evidence(cause.title)
                .evidence_lines(cause.evidence)
                .subjects(cause.subjects)
                .fixes(cause.fix),
            None => finding.evidence(check.name.as_ref()?.addresses.clone().err()),
        }
    };
    let (target, host) = (check.target.endpoint(), &check.target.host);
    let bypass = match proxy.of_process {
        Some(_) => text!("add {host} to no_proxy in that program's environment"),
        None => {
            Text::code(format!("export no_proxy=\"${{no_proxy:-$NO_PROXY}}\",{}", shell_word(host)))
        }
    };
    Some(match check.connects_directly {
        Some(true) => finding
            .evidence(format!("{target} accepts a connection without the proxy"))
            .fix(text!("If this target should be reached without the proxy: {}", bypass)),
        Some(false) => finding
            .evidence(format!("without the proxy, this host cannot connect to {target} either")),
        None => finding,
    })
}

fn by_answer(check: &Check, proxy: &Proxy, which: &str, request: &Request) -> Finding {
    let target = check.target.endpoint();
    let response = match &request.outcome {
        Ok(response) => response,
        Err(RequestFailure::Broken(Break::Stalled)) => {
            let finding = check.finding(format!(
                "{which} does not answer the request for {target} in {}",
                show::duration(request.took)
            ));
            return finding.fix(text!(
                "The proxy is stuck, or it is still waiting for the server. Run \
                 {} on the proxy's host",
                look!(OtherHost, "netdoc check {}", &target)
            ));
        }
        Err(_) => {
            return check
                .finding(format!("{which} does not answer as an HTTP proxy"))
                .fix(format!("Check the port in {}, and the proxy's log", proxy.origin()));
        }
    };
    let (what, fix) = match response.status {
        407 | 401 if proxy.has_credentials => (
            "does not accept the user and password".into(),
            text!(
                "Correct the user and password in {}. Percent-encode special characters, such as \
                 %40 for @. netdoc sends Basic authentication only",
                proxy.origin()
            ),
        ),
        407 | 401 => (
            "asks for a user and a password".into(),
            text!("Set {} to http://USER:PASSWORD@{}", proxy.origin(), proxy.endpoint()),
        ),
        403 => (
            format!("forbids the connection to {target}"),
            "Allow this client, host and port in the proxy's access rules".into(),
        ),
        500.. => (
            format!("cannot reach {target}"),
            text!("Run {} on the proxy's host", look!(OtherHost, "netdoc check {}", &target)),
        ),
        _ => (
            format!("does not forward the request for {target}"),
            text!("Check that a proxy listens on the port that {} names", proxy.origin()),
        ),
    };
    check
        .finding(format!("{which} {what}"))
        .evidence(format!("the proxy answers {}", status_words(response)))
        .fix(fix)
}
