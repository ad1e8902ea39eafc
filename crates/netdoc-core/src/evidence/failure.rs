//! Why a packet did not get through, from an ICMP message or from this host's own refusal.
//!
//! errno alone cannot tell a firewall from an expired TTL or an absent host, so this goes by the
//! ICMP type and code wherever there is one.

use std::borrow::Cow;
use std::net::IpAddr;

use netdoc_linux::Errno;
use netdoc_linux::datagram::QueuedError;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cause {
    Timeout,
    NoRoute,
    LinkDown,
    LocalFirewall,
    Unreachable,
    Prohibited,
    TtlExceeded,
    TooBig,
    Refused,
    Other,
}

impl Cause {
    pub(crate) const ALL: [Self; 10] = [
        Self::Timeout,
        Self::NoRoute,
        Self::LinkDown,
        Self::LocalFirewall,
        Self::Unreachable,
        Self::Prohibited,
        Self::TtlExceeded,
        Self::TooBig,
        Self::Refused,
        Self::Other,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Timeout => "timeout",
            Self::NoRoute => "no-route",
            Self::LinkDown => "link-down",
            Self::LocalFirewall => "local-firewall",
            Self::Unreachable => "unreachable",
            Self::Prohibited => "prohibited",
            Self::TtlExceeded => "ttl-exceeded",
            Self::TooBig => "too-big",
            Self::Refused => "refused",
            Self::Other => "other",
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Failure {
    pub cause: Cause,
    /// The reason, in plain words. `ping --from` finds the cause in a saved table by key words of
    /// this text, so a new wording must keep them (see `ping/log/lines.rs`).
    pub reason: Cow<'static, str>,
    /// The sender of the ICMP message. None if this host refused to send.
    pub reported_by: Option<IpAddr>,
    /// Whether this host itself found the failure. It may have reported it to itself by ICMP.
    pub is_local: bool,
}

impl Failure {
    pub(crate) fn local(cause: Cause, reason: impl Into<Cow<'static, str>>) -> Self {
        Self { cause, reason: reason.into(), reported_by: None, is_local: true }
    }

    /// The MTU that its reason names, in netdoc's words or in another ping's.
    pub fn mtu_bytes(&self) -> Option<u32> {
        let reason = self.reason.to_lowercase();
        let mut numbers = reason.split_once("mtu")?.1.split(|c: char| !c.is_ascii_digit());
        numbers.find_map(|digits| digits.parse().ok())
    }

    pub(crate) fn of_send(errno: Errno) -> Self {
        match errno {
            Errno::ENETUNREACH => {
                Self::local(Cause::NoRoute, "this host has no route to the target")
            }
            Errno::EHOSTUNREACH => {
                Self::local(Cause::NoRoute, "a route on this host marks the target as unreachable")
            }
            Errno::EINVAL => Self::local(
                Cause::NoRoute,
                "this host refuses to route the probe, perhaps because of a blackhole route",
            ),
            Errno::EADDRNOTAVAIL => {
                Self::local(Cause::NoRoute, "this host has no source address for the probe")
            }
            Errno::EACCES => Self::local(
                Cause::Prohibited,
                "a route on this host prohibits the probe, or the target is a broadcast address",
            ),
            Errno::ENETDOWN | Errno::ENODEV | Errno::ENXIO => {
                Self::local(Cause::LinkDown, "the interface is down")
            }
            Errno::EPERM => {
                Self::local(Cause::LocalFirewall, "this host's firewall refused to send the probe")
            }
            Errno::EMSGSIZE => Self::local(Cause::TooBig, "the probe is larger than the MTU"),
            Errno::ENOBUFS | Errno::EAGAIN => {
                Self::local(Cause::Other, "a queue on this host was full or dropped the probe")
            }
            other => Self::local(Cause::Other, other.desc().to_lowercase()),
        }
    }

    /// None for a message that reports no failure, such as a redirect.
    pub(crate) fn of_queued(error: &QueuedError) -> Option<Self> {
        let (kind, code) = error.icmp?;
        let (cause, reason): (Cause, Cow<'static, str>) = match (error.icmpv6, kind, code) {
            (false, 4 | 5, _) | (true, 137, _) => return None,
            (false, 3, 0 | 6 | 11) | (true, 1, 0) => {
                (Cause::Unreachable, "no route to that network".into())
            }
            (false, 3, 1 | 7 | 12) | (true, 1, 3) => {
                (Cause::Unreachable, "host unreachable".into())
            }
            (false, 3, 2) => (Cause::Refused, "protocol unreachable".into()),
            (false, 3, 3) | (true, 1, 4) => (Cause::Refused, "port unreachable".into()),
            (false, 3, 4) | (true, 2, _) => {
                (Cause::TooBig, format!("packet too big for an MTU of {}", error.info).into())
            }
            (false, 3, 9 | 10 | 13) | (true, 1, 1 | 5 | 6) => {
                (Cause::Prohibited, "prohibited by a filter".into())
            }
            (false, 3, _) | (true, 1, _) => {
                (Cause::Unreachable, format!("destination unreachable (ICMP code {code})").into())
            }
            (false, 11, 0) | (true, 3, 0) => (Cause::TtlExceeded, "TTL exceeded".into()),
            (false, 11, _) | (true, 3, _) => (Cause::Other, "fragment reassembly timed out".into()),
            _ => (Cause::Other, format!("ICMP type {kind}, code {code}").into()),
        };
        Some(Self { cause, reason, reported_by: error.reporter, is_local: false })
    }
}

impl std::fmt::Display for Failure {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.reported_by.filter(|_| !self.is_local) {
            Some(reporter) => write!(f, "{}, reported by {reporter}", self.reason),
            None => f.write_str(&self.reason),
        }
    }
}
