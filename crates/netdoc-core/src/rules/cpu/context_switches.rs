use std::collections::BTreeMap;

use crate::evidence::cpu::Task;
use crate::rules::prelude::*;

pub(crate) static RULE: Rule = Rule {
    cause: "A process's threads spend their time waking each other, as under lock contention.",
    fires_when: "Two or more of them switch 10,000 times a second in all, and over three \
                 times for each packet that arrives.",
    remedy: "Find the lock with a thread dump or perf. If the switches are forced, run fewer \
             threads.",
    detectors: &[Detector::Host(&[Command::Cpu], on_host)],
    is_read_once: true,
    ..Rule::DEFAULT
};

/// Each costs a few microseconds, so this is where they begin to show in a profile.
const MANY_SWITCHES_PER_S: f64 = 10_000.0;
/// A server wakes for each packet, and may hand it to a worker.
const SWITCHES_FOR_A_PACKET: f64 = 3.0;

fn on_host(window: &Window) -> Known<Vec<Finding>> {
    let mut processes: BTreeMap<u32, Vec<&Task>> = BTreeMap::new();
    let too_few = || Missing::new("it takes two samples of threads that are still running");
    for task in window.tasks.as_ref().ok_or_else(too_few)? {
        processes.entry(task.pid).or_default().push(task);
    }
    let packets = ["IpInReceives", "Ip6InReceives"]
        .iter()
        .filter_map(|name| window.counter(name).ok()?.per_s())
        .sum::<f64>();
    let judge = |(pid, threads): (u32, Vec<&Task>)| {
        let [voluntary, forced] =
            [|task: &&Task| task.voluntary_per_s, |task: &&Task| task.involuntary_per_s]
                .map(|rate| threads.iter().map(rate).sum::<f64>());
        let (all, process) = (voluntary + forced, &threads[0].process);
        let sharing = threads
            .iter()
            .filter(|task| {
                task.voluntary_per_s + task.involuntary_per_s >= all / threads.len() as f64 / 4.0
            })
            .count();
        if sharing < 2 || all < MANY_SWITCHES_PER_S.max(packets * SWITCHES_FOR_A_PACKET) {
            return None;
        }
        let finding = Finding::new(
            Severity::Warning,
            Some(true),
            format!("the threads of {process}[{pid}] switch {} times a second", show::number(all)),
        )
        .evidence(format!(
            "{} voluntary and {} forced, over {sharing} threads",
            show::number(voluntary),
            show::number(forced)
        ))
        .evidence(format!(
            "only {} packets arrive a second, so the network is not what wakes them",
            show::number(packets)
        ))
        .subject(Subject {
            pid: Some(pid),
            process: Some(process.clone()),
            ..Subject::default()
        });
        Some(finding.fix(if voluntary >= forced {
            format!(
                "They mostly wait for each other, as for a lock. A thread dump or `perf record -e \
                 context-switches -g -p {pid}` shows where"
            )
        } else {
            "They are pushed off the CPU or yield it: run fewer threads, or give them more CPUs"
                .to_owned()
        }))
    };
    Ok(processes.into_iter().filter_map(judge).collect())
}
