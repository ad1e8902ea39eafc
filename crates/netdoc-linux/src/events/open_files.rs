//! Lists the open files of all processes with the BPF iterator in `bpf/open_files.c`.
//!
//! It is several times as fast as /proc, and only it can read the TCP keepalive settings of a socket.

use std::fs::File;
use std::io::{self, BufReader, Read};

use aya::programs::Iter;
use aya::{Btf, EbpfLoader, VerifierLogLevel};
use netdoc_core::evidence::socket::OwnKeepalive;
use netdoc_core::{Known, Lack, Missing};

use super::{jiffy_ns, require_bpf};
use crate::netlink::Field;

static OBJECT: &[u8] = aya::include_bytes_aligned!("bpf/open_files.o");
const NEEDS_RIGHTS: &str = "BPF needs CAP_BPF and CAP_PERFMON on the host. Run netdoc with sudo";
const RECORD_BYTES: usize = 24;
const BUFFER_BYTES: usize = 64 * 1024;

pub(crate) struct OpenFile {
    pub(crate) pid: u32,
    /// None if the file is no socket.
    pub(crate) inode: Option<u32>,
    /// Only for a TCP socket, and only if it was asked for.
    pub(crate) keepalive: Option<OwnKeepalive>,
    /// It is in a thread's own table of files, and so does not count for the process.
    pub(crate) is_of_thread: bool,
}

impl OpenFile {
    fn decode(record: &[u8; RECORD_BYTES], jiffy_ns: u64) -> Self {
        let word = |offset| u32::at(record, offset).unwrap_or(0);
        let seconds = |offset| {
            let rounded = (u64::from(word(offset)) * jiffy_ns + 500_000_000) / 1_000_000_000;
            u32::try_from(rounded).ok().filter(|&seconds| seconds > 0)
        };
        let [.., probes, has_settings, has_keepalive, is_of_thread] = *record;
        Self {
            pid: word(0),
            inode: Some(word(4)).filter(|&inode| inode != 0),
            keepalive: (has_settings != 0).then(|| OwnKeepalive {
                is_on: has_keepalive != 0,
                idle_s: seconds(8),
                interval_s: seconds(12),
                probes: Some(probes).filter(|&probes| probes > 0),
                user_timeout_ms: Some(word(16)).filter(|&timeout| timeout > 0),
            }),
            is_of_thread: is_of_thread != 0,
        }
    }
}

pub(crate) fn visit(wants_keepalive: bool, mut each: impl FnMut(OpenFile)) -> Known<()> {
    require_bpf().map_err(|missing| match missing.lack {
        Lack::Rights => Missing::of(Lack::Rights, NEEDS_RIGHTS),
        _ => missing,
    })?;
    let failed = |error: &dyn std::error::Error| {
        Missing::new(format!("this kernel cannot list open files with BPF: {error}"))
    };
    let program = if wants_keepalive { "list_settings" } else { "list_owners" };
    let listing = start(program).map_err(|error| failed(&*error))?;
    let mut listing = BufReader::with_capacity(BUFFER_BYTES, listing);
    let (mut record, jiffy_ns) = ([0; RECORD_BYTES], jiffy_ns().into());
    loop {
        match listing.read_exact(&mut record) {
            Ok(()) => each(OpenFile::decode(&record, jiffy_ns)),
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Ok(()),
            Err(error) => return Err(failed(&error)),
        }
    }
}

fn start(name: &str) -> Result<File, Box<dyn std::error::Error>> {
    let mut object =
        EbpfLoader::new().verifier_log_level(VerifierLogLevel::DISABLE).load(OBJECT)?;
    let program: &mut Iter =
        object.program_mut(name).ok_or("its program is missing")?.try_into()?;
    program.load("task_file", &Btf::from_sys_fs()?)?;
    let link = program.attach()?;
    Ok(program.take_link(link)?.into_file()?)
}
