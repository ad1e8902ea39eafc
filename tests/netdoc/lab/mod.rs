//! A client, a router and a server, each in a network namespace.
//!
//! ```text
//! client eth0 10.0.1.2 ── 10.0.1.1 to-client  router  to-server 10.0.2.1 ── 10.0.2.2 eth0 server
//!             fd00:1::2   fd00:1::1                             fd00:2::1   fd00:2::2
//! ```

mod firewall_tools;
mod host;
mod run;
mod sandbox;
pub(crate) mod schemas;
mod seccomp;
pub(crate) mod traffic;

use std::time::{Duration, Instant};

pub(crate) use host::Host;
pub(crate) use run::{NETDOC, Run, Running, offline};
pub(crate) use sandbox::etc;
pub(crate) use seccomp::refuse_call;

pub(crate) struct Lab {
    pub(crate) client: Host,
    pub(crate) router: Host,
    pub(crate) server: Host,
}

/// Runs the calling test again in a sandbox, and there gives it a lab.
pub(crate) fn lab(test: impl FnOnce(&Lab)) {
    if sandbox::enter() {
        test(&Lab::build());
        schemas::check_all_seen();
    }
}

impl Lab {
    pub(crate) fn build() -> Self {
        Self::around(Host::new(1, 2))
    }

    pub(crate) fn around(client: Host) -> Self {
        let lab = Self { client, router: Host::new(1, 1), server: Host::new(2, 2) };
        lab.router.sysctl("net.ipv4.ip_forward", "1");
        lab.router.sysctl("net.ipv6.conf.all.forwarding", "1");
        for (host, net, port) in [(&lab.client, 1, "to-client"), (&lab.server, 2, "to-server")] {
            lab.router.ip(&format!(
                "link add {port} type veth peer name eth0 netns {}
                 addr add 10.0.{net}.1/24 dev {port}
                 addr add fd00:{net}::1/64 dev {port} nodad
                 link set {port} up",
                host.path()
            ));
            host.ip(&format!(
                "addr add 10.0.{net}.2/24 dev eth0
                 addr add fd00:{net}::2/64 dev eth0 nodad
                 link set eth0 up
                 route add default via 10.0.{net}.1
                 route add default via fd00:{net}::1"
            ));
        }
        // The kernel notices a carrier in its own time, and IPv6 does not start before.
        for (host, links) in [(&lab.client, 1), (&lab.router, 2), (&lab.server, 1)] {
            wait_until("IPv6 to start", || {
                host.tool("ip -6 -o addr show scope link -tentative").lines().count() == links
            });
        }
        lab
    }
}

#[track_caller]
pub(crate) fn wait_until(what: &str, mut done: impl FnMut() -> bool) {
    wait_for(what, || if done() { Ok(()) } else { Err(String::new()) });
}

/// The limit only ends a test that would hang. The error says what was seen in place of `what`.
#[track_caller]
pub(crate) fn wait_for<T>(what: &str, mut look: impl FnMut() -> Result<T, String>) -> T {
    let start = Instant::now();
    loop {
        match look() {
            Ok(found) => return found,
            Err(seen) => {
                assert!(
                    start.elapsed() < Duration::from_mins(1),
                    "waited a minute for {what}\n{seen}"
                )
            }
        }
        std::thread::sleep(Duration::from_millis(20));
    }
}
