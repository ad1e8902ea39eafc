//! A counter that a kernel lacks is unknown. It must never pass as zero.

use netdoc_core::engine::Command;
use netdoc_core::evidence::window::Window;
use netdoc_core::finding::Severity;

use super::recorded_window;
use crate::engine::{Source::Host, diagnose};
use crate::fixtures;

fn without(mut window: Window, counter: &str) -> Window {
    for snapshot in window.earlier.iter_mut().chain([&mut window.now]) {
        snapshot.counters.remove(counter);
    }
    window
}

#[test]
fn without_any_one_counter_a_fault_is_still_found_or_its_check_is_skipped() {
    let (mut tried, mut lost) = (0, Vec::new());
    for name in fixtures::snapshot_names() {
        let window = recorded_window(&name);
        let mut faults = diagnose(Host(&window), Command::Doctor).findings;
        faults.retain(|finding| finding.severity > Severity::Info);
        let risen = window.now.counters.iter().filter(|&(counter, total)| {
            window
                .earlier
                .as_ref()
                .is_some_and(|earlier| earlier.counters.get(counter) < Some(total))
        });
        // A kernel without this counter does not have the fault that it counts.
        let can_hide_a_fault =
            |counter: &str| counter != "TcpExtTCPWqueueTooBig" && !faults.is_empty();
        for (counter, _) in risen.filter(|(counter, _)| can_hide_a_fault(counter)) {
            let after = diagnose(Host(&without(window.clone(), counter)), Command::Doctor);
            for id in faults.iter().map(|finding| finding.id) {
                tried += 1;
                let is_found = after.findings.iter().any(|finding| finding.is_or_causes(id));
                if !is_found && after.skipped.iter().all(|skipped| skipped.id != id) {
                    lost.push(format!("{name}: {id} passes without {counter}"));
                }
            }
        }
    }
    assert!(tried > 300 && lost.is_empty(), "{tried} tried: {lost:#?}");
}
