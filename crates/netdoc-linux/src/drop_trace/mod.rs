//! Counts the packets that the kernel drops, through perf events on `skb:kfree_skb`.
//!
//! Each perf event has a ring of its own, so ftrace and other tracers are not disturbed.

mod symbols;
mod tracefs;

use std::collections::BTreeMap;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::time::Instant;

use netdoc_core::analysis::drop_trace::{Discard, Format};
use nix::unistd::{SysconfVar, sysconf};
use perf_event::events::Tracepoint;
use perf_event::{Builder, SampleFlag, Sampler};

use crate::signals::Cancel;
use crate::{Context, Errno, Error, Result};
pub use symbols::Symbols;

/// The ring of each CPU holds 9,000 records. It is the most that a user may lock without
/// `CAP_IPC_LOCK`.
const RING_BYTES: usize = 512 << 10;
const PERF_RECORD_SAMPLE: u32 = 9;
/// So that one busy CPU cannot keep the others from being read.
const READS_IN_A_ROW: usize = 20_000;
const ACTION: &str = "trace drops";

pub type Counts = BTreeMap<Discard, u64>;

pub struct Tracer {
    pub format: Format,
    rings: Vec<Sampler>,
    read: u64,
}

impl Tracer {
    /// It counts nothing before `start`.
    pub fn open() -> Result<Self> {
        let format =
            Format::read(&tracefs::read("events/skb/kfree_skb/format")?).map_err(|problem| {
                Error::new("read the tracepoint's format", Errno::EINVAL)
                    .because(problem.to_string())
            })?;
        let ring = |cpu: usize| {
            let counter = Builder::new(Tracepoint::with_id(format.id))
                .any_pid()
                .one_cpu(cpu)
                .include_kernel()
                .sample_period(1)
                .sample(SampleFlag::RAW)
                .wakeup_watermark(RING_BYTES / 4)
                .build();
            counter.and_then(|counter| counter.sampled(RING_BYTES)).doing(ACTION).map_err(explain)
        };
        let rings = cpus()
            .into_iter()
            .map(ring)
            .filter(|ring| !matches!(ring, Err(error) if error.errno == Errno::ENODEV));
        Ok(Self { rings: rings.collect::<Result<_>>()?, format, read: 0 })
    }

    pub fn start(&mut self) -> Result<()> {
        self.rings.iter_mut().try_for_each(|ring| ring.enable()).doing(ACTION)
    }

    /// Adds to `counts` until the deadline or a signal.
    pub fn count_until(&mut self, deadline: Instant, cancel: &Cancel, counts: &mut Counts) {
        while let Some(left) =
            deadline.checked_duration_since(Instant::now()).filter(|_| !cancel.is_requested())
        {
            cancel.wait(self.rings.iter().map(descriptor), Some(left));
            self.drain(counts);
        }
    }

    fn drain(&mut self, counts: &mut Counts) {
        for ring in &mut self.rings {
            for _ in 0..READS_IN_A_ROW {
                let Some(record) = ring.next_record() else { break };
                // A sample is its length, in four bytes, and then the tracepoint's record.
                let sample = (record.ty() == PERF_RECORD_SAMPLE).then(|| record.to_contiguous());
                if let Some(discard) =
                    sample.and_then(|sample| self.format.decode(sample.get(4..)?))
                {
                    *counts.entry(discard).or_default() += 1;
                    self.read += 1;
                }
            }
        }
    }

    /// Adds the remaining records. Returns how many drops the kernel counted but did not record,
    /// because a ring was full.
    pub fn stop(&mut self, counts: &mut Counts) -> Result<u64> {
        let counted = self.rings.iter_mut().map(|ring| ring.disable().and_then(|()| ring.read()));
        let counted = counted.sum::<std::io::Result<u64>>().doing(ACTION)?;
        self.drain(counts);
        Ok(counted.saturating_sub(self.read))
    }
}

#[allow(unsafe_code, reason = "perf-event2 gives only a raw descriptor")]
fn descriptor(ring: &Sampler) -> BorrowedFd<'_> {
    // SAFETY: the ring owns the descriptor, and outlives the borrow.
    unsafe { BorrowedFd::borrow_raw(ring.as_raw_fd()) }
}

/// All of the host's CPUs, not only those that this process may run on.
fn cpus() -> Vec<usize> {
    let stat = crate::procfs::read("/proc/stat").unwrap_or_default();
    let listed: Vec<usize> = stat
        .lines()
        .filter_map(|line| line.strip_prefix("cpu")?.split(' ').next()?.parse().ok())
        .collect();
    let configured = || {
        sysconf(SysconfVar::_NPROCESSORS_CONF)
            .ok()
            .flatten()
            .and_then(|count| count.try_into().ok())
    };
    if listed.is_empty() { (0..configured().unwrap_or(1)).collect() } else { listed }
}

fn explain(error: Error) -> Error {
    match error.errno {
        Errno::EPERM | Errno::EACCES => error.because(
            "perf events for the whole host need CAP_PERFMON, and a container's seccomp filter \
             may block them. Run netdoc with sudo, on the host",
        ),
        Errno::ENOSYS => error.because("this kernel has no perf events (CONFIG_PERF_EVENTS)"),
        _ => error,
    }
}
