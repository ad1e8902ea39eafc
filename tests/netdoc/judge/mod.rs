//! The application is the judge. If it saw errors that the kernel of doctor's host could see,
//! doctor must warn and name the service. If it saw none, doctor must not warn.
//!
//! `JUDGE_SEEDS=0..200` or `JUDGE_SEEDS=3,17` chooses the seeds, and `JUDGE_AT_ONCE` how many run
//! at a time.

mod application;
mod noise;
mod scenario;
mod ways;

use std::net::SocketAddr;
use std::process::Command;
use std::sync::Mutex;
use std::{env, thread};

use serde_json::Value;

use crate::lab::{Host, Lab, NETDOC, Run, lab, wait_until};
use application::{Outcomes, PORT};
use scenario::{End, Place, Scenario};

/// Tells a process that it is the one to run this seed.
const ONE_SEED: &str = "NETDOC_TEST_SEED";
/// With fewer, the failures may all have been just before or after doctor's interval.
const FEWEST_FAILURES: usize = 4;

#[test]
#[ignore = "needs root on the host, nftables, iptables and ethtool"]
fn doctor_agrees_with_the_application() {
    judge_seeds("0..16", Pace { at_once: 4, clients: 8, interval: "3s" });
}

#[derive(Clone, Copy)]
pub(crate) struct Pace {
    pub(crate) at_once: usize,
    pub(crate) clients: usize,
    pub(crate) interval: &'static str,
}

/// Runs the calling test again for each seed, so that each has a sandbox of its own.
pub(crate) fn judge_seeds(usual_seeds: &str, pace: Pace) {
    if let Ok(seed) = env::var(ONE_SEED) {
        return lab(|lab| judge(lab, &Scenario::of(seed.parse().unwrap()), pace));
    }
    let range = |part: &str| match part.split_once("..") {
        Some((first, end)) => first.parse().unwrap()..end.parse().unwrap(),
        None => part.parse().map(|seed: u64| seed..seed + 1).unwrap(),
    };
    let seeds = env::var("JUDGE_SEEDS").unwrap_or(usual_seeds.into());
    let seeds: Vec<u64> = seeds.split(',').flat_map(range).collect();
    assert!(!seeds.is_empty());
    let test = thread::current().name().unwrap().to_owned();
    let (waiting, failed) = (Mutex::new(seeds.iter()), Mutex::new(Vec::new()));
    let next = || waiting.lock().unwrap().next();
    let work = || {
        while let Some(&seed) = next() {
            let mut command = Command::new(env::current_exe().unwrap());
            command.args([&test, "--exact", "--include-ignored"]).env(ONE_SEED, seed.to_string());
            let Run { code, stdout, .. } = Run::of(command);
            if code != Some(0) {
                println!("seed {seed}: {:?}\n{stdout}", Scenario::of(seed));
                failed.lock().unwrap().push(seed);
            }
        }
    };
    let at_once = env::var("JUDGE_AT_ONCE").map_or(pace.at_once, |count| count.parse().unwrap());
    thread::scope(|scope| (0..at_once).for_each(|_| drop(scope.spawn(work))));

    let failed = failed.into_inner().unwrap();
    let score = |is_wanted: fn(&Scenario) -> bool| {
        let chosen =
            seeds.iter().filter(|seed| is_wanted(&Scenario::of(**seed))).collect::<Vec<_>>();
        format!("{} of {}", chosen.iter().filter(|it| !failed.contains(it)).count(), chosen.len())
    };
    println!(
        "passed: {} healthy seeds, {} with a visible fault, and {} with an invisible one",
        score(|it| it.fault.is_none()),
        score(Scenario::is_visible),
        score(|it| it.fault.is_some() && !it.is_visible()),
    );
    assert!(failed.is_empty(), "these seeds failed: {failed:?}");
}

/// The lab, with a container behind one of its ends if the scenario has one.
struct Hosts<'a> {
    lab: &'a Lab,
    container: Option<(End, Host)>,
}

