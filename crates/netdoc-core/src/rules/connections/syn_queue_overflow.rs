use crate::evidence::socket::State;
use crate::evidence::tcp_summary::Listener;
use crate::rules::listener_samples::{at_syn_backlog, half_open_is_full, listener_samples};
use crate::rules::prelude::*;
use crate::rules::side_effects::same_local;

pub(crate) static RULE: Rule = Rule {
    cause: "A listener has too many half-open connections.",
    fires_when: "They reach its backlog, or three quarters of tcp_max_syn_backlog with \
                 cookies off; or the kernel counts a full queue. \
                 Or the kernel logs possible SYN flooding.",
    remedy: "Keep SYN cookies on. Then look for a flood, or a broken way back to the clients.",
    detectors: &[
        Detector::Host(&[Command::Drops, Command::Conns, Command::Load], on_host),
        Detector::KernelLog(&[Command::Drops], in_kernel_log),
        Detector::Pasted(&[], in_state_counts),
    ],
    caused_by: &[(RuleId::AcceptQueueOverflow, same_local)],
    ..Rule::DEFAULT
};

const COOKIES: &str = "TcpExtTCPReqQFullDoCookies";
const HALF_OPEN_DROPS: &str = "TcpExtTCPReqQFullDrop";

fn on_host(window: &Window) -> Known<Vec<Finding>> {
    let cookies = window.now.sysctl::<u8>("net.ipv4.tcp_syncookies").ok();
    // At 2 every SYN gets a cookie, full or not.
    let names: &[&str] =
        if cookies == Some(2) { &[HALF_OPEN_DROPS] } else { &[HALF_OPEN_DROPS, COOKIES] };
    let events = window.sum(names).or_else(|missing| {
        window.now.tcp_showing(|unseen| unseen.backlog).map(|_| Reading::default()).or(Err(missing))
    })?;
    let advice = |finding: Finding| {
        finding.fix_if(
            cookies == Some(0),
            "Turn SYN cookies on, so that real clients still get in: `sysctl -w \
             net.ipv4.tcp_syncookies=1`",
        )
    };
    let listeners = listener_samples(window);
    let mut findings = Vec::new();
    for listener in listeners.iter().filter(|listener| half_open_is_full(window, listener.now)) {
        let Listener { socket, half_open, half_open_retrying, .. } = listener.now;
        if *half_open_retrying == 0 && !events.is_rising() && !listener.drops.is_rising() {
            continue;
        }
        let dropping = listener.drops.is_rising() && cookies == Some(0);
        let capped = at_syn_backlog(window, listener.now).filter(|_| *half_open < socket.send_q);
        let title = format!(
            "the half-open queue of {} on {} is full",
            who(socket.owner.as_ref()),
            socket.local
        );
        let finding = Finding::new(
            if dropping { Severity::Critical } else { Severity::Warning },
            window.lasting(),
            title,
        )
        .evidence(match capped {
            Some(limit) => format!(
                "{half_open} half-open, and with cookies off only 3/4 of tcp_max_syn_backlog \
                 ({limit}) is open to new peers"
            ),
            None => format!("{half_open} half-open against a backlog of {}", socket.send_q),
        })
        .evidence_lines(counter_lines(window, names))
        .evidence(dropping.then(|| listener.drops.describe("its dropped handshakes")))
        .evidence(
            (*half_open_retrying > 0)
                .then(|| format!("{half_open_retrying} of them got no answer to our SYN-ACK")),
        )
        .subject(Subject::socket(socket));
        let senders = format!(
            "`netdoc conns --state syn-recv --port {} --group-by peer`",
            socket.local.port()
        );
        findings.push(
            advice(finding)
                .fix_if(
                    *half_open_retrying > 0,
                    format!(
                        "This is a SYN flood, or the way back to the clients is broken. See who \
                         they are: {senders}"
                    ),
                )
                .fixes(capped.map_or_else(
                    || listener.limit(window).1,
                    |limit| {
                        vec![raise(
                            "net.ipv4.tcp_max_syn_backlog",
                            Some(with_headroom(limit.into(), 4096)),
                        )]
                    },
                )),
        );
    }
    let handshakes = window.traffic(&["TcpPassiveOpens"]).plus(events);
    // With cookies nobody is turned away.
    let worst = if cookies == Some(0) { Severity::Critical } else { Severity::Warning };
    if let (true, Some(verdict)) =
        (findings.is_empty(), judge(events, handshakes, Tolerance { worst, ..Tolerance::NONE }))
    {
        let finding = verdict.finding(
            "a listener's half-open queue overflows",
            "a listener's half-open queue has overflowed",
        );
        let suspects = listeners
            .iter()
            .filter(|listener| listener.now.is_full() || listener.drops.is_rising());
        let finding = finding
            .evidence_lines(counter_lines(window, names))
            .subjects(suspects.map(|listener| Subject::socket(&listener.now.socket)));
        findings.push(advice(finding).fix(
            "The queue is as long as the listener's backlog: raise that, unless this is a SYN \
             flood",
        ));
    }
    Ok(findings)
}

fn in_kernel_log(window: &Window) -> Vec<Finding> {
    let Some(logged) =
        Logged::by_kernel(window, &[KernelMessage::SynCookiesSent, KernelMessage::SynDropped])
    else {
        return Vec::new();
    };
    let has_dropped = Logged::by_kernel(window, &[KernelMessage::SynDropped]).is_some();
    let (severity, effect) = if has_dropped {
        (Severity::Warning, "SYN cookies were off, so new connections were dropped")
    } else {
        (Severity::Info, "SYN cookies took over, so connections could still open")
    };
    let title = format!(
        "the queue of half-open connections has overflowed{}",
        logged.addresses_after("on port")
    );
    let finding = logged.finding_about_local(severity, title, "'possible SYN flooding'")
        .evidence(effect.to_owned())
        .evidence("a burst of real clients or a small backlog causes this as well as an attack; the kernel logs it only once for each listener".to_owned())
        .fix_if(has_dropped, "Turn on SYN cookies: `sysctl -w net.ipv4.tcp_syncookies=1`")
        .fix("If the clients are real, raise the program's backlog, and net.core.somaxconn if that caps it. `ss -ltn` shows the backlog as Send-Q")
        .fix("Check that the program accepts fast enough: `netdoc doctor` on that host, while it happens");
    vec![finding]
}

fn in_state_counts(window: &Window) -> Option<Vec<Finding>> {
    /// A handshake takes one round trip, so few are ever under way.
    const MANY: u64 = 100;
    let count = window.now.excerpts.sockets_in(State::SynRecv)?;
    let finding = Finding::new(Severity::Warning, None, "many handshakes are not completed, so the queue of half-open connections is probably full")
        .evidence(format!("{} in SYN_RECV", show::plural(count, "socket")))
        .fix("`netdoc doctor` on that host tells a SYN flood from lost replies and from a full accept queue");
    Some(Vec::from_iter((count >= MANY).then_some(finding)))
}
