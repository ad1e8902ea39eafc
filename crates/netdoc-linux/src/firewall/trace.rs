//! Makes the kernel report which nftables rule drops one TCP handshake.

use std::collections::HashMap;
use std::net::SocketAddr;

use netdoc_core::analysis::firewall::Traced;
use netdoc_core::evidence::firewall::{Family, TCP};

use super::message::{OwnedTable, be32, be64, split};
use super::statements::{Meta, NETWORK_HEADER, TRANSPORT_HEADER, header_has, meta_is, set_meta};
use crate::netlink::{
    Connection, DUMP_PART_BYTES, NETLINK_NETFILTER, attribute, messages, octets, text,
};
use crate::{Context, Errno, Result, datagram};

/// The bit of `NFNLGRP_NFTRACE`.
const TRACE_GROUP: u32 = 1 << 8;
const PREROUTING: u32 = 0;
const OUTPUT: u32 = 3;
/// Before the raw table and connection tracking.
const PRIORITY: i32 = -500;
const BUFFER_BYTES: usize = 4 << 20;
const REPLY_CHAIN: &str = "reply";
const POLICY_EVENT: u32 = 1;
const RULE_EVENT: u32 = 3;
const DROP: u8 = 0;

/// A running trace. Its nftables table only marks the probe's packets. The kernel removes the table
/// when this value is dropped or the process dies.
pub struct Trace {
    events: Connection,
    _table_owner: Connection,
    table: String,
}

impl Trace {
    /// `source` is the address and port that the probe is going to use.
    pub fn begin(source: SocketAddr) -> Result<Self> {
        let name = format!("netdoc-trace-{}", std::process::id());
        let begin = || {
            let events = Connection::listening(NETLINK_NETFILTER, TRACE_GROUP)?;
            events.tolerate_overrun()?;
            datagram::enlarge_buffers(&events, BUFFER_BYTES);
            let owner = Connection::open(NETLINK_NETFILTER)?;
            owner.change_batch(table(name.clone(), source).into_batch())?;
            Ok(Self { events, _table_owner: owner, table: name.clone() })
        };
        let started: Result<Self> = begin();
        started.doing("trace the firewall").map_err(|error| match error.errno {
            Errno::EPERM | Errno::EACCES => {
                error.because("it needs CAP_NET_ADMIN. Run netdoc with sudo")
            }
            Errno::EINVAL | Errno::EOPNOTSUPP => {
                error.because("it needs nftables and Linux 5.12 or later")
            }
            _ => error,
        })
    }

    /// None if nothing in nftables dropped the probe or its reply.
    pub fn finish(self) -> Result<Option<Traced>> {
        // Another program may be tracing too. The packets that our table marked have these ids.
        let mut is_reply: HashMap<u32, bool> = HashMap::new();
        let mut drop_in = |payload: &[u8]| {
            let (family, body) = split(payload)?;
            let (table, chain) = (text(attribute(body, 1)?), text(attribute(body, 2)?));
            let (kind, id) = (be32(body, 4)?, be32(body, 6)?);
            if table == self.table && kind == RULE_EVENT {
                is_reply.insert(id, chain == REPLY_CHAIN);
            }
            let verdict =
                if kind == POLICY_EVENT { be32(body, 16)? } else { be32(attribute(body, 5)?, 1)? };
            let handle = be64(body, 3).filter(|_| kind == RULE_EVENT);
            // The high bits of a verdict can hold an errno.
            (verdict.to_le_bytes()[0] == DROP).then_some(Traced {
                family,
                table,
                chain,
                handle,
                is_reply: *is_reply.get(&id)?,
            })
        };
        let mut buffer = vec![0; DUMP_PART_BYTES];
        while let Some(length) = self.events.try_receive(&mut buffer)? {
            if let Some(traced) =
                messages(&buffer[..length]).find_map(|message| drop_in(message.payload))
            {
                return Ok(Some(traced));
            }
        }
        Ok(None)
    }
}

fn table(name: String, source: SocketAddr) -> OwnedTable {
    const SYN: u8 = 0x02;
    const ACK: u8 = 0x10;
    let (family, offset) = if source.is_ipv4() { (Family::Ip, 12) } else { (Family::Ip6, 8) };
    let address = octets(source.ip());
    let mut table = OwnedTable::new(family, name);
    for (chain, hook) in [("sent", OUTPUT), ("arrived", PREROUTING), (REPLY_CHAIN, PREROUTING)] {
        let is_reply = chain == REPLY_CHAIN;
        table.base_chain(chain, hook, PRIORITY, None);
        table.rule(
            chain,
            &[
                meta_is(Meta::Protocol, &[TCP]),
                // NAT may have changed the addresses of the reply, and has not yet changed them back.
                if is_reply {
                    Vec::new()
                } else {
                    header_has(NETWORK_HEADER, offset, &vec![0xff; address.len()], &address)
                },
                header_has(
                    TRANSPORT_HEADER,
                    if is_reply { 2 } else { 0 },
                    &[0xff; 2],
                    &source.port().to_be_bytes(),
                ),
                header_has(
                    TRANSPORT_HEADER,
                    13,
                    &[SYN | ACK],
                    &[if is_reply { SYN | ACK } else { SYN }],
                ),
                set_meta(Meta::Trace, &[1]),
            ],
        );
    }
    table
}