impl<'a> Hosts<'a> {
    fn new(lab: &'a Lab, scenario: &Scenario) -> Self {
        for host in [&lab.client, &lab.router, &lab.server] {
            // Otherwise chance would decide which errors the other end can see.
            host.sysctl("net.ipv4.icmp_ratelimit", "0");
            host.sysctl("net.ipv6.icmp.ratelimit", "0");
        }
        let mut hosts = Self { lab, container: None };
        if let Some(end) = scenario.container {
            let host = hosts.host(end);
            let container = host.container(2);
            container.command("sleep", "300").spawn().unwrap();
            host.sysctl("net.ipv4.ip_forward", "1");
            host.tool(&format!(
                "nft add table ip nat ; \
                 add chain ip nat out {{ type nat hook postrouting priority 100 ; }} ; \
                 add rule ip nat out ip saddr 10.0.7.0/24 masquerade ; \
                 add chain ip nat in {{ type nat hook prerouting priority -100 ; }} ; \
                 add rule ip nat in iifname eth0 meta l4proto {{ tcp, udp }} th dport {PORT} dnat to 10.0.7.2"
            ));
            hosts.container = Some((end, container));
        }
        hosts
    }

    fn host(&self, end: End) -> &'a Host {
        if end == End::Client { &self.lab.client } else { &self.lab.server }
    }

    fn at(&self, place: Place) -> &'a Host {
        match place {
            Place::Host(end) => self.host(end),
            Place::Router => &self.lab.router,
        }
    }

    /// Where that end of the application runs.
    fn of_program(&self, end: End) -> &Host {
        let container = self.container.as_ref().filter(|(behind, _)| *behind == end);
        container.map_or(self.host(end), |(_, container)| container)
    }
}

fn judge(lab: &Lab, scenario: &Scenario, Pace { clients, interval, .. }: Pace) {
    let hosts = Hosts::new(lab, scenario);
    let outcomes = Outcomes::default();
    let _server = application::serve(&hosts, scenario);
    ways::apply(&hosts, scenario);
    let _noise: Vec<_> = scenario.noise.iter().map(|it| it.start(&hosts, scenario)).collect();
    let _clients = application::request(&hosts, scenario, clients, &outcomes);
    wait_until("the first requests", || outcomes.count() >= clients);

    outcomes.take();
    let mut doctor = hosts.host(scenario.doctor).command(NETDOC, "doctor --json --interval");
    let output = doctor.arg(interval).output().unwrap();
    let seen = outcomes.take();
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(report["events"]["watched"], true, "{}", report["events"]);

    let findings = report["findings"].as_array().unwrap();
    let warnings = findings.iter().filter(|it| it["severity"] != "info").collect::<Vec<_>>();
    let count = |is_wanted: fn(&str) -> bool| -> usize {
        seen.iter().filter(|(outcome, _)| is_wanted(outcome)).map(|(_, count)| count).sum()
    };
    let story = format!("the application saw {seen:?}\n{}", summary(&report));
    if scenario.fault.is_none() {
        // A busy machine delays answers too.
        let errors = count(|it| it != application::ANSWERED && it != application::LATE);
        assert_eq!(errors, 0, "BAD SCENARIO: it should be healthy, but {story}");
        assert!(warnings.is_empty(), "FALSE ALARM: {story}");
        return;
    }
    let failures = count(|outcome| outcome != application::ANSWERED);
    assert!(failures >= FEWEST_FAILURES, "BAD SCENARIO: it should do harm, but {story}");
    if scenario.is_visible() {
        assert!(!warnings.is_empty(), "MISSED: {story}");
        let names_it = |finding: &&Value| names_the_service(finding, &hosts, scenario);
        assert!(warnings.iter().any(names_it), "NOT NAMED: {story}");
    }
}

fn names_the_service(finding: &Value, hosts: &Hosts<'_>, scenario: &Scenario) -> bool {
    let addresses = [scenario.service(hosts).ip(), hosts.of_program(End::Server).v4];
    let subjects = finding["subjects"].as_array().unwrap().iter();
    let mut ends = subjects
        .flat_map(|subject| [&subject["local"], &subject["peer"]])
        .filter_map(|end| end.as_str()?.parse::<SocketAddr>().ok());
    ends.any(|it| it.port() == PORT && (addresses.contains(&it.ip()) || it.ip().is_unspecified()))
}

fn summary(report: &Value) -> String {
    let lines = |list: &str, fields: &str| {
        let line = |item: &Value| {
            let known = fields.split(' ').map(|field| &item[field]).filter(|it| !it.is_null());
            format!("  {list}: {}\n", known.map(Value::to_string).collect::<Vec<_>>().join(" "))
        };
        report[list].as_array().into_iter().flatten().take(8).map(line).collect::<String>()
    };
    lines("findings", "severity id title")
        + &lines("symptoms", "kind count of proto local peer interface reason harmful explained_by")
}
