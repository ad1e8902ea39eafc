//! Runs the analysis of TCP on a thread of its own, beside the reading and the decoding.

use std::sync::mpsc::{self, SyncSender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use netdoc_core::analysis::pcap::{Analysis, IcmpError, Segment};
use netdoc_core::util::units::PortSet;

/// A batch stays in the CPU's cache, and passing it costs almost nothing per packet.
const BATCH_STEPS: usize = 1024;
const BATCHES_IN_FLIGHT: usize = 4;

#[derive(Clone, Copy)]
pub(super) enum Step {
    Segment(Segment),
    Icmp(IcmpError),
    /// Any other packet still shows how long a silence has lasted.
    Time(Duration),
}

pub(super) struct TcpThread {
    batch: Vec<Step>,
    worker: Worker,
}

enum Worker {
    Thread(SyncSender<Vec<Step>>, JoinHandle<Analysis>),
    /// A host that has run out of processes must still be examined.
    Caller(Box<Analysis>),
}

fn run(analysis: &mut Analysis, steps: &[Step]) {
    for step in steps {
        match step {
            Step::Segment(segment) => {
                analysis.advance_to(segment.at);
                analysis.add(segment);
            }
            Step::Icmp(error) => {
                analysis.advance_to(error.at);
                analysis.add_icmp(error);
            }
            Step::Time(at) => analysis.advance_to(*at),
        }
    }
}

impl TcpThread {
    pub(super) fn start(ports: Option<&PortSet>, start: Duration) -> Self {
        let (sender, batches) = mpsc::sync_channel::<Vec<Step>>(BATCHES_IN_FLIGHT);
        let mut analysis = Analysis::new(ports.cloned(), start);
        let spawned = thread::Builder::new().spawn(move || {
            for batch in batches {
                run(&mut analysis, &batch);
            }
            analysis
        });
        let worker = match spawned {
            Ok(thread) => Worker::Thread(sender, thread),
            Err(_) => Worker::Caller(Box::new(Analysis::new(ports.cloned(), start))),
        };
        Self { batch: Vec::with_capacity(BATCH_STEPS), worker }
    }

    pub(super) fn add(&mut self, step: Step) {
        self.batch.push(step);
        if self.batch.len() == BATCH_STEPS {
            self.flush();
        }
    }

    fn flush(&mut self) {
        let batch = std::mem::replace(&mut self.batch, Vec::with_capacity(BATCH_STEPS));
        match &mut self.worker {
            // If the thread has ended early, `finish` reports why.
            Worker::Thread(sender, _) => _ = sender.send(batch),
            Worker::Caller(analysis) => run(analysis, &batch),
        }
    }

    pub(super) fn finish(mut self) -> Analysis {
        self.flush();
        match self.worker {
            Worker::Thread(sender, thread) => {
                drop(sender);
                thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            }
            Worker::Caller(analysis) => *analysis,
        }
    }
}
