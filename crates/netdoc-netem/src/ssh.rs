//! Finds the SSH connections to this host, in the namespace of the calling thread.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};
use std::ops::ControlFlow;

use netdoc_core::evidence::socket::{Protocol, Socket, State};
use netdoc_core::util::units::PortRange;
use netdoc_linux::processes::Owners;
use netdoc_linux::sock_diag::{self, Query};
use netdoc_linux::{Result, procfs};

const USUAL_PORT: u16 = 22;
/// The processes that hold a login's socket. Since OpenSSH 9.8, that is `sshd-session`.
const SERVERS: [&str; 5] = ["sshd", "sshd-session", "sshd-auth", "dropbear", "tinysshd"];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Session {
    pub(crate) client: SocketAddr,
    pub(crate) server: SocketAddr,
    pub(crate) proof: Proof,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Proof {
    Socket,
    /// Only `SSH_CONNECTION` names it. It has ended, or it is in another namespace, or its server
    /// has a TCP stack of its own, as some VPNs do.
    Variable {
        port_has_listener: bool,
    },
}

pub(crate) fn sessions() -> Result<Vec<Session>> {
    let mut listening = BTreeSet::new();
    visit(State::Listen, |socket| _ = listening.insert(socket.local.port()))?;
    let mut announced: Vec<_> =
        procfs::inherited_values("SSH_CONNECTION").iter().filter_map(|value| ends(value)).collect();
    let announced_ports: Vec<u16> = announced.iter().map(|(_, server)| server.port()).collect();
    let owners = Owners::scan()?;
    let outgoing_ports = procfs::sysctl("net.ipv4.ip_local_port_range").ok();
    let outgoing_ports = outgoing_ports.and_then(|range| range.parse::<PortRange>().ok());
    let mut sessions = Vec::new();
    visit(State::Established, |socket| {
        let (client, server, port) = (socket.peer, socket.local, socket.local.port());
        // A server also opens connections itself, for the ports that it forwards.
        let is_outgoing =
            !listening.contains(&port) && outgoing_ports.is_some_and(|range| range.contains(port));
        let is_of_server =
            || owners.holders(socket.inode).any(|owner| SERVERS.contains(&&*owner.name));
        if port == USUAL_PORT || announced_ports.contains(&port) || !is_outgoing && is_of_server() {
            announced.retain(|ends| *ends != (client, server));
            sessions.push(Session { client, server, proof: Proof::Socket });
        }
    })?;
    sessions.extend(announced.into_iter().map(|(client, server)| Session {
        client,
        server,
        proof: Proof::Variable { port_has_listener: listening.contains(&server.port()) },
    }));
    Ok(sessions)
}

fn visit(state: State, mut look: impl FnMut(&Socket)) -> Result<()> {
    let mut query = Query::all(Protocol::Tcp);
    query.filter.states.push(state);
    let visitor = |socket| {
        look(&socket);
        ControlFlow::Continue(())
    };
    sock_diag::visit(&query, visitor).map(drop)
}

/// Parses `CLIENT PORT SERVER PORT`, where an address may have `%interface`.
fn ends(value: &str) -> Option<(SocketAddr, SocketAddr)> {
    let mut words = value.split_whitespace();
    let mut end = || {
        let address: IpAddr = words.next()?.split('%').next()?.parse().ok()?;
        Some(SocketAddr::new(address.to_canonical(), words.next()?.parse().ok()?))
    };
    end().zip(end())
}
