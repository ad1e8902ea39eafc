use std::collections::BTreeMap;

use crate::evidence::cpu::Task;
use crate::rules::prelude::*;

pub(crate) static RULE: Rule = Rule {
    cause: "A process's threads spend their time waking each other, for example because of lock \
            contention.",
    fires_when: "Two or more threads of a process together make 10,000 context switches per \
                 second, and more than three for each packet that arrives.",
    remedy: "Find the lock with a thread dump or perf. If the context switches are involuntary, \
             run fewer threads.",
    detectors: &[Detector::Host(&[Command::Cpu], on_host)],
    is_read_once: true,
    ..Rule::DEFAULT
};

/// A switch costs a few microseconds, so at this rate they begin to show in a profile.
const MANY_SWITCHES_PER_S: f64 = 10_000.0;
/// A server wakes for each packet, and may hand it to a worker.
const SWITCHES_FOR_A_PACKET: f64 = 3.0;

fn on_host(window: &Window) -> Known<Vec<Finding>> {
    let mut processes: BTreeMap<u32, Vec<&Task>> = BTreeMap::new();
    let too_few = || Missing::new("this check needs two samples of threads that are still running");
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
            format!(
                "the threads of {process}[{pid}] make {} context switches per second",
                show::number(all)
            ),
        )
        .evidence(format!(
            "{sharing} threads are involved; {} switches per second are voluntary, and {} \
                 are involuntary",
            show::number(voluntary),
            show::number(forced)
        ))
        .evidence(format!(
            "only {} packets arrive per second, so the network is not what wakes the threads",
            show::number(packets)
        ))
        .subject(Subject {
            pid: Some(pid),
            process: Some(process.clone()),
            ..Subject::default()
        });
        Some(finding.fix(if voluntary >= forced {
            text!(
                "Find where the threads wait, with a thread dump or {}. They mostly wait for each \
             other, for example for a lock",
                look!(ItsHost, "perf record -e context-switches -g -p {}", pid)
            )
        } else {
            "Run fewer threads, or give them more CPUs. Most switches happen because a thread is \
             preempted or yields the CPU"
                .into()
        }))
    };
    Ok(processes.into_iter().filter_map(judge).collect())
}
