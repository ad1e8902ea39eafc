//! nsswitch.conf and the hosts file.

use crate::evidence::dns::{HostsEntry, NameService};

/// glibc's order when nsswitch.conf has none.
const DEFAULT_ORDER: &str = "files dns";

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
