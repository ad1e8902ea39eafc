//! What comes before DNS: nsswitch.conf and the hosts file.

use std::net::IpAddr;

/// glibc's order when nsswitch.conf has none.
const DEFAULT_ORDER: &str = "files dns";

/// The `hosts:` line of nsswitch.conf.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct NameService {
    pub line: String,
    /// Each source, and whether a name that it does not have ends the lookup.
    sources: Vec<(String, bool)>,
}

impl NameService {
    pub fn read(text: &str) -> Self {
        let of_hosts = |line: &str| {
            let (database, order) = line.split('#').next()?.split_once(':')?;
            (database.trim() == "hosts")
                .then(|| order.split_whitespace().collect::<Vec<_>>().join(" "))
        };
        let line =
            text.lines().filter_map(of_hosts).next_back().unwrap_or_else(|| DEFAULT_ORDER.into());
        let mut sources: Vec<(String, bool)> = Vec::new();
        for (index, part) in line.split(['[', ']']).enumerate() {
            if index % 2 == 0 {
                sources.extend(part.split_whitespace().map(|source| (source.to_owned(), false)));
            } else if let Some((_, ends)) = sources.last_mut() {
                *ends = part
                    .to_lowercase()
                    .replace(" =", "=")
                    .replace("= ", "=")
                    .split_whitespace()
                    .any(|action| {
                        action == "notfound=return"
                            || action.starts_with('!')
                                && action.ends_with("=return")
                                && !action.starts_with("!notfound")
                    });
            }
        }
        Self { line, sources }
    }

    /// `resolve` is systemd-resolved, which asks DNS itself.
    fn dns_place(&self) -> Option<usize> {
        self.sources.iter().position(|(source, _)| source == "dns" || source == "resolve")
    }

    pub(super) fn asks_dns(&self) -> bool {
        self.dns_place().is_some()
    }

    pub(super) fn has(&self, wanted: &str) -> bool {
        self.sources.iter().any(|(source, _)| source == wanted)
    }

    /// The source before DNS that ends the lookup of this name if it does not know it.
    pub(super) fn gate(&self, name: &str) -> Option<&str> {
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

/// The lines of a hosts file that have this name.
pub fn hosts_entries(text: &str, name: &str) -> Vec<HostsEntry> {
    let entry = |(line, text): (usize, &str)| {
        let mut words = text.split('#').next()?.split_ascii_whitespace();
        let address = words.next()?.parse().ok()?;
        words.any(|word| word.eq_ignore_ascii_case(name)).then_some(HostsEntry { line, address })
    };
    (1..).zip(text.lines()).filter_map(entry).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ubuntus_line_keeps_only_local_names_from_dns() {
        let order = NameService::read(
            "# hosts: nis\nhosts:\tfiles mdns4_minimal [NOTFOUND=return] dns # usual\n",
        );
        assert_eq!(
            (order.gate("db.corp.LOCAL."), order.gate("db.example")),
            (Some("mdns4_minimal"), None)
        );
        assert_eq!(
            NameService::read("hosts: files [ !UNAVAIL = return ] dns").gate("db"),
            Some("files")
        );
        assert_eq!(
            NameService::read("hosts: files resolve [!UNAVAIL=return] dns").gate("db"),
            None
        );
        assert!(NameService::read("passwd: files").asks_dns());
    }
}
