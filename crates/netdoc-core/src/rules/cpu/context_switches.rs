use crate::detect::prelude::*;
use crate::evidence::cpu::Task;

pub(crate) static RULE: Rule = Rule {
    cause: "A process's threads spend their time waking each other, for example because of lock \
            contention.",
    fires_when: "Two or more threads of a process together make 10,000 context switches per \
                 second, and more than three for each packet that arrives.",
    remedy: "Find the lock with a thread dump or perf. If the context switches are involuntary, \
             run fewer threads.",
    detectors: &[&on(Host, on_host)],
    also_in: &[Command::Cpu],
    is_read_once: true,
    ..Rule::DEFAULT
};

/// A switch costs a few microseconds, so at this rate they begin to show in a profile.
const MANY_SWITCHES_PER_S: f64 = 10_000.0;
/// A server wakes for each packet, and may hand it to a worker.
const SWITCHES_FOR_A_PACKET: f64 = 3.0;

/// The rates are per second.
struct Switching<'a> {
    owner: &'a Owner,
    voluntary: f64,
    forced: f64,
}

impl Fault for Switching<'_> {
    fn harm(&self) -> Harm {
        Harm::Hurts
    }

    fn title(&self) -> String {
        let rate = show::number(self.voluntary + self.forced);
        format!("the threads of {} make {rate} context switches per second", self.owner)
    }

    fn fixes(&self) -> Vec<Text> {
        if self.voluntary < self.forced {
            return lines![
                "Run fewer threads, or give them more CPUs. Most switches happen because a thread \
                 is preempted or yields the CPU"
            ];
        }
        lines![text!(
            "Find where the threads wait, with a thread dump or {}. They mostly wait for each \
             other, for example for a lock",
            look!(ItsHost, "perf record -e context-switches -g -p {}", self.owner.pid)
        )]
    }
}

fn on_host(window: &Window) -> Known<Vec<Finding>> {
    let mut processes: BTreeMap<u32, Vec<&Task>> = BTreeMap::new();
    let too_few = || Missing::new("this check needs two samples of threads that are still running");
    for task in window.tasks.as_ref().ok_or_else(too_few)? {
        processes.entry(task.pid).or_default().push(task);
    }
    let rate = |name: &&str| window.counter(name).ok()?.per_s();
    let packets: f64 = ["IpInReceives", "Ip6InReceives"].iter().filter_map(rate).sum();
    let judge = |(pid, threads): (u32, Vec<&Task>)| {
        let voluntary: f64 = threads.iter().map(|task| task.voluntary_per_s).sum();
        let forced: f64 = threads.iter().map(|task| task.involuntary_per_s).sum();
        let (all, owner) =
            (voluntary + forced, &Owner { pid, name: threads[0].process.as_str().into() });
        let least = all / threads.len() as f64 / 4.0;
        let sharing =
            threads.iter().filter(|it| it.voluntary_per_s + it.involuntary_per_s >= least).count();
        if sharing < 2 || all < MANY_SWITCHES_PER_S.max(packets * SWITCHES_FOR_A_PACKET) {
            return None;
        }
        let finding = Switching { owner, voluntary, forced }.seen(Some(true));
        let [voluntary, forced, packets] = [voluntary, forced, packets].map(show::number);
        let finding = finding
            .evidence(format!(
                "{sharing} threads are involved; {voluntary} switches per second are voluntary, \
                 and {forced} are involuntary"
            ))
            .evidence(format!(
                "only {packets} packets arrive per second, so the network is not what wakes the \
                 threads"
            ));
        Some(finding.subject(Subject::process(Some(owner))))
    };
    Ok(processes.into_iter().filter_map(judge).collect())
}
