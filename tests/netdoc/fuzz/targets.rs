//! A fuzz target for each parser. `tests/libfuzzer` runs the same ones, guided by coverage.
//!
//! None may panic. Each returns whether the parser accepted the input.

use std::str::FromStr;

use netdoc_core::analysis::drop_trace::Format;
use netdoc_core::engine::{self, Command};
use netdoc_core::evidence::capture::Capture;
use netdoc_core::evidence::dns::{NameService, ResolvConf};
use netdoc_core::evidence::socket::Network;
use netdoc_core::evidence::socket::{Protocol, State};
use netdoc_core::parse::paste::Paste;
use netdoc_core::parse::{name_service, proc_files};
use netdoc_core::store::netem_state;
use netdoc_core::store::snapshot::Saved;
use netdoc_core::util::units::{self, Percent, PortRange, PortSet};
use netdoc_linux::{netlink, rtnetlink, sock_diag};
use netdoc_probe::ping::log::Log;
use netdoc_probe::udp::{Message, Service};

pub(crate) type Target = fn(&[u8]) -> bool;

pub(crate) const TARGETS: [(&str, Target); 13] = [
    ("field-pastes", |bytes| paste(&String::from_utf8_lossy(bytes))),
    ("logs", |bytes| paste(&String::from_utf8_lossy(bytes))),
    ("paste", |bytes| paste(&String::from_utf8_lossy(bytes))),
    ("snapshot", |bytes| snapshot(&String::from_utf8_lossy(bytes))),
    ("netem-state", |bytes| netem_state::State::open(bytes).is_some()),
    ("ping-log", |bytes| ping_log(&String::from_utf8_lossy(bytes))),
    ("pcap", pcap),
    ("proc-files", |bytes| proc_files(&String::from_utf8_lossy(bytes))),
    ("resolver-files", |bytes| resolver_files(&String::from_utf8_lossy(bytes))),
    ("trace-format", trace_format),
    ("values", |bytes| values(&String::from_utf8_lossy(bytes))),
    ("netlink", netlink_replies),
    ("udp-replies", udp_replies),
];

fn diagnose(capture: &Capture) {
    let diagnosis = engine::diagnose(&capture.window, Command::Doctor);
    assert!(diagnosis.checks > 0 || !diagnosis.skipped.is_empty());
}

fn paste(text: &str) -> bool {
    let mut paste = Paste::default();
    text.lines().for_each(|line| paste.feed(line));
    paste.finish().inspect(diagnose).is_ok()
}

fn snapshot(text: &str) -> bool {
    Saved::open(text).is_some_and(|opened| opened.inspect(diagnose).is_ok())
}

fn ping_log(text: &str) -> bool {
    let mut log = Log::default();
    let understood = text.lines().filter(|line| log.feed(line)).count();
    log.finish();
    log.take_entries().count() > 0 && understood > 0
}

fn pcap(bytes: &[u8]) -> bool {
    let Ok(examined) = netdoc_probe::pcap::examine(bytes, None) else { return false };
    assert!(examined.packets.tcp <= examined.packets.all);
    assert!(examined.conclusion.connections <= examined.packets.tcp);
    true
}

fn proc_files(text: &str) -> bool {
    proc_files::cpu::CpuFiles::read(text, text, text, text);
    proc_files::available_memory(text);
    proc_files::file_limits(text);
    let parsers = [
        proc_files::snmp,
        proc_files::snmp6,
        proc_files::softnet_stat,
        proc_files::conntrack_stat,
        proc_files::sockstat,
    ];
    parsers.map(|parse| parse(text).is_ok()).contains(&true)
}

fn resolver_files(text: &str) -> bool {
    ResolvConf::read(text, "db.example");
    NameService::read(text);
    !name_service::hosts_entries(text, "db").is_empty()
}

fn trace_format(bytes: &[u8]) -> bool {
    Format::read(&String::from_utf8_lossy(bytes)).is_ok_and(|format| format.decode(bytes).is_some())
}

fn values(text: &str) -> bool {
    [
        units::duration(text).is_ok(),
        units::duration_with_unit(text).is_ok(),
        units::count(text).is_ok(),
        units::per_second(text).is_ok(),
        units::bits_per_second(text).is_ok(),
        Percent::from_str(text).is_ok(),
        PortRange::from_str(text).is_ok(),
        PortSet::from_str(text).is_ok(),
        Network::from_str(text).is_ok(),
        State::from_str(text).is_ok(),
    ]
    .contains(&true)
}

fn netlink_replies(bytes: &[u8]) -> bool {
    assert!(netlink::messages(bytes).count() <= bytes.len());
    netdoc_netem::decode_options(bytes);
    [
        sock_diag::decode::socket(Protocol::Tcp, bytes).is_some(),
        sock_diag::decode::socket(Protocol::Udp, bytes).is_some(),
        rtnetlink::decode_link(bytes).is_some(),
        rtnetlink::decode_qdisc(bytes, &[]).is_some(),
        rtnetlink::decode_default_route(bytes).is_some(),
        netdoc_netem::decode_queued(bytes, [0, 1, 2]).is_some(),
    ]
    .contains(&true)
}

fn udp_replies(bytes: &[u8]) -> bool {
    let message = Message::decode(bytes);
    assert!(message.is_none_or(|message| bytes.starts_with(&message.encode(0))));
    let summaries = Service::BY_NAME.map(|(_, service)| service.summary_of(bytes));
    summaries.iter().any(Option::is_some) || message.is_some()
}
