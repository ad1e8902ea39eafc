//! A row of routers. The first has a second way to the third, which is unused until `split`.
//!
//! ```text
//! client ─1─ routers[0] ─2─ routers[1] ─3─ routers[2] ─4─ server
//!                      └─5─   spare    ─6─┘
//! ```
//!
//! On link N, the left end is 10.1.N.1 and `fd01:N::1`, and the right end is 10.1.N.2 and `fd01:N::2`.

use crate::lab::{Host, etc, lab, wait_until};

pub(super) const SERVER: &str = "10.1.4.2";
pub(super) const SERVER6: &str = "fd01:4::2";

pub(super) struct Row {
    pub(super) client: Host,
    pub(super) routers: [Host; 3],
    pub(super) spare: Host,
    pub(super) server: Host,
}

pub(super) fn row(test: impl FnOnce(&Row)) {
    lab(|_| {
        etc("resolv.conf", "nameserver 127.0.0.1\n");
        let [client, first, second, third, spare, server] = [(); 6].map(|()| Host::new(1, 1));
        let links = [
            (&client, &first),
            (&first, &second),
            (&second, &third),
            (&third, &server),
            (&first, &spare),
            (&spare, &third),
        ];
        for ((left, right), net) in links.into_iter().zip(1..) {
            left.ip(&format!(
                "link add link{net} type veth peer name link{net} netns {}",
                right.path()
            ));
            for (host, end) in [(left, 1), (right, 2)] {
                host.ip(&format!(
                    "addr add 10.1.{net}.{end}/24 dev link{net}
                     addr add fd01:{net}::{end}/64 dev link{net} nodad
                     link set link{net} up"
                ));
            }
        }
        for (host, onward, back) in [
            (&client, 1, 0),
            (&first, 2, 0),
            (&second, 3, 2),
            (&spare, 6, 5),
            (&third, 0, 3),
            (&server, 0, 4),
        ] {
            if onward > 0 {
                host.ip(&format!(
                    "route add default via 10.1.{onward}.2\nroute add default via fd01:{onward}::2"
                ));
            }
            if back > 0 {
                host.ip(&format!("route add 10.1.1.0/24 via 10.1.{back}.1\nroute add fd01:1::/64 via fd01:{back}::1"));
            }
        }
        for router in [&first, &second, &third, &spare] {
            router.sysctl("net.ipv4.ip_forward", "1");
            router.sysctl("net.ipv6.conf.all.forwarding", "1");
        }
        for host in [&client, &first, &second, &third, &spare, &server] {
            wait_until("IPv6 to start", || {
                let count = |line| host.tool(line).lines().count();
                count("ip -6 -o addr show scope link -tentative") == count("ip -o link") - 1
            });
        }
        test(&Row { client, routers: [first, second, third], spare, server });
    });
}

impl Row {
    pub(super) fn without_icmp_limits(&self) {
        for host in self.routers.iter().chain([&self.spare, &self.server]) {
            host.sysctl("net.ipv4.icmp_ratelimit", "0");
            host.sysctl("net.ipv6.icmp.ratelimit", "0");
        }
    }

    /// The first router then sends each flow one of the two ways, by its ports.
    pub(super) fn split(&self) {
        // Policy 1 would take a hash that the sending socket chose, which only a veth passes on.
        self.routers[0].sysctl("net.ipv4.fib_multipath_hash_policy", "3");
        self.routers[0].sysctl("net.ipv4.fib_multipath_hash_fields", "0x37");
        self.routers[0].ip("route replace default nexthop via 10.1.2.2 nexthop via 10.1.5.2");
    }
}
