//! The kernel's recent messages, from /dev/kmsg.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::time::{Duration, SystemTime};

use netdoc_core::evidence::log::{KernelMessage, Log};
use netdoc_core::parse::log::{LogReader, Moment};
use nix::libc;
use nix::time::{ClockId, clock_gettime};

use crate::{Context, Result};

/// Older messages do not explain what is wrong today.
const OLDEST: Duration = Duration::from_hours(24);
/// The buffer of a read must hold a whole record.
const RECORD_BYTES: usize = 16 << 10;
/// The kernel may be logging faster than we read.
const MOST_BYTES: u64 = 64 << 20;

/// Reads the messages of the last 24 hours. `show_time` formats a time for the user.
pub fn recent(show_time: impl Fn(SystemTime) -> String) -> Result<Log<KernelMessage>> {
    const ACTION: &str = "read the kernel log";
    let file =
        File::options().read(true).custom_flags(libc::O_NONBLOCK).open("/dev/kmsg").doing(ACTION);
    let file = file.map_err(|error| error.if_forbidden("it needs CAP_SYSLOG"))?;
    // The log's clock stops during a suspend, and so does `CLOCK_MONOTONIC`.
    let (running, now) =
        (Duration::from(clock_gettime(ClockId::CLOCK_MONOTONIC).doing(ACTION)?), SystemTime::now());
    let mut reader = LogReader::at(running);
    for record in BufReader::with_capacity(RECORD_BYTES, file.take(MOST_BYTES)).split(b'\n') {
        let record = match record {
            // Records were overwritten meanwhile, and the next read goes on after them.
            Err(error) if error.raw_os_error() == Some(libc::EPIPE) => continue,
            Err(_) => break,
            Ok(bytes) => String::from_utf8_lossy(&bytes).into_owned(),
        };
        // priority,number,microseconds,flags;text
        let Some((head, text)) = record.split_once(';') else { continue };
        let Some(uptime) =
            head.split(',').nth(2).and_then(|time| time.parse().ok()).map(Duration::from_micros)
        else {
            continue;
        };
        let age = running.saturating_sub(uptime);
        if age <= OLDEST {
            reader.read(
                Some(Moment {
                    text: &show_time(now - age),
                    seconds: uptime.as_secs_f64(),
                    is_uptime: false,
                }),
                text,
            );
        }
    }
    Ok(reader.finish().0)
}
