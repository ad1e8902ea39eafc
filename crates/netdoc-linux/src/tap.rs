//! A network device that lasts only as long as its descriptor.
#![allow(unsafe_code)]

use std::fs::File;
use std::os::fd::{AsRawFd, OwnedFd};

use nix::libc;

use crate::{Context, Errno, Result};

pub fn create(name: &str) -> Result<OwnedFd> {
    let file =
        File::options().read(true).write(true).open("/dev/net/tun").doing("open /dev/net/tun")?;
    // `struct ifreq`: the name with its closing zero, then the flags.
    let mut request = [0_u8; size_of::<libc::ifreq>()];
    request
        .iter_mut()
        .zip(name.bytes().take(libc::IFNAMSIZ - 1))
        .for_each(|(place, byte)| *place = byte);
    let flags = u16::try_from(libc::IFF_TAP | libc::IFF_NO_PI | libc::IFF_TUN_EXCL).unwrap_or(0);
    request[libc::IFNAMSIZ..][..2].copy_from_slice(&flags.to_ne_bytes());
    // SAFETY: the kernel reads and writes one `ifreq`, which is the size of `request`.
    let status = unsafe { libc::ioctl(file.as_raw_fd(), libc::TUNSETIFF, request.as_mut_ptr()) };
    Errno::result(status).doing(format!("create {name}"))?;
    Ok(file.into())
}
