//! The settings of glibc's resolver.

use std::net::IpAddr;
use std::time::Duration;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ResolvConf {
    /// With the interface of a link-local one. With none, glibc asks 127.0.0.1.
    pub servers: Vec<(IpAddr, Option<String>)>,
    pub search: Vec<String>,
    pub ndots: usize,
    pub timeout: Duration,
    pub(crate) rotate: bool,
    pub tcp_only: bool,
    pub(crate) no_tld_query: bool,
    /// Each line that has no effect, and why.
    pub ignored: Vec<String>,
}

impl ResolvConf {
    /// The names that the resolver tries, in order.
    pub fn candidates(&self, name: &str) -> Vec<String> {
        if let Some(absolute) = name.strip_suffix('.') {
            return vec![absolute.to_owned()];
        }
        let dots = name.matches('.').count();
        let searched = self
            .search
            .iter()
            .map(|domain| format!("{name}.{domain}").trim_end_matches('.').to_owned());
        let first = (dots >= self.ndots).then(|| name.to_owned());
        let last =
            (dots > 0 || !self.no_tld_query || self.search.is_empty()).then(|| name.to_owned());
        let mut candidates = Vec::new();
        for candidate in first.into_iter().chain(searched).chain(last) {
            if !candidates.contains(&candidate) {
                candidates.push(candidate);
            }
        }
        candidates
    }
}
