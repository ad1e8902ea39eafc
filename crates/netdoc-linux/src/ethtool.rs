//! A driver's own statistics and ring size, as `ethtool -S` and `-g` show them. Netlink has no
//! call for the statistics, so this uses the ioctl of `linux/ethtool.h`. It needs no privileges.
#![allow(unsafe_code)]

use std::os::fd::AsRawFd;

use netdoc_core::evidence::counters::Counters;
use nix::libc;
use socket2::{Domain, Socket, Type};

use crate::netlink::{Field, text};
use crate::{Context, Errno, Result};

const GET_DRIVER: u32 = 0x03;
const GET_RINGS: u32 = 0x10;
const GET_STRINGS: u32 = 0x1b;
const GET_STATISTICS: u32 = 0x1d;
const GET_SET_SIZES: u32 = 0x37;
const STATISTICS_SET: u32 = 1;
const NAME_BYTES: usize = 32;

pub struct Ethtool(Socket);

impl Ethtool {
    pub fn open() -> Result<Self> {
        Socket::new(Domain::IPV4, Type::DGRAM, None)
            .map(Self)
            .doing("open a socket for ethtool calls")
    }

    /// Empty if the driver keeps none, or the device has gone.
    pub fn statistics(&self, dev: &str) -> Result<Counters> {
        match self.read_statistics(dev) {
            Err(Errno::EOPNOTSUPP | Errno::ENODEV | Errno::EINVAL) => Ok(Counters::new()),
            result => result.doing(format!("read the driver statistics of {dev}")),
        }
    }

    fn read_statistics(&self, dev: &str) -> nix::Result<Counters> {
        let wanted_sets = [&[0; 4][..], &(1_u64 << STATISTICS_SET).to_ne_bytes()].concat();
        let count =
            u32::at(&self.call(dev, GET_SET_SIZES, &wanted_sets, 4)?, 16).unwrap_or(0) as usize;
        // The kernel ignores our buffer size, and new queues may add statistics between the calls.
        let capacity = 4 * count + 4096;
        let names = self.call(
            dev,
            GET_STRINGS,
            [STATISTICS_SET.to_ne_bytes(), [0; 4]].as_flattened(),
            capacity * NAME_BYTES,
        )?;
        let values = self.call(dev, GET_STATISTICS, &[0; 4], capacity * 8)?;
        let count = u32::at(&names, 8)
            .filter(|&count| Some(count) == u32::at(&values, 4))
            .ok_or(Errno::EAGAIN)?;
        let names = names[12..].chunks(NAME_BYTES).map(|name| text(name).trim().to_owned());
        let mut statistics = Counters::new();
        for (name, value) in names.zip(values[8..].chunks(8)).take(count as usize) {
            // Some drivers repeat a name for each queue.
            let sum = statistics.entry(name).or_default();
            *sum = sum.saturating_add(u64::at(value, 0).unwrap_or(0));
        }
        Ok(statistics)
    }

    pub fn driver(&self, dev: &str) -> Option<String> {
        // The rest of `struct ethtool_drvinfo`, which starts with the name.
        Some(text(self.call(dev, GET_DRIVER, &[], 192).ok()?.get(4..4 + NAME_BYTES)?))
    }

    /// The size now, and the largest possible.
    pub fn rx_ring(&self, dev: &str) -> Option<(u32, u32)> {
        let rings = self.call(dev, GET_RINGS, &[], 32).ok()?;
        u32::at(&rings, 20).zip(u32::at(&rings, 4))
    }

    /// Returns the command, its arguments and `capacity` more bytes, as the kernel left them.
    fn call(
        &self,
        dev: &str,
        command: u32,
        arguments: &[u8],
        capacity: usize,
    ) -> nix::Result<Vec<u8>> {
        let mut buffer = [&command.to_ne_bytes(), arguments, &vec![0; capacity]].concat();
        let mut ifr_name = [0; libc::IFNAMSIZ];
        for (slot, byte) in ifr_name[..libc::IFNAMSIZ - 1].iter_mut().zip(dev.bytes()) {
            *slot = libc::c_char::from_ne_bytes([byte]);
        }
        let mut request = libc::ifreq {
            ifr_name,
            ifr_ifru: libc::__c_anonymous_ifr_ifru { ifru_data: buffer.as_mut_ptr().cast() },
        };
        // SAFETY: `request` and `buffer` outlive the call, and each caller leaves space for its reply.
        Errno::result(unsafe {
            libc::ioctl(self.0.as_raw_fd(), libc::SIOCETHTOOL as libc::Ioctl, &raw mut request)
        })?;
        Ok(buffer)
    }
}
