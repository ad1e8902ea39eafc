//! What comes before DNS: nsswitch.conf and the hosts file.

use std::net::IpAddr;

/// The `hosts:` line of nsswitch.conf.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct NameService {
    pub line: String,
    /// Each source, and whether a name that it does not have ends the lookup.
    pub(crate) sources: Vec<(String, bool)>,
}

impl NameService {
    /// `resolve` is systemd-resolved, which asks DNS itself.
    pub(crate) fn asks_dns(&self) -> bool {
        self.has("dns") || self.has("resolve")
    }

    pub(crate) fn has(&self, wanted: &str) -> bool {
        self.sources.iter().any(|(source, _)| source == wanted)
    }

    /// Whether a lookup starts with the hosts file and goes on to DNS, as it does with musl.
    pub fn is_files_then_dns(&self, name: &str) -> bool {
        let mut sources = self.sources_for(name);
        sources.next() == Some(("files", false))
            && matches!(sources.next(), Some(("dns" | "resolve", _)))
    }

    /// Without the sources that never have such a name.
    pub(crate) fn sources_for(&self, name: &str) -> impl Iterator<Item = (&str, bool)> {
        let name = name.to_lowercase();
        let last_label = name.trim_end_matches('.').rsplit('.').next().unwrap_or_default();
        let (is_mdns, is_of_machine) =
            (last_label == "local", last_label == "localhost" || !name.contains('.'));
        let sources = self.sources.iter().map(|(source, ends)| (source.as_str(), *ends));
        sources.filter(move |(source, _)| match *source {
            "myhostname" | "mymachines" => is_of_machine,
            _ => is_mdns || !(source.starts_with("mdns") && source.ends_with("_minimal")),
        })
    }

    /// The source before DNS that ends the lookup of this name if it does not know it.
    pub(crate) fn gate(&self, name: &str) -> Option<&str> {
        self.asks_dns().then_some(())?;
        let mut before_dns =
            self.sources_for(name).take_while(|(source, _)| !matches!(*source, "dns" | "resolve"));
        before_dns.find(|(_, ends)| *ends).map(|(source, _)| source)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct HostsEntry {
    pub line: usize,
    pub address: IpAddr,
}
