//! CPUs that the network overloads, and threads that mostly switch.

use std::collections::BTreeMap;

use crate::analysis::cpu_rates;
use crate::evidence::cpu::Task;
use crate::evidence::window::Window;
use crate::finding::{Finding, Severity, Subject};
use crate::util::units::show;
use crate::{Known, Missing};

/// A sender on veth or loopback does the receiver's work too, and reaches about 60.
const SATURATED_PCT: f64 = 80.0;
/// Of the work, on one CPU, with no times to go by.
const LOPSIDED: f64 = 0.75;
/// Since boot. A host with less has never been busy.
const MUCH_WORK: u64 = 10_000_000;
/// Each costs a few microseconds, so this is where they begin to show in a profile.
const MANY_SWITCHES_PER_S: f64 = 10_000.0;
/// A server wakes for each packet, and may hand it to a worker.
const SWITCHES_FOR_A_PACKET: f64 = 3.0;

pub(super) fn imbalance(window: &Window) -> Known<Vec<Finding>> {
    let (mut rows, irqs) = (cpu_rates::cpus(window)?, cpu_rates::irqs(window)?);
    if window.now.live && rows.iter().all(|row| row.softirq_pct.is_none()) {
        return Err(Missing::new(
            "/proc/stat cannot be read, or the interval is shorter than its ticks",
        ));
    }
    let mut work: BTreeMap<u32, u64> = rows.iter().map(|row| (row.cpu, row.work())).collect();
    let by_interrupts = work.values().all(|&work| work == 0);
    for (cpu, count) in
        irqs.iter().filter(|_| by_interrupts).filter_map(|irq| Some((irq.cpu?, irq.count)))
    {
        let work = work.entry(cpu).or_default();
        *work = work.saturating_add(count);
    }
    let total: f64 = work.values().map(|&work| work as f64).sum();
    let cpus = window.now.cpu.as_ref()?.cpus.len();
    let Some((&busiest, &most)) = work.iter().max_by_key(|(_, work)| **work).filter(|_| cpus > 1)
    else {
        return Ok(Vec::new());
    };
    let own = rows
        .iter()
        .position(|row| row.cpu == busiest)
        .map(|place| rows.remove(place))
        .and_then(|row| row.softirq_pct);
    let others =
        rows.iter().filter_map(|row| row.softirq_pct).sum::<f64>() / rows.len().max(1) as f64;
    let (share, is_now) = (most as f64 / total.max(1.0), window.earlier.is_some());
    let severity = match own {
        Some(own) if own >= SATURATED_PCT && others < own / 3.0 && most > 0 => Severity::Warning,
        Some(_) if is_now || window.now.live => return Ok(Vec::new()),
        _ if share >= LOPSIDED && most >= MUCH_WORK => Severity::Info,
        _ => return Ok(Vec::new()),
    };
    let queues: Vec<_> =
        irqs.iter().filter(|irq| irq.cpu == Some(busiest) && irq.count > 0).collect();
    let far = queues
        .iter()
        .find_map(|irq| irq.node.zip(irq.card_node).filter(|(node, card)| node != card));
    let finding = Finding::new(
        severity,
        is_now.then_some(true),
        format!("CPU {busiest} does {} of the network's work", show::share(share)),
    )
    .evidence(own.map_or(
        "its time in softirq is not known, so it may have room to spare".into(),
        |own| {
            format!(
                "it spends {}% of its time in softirq, and the others {}%",
                show::number(own),
                show::number(others)
            )
        },
    ))
    .evidence(queues.first().map(|first| {
        format!(
            "it takes {}, such as {}",
            show::plural(queues.len() as u64, "interrupt line"),
            first.name
        )
    }))
    .evidence(
        far.map(|(node, card)| format!("it is on NUMA node {node}, and the card on node {card}")),
    )
    .fix(if queues.len() > 1 {
        "Spread the queues over the CPUs of the card's node: run irqbalance, or set \
         /proc/irq/N/smp_affinity_list"
    } else {
        "Use more queues (`ethtool -L DEV combined N`), or RPS. One flow always stays on one CPU"
    });
    Ok(vec![finding.fix("Keep the workers on the same NUMA node as the interrupts")])
}

pub(super) fn switches(window: &Window) -> Known<Vec<Finding>> {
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
