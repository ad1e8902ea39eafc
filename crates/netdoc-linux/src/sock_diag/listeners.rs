//! What limits a TCP listener besides its address.

use std::collections::HashMap;
use std::ops::ControlFlow;

use netdoc_core::evidence::socket::State;

use super::decode::REPLY_BYTES;
use super::query::{SOCK_DIAG_BY_FAMILY, TCPDIAG_GETSOCK};
use super::{Query, dump};
use crate::netlink::{self, Field, attribute};
use crate::{Context, Result};

const INET_DIAG_SKV6ONLY: u16 = 11;

#[derive(Debug, Clone, Copy, Default)]
pub struct ListenerScope {
    pub is_ipv6_only: bool,
    /// The index of the interface that it is bound to.
    pub interface: Option<u32>,
}

/// Of the listeners on this port, by their cookies.
pub fn listener_scopes(port: u16) -> Result<HashMap<u64, ListenerScope>> {
    let mut query = Query::tcp_in(State::Listen);
    query.filter.ports = Some([port].into_iter().collect());
    let decode = |reply: &[u8]| {
        let only = attribute(reply.get(REPLY_BYTES..)?, INET_DIAG_SKV6ONLY);
        let interface = u32::at(reply, 40).filter(|index| *index != 0);
        let is_ipv6_only = only.is_some_and(|value| value.first() == Some(&1));
        Some((u64::at(reply, 44)?, ListenerScope { is_ipv6_only, interface }))
    };
    let mut scopes = HashMap::new();
    dump::run(&query, |batch| {
        let replies = netlink::messages(batch)
            .filter(|message| matches!(message.kind, SOCK_DIAG_BY_FAMILY | TCPDIAG_GETSOCK));
        scopes.extend(replies.filter_map(|reply| decode(reply.payload)));
        ControlFlow::Continue(())
    })
    .doing("list the TCP listeners")?;
    Ok(scopes)
}
