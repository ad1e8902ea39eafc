//! Why a name resolves for programs otherwise than the DNS servers say.

mod comparison;
mod descriptions;
mod findings;
mod name_service;
mod resolv_conf;

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

pub use comparison::explain;
pub(crate) use descriptions::DESCRIPTIONS;
pub use findings::judge;
pub use name_service::{HostsEntry, NameService, hosts_entries};
pub use resolv_conf::ResolvConf;

use crate::Known;

/// What `getaddrinfo` gave.
#[derive(Debug, Clone, PartialEq)]
pub struct SystemLookup {
    pub addresses: Result<Vec<IpAddr>, String>,
    pub took: Duration,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Response {
    /// As dig spells it: `NOERROR`, `NXDOMAIN`.
    pub rcode: String,
    pub addresses: Vec<IpAddr>,
}

/// What a server that does answer failed at.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Gap {
    /// `A` or `AAAA`, while the other was answered.
    Unanswered(&'static str),
    /// The answer did not fit in UDP, and TCP failed.
    NoTcp,
}

/// One name's A and AAAA questions to one server.
#[derive(Debug, Clone, PartialEq)]
pub struct Query {
    pub name: String,
    /// Or why there was none.
    pub response: Result<Response, String>,
    pub gap: Option<Gap>,
    /// Until the first reply.
    pub rtt: Option<Duration>,
    pub took: Duration,
}

impl Query {
    pub fn addresses(&self) -> &[IpAddr] {
        self.response.as_ref().map_or(&[], |response| &response.addresses)
    }

    /// Whether the server did its job, which may be to say that there is no such name.
    fn is_served(&self) -> bool {
        self.response
            .as_ref()
            .is_ok_and(|response| ["NOERROR", "NXDOMAIN"].contains(&response.rcode.as_str()))
    }

    pub fn outcome(&self) -> &str {
        match &self.response {
            Ok(response) if response.rcode == "NOERROR" && response.addresses.is_empty() => {
                "no address"
            }
            Ok(response) => &response.rcode,
            Err(reason) => reason,
        }
    }
}

/// A server's answers down the search list, up to the first with addresses.
#[derive(Debug, Clone, PartialEq)]
pub struct ServerLookup {
    pub server: SocketAddr,
    pub queries: Vec<Query>,
}

impl ServerLookup {
    /// The query with addresses, or else the one for the name as typed.
    pub fn decisive(&self, name: &str) -> Option<&Query> {
        let as_typed =
            || self.queries.iter().find(|query| query.name == name.trim_end_matches('.'));
        self.hit().or_else(as_typed).or(self.queries.last())
    }

    fn hit(&self) -> Option<&Query> {
        self.queries.last().filter(|query| !query.addresses().is_empty())
    }

    fn works(&self) -> bool {
        self.queries.iter().any(|query| query.is_served() || query.gap.is_some())
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Evidence {
    pub name: String,
    /// Unknown to a static build, which cannot load the system's resolver.
    pub system: Known<SystemLookup>,
    pub resolv_conf: ResolvConf,
    pub name_service: Known<NameService>,
    pub hosts: Known<Vec<HostsEntry>>,
    /// In the order of resolv.conf.
    pub servers: Vec<ServerLookup>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mdns_is_blamed_only_when_programs_miss_the_answer_of_dns() {
        let address = IpAddr::from([10, 9, 0, 2]);
        let diagnose = |addresses: Known<_>| {
            let response = Ok(Response { rcode: "NOERROR".into(), addresses: vec![address] });
            let query = Query {
                name: "db.local".into(),
                response,
                gap: None,
                rtt: None,
                took: Duration::ZERO,
            };
            let evidence = Evidence {
                name: query.name.clone(),
                system: addresses.map(|addresses| SystemLookup { addresses, took: Duration::ZERO }),
                resolv_conf: ResolvConf::read("nameserver 10.0.0.53", ""),
                name_service: Ok(NameService::read(
                    "hosts: files mdns4_minimal [NOTFOUND=return] dns",
                )),
                hosts: Ok(Vec::new()),
                servers: vec![ServerLookup {
                    server: ([10, 0, 0, 53], 53).into(),
                    queries: vec![query],
                }],
            };
            judge(&evidence)
        };
        let missed = diagnose(Ok(Err("not known".into()))).findings;
        assert_eq!(missed.len(), 1);
        assert_eq!(missed[0].title, "programs ask only mDNS for db.local, and never DNS");
        assert!(diagnose(Ok(Ok(vec![address]))).findings.is_empty());
        let unknown = diagnose(Err(crate::Missing::new("it is static")));
        assert!(unknown.findings.is_empty());
        assert_eq!(unknown.skipped[0].id, "dns-not-consulted");
    }
}
