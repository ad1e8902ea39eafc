//! Each finding against its real fault: named, with its culprit, and with no unrelated warning.

mod applications;
mod healthy;
mod listeners;
mod packets;
mod paths;
mod ports;

use std::net::SocketAddr;

use serde_json::{Value, json};
use socket2::Socket;

use crate::lab::{Host, wait_until};

pub(crate) struct Found(pub(crate) Value);

/// The findings of a command; it fails unless its warnings are exactly `ids`, infos among them aside.
#[track_caller]
pub(crate) fn findings<const N: usize>(host: &Host, command: &str, ids: [&str; N]) -> [Found; N] {
    let report = host.json(command);
    let all = report["findings"].as_array().unwrap();
    let unrelated = all
        .iter()
        .any(|finding| finding["severity"] != "info" && !ids.iter().any(|id| finding["id"] == *id));
    assert!(!unrelated, "expected only {ids:?}: {report:#}");
    ids.map(|id| {
        Found(
            all.iter()
                .find(|finding| finding["id"] == id)
                .unwrap_or_else(|| panic!("no {id}: {report:#}"))
                .clone(),
        )
    })
}

/// The one fault that `doctor` sees going on.
#[track_caller]
pub(crate) fn diagnosed(host: &Host, id: &str) -> Found {
    let [found] = findings(host, "doctor", [id]);
    let may_be_info = ["short-connections", "time-wait-overflow"].contains(&id);
    assert!(
        found.0["active"] == true && (may_be_info || found.0["severity"] != "info"),
        "{:#}",
        found.0
    );
    found
}

impl Found {
    #[track_caller]
    pub(crate) fn blames(self, field: &str, culprit: impl serde::Serialize) -> Self {
        assert_eq!(self.0["subjects"][0][field], json!(culprit), "{:#}", self.0);
        self
    }

    #[track_caller]
    pub(crate) fn has(self, field: &str, words: &str) -> Self {
        assert!(
            self.0[field].to_string().contains(words),
            "no '{words}' in the {field} of {:#}",
            self.0
        );
        self
    }

    #[track_caller]
    pub(crate) fn lacks(self, field: &str, words: &str) -> Self {
        assert!(
            !self.0[field].to_string().contains(words),
            "'{words}' in the {field} of {:#}",
            self.0
        );
        self
    }
}

/// Connects that are left to themselves.
fn begin_connects(host: &Host, to: impl Into<SocketAddr>, count: usize) -> Vec<Socket> {
    let to = to.into();
    let begin = |_| {
        let socket = host.tcp_socket(to.ip());
        socket.set_nonblocking(true).unwrap();
        socket.connect(&to.into()).ok();
        socket
    };
    (0..count).map(begin).collect()
}

pub(crate) fn wait_for_ss(host: &Host, arguments: &str, words: &str) {
    wait_until(words, || host.tool(&format!("ss -Htan {arguments}")).contains(words));
}
