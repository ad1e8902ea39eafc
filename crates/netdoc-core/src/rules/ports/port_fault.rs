//! The fault of `port-exhaustion`.

use crate::analysis::ports::{Demand, Destination, Pool};
use crate::detect::prelude::*;

pub(super) struct Shortage<'a> {
    /// False if they are only running out.
    pub(super) is_out: bool,
    pub(super) pool: Option<&'a Pool>,
    pub(super) of: Ports<'a>,
}

#[derive(Clone, Copy)]
pub(super) enum Ports<'a> {
    Bound,
    Udp,
    /// With whether the load may have ended a moment ago, so that no reuse was seen.
    Toward(&'a Destination, bool),
    /// Of one source address, whose program binds before it connects.
    Shared(IpAddr, Option<&'a Owner>),
    OfLoad(&'a LoadResult),
    Planned(&'a Demand, Duration),
    Logged(&'a Logged<'a>),
    /// Only a count of sockets in `TIME_WAIT` suggests it.
    Counted,
    OfConnects(SocketAddr),
}

impl Fault for Shortage<'_> {
    fn harm(&self) -> Harm {
        match self.of {
            Ports::Logged(_) => Harm::Hurts,
            Ports::Counted => Harm::hurts_if(self.is_out),
            Ports::Toward(_, true) => Harm::Imminent,
            _ if self.is_out => Harm::Blocks,
            _ => Harm::Imminent,
        }
    }

    fn title(&self) -> String {
        let how = if self.is_out { "have run out" } else { "are running out" };
        match self.of {
            Ports::Bound => format!("local ports {how}, because sockets have bound them"),
            Ports::Udp => format!("local UDP ports {how}"),
            Ports::Toward(Destination { peer, .. }, true) => format!(
                "local ports toward {peer} are in TIME_WAIT, and netdoc did not see them being reused"
            ),
            Ports::Toward(&Destination { peer, .. }, _) | Ports::OfConnects(peer) => {
                format!("local ports toward {peer} {how}")
            }
            Ports::Shared(source, owner) => format!(
                "local ports of {source} {how}, because {} binds before it connects",
                who(owner)
            ),
            Ports::OfLoad(load) => format!(
                "the load ran out of local ports after {}",
                show::plural(load.connected, "connection")
            ),
            Ports::Planned(demand, after) => format!(
                "a rate of {} connections per second does not fit: local ports run out after {}",
                show::number(demand.rate_per_s),
                show::duration(after)
            ),
            Ports::Logged(logged) => {
                format!("local ports{} have probably run out", logged.addresses_after("toward"))
            }
            Ports::Counted if self.is_out => "local ports have probably run out".into(),
            Ports::Counted => "local ports may be running out".into(),
        }
    }

    fn fixes(&self) -> Vec<Text> {
        let range = self.pool.and_then(Pool::widening);
        let (widen, portcalc) =
            (range.map(|range| range.advice()), look!(Examined, "netdoc portcalc"));
        let confirm = text!(
            "Run {} on that host to confirm this, and to see what else would help",
            portcalc.clone()
        );
        let reuse = |owner| {
            lines![
                "Reuse connections: turn on HTTP keep-alive or a connection pool in the client",
                own_setting(owner, Setting::ReuseConnections, 0)
            ]
        };
        match self.of {
            Ports::Bound => lines![
                "Change the program to close the sockets that it has bound and does not use",
                widen
            ],
            Ports::Udp => {
                let list = look!(Examined, "netdoc conns -u --group-by process");
                lines![text!("Find the process that holds the ports: {}", list), widen]
            }
            Ports::Toward(Destination { source, used, time_wait, owner, .. }, is_unproven) => {
                lines![
                (time_wait * 2 > *used).then(|| lines![
                    reuse(owner.as_ref()),
                    self.enable_reuse(source.is_loopback())
                ]),
                is_unproven.then_some(vec![
                    "Check that net.ipv4.tcp_timestamps is 1 on the peer, because tcp_tw_reuse \
                     needs the peer's TCP timestamps",
                    "If the program binds before it connects, set IP_BIND_ADDRESS_NO_PORT before \
                     bind(). Without that, tcp_tw_reuse does not apply to it",
                ]),
                widen,
                "Spread the connections over more source addresses, or over more addresses or \
                 ports of the server"
            ]
            }
            Ports::Shared(..) => lines![
                "Set IP_BIND_ADDRESS_NO_PORT before bind(), or do not bind. Each destination can \
                 then use the whole port range",
                widen
            ],
            Ports::OfLoad(load) => lines![
                load.is_short.then(|| lines![
                    "Reuse connections: leave out --short",
                    self.enable_reuse(false)
                ]),
                "Add more source addresses with --source",
                widen
            ],
            Ports::Planned(demand, _) => demand.remedies.clone(),
            Ports::Logged(logged) => lines![
                logged.ip().is_some_and(|ip| ip.is_ipv6()).then_some(text!(
                    "First check that the host has a global IPv6 address, with {}. Without one, \
                     connect() fails with the same error",
                    look!(Examined, "ip -6 addr")
                )),
                confirm,
                reuse(logged.details().owner.as_ref())
            ],
            Ports::Counted => lines![confirm, reuse(None)],
            Ports::OfConnects(_) => lines![text!(
                "Run {} to see which process holds the ports, and which change would give more",
                portcalc
            )],
        }
    }
}

impl Shortage<'_> {
    fn enable_reuse(&self, is_loopback: bool) -> Option<Text> {
        let reuse = &self.pool?.reuse;
        let delay = " Ports that are already in TIME_WAIT stay in use for up to a minute.";
        Some(text!(
            "Let new connections take over ports in TIME_WAIT: {}.{} This does not help if the peer \
             sends no TCP timestamps, or if the program binds before it connects",
            reuse.command(is_loopback)?,
            if reuse.lacks_timestamps { delay } else { "" }
        ))
    }
}
