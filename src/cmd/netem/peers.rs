//! The values of `--peer`, and the addresses of those that are names.

use std::net::IpAddr;
use std::str::FromStr;

use ipnet::IpNet;
use netdoc_core::evidence::socket::Network;
use netdoc_core::util::units::{ValueError, show};
use netdoc_probe::Target;
use schemars::JsonSchema;
use serde::Serialize;

#[derive(Debug, Clone)]
pub(super) enum Peer {
    Network(IpNet),
    Name(String),
}

impl FromStr for Peer {
    type Err = ValueError;

    fn from_str(text: &str) -> Result<Self, ValueError> {
        match text.parse() {
            Ok(Network(network)) => Ok(Self::Network(network)),
            Err(_) if is_name(text.trim()) => Ok(Self::Name(text.trim().into())),
            Err(_) => Err(ValueError::new(
                "it is not a host name, an address or a network",
                "db.example.com, 10.0.0.5, 10.0.0.0/24 or fd00::/64",
            )),
        }
    }
}

/// A mistyped address is not a name. The resolver would read `10.0.5` as 10.0.0.5.
fn is_name(text: &str) -> bool {
    let mut labels = text.strip_suffix('.').unwrap_or(text).split('.');
    let is_label = |label: &str| {
        !label.is_empty() && label.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
    };
    let is_number = |label: &str| match label.to_ascii_lowercase().strip_prefix("0x") {
        Some(digits) => digits.chars().all(|c| c.is_ascii_hexdigit()),
        None => label.chars().all(|c| c.is_ascii_digit() || c == '-'),
    };
    labels.clone().all(is_label) && !labels.next_back().is_some_and(is_number)
}

#[derive(Serialize, JsonSchema)]
pub(super) struct ResolvedPeer {
    /// The host name, as it was given to `--peer`.
    name: String,
    /// All the IPv4 and IPv6 addresses that the name had. The impairment applies to each.
    addresses: Vec<IpAddr>,
}

impl ResolvedPeer {
    pub(super) fn sentence(&self) -> String {
        let addresses: Vec<String> = self.addresses.iter().map(ToString::to_string).collect();
        format!(
            "{} resolves to {}. netdoc does not look the name up again.",
            self.name,
            show::list(&addresses)
        )
    }
}

/// The networks without repeats, and what each name stood for.
pub(super) fn resolve(
    peers: &[Peer],
) -> Result<(Vec<IpNet>, Vec<ResolvedPeer>), netdoc_probe::Error> {
    let (mut networks, mut names) = (Vec::new(), Vec::new());
    for peer in peers {
        match peer {
            Peer::Network(network) => networks.push(*network),
            Peer::Name(name) => {
                let addresses = Target::all_addresses(name)?;
                networks.extend(addresses.iter().copied().map(IpNet::from));
                names.push(ResolvedPeer { name: name.clone(), addresses });
            }
        }
    }
    let mut seen = std::collections::HashSet::new();
    networks.retain(|network| seen.insert(*network));
    Ok((networks, names))
}
