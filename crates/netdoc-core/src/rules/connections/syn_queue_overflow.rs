use super::listener_samples::{
    ListenerSamples, at_syn_backlog, half_open_is_full, listener_samples,
};
use crate::detect::prelude::*;
use crate::evidence::tcp_summary::Listener;

pub(crate) static RULE: Rule = Rule {
    cause: "A listener's SYN queue is full: it has too many half-open connections.",
    fires_when: "The half-open connections reach the listener's backlog, or three quarters of \
                 tcp_max_syn_backlog when SYN cookies are off. It is also reported when the kernel \
                 counts a full SYN queue, or logs possible SYN flooding.",
    remedy: "Keep SYN cookies on. Then check whether this is a SYN flood, or whether replies \
             fail to reach the clients.",
    detectors: &[
        &on(Host, on_host),
        &on(KernelLog(&[KernelMessage::SynCookiesSent, KernelMessage::SynDropped]), in_log),
        &on(StateCount(State::SynRecv), in_state_count),
    ],
    also_in: &[Command::Drops, Command::Conns, Command::Load],
    caused_by: &[(RuleId::AcceptQueueOverflow, same_local)],
    explains: &[Claim::AtSubjects(SymptomKind::ALL)],
    ..Rule::DEFAULT
};

const COOKIES: &str = "TcpExtTCPReqQFullDoCookies";
const HALF_OPEN_DROPS: &str = "TcpExtTCPReqQFullDrop";

struct FullSynQueue<'a> {
    /// Without SYN cookies, the kernel drops new connections.
    lacks_cookies: bool,
    queue: Queue<'a>,
}

enum Queue<'a> {
    /// With `tcp_max_syn_backlog`, if that is what limits the queue.
    Full(&'a Window, &'a ListenerSamples<'a>, Option<u32>),
    Counted(Verdict),
    Logged(&'a Logged<'a>),
    Probable,
}

impl Fault for FullSynQueue<'_> {
    fn harm(&self) -> Harm {
        match self.queue {
            Queue::Full(_, listener, _) => {
                Harm::blocks_if(self.lacks_cookies && listener.drops.is_rising())
            }
            Queue::Counted(verdict) if self.lacks_cookies => verdict.loss(),
            Queue::Counted(verdict) => verdict.disturbance(),
            Queue::Logged(_) => Harm::hurts_if(self.lacks_cookies),
            Queue::Probable => Harm::Hurts,
        }
    }

    fn title(&self) -> String {
        let queue = "SYN queue (of half-open connections)";
        match self.queue {
            Queue::Full(_, ListenerSamples { now: Listener { socket, .. }, .. }, _) => {
                format!(
                    "the SYN queue of {} on {} is full",
                    who(socket.owner.as_ref()),
                    socket.local
                )
            }
            Queue::Counted(verdict) => {
                format!("a listener's {queue} {}", verdict.tense("overflows", "has overflowed"))
            }
            Queue::Logged(logged) => {
                format!("the {queue} has overflowed{}", logged.addresses_after("on port"))
            }
            Queue::Probable => {
                format!("many handshakes are not completed, so the {queue} is probably full")
            }
        }
    }

    fn fixes(&self) -> Vec<Text> {
        let cookies = self.lacks_cookies.then_some(text!(
            "Turn SYN cookies on, so that real clients can still connect: {}",
            sysctl::set("net.ipv4.tcp_syncookies", 1)
        ));
        let Queue::Full(window, listener, cap) = self.queue else {
            return lines![
                cookies,
                "Unless this is a SYN flood, raise the listener's backlog, which also sets the size \
                 of the SYN queue. Also raise net.core.somaxconn if that limits the backlog",
                (!matches!(self.queue, Queue::Counted(_))).then_some(text!(
                    "Run {} on that host while the queue overflows, to see whether the cause is a \
                     SYN flood, lost replies or a full accept queue",
                    look!(Examined, "netdoc doctor")
                ))
            ];
        };
        let port = listener.now.socket.local.port();
        let clients = text!(
            "See who the clients are: {}. Either this is a SYN flood, or replies do not reach the \
             clients",
            look!(Examined, "netdoc conns --state syn-recv --port {} --group-by peer", port)
        );
        let raise_cap =
            |cap: u32| raise("net.ipv4.tcp_max_syn_backlog", Some(with_headroom(cap.into(), 4096)));
        let larger = cap.map_or_else(|| listener.limit(window).1, |cap| lines![raise_cap(cap)]);
        lines![cookies, (listener.now.half_open_retrying > 0).then_some(clients), larger]
    }
}

