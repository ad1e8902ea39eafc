//! One pass over the sockets, which both lists them and folds them for the rules.

use std::collections::BTreeSet;
use std::ops::ControlFlow;
use std::time::Duration;

use netdoc_core::Missing;
use netdoc_core::evidence::host::{Processes, UdpSockets};
use netdoc_core::evidence::snapshot::Snapshot;
use netdoc_core::evidence::socket::{Protocol, Socket};
use netdoc_core::evidence::tcp_summary::{Services, TcpSummary};
use netdoc_core::util::units::PortRange;

use crate::Result;
use crate::processes::Owners;
use crate::sock_diag::{self, MptcpSockets, Query};

pub struct SocketScan<'a> {
    owners: Option<&'a Owners>,
    ephemeral: Option<PortRange>,
    idle_timeout: Option<Duration>,
    /// Leaves out the sockets of other processes.
    pub only_pid: Option<u32>,
    pub(super) earlier_cookies: Vec<u64>,
    pids_seen: BTreeSet<u32>,
}

impl<'a> SocketScan<'a> {
    pub fn new(
        host: &Snapshot,
        owners: Option<&'a Owners>,
        idle_timeout: Option<Duration>,
    ) -> Self {
        let ephemeral = host.sysctl("net.ipv4.ip_local_port_range").ok();
        Self {
            owners,
            ephemeral,
            idle_timeout,
            only_pid: None,
            earlier_cookies: Vec::new(),
            pids_seen: BTreeSet::new(),
        }
    }

    fn visit(
        &mut self,
        query: &Query,
        mptcp: MptcpSockets,
        mut each: impl FnMut(Socket) -> ControlFlow<()>,
    ) -> Result<()> {
        sock_diag::visit_with_mptcp(query, mptcp, |mut socket| {
            for holder in self.owners.iter().flat_map(|owners| owners.holders(socket.inode)) {
                self.pids_seen.insert(holder.pid);
                if socket.owner.is_none() && self.only_pid.is_none_or(|pid| pid == holder.pid) {
                    socket.owner = Some(holder.clone());
                }
            }
            if self.only_pid.is_some() && socket.owner.is_none() {
                ControlFlow::Continue(())
            } else {
                each(socket)
            }
        })
    }

    pub fn has_owners(&self) -> bool {
        self.owners.is_some()
    }

    /// For UDP, which has no listeners: the port numbers alone tell which end is the service.
    pub fn no_services(&self) -> Services {
        Services::new(self.ephemeral)
    }

    /// The listeners and bound ports, which the kernel lists without walking the connections.
    pub fn services(&mut self) -> Result<Services> {
        let mut services = self.no_services();
        self.visit(&Query::listening_or_bound(), MptcpSockets::default(), |socket| {
            services.add(socket);
            ControlFlow::Continue(())
        })?;
        Ok(services)
    }

    pub fn tcp(
        &mut self,
        query: &Query,
        mut each: impl FnMut(Socket) -> ControlFlow<()>,
    ) -> Result<TcpSummary> {
        let mut summary = TcpSummary::new(
            self.services()?,
            self.idle_timeout,
            std::mem::take(&mut self.earlier_cookies),
        );
        let mptcp = MptcpSockets::read();
        summary.mptcp_error = mptcp.as_ref().err().map(ToString::to_string);
        self.visit(query, mptcp.unwrap_or_default(), |socket| {
            summary.add(&socket);
            each(socket)
        })?;
        summary.services.retain(|listener| query.filter.matches(listener));
        Ok(summary)
    }

    pub fn udp(
        &mut self,
        query: &Query,
        mut each: impl FnMut(Socket) -> ControlFlow<()>,
    ) -> Result<UdpSockets> {
        let mut sockets = UdpSockets::default();
        self.visit(query, MptcpSockets::default(), |socket| {
            sockets.add(&socket);
            each(socket)
        })?;
        Ok(sockets)
    }

    /// Those that hold any of the sockets seen so far.
    pub(super) fn processes(&self) -> Processes {
        self.owners.map_or_else(Processes::default, |owners| Processes {
            visible: self.pids_seen.iter().filter_map(|&pid| owners.describe(pid)).collect(),
            hidden: owners.hidden(),
        })
    }
}

/// Adds the listeners and the UDP sockets, without reading any TCP connection.
pub fn with_services(mut host: Snapshot) -> Snapshot {
    let mut scan = SocketScan::new(&host, None, None);
    host.tcp = scan
        .services()
        .map(|services| TcpSummary::new(services, None, Vec::new()))
        .map_err(Missing::from);
    host.udp =
        scan.udp(&Query::all(Protocol::Udp), |_| ControlFlow::Continue(())).map_err(Missing::from);
    host
}
