//! `pcap`: scripted captures for exact answers, and real ones beside tcpdump and tshark.

#[path = "../../../crates/netdoc-core/tests/core/diagnosis_text.rs"]
mod diagnosis_text;
mod endings;
mod failures;
pub(crate) mod formats;
mod frames;
mod headline;
mod latency;
pub(crate) mod live;
mod lookalikes;
mod queues;
mod real;
mod recorded;
mod routers;
mod script;
mod stories;
mod transfers;
mod tunnels;
mod udp;

use serde_json::Value;

use crate::lab::{Run, offline};

fn run_on(capture: &[u8], flags: &[&str]) -> Run {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(file.path(), capture).unwrap();
    offline(&[&["pcap", file.path().to_str().unwrap()], flags].concat())
}

fn report_on(capture: &[u8]) -> Value {
    run_on(capture, &["--json"]).expect(0).json()
}

#[track_caller]
fn assert_near(value: &Value, expected: f64, share: f64) {
    assert!(
        value.as_f64().is_some_and(|value| (value - expected).abs() <= expected * share),
        "{value} is not {expected}"
    );
}

fn warnings(report: &Value) -> Vec<&str> {
    let findings = report["findings"].as_array().unwrap().iter();
    findings
        .filter(|finding| finding["severity"] != "info")
        .map(|finding| finding["id"].as_str().unwrap())
        .collect()
}
