//! The address family that `-4` or `-6` selects.

use std::net::IpAddr;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Family {
    #[default]
    Any,
    V4,
    V6,
}

impl Family {
    pub(crate) fn allows(self, address: IpAddr) -> bool {
        self != if address.is_ipv4() { Self::V6 } else { Self::V4 }
    }
}
