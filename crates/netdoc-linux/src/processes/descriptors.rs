//! One process's folder of open files.

use std::ffi::CStr;
use std::io::Write;
use std::ops::Range;
use std::os::fd::{AsRawFd, OwnedFd};

use nix::dir::Dir;
use nix::fcntl::{self, OFlag};
use nix::sys::stat::{Mode, fstat};
use nix::unistd::{Whence, lseek};

use crate::Errno;

const FLAGS: OFlag = OFlag::O_RDONLY.union(OFlag::O_DIRECTORY).union(OFlag::O_CLOEXEC);
/// `.` and `..` come before descriptor 0 in the listing.
const FIRST_POSITION: i64 = 2;

/// `/proc/PID/fd`. Its methods fail with `EACCES` if we may not trace the process.
pub(super) struct Descriptors(OwnedFd);

impl Descriptors {
    pub(super) fn of(pid: u32) -> nix::Result<Self> {
        fcntl::open(format!("/proc/{pid}/fd").as_str(), FLAGS, Mode::empty()).map(Self)
    }

    /// How many files are open. None before Linux 6.2.
    pub(super) fn count(&self) -> Option<u32> {
        u32::try_from(fstat(&self.0).ok()?.st_size).ok().filter(|&count| count > 0)
    }

    /// The inodes of the sockets among these descriptors. It does not list the directory, which
    /// saves a quarter of the cost.
    pub(super) fn sockets_among(&self, numbers: Range<u32>) -> nix::Result<Vec<u32>> {
        let (mut inodes, mut name) = (Vec::new(), Vec::new());
        for number in numbers {
            name.clear();
            write!(name, "{number}\0").ok();
            inodes.extend(self.socket(CStr::from_bytes_with_nul(&name).unwrap_or_default())?);
        }
        Ok(inodes)
    }

    /// The inodes of at most `most` sockets from descriptor `first` on, and how many files were listed.
    pub(super) fn sockets_from(&self, first: u32, most: usize) -> nix::Result<(Vec<u32>, u32)> {
        let listing = fcntl::openat(&self.0, ".", FLAGS, Mode::empty())?;
        if first > 0 {
            lseek(&listing, FIRST_POSITION + i64::from(first), Whence::SeekSet)?;
        }
        let (mut inodes, mut files, mut listing) = (Vec::new(), 0, Dir::from_fd(listing)?);
        let entries = listing.iter().map_while(Result::ok);
        for entry in entries.filter(|entry| !entry.file_name().to_bytes().starts_with(b".")) {
            files += 1;
            if inodes.len() < most {
                inodes.extend(self.socket(entry.file_name())?);
            }
        }
        Ok((inodes, files))
    }

    /// None also for a descriptor that is not open.
    fn socket(&self, name: &CStr) -> nix::Result<Option<u32>> {
        socket_inode(&self.0, name)
            .or_else(|errno| if errno == Errno::EACCES { Err(errno) } else { Ok(None) })
    }
}

/// Reads the link, since `stat` would follow it and could hang on a dead network mount.
#[allow(unsafe_code, reason = "nix's readlinkat allocates twice, which shows at a million calls")]
fn socket_inode(directory: &impl AsRawFd, descriptor: &CStr) -> nix::Result<Option<u32>> {
    let mut target = [0_u8; 24];
    // SAFETY: the name ends in a NUL, and the kernel writes at most the length given.
    let length = unsafe {
        nix::libc::readlinkat(
            directory.as_raw_fd(),
            descriptor.as_ptr(),
            target.as_mut_ptr().cast(),
            target.len(),
        )
    };
    let target = &target[..Errno::result(length)?.cast_unsigned()];
    let digits = target.strip_prefix(b"socket:[").and_then(|rest| rest.strip_suffix(b"]"));
    Ok(digits.and_then(|digits| str::from_utf8(digits).ok()?.parse().ok()))
}
