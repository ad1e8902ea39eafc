//! Settings from old tuning guides that do harm.

use crate::evidence::snapshot::Snapshot;
use crate::finding::{Description, Diagnosis, Finding, Severity, Skipped};

/// Defaults have never been lower.
const TINY_RMEM_MAX: u64 = 100_000;

pub(crate) static DESCRIPTIONS: [Description; 2] = [
    Description {
        id: "tw-recycle-on",
        cause: "tcp_tw_recycle is on, which turns away clients that share an address behind NAT.",
        fires_when: "The setting is 1. Linux 4.12 removed it.",
        remedy: "Set it to 0. A client that is short of ports wants tcp_tw_reuse.",
    },
    Description {
        id: "tiny-rmem-max",
        cause: "rmem_max was lowered to save memory, which starves every program that asks for a \
                buffer.",
        fires_when: "It is under 100,000 bytes.",
        remedy: "Put it back. It is only a cap, and an idle connection uses no buffer.",
    },
];

pub fn folklore(host: &Snapshot) -> Diagnosis {
    let [recycle, rmem] = DESCRIPTIONS;
    let finding = |kind: Description, title: String, fix: &str| Finding {
        id: kind.id,
        ..Finding::new(Severity::Warning, Some(true), title)
            .evidence(kind.cause.to_owned())
            .fix(fix)
    };
    let mut diagnosis = Diagnosis { checks: 1, ..Diagnosis::default() };
    if host.sysctl::<u8>("net.ipv4.tcp_tw_recycle") == Ok(1) {
        diagnosis.findings.push(finding(
            recycle,
            "net.ipv4.tcp_tw_recycle is on".into(),
            "`sysctl -w net.ipv4.tcp_tw_recycle=0`",
        ));
    }
    match host.sysctl::<u64>("net.core.rmem_max") {
        Err(missing) => {
            diagnosis.skipped.push(Skipped { id: rmem.id, reason: missing.to_string() })
        }
        Ok(bytes) => {
            diagnosis.checks += 1;
            let title = format!("net.core.rmem_max is only {bytes} bytes");
            diagnosis.findings.extend(
                (bytes < TINY_RMEM_MAX)
                    .then(|| finding(rmem, title, "`sysctl -w net.core.rmem_max=212992`")),
            );
        }
    }
    diagnosis
}
