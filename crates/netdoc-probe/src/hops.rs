//! Probes with a limited TTL, which each router on the way answers in turn.

use std::net::{IpAddr, SocketAddr};
use std::time::{Duration, Instant};

use netdoc_core::evidence::check::{Ending, IcmpKind};

use crate::connect::{self, Connect};
use crate::{Error, Sending};

/// Long enough for the kernel to send each SYN a second time.
const WAIT: Duration = Duration::from_millis(1200);

/// Who answers a SYN with a TTL of 1, 2 and so on, up to the last router that does.
pub(crate) fn routers_toward(to: SocketAddr, most_hops: u8) -> Result<Vec<Option<IpAddr>>, Error> {
    let begin = |ttl| {
        Connect::begin_with(to, |socket| {
            Sending { ttl: Some(ttl), ..Sending::default() }.apply(socket, to.is_ipv6())?;
            connect::close_with_reset(socket)
        })
    };
    let mut probes = (1..=most_hops).map(begin).collect::<Result<Vec<_>, _>>()?;
    connect::wait(&mut probes, Instant::now() + WAIT, |_| false);
    let router = |probe: Connect| match probe.finish().0 {
        Ending::Icmp(error) if error.kind == IcmpKind::TtlExceeded => error.from,
        _ => None,
    };
    let mut routers: Vec<_> = probes.into_iter().map(router).collect();
    routers.truncate(routers.iter().rposition(Option::is_some).map_or(0, |last| last + 1));
    Ok(routers)
}
