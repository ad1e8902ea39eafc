//! A listener in both samples, for the two rules about its queues.

use std::time::Duration;

use crate::evidence::tcp_summary::Listener;
use crate::rules::culprit::socket_drops;
use crate::rules::prelude::*;

/// A listener, beside what the earlier sample says of it.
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

    /// Who set the backlog, as evidence, and how to raise it.
    pub(super) fn limit(&self, window: &Window) -> (String, String) {
        let backlog = self.now.socket.send_q;
        match window.now.sysctl::<u32>("net.core.somaxconn") {
            Ok(cap) if backlog == cap => (
                format!("net.core.somaxconn caps the backlog at {cap}"),
                format!(
                    "`sysctl -w net.core.somaxconn={}`, then restart the listener, which must ask \
                     for that much in listen()",
                    cap.saturating_mul(4).max(4096)
                ),
            ),
            Ok(cap) if backlog < cap => (
                format!(
                    "somaxconn is {cap}, so the limit is the application's backlog of {backlog}"
                ),
                format!(
                    "Raise the application's backlog of {backlog} (its argument to listen()), up \
                     to {cap}, and restart it"
                ),
            ),
            _ => (
                format!("its backlog is {backlog}"),
                "Raise the application's backlog, and somaxconn if that is lower".into(),
            ),
        }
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
