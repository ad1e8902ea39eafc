//! resolv.conf as glibc reads it. A line that glibc skips is skipped here too, and named.

use std::time::Duration;

use crate::evidence::dns::ResolvConf;

const MOST_SERVERS: usize = 3;

impl ResolvConf {
    /// Without a `search` line, the domain in the host's own name is the search list.
    pub fn read(text: &str, host_name: &str) -> Self {
        let mut conf = Self {
            servers: Vec::new(),
            search: host_name
                .split_once('.')
                .map(|(_, domain)| domain.to_owned())
                .into_iter()
                .collect(),
            ndots: 1,
            timeout: Duration::from_secs(5),
            rotate: false,
            tcp_only: false,
            no_tld_query: false,
            ignored: Vec::new(),
        };
        if text.contains('\0') {
            conf.ignored.push("the whole file: it is binary or UTF-16".into());
            return conf;
        }
        for (number, line) in (1..).zip(text.split('\n')) {
            if let Err(problem) = conf.read_line(line) {
                conf.ignored.push(format!("line {number} {problem}"));
            }
        }
        conf
    }

    fn read_line(&mut self, line: &str) -> Result<(), &'static str> {
        let (keyword, rest) = line.split_once([' ', '\t']).unwrap_or((line, ""));
        let mut words = rest.split([' ', '\t']).filter(|word| !word.is_empty());
        let bare = line.trim_start_matches('\u{feff}').trim();
        match (keyword, words.next()) {
            _ if bare.is_empty() || bare.starts_with(['#', ';']) => {}
            ("nameserver" | "search" | "domain", Some(first)) if first.ends_with('\r') => {
                return Err("ends in a carriage return, as a file from Windows does");
            }
            ("nameserver", Some(word)) => {
                let (address, scope) = word
                    .split_once('%')
                    .map_or((word, None), |(address, scope)| (address, Some(scope.into())));
                let address = address
                    .parse()
                    .map_err(|_| "has no plain address: a port or a name is not allowed")?;
                if self.servers.len() == MOST_SERVERS {
                    return Err("is a fourth server, and only three are used");
                }
                self.servers.push((address, scope));
            }
            ("domain", Some(domain)) => self.set_search(domain),
            ("search", Some(_)) => {
                self.set_search(rest);
                if self.search.pop_if(|_| rest.ends_with('\r') && !rest.ends_with(" \r")).is_some()
                {
                    return Err("ends in a carriage return, which spoils its last domain");
                }
            }
            ("options", _) => self.set_options(rest),
            ("sortlist" | "lookup" | "family", _) | ("search" | "domain", None) => {}
            _ if line.starts_with('\u{feff}') => return Err("starts with a byte order mark"),
            _ if line.starts_with(char::is_whitespace) => return Err("starts with a blank"),
            _ => return Err("is not a keyword, a plain blank and a value"),
        }
        Ok(())
    }

    /// Also for `LOCALDOMAIN`.
    pub fn set_search(&mut self, domains: &str) {
        self.search = domains
            .split_ascii_whitespace()
            .map(|domain| domain.trim_end_matches('.').to_owned())
            .collect();
    }

    /// Also for `RES_OPTIONS`.
    pub fn set_options(&mut self, options: &str) {
        for option in options.split_ascii_whitespace() {
            let (name, value) = option.split_once(':').unwrap_or((option, ""));
            let value: u8 =
                value.parse::<u64>().map_or(0, |value| value.try_into().unwrap_or(u8::MAX));
            match name {
                "ndots" => self.ndots = value.min(15).into(),
                "timeout" => self.timeout = Duration::from_secs(value.clamp(1, 30).into()),
                "rotate" => self.rotate = true,
                "use-vc" => self.tcp_only = true,
                "no-tld-query" | "no_tld_query" => self.no_tld_query = true,
                _ => {}
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ndots_decides_whether_the_name_goes_first_or_last() {
        let conf = ResolvConf::read("domain old\nsearch a b.\noptions ndots:2 timeout:99", "host");
        assert_eq!(conf.candidates("x.y"), ["x.y.a", "x.y.b", "x.y"]);
        assert_eq!(conf.candidates("x.y.z"), ["x.y.z", "x.y.z.a", "x.y.z.b"]);
        assert_eq!((conf.candidates("x."), conf.timeout.as_secs()), (vec!["x".into()], 30));
        assert_eq!(
            ResolvConf::read("", "host.corp.example").candidates("db"),
            ["db.corp.example", "db"]
        );
    }
}
