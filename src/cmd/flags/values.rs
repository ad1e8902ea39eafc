//! Shared flags, and parsers that add limits to those of `units`.

use std::fmt::Display;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use netdoc_core::util::units::{self, ValueError};
use netdoc_probe::{Family, Source};

#[derive(Debug, clap::Args)]
pub(crate) struct FamilyArgs {
    /// Use IPv4 only
    #[arg(short = '4', conflicts_with = "ipv6")]
    ipv4: bool,
    /// Use IPv6 only
    #[arg(short = '6')]
    ipv6: bool,
}

impl FamilyArgs {
    pub(crate) fn ipv6(&self) -> Option<bool> {
        (self.ipv4 || self.ipv6).then_some(self.ipv6)
    }

    pub(crate) fn family(&self) -> Family {
        match (self.ipv4, self.ipv6) {
            (true, _) => Family::V4,
            (_, true) => Family::V6,
            _ => Family::Any,
        }
    }
}

/// The interface, source address and address family of probes.
#[derive(Debug, clap::Args)]
pub(crate) struct SourceArgs {
    /// Send through this interface, or from this address
    #[arg(short = 'I', long, value_name = "IF|ADDRESS")]
    interface: Option<String>,
    #[command(flatten)]
    family: FamilyArgs,
}

impl SourceArgs {
    pub(crate) fn source(&self) -> Result<Source, netdoc_probe::Error> {
        self.interface.as_deref().map_or(Ok(Source::Any), Source::find)
    }

    pub(crate) fn family(&self) -> Family {
        self.family.family()
    }
}

pub(crate) fn positive_duration(text: &str) -> Result<Duration, ValueError> {
    Some(units::duration(text)?)
        .filter(|duration| !duration.is_zero())
        .ok_or_else(|| ValueError::new("it must be more than 0", "2s"))
}

pub(crate) fn positive_count(text: &str) -> Result<u64, ValueError> {
    Some(units::count(text)?)
        .filter(|&count| count > 0)
        .ok_or_else(|| ValueError::new("it must be at least 1", "10"))
}

pub(crate) fn count_between<T>(
    low: T,
    high: T,
    example: &'static str,
) -> impl Fn(&str) -> Result<T, ValueError> + Clone
where
    T: TryFrom<u64> + PartialOrd + Display + Copy,
{
    move |text| {
        let count = units::count(text).ok().and_then(|count| T::try_from(count).ok());
        count.filter(|count| (low..=high).contains(count)).ok_or_else(|| {
            ValueError::new(format!("it must be a whole number from {low} to {high}"), example)
        })
    }
}

pub(crate) fn pid(text: &str) -> Result<u32, ValueError> {
    const PID_MAX_LIMIT: u32 = 1 << 22;
    count_between(1, PID_MAX_LIMIT, "812")(text)
}

/// A word from a fixed list, for a type that clap does not know.
pub(crate) fn one_of<T: Copy + Send + Sync + 'static>(
    choices: &'static [(&'static str, T)],
) -> impl TypedValueParser<Value = T> {
    PossibleValuesParser::new(choices.iter().map(|(name, _)| name)).try_map(|typed: String| {
        choices
            .iter()
            .find(|(name, _)| *name == typed)
            .map(|&(_, value)| value)
            .ok_or("it is not one of the choices")
    })
}

pub(crate) fn local_end(text: &str) -> Result<(Option<IpAddr>, u16), ValueError> {
    let both = text.parse::<SocketAddr>().map(|end| (Some(end.ip()), end.port())).ok();
    both.or_else(|| Some((None, text.trim_start_matches(['*', ':']).parse().ok()?)))
        .filter(|(_, port)| *port != 0)
        .ok_or_else(|| {
            ValueError::new(
                "it must be a port from 1 to 65535, or an address and such a port",
                "4789, 10.0.0.2:4789 or [::1]:4789",
            )
        })
}

pub(crate) fn host_and_port(typed: &str) -> Result<(&str, u16), crate::failure::Usage> {
    let end = split_off_port(typed)
        .and_then(|(host, port)| Some((host, port.parse().ok().filter(|&port| port != 0)?)));
    end.ok_or_else(|| {
        crate::failure::Usage(format!(
            "'{typed}' is not in the form HOST:PORT. Example: 10.0.0.2:7000 or [fd00::2]:7000"
        ))
    })
}

/// None for a host without a port. The colons of a bare IPv6 address do not begin a port.
pub(crate) fn split_off_port(typed: &str) -> Option<(&str, &str)> {
    typed.rsplit_once(':').filter(|(host, _)| !host.contains(':') || host.ends_with(']'))
}
