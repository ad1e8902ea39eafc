//! A listener in both samples, for the two rules about its queues.

use crate::detect::prelude::*;
use crate::evidence::tcp_summary::Listener;

/// A listener now, and the same listener in the earlier sample.
pub(super) struct ListenerSamples<'a> {
    pub(super) now: &'a Listener,
    pub(super) before: Option<&'a Listener>,
    pub(super) drops: Reading,
}

pub(super) fn listener_samples(window: &Window) -> Vec<ListenerSamples<'_>> {
    let earlier = window.earlier_tcp().into_iter().flat_map(|summary| &summary.services.listeners);
    let earlier: std::collections::HashMap<u64, &Listener> =
        earlier.map(|old| (old.socket.cookie, old)).collect();
    let listeners = window.now.tcp.iter().flat_map(|summary| &summary.services.listeners);
    listeners
        .map(|now| {
            let before = earlier.get(&now.socket.cookie).copied();
            ListenerSamples {
                now,
                before,
                drops: socket_drops(window, &now.socket, before.map(|old| &old.socket)),
            }
        })
        .collect()
}

impl ListenerSamples<'_> {
    /// For how long it has accepted nothing, if it has stopped.
    pub(super) fn stopped_for(&self, window: &Window) -> Option<Duration> {
        let before = self.before?;
        let same = before.waiting_digest == self.now.waiting_digest
            && before.socket.recv_q == self.now.socket.recv_q;
        window.interval().filter(|_| same && self.now.is_full())
    }

    /// A line of evidence that says what limits the backlog, and the fixes that raise it.
    pub(super) fn limit(&self, window: &Window) -> (String, Vec<Text>) {
        const KEY: &str = "net.core.somaxconn";
        let backlog = u64::from(self.now.socket.send_q);
        let cap = window.now.sysctl::<u64>(KEY).ok();
        // A cap that leaves too little headroom is raised with the backlog.
        let sufficient_cap = cap.filter(|&cap| cap >= 2 * backlog);
        let wanted = with_headroom(backlog, 4096).min(sufficient_cap.unwrap_or(u64::MAX));
        let in_program = format!(
            "the application's backlog of {backlog} (its argument to listen()) to {wanted}, and \
             restart it"
        );
        let (evidence, fix) = match cap {
            Some(cap) if backlog == cap => (
                format!("{KEY} limits the backlog to {cap}"),
                text!(
                    "Run {}, then restart the program. It must also ask for a backlog of that \
                     size in listen()",
                    raise(KEY, Some(wanted))
                ),
            ),
            Some(cap) => (
                if backlog < cap {
                    format!(
                        "the limit comes from the application's backlog of {backlog}, and not \
                         from somaxconn, which is {cap}"
                    )
                } else {
                    format!(
                        "the listener's backlog is {backlog}, and somaxconn has since been \
                         lowered to {cap}"
                    )
                },
                match sufficient_cap {
                    Some(_) => text!("Raise {in_program}"),
                    None => text!("Run {}. Then raise {in_program}", raise(KEY, Some(wanted))),
                },
            ),
            None => (
                format!("the listener's backlog is {backlog}"),
                text!("Raise {in_program}. Check first that {KEY} is at least as large"),
            ),
        };
        let own = own_setting(self.now.socket.owner.as_ref(), Setting::Backlog, wanted);
        (evidence, [fix].into_iter().chain(own).collect())
    }
}

/// With cookies off, the kernel keeps the last quarter of `tcp_max_syn_backlog` for peers it knows.
pub(super) fn at_syn_backlog(window: &Window, listener: &Listener) -> Option<u32> {
    let limit = window.now.sysctl::<u32>("net.ipv4.tcp_max_syn_backlog").ok()?;
    let cookies_off = window.now.sysctl::<u8>("net.ipv4.tcp_syncookies") == Ok(0);
    (cookies_off && listener.half_open > 0 && listener.half_open >= limit - limit / 4)
        .then_some(limit)
}

pub(super) fn half_open_is_full(window: &Window, listener: &Listener) -> bool {
    !listener.socket.unseen.backlog && listener.half_open >= listener.socket.send_q.max(1)
        || at_syn_backlog(window, listener).is_some()
}
