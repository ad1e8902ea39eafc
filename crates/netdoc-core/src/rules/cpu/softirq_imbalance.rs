use std::collections::BTreeMap;

use crate::analysis::cpu_rates;
use crate::rules::prelude::*;

pub(crate) static RULE: Rule = Rule {
    cause: "One CPU does most of the network processing while the other CPUs have spare capacity.",
    fires_when: "One CPU spends 80% of its time in softirq, and the other CPUs average under a \
                 third of that. If saved input does not show these times, it is reported as info when \
                 one CPU of a busy host has done three quarters of the work.",
    remedy: "Spread the network card's queues over the CPUs of its NUMA node, or use RPS \
             (receive packet steering).",
    detectors: &[Detector::Host(&[Command::Cpu], on_host)],
    is_host_wide: true,
    ..Rule::DEFAULT
};

/// A healthy sender on veth or loopback also does the receiver's work, and reaches about 60%.
const SATURATED_PCT: f64 = 80.0;
/// One CPU's share of the work. It is the threshold when softirq times are not known.
const UNEVEN_SHARE: f64 = 0.75;
/// A host that has done less work than this since boot has never been busy.
const MUCH_WORK: u64 = 10_000_000;

fn on_host(window: &Window) -> Known<Vec<Finding>> {
    let (mut rows, irqs) = (cpu_rates::cpus(window)?, cpu_rates::irqs(window)?);
    if window.now.live && rows.iter().all(|row| row.softirq_pct.is_none()) {
        return Err(Missing::new(
            "/proc/stat cannot be read, or the interval is shorter than one clock tick",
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
    let cpus = window.now.cpu.as_ref()?.online();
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
        _ if share >= UNEVEN_SHARE && most >= MUCH_WORK => Severity::Info,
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
        format!("CPU {busiest} does {} of the network processing", show::share(share)),
    )
    .evidence(own.map_or(
        "the time that this CPU spends in softirq is not known, so it may not be overloaded".into(),
        |own| {
            format!(
                "this CPU spends {}% of its time in softirq, and the other CPUs average {}%",
                show::number(own),
                show::number(others)
            )
        },
    ))
    .evidence(queues.first().map(|first| {
        format!(
            "this CPU handles {}, such as {}",
            show::plural(queues.len() as u64, "interrupt line"),
            first.name
        )
    }))
    .evidence(far.map(|(node, card)| {
        format!("this CPU is on NUMA node {node}, but the network card is on node {card}")
    }))
    .fix(if queues.len() > 1 {
        "Spread the card's queues over the CPUs of its NUMA node: run irqbalance, or set \
         /proc/irq/N/smp_affinity_list"
            .into()
    } else {
        text!(
            "Use more queues ({}), or RPS. One flow always stays on one CPU",
            change!(Examined, "ethtool -L <DEV> combined <N>")
        )
    });
    Ok(vec![finding.fix("Keep the workers on the same NUMA node as the interrupts")])
}
