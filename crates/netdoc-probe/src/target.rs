//! Where a probe goes.

use std::fmt;
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};

use crate::Error;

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

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Target {
    /// As typed, unless that was just the address.
    name: Option<Box<str>>,
    /// With port 0; a link-local address keeps its interface here.
    address: SocketAddr,
}

impl Target {
    /// Takes the first address that the system's resolver gives, as other programs do.
    pub fn resolve(typed: &str, family: Family) -> Result<Self, Error> {
        let name = typed.strip_prefix('[').and_then(|name| name.strip_suffix(']')).unwrap_or(typed);
        let unresolved = |reason: String| Error::Resolve { name: name.to_owned(), reason };
        let found = (name, 0).to_socket_addrs().map_err(|error| {
            unresolved(
                error
                    .to_string()
                    .trim_start_matches("failed to lookup address information: ")
                    .to_lowercase(),
            )
        })?;
        let canonical = |address: SocketAddr| match address.ip().to_canonical() {
            IpAddr::V4(v4) => SocketAddr::from((v4, 0)),
            IpAddr::V6(_) => address,
        };
        let address =
            found.map(canonical).find(|address| family.allows(address.ip())).ok_or_else(|| {
                unresolved(format!(
                    "it has no {} address",
                    if family == Family::V6 { "IPv6" } else { "IPv4" }
                ))
            })?;
        if matches!(address, SocketAddr::V6(v6) if v6.ip().is_unicast_link_local() && v6.scope_id() == 0)
        {
            return Err(Error::Usage(format!(
                "{name} is link-local, so it needs an interface, as in {name}%eth0"
            )));
        }
        Ok(Self { name: (name != address.ip().to_string()).then(|| name.into()), address })
    }

    pub fn ip(&self) -> IpAddr {
        self.address.ip()
    }

    pub fn at_port(&self, port: u16) -> SocketAddr {
        let mut address = self.address;
        address.set_port(port);
        address
    }

    /// `db (10.0.0.2)`
    pub fn with_address(&self) -> String {
        match &self.name {
            Some(name) if !name.contains(':') => format!("{name} ({})", self.ip()),
            _ => self.to_string(),
        }
    }
}

impl From<IpAddr> for Target {
    fn from(address: IpAddr) -> Self {
        Self { name: None, address: SocketAddr::new(address, 0) }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.name {
            Some(name) => f.pad(name),
            None => self.ip().fmt(f),
        }
    }
}