fn on_host(window: &Window) -> Known<Vec<Finding>> {
    let cookies = window.now.sysctl::<u8>("net.ipv4.tcp_syncookies").ok();
    let lacks_cookies = cookies == Some(0);
    // With tcp_syncookies=2, every SYN gets a cookie, even when the queue is not full.
    let names: &[&str] =
        if cookies == Some(2) { &[HALF_OPEN_DROPS] } else { &[HALF_OPEN_DROPS, COOKIES] };
    let events = window.sum(names).or_else(|missing| {
        window.now.tcp_showing(|unseen| unseen.backlog).map(|_| Reading::default()).or(Err(missing))
    })?;
    let (listeners, mut findings) = (listener_samples(window), Vec::new());
    for listener in listeners.iter().filter(|listener| half_open_is_full(window, listener.now)) {
        let &Listener { ref socket, half_open, half_open_retrying: retrying, .. } = listener.now;
        if retrying == 0 && !events.is_rising() && !listener.drops.is_rising() {
            continue;
        }
        let [waiting, unanswered] =
            [half_open, retrying].map(|count| show::plural(count, "half-open connection"));
        let cap = at_syn_backlog(window, listener.now).filter(|_| half_open < socket.send_q);
        let limit = cap.map_or(format!(", and its limit is the backlog of {}", socket.send_q), |cap| {
            format!("; with SYN cookies off, new peers may use only 3/4 of tcp_max_syn_backlog ({cap})")
        });
        let drops = drops_line(listener.drops, "handshake packet");
        let finding = FullSynQueue { lacks_cookies, queue: Queue::Full(window, listener, cap) }
            .seen(window.lasting())
            .evidence(format!("the queue holds {waiting}{limit}"))
            .evidence(counter_lines(window, names))
            .evidence_if(lacks_cookies && listener.drops.is_rising(), drops)
            .evidence_if(retrying > 0, format!("the SYN-ACK got no answer on {unanswered}"));
        findings.push(finding.subject(Subject::socket(socket)));
    }
    let handshakes = window.traffic(&["TcpPassiveOpens"]).plus(events);
    let verdict = judge(events, handshakes, Tolerance::NONE).filter(|_| findings.is_empty());
    let Some(verdict) = verdict else { return Ok(findings) };
    let suspects = listeners.iter().filter(|it| it.now.is_full() || it.drops.is_rising());
    let finding = verdict
        .finding(&FullSynQueue { lacks_cookies, queue: Queue::Counted(verdict) })
        .evidence(counter_lines(window, names));
    Ok(vec![finding.subjects(suspects.map(|listener| Subject::socket(&listener.now.socket)))])
}

fn in_log(logged: &Logged<'_>) -> Finding {
    let mut messages = logged.window.now.kernel_log.iter().flatten();
    let lacks_cookies = messages.any(|(message, _)| *message == KernelMessage::SynDropped);
    let fault = FullSynQueue { lacks_cookies, queue: Queue::Logged(logged) };
    logged
        .finding_about_local(&fault, "'possible SYN flooding'")
        .evidence(if lacks_cookies {
            "SYN cookies were off, so new connections were dropped"
        } else {
            "the kernel sent SYN cookies, so clients could still connect"
        })
        .evidence(
            "the cause can be an attack, a burst of real clients or a small backlog; the kernel \
             logs the message only once for each listener",
        )
}

fn in_state_count(&(_, count): &(&Window, u64)) -> Option<Finding> {
    /// A handshake takes one round trip, so a healthy host has few in progress.
    const MANY: u64 = 100;
    let line = format!("the host has {} in SYN_RECV", show::plural(count, "socket"));
    let fault = FullSynQueue { lacks_cookies: false, queue: Queue::Probable };
    (count >= MANY).then(|| fault.seen(None).evidence(line))
}
