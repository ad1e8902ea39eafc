//! What comes before DNS: nsswitch.conf and the hosts file.

use std::net::IpAddr;

/// The `hosts:` line of nsswitch.conf.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct NameService {
    pub line: String,
    /// Each source, and whether a name that it does not have ends the lookup.
    pub(crate) sources: Vec<(String, bool)>,
}

impl NameService {
    /// `resolve` is systemd-resolved, which asks DNS itself.
    fn dns_place(&self) -> Option<usize> {
        self.sources.iter().position(|(source, _)| source == "dns" || source == "resolve")
    }

    pub(crate) fn asks_dns(&self) -> bool {
        self.dns_place().is_some()
    }

    pub(crate) fn has(&self, wanted: &str) -> bool {
        self.sources.iter().any(|(source, _)| source == wanted)
    }

    /// The source before DNS that ends the lookup of this name if it does not know it.
    pub(crate) fn gate(&self, name: &str) -> Option<&str> {
        let is_local =
            name.to_lowercase().trim_end_matches('.').rsplit('.').next() == Some("local");
        // The minimal mDNS modules call themselves unavailable for all but .local.
        let handles = |source: &str| {
            is_local || !(source.starts_with("mdns") && source.ends_with("_minimal"))
        };
        let before_dns = &self.sources[..self.dns_place()?];
        before_dns
            .iter()
            .find(|(source, ends)| *ends && handles(source))
            .map(|(source, _)| source.as_str())
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct HostsEntry {
    pub line: usize,
    pub address: IpAddr,
}
