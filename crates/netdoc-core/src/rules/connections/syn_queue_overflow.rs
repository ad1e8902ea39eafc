use crate::evidence::socket::State;
use crate::evidence::tcp_summary::Listener;
use crate::rules::culprit::drops_line;
use crate::rules::listener_samples::{at_syn_backlog, half_open_is_full, listener_samples};
use crate::rules::prelude::*;
use crate::rules::side_effects::same_local;

pub(crate) static RULE: Rule = Rule {
    cause: "A listener's SYN queue is full: it has too many half-open connections.",
    fires_when: "The half-open connections reach the listener's backlog, or three quarters of \
                 tcp_max_syn_backlog when SYN cookies are off. It is also reported when the kernel \
                 counts a full SYN queue, or logs possible SYN flooding.",
    remedy: "Keep SYN cookies on. Then check whether this is a SYN flood, or whether replies \
             fail to reach the clients.",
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
    // With tcp_syncookies=2, every SYN gets a cookie, even when the queue is not full.
    let names: &[&str] =
        if cookies == Some(2) { &[HALF_OPEN_DROPS] } else { &[HALF_OPEN_DROPS, COOKIES] };
    let events = window.sum(names).or_else(|missing| {
        window.now.tcp_showing(|unseen| unseen.backlog).map(|_| Reading::default()).or(Err(missing))
    })?;
    let advice = |finding: Finding| finding.fix_if(cookies == Some(0), turn_cookies_on());
    let listeners = listener_samples(window);
    let mut findings = Vec::new();
    for listener in listeners.iter().filter(|listener| half_open_is_full(window, listener.now)) {
        let Listener { socket, half_open, half_open_retrying, .. } = listener.now;
        if *half_open_retrying == 0 && !events.is_rising() && !listener.drops.is_rising() {
            continue;
        }
        let waiting = show::plural(*half_open, "half-open connection");
        let dropping = listener.drops.is_rising() && cookies == Some(0);
        let capped = at_syn_backlog(window, listener.now).filter(|_| *half_open < socket.send_q);
        let title =
            format!("the SYN queue of {} on {} is full", who(socket.owner.as_ref()), socket.local);
        let finding = Finding::new(
            if dropping { Severity::Critical } else { Severity::Warning },
            window.lasting(),
            title,
        )
        .evidence(match capped {
            Some(limit) => {
                format!(
                    "the queue holds {waiting}; with SYN cookies off, new peers may use only 3/4 \
                     of tcp_max_syn_backlog ({limit})"
                )
            }
            None => format!(
                "the queue holds {waiting}, and its limit is the backlog of {}",
                socket.send_q
            ),
        })
        .evidence_lines(counter_lines(window, names))
        .evidence(dropping.then(|| drops_line(listener.drops, "handshake packet")))
        .evidence((*half_open_retrying > 0).then(|| {
            format!(
                "the SYN-ACK got no answer on {}",
                show::plural(*half_open_retrying, "half-open connection")
            )
        }))
        .subject(Subject::socket(socket));
        let senders = look!(
            Examined,
            "netdoc conns --state syn-recv --port {} --group-by peer",
            socket.local.port()
        );
        findings.push(
            advice(finding)
                .fix_if(
                    *half_open_retrying > 0,
                    text!(
                        "See who the clients are: {}. Either this is a SYN flood, or \
                         replies do not reach the clients",
                        senders
                    ),
                )
                .fixes(capped.map_or_else(
                    || listener.limit(window).1,
                    |limit| {
                        vec![
                            raise(
                                "net.ipv4.tcp_max_syn_backlog",
                                Some(with_headroom(limit.into(), 4096)),
                            )
                            .into(),
                        ]
                    },
                )),
        );
    }
    let handshakes = window.traffic(&["TcpPassiveOpens"]).plus(events);
    // With SYN cookies on, clients can still connect.
    let worst = if cookies == Some(0) { Severity::Critical } else { Severity::Warning };
    if let (true, Some(verdict)) =
        (findings.is_empty(), judge(events, handshakes, Tolerance { worst, ..Tolerance::NONE }))
    {
        let finding = verdict.finding(
            "a listener's SYN queue (of half-open connections) overflows",
            "a listener's SYN queue (of half-open connections) has overflowed",
        );
        let suspects = listeners
            .iter()
            .filter(|listener| listener.now.is_full() || listener.drops.is_rising());
        let finding = finding
            .evidence_lines(counter_lines(window, names))
            .subjects(suspects.map(|listener| Subject::socket(&listener.now.socket)));
        findings.push(advice(finding).fix(
            "Unless this is a SYN flood, raise the listener's backlog, which also sets the size \
             of the SYN queue",
        ));
    }
    Ok(findings)
}

fn turn_cookies_on() -> Text {
    text!(
        "Turn SYN cookies on, so that real clients can still connect: {}",
        sysctl::set("net.ipv4.tcp_syncookies", 1)
    )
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
        (Severity::Info, "the kernel sent SYN cookies, so clients could still connect")
    };
    let title = format!(
        "the SYN queue (of half-open connections) has overflowed{}",
        logged.addresses_after("on port")
    );
    let finding = logged
        .finding_about_local(severity, title, "'possible SYN flooding'")
        .evidence(effect.to_owned())
        .evidence(
            "the cause can be an attack, a burst of real clients or a small backlog; the kernel \
             logs the message only once for each listener"
                .to_owned(),
        )
        .fix_if(has_dropped, turn_cookies_on())
        .fix(text!(
            "If the clients are real, raise the program's backlog. Also raise net.core.somaxconn \
             if that limits the backlog. {} shows the backlog as Send-Q",
            look!(Examined, "ss -ltn")
        ))
        .fix(text!(
            "Check that the program accepts connections fast enough: run {} on that host while \
             the queue overflows",
            look!(Examined, "netdoc doctor")
        ));
    vec![finding]
}

fn in_state_counts(window: &Window) -> Option<Vec<Finding>> {
    /// A handshake takes one round trip, so a healthy host has few in progress.
    const MANY: u64 = 100;
    let count = window.now.excerpts.sockets_in(State::SynRecv)?;
    let finding = Finding::new(
        Severity::Warning,
        None,
        "many handshakes are not completed, so the SYN queue (of half-open connections) is \
         probably full",
    )
    .evidence(format!("the host has {} in SYN_RECV", show::plural(count, "socket")))
    .fix(text!(
        "Run {} on that host to see whether the cause is a SYN flood, lost replies or a full \
             accept queue",
        look!(Examined, "netdoc doctor")
    ));
    Some(Vec::from_iter((count >= MANY).then_some(finding)))
}
