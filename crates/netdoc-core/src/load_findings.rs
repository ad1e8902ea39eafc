//! Why a run of `netdoc load` failed, from its own errors.

use std::net::SocketAddr;

use crate::analysis::ports::Pool;
use crate::evidence::snapshot::Snapshot;
use crate::finding::{Finding, Severity, Subject};
use crate::util::units::show;

/// A load that ran into the limit on open files of its own processes.
pub fn out_of_files(connected: u64, limit: u64, processes: usize) -> Finding {
    let title = format!(
        "the load stopped at {}, at its limit of {} open files",
        show::plural(connected, "connection"),
        show::count(limit)
    );
    let finding = Finding::new(Severity::Critical, Some(true), title)
        .evidence(format!(
            "opening a socket failed with EMFILE, in {}",
            if processes == 1 {
                "its one process".into()
            } else {
                format!("{processes} processes")
            }
        ))
        .fix("Raise `ulimit -n`, or leave --processes to netdoc");
    Finding { id: "fd-limit", ..finding }
}

/// A load that ran out of local ports.
pub fn out_of_ports(host: &Snapshot, connected: u64, is_short: bool) -> Finding {
    let title =
        format!("the load ran out of local ports after {}", show::plural(connected, "connection"));
    let budget = Pool::of(host).ok().map(|pool| pool.budget());
    let finding = Finding::new(Severity::Critical, Some(true), title)
        .evidence("connect failed with EADDRNOTAVAIL".to_owned())
        .evidence(budget.as_ref().map(|budget| {
            format!(
                "each source address has {} ports toward one destination",
                show::count(budget.ports())
            )
        }))
        .evidence(budget.filter(|_| is_short).map(|budget| {
            format!(
                "with TIME_WAIT, that sustains {} new connections a second",
                show::number(budget.per_destination_per_s())
            )
        }))
        .fix_if(is_short, "Reuse connections, or set `sysctl -w net.ipv4.tcp_tw_reuse=1`")
        .fix("Give more addresses with --source, or widen net.ipv4.ip_local_port_range");
    Finding { id: "port-exhaustion", ..finding }
}

/// A load whose target turned it away.
pub fn refused(target: SocketAddr, count: u64) -> Finding {
    let title = format!("{target} refused {}", show::plural(count, "connection"));
    let finding = Finding::new(Severity::Critical, Some(true), title)
        .subject(Subject { peer: Some(target), ..Subject::default() })
        .fix(format!(
            "run `netdoc load --listen {}` there, or look for a firewall that rejects",
            target.port()
        ));
    Finding { id: "connection-refused", ..finding }
}
