//! The flags that say what to do, to which packets, and for how long.

use std::time::Duration;

use clap::ArgGroup;
use netdoc_core::evidence::impairment::{Direction, Distribution, Engine, Protocol};

use netdoc_core::util::units::{self, Percent, PortSet, ValueError};
use netdoc_netem::{Changes, Options};

use super::peers::{self, Peer, ResolvedPeer};
use crate::cmd::flags::values::{count_between, one_of};

const EFFECTS: &str = "Impairments";
const SELECTION: &str = "Which packets (default: all outbound packets)";
const FASTEST_BITS_PER_S: f64 = 1e12;

#[derive(Debug, clap::Args)]
#[group(skip)]
#[command(group(ArgGroup::new("effect").multiple(true)))]
pub(super) struct Settings {
    /// Delay each packet by this time, such as 2ms
    #[arg(long, group = "effect", value_name = "TIME", value_parser = units::duration_with_unit, help_heading = EFFECTS)]
    delay: Option<Duration>,
    /// Vary the delay up or down by this time. This reorders packets, unless --rate is set
    #[arg(long, group = "effect", value_name = "TIME", value_parser = units::duration_with_unit, help_heading = EFFECTS)]
    jitter: Option<Duration>,
    /// How the jitter is distributed. With normal, --jitter is the standard deviation [default: uniform]
    #[arg(long, value_name = "SHAPE", help_heading = EFFECTS,
        value_parser = one_of(&[("uniform", Distribution::Uniform), ("normal", Distribution::Normal)]))]
    distribution: Option<Distribution>,
    /// Drop this percentage of the packets at random, such as 1%
    #[arg(long, group = "effect", value_name = "PCT", help_heading = EFFECTS)]
    loss: Option<Percent>,
    /// Drop packets in bursts of this average length. The total loss is still --loss
    #[arg(long, group = "effect", value_name = "PACKETS", value_parser = count_between(0_u32, 10_000, "5"), help_heading = EFFECTS)]
    burst: Option<u32>,
    /// Send this percentage of the packets twice
    #[arg(long, group = "effect", value_name = "PCT", help_heading = EFFECTS)]
    duplicate: Option<Percent>,
    /// Flip one bit in this percentage of the packets
    #[arg(long, group = "effect", value_name = "PCT", help_heading = EFFECTS)]
    corrupt: Option<Percent>,
    /// Send this percentage of the packets without the delay, so that they arrive early
    #[arg(long, group = "effect", value_name = "PCT", help_heading = EFFECTS)]
    reorder: Option<Percent>,
    /// Limit the bandwidth, such as 10mbit or 1MB/s
    #[arg(long, group = "effect", value_parser = bytes_per_second, help_heading = EFFECTS)]
    rate: Option<u64>,
    /// The length of the queue [default: long enough that the delay causes no loss]
    #[arg(long, group = "effect", value_name = "PACKETS", value_parser = count_between(0_u32, 1_000_000, "1000"), help_heading = EFFECTS)]
    limit: Option<u32>,
    /// Impair only packets to or from these hosts, addresses or networks. A name stands for all
    /// its addresses
    #[arg(long, value_name = "HOST", value_delimiter = ',', help_heading = SELECTION)]
    peer: Vec<Peer>,
    /// Impair only TCP and UDP packets from or to these ports, such as 443,8000-8010
    #[arg(long, value_name = "PORTS", help_heading = SELECTION)]
    port: Option<PortSet>,
    /// Impair only this protocol
    #[arg(long, help_heading = SELECTION,
        value_parser = one_of(&[("tcp", Protocol::Tcp), ("udp", Protocol::Udp), ("icmp", Protocol::Icmp)]))]
    proto: Option<Protocol>,
    /// Impair outbound (egress) or inbound (ingress) packets. With both, a 10ms delay adds 20ms to
    /// a round trip [default: egress]
    #[arg(long, help_heading = SELECTION,
        value_parser = one_of(&[("egress", Direction::Egress), ("ingress", Direction::Ingress), ("both", Direction::Both)]))]
    direction: Option<Direction>,
    /// Impair packets for this time, then pause for the time of --off, and repeat
    #[arg(long, value_name = "TIME", value_parser = units::duration_with_unit, help_heading = "How it runs")]
    on: Option<Duration>,
    /// Pause for this time after each --on. In change, 0 ends the pauses
    #[arg(long, value_name = "TIME", value_parser = units::duration_with_unit, help_heading = "How it runs")]
    off: Option<Duration>,
    /// Remove the impairment after this time, even if the terminal has been closed
    #[arg(long = "for", value_name = "TIME", value_parser = units::duration_with_unit, help_heading = "How it runs")]
    pub(super) lifetime: Option<Duration>,
    /// Apply the impairment even if it could cut off your SSH connection
    #[arg(long, help_heading = "How it runs")]
    pub(super) force: bool,
}

/// The flags of `add` and `run`.
#[derive(Debug, clap::Args)]
#[command(mut_group("effect", |group| group.required(true)))]
pub(super) struct New {
    #[command(flatten)]
    pub(super) settings: Settings,
    /// What impairs the packets. auto uses the kernel's netem if it can, and otherwise a helper
    /// process (userspace)
    #[arg(long, default_value = "auto", help_heading = "How it runs",
        value_parser = one_of(&[("auto", None), ("kernel", Some(Engine::Kernel)), ("userspace", Some(Engine::Userspace))]))]
    engine: std::option::Option<Engine>,
}

impl New {
    pub(super) fn options(&self, dry_run: bool) -> Options {
        Options { engine: self.engine, dry_run, force: self.settings.force }
    }
}

impl Settings {
    pub(super) fn has_names(&self) -> bool {
        self.peer.iter().any(|peer| matches!(peer, Peer::Name(_)))
    }

    /// This looks up the names of `--peer`.
    pub(super) fn changes(&self) -> Result<(Changes, Vec<ResolvedPeer>), netdoc_probe::Error> {
        let (peers, names) = peers::resolve(&self.peer)?;
        let changes = Changes {
            delay: self.delay,
            jitter: self.jitter,
            distribution: self.distribution,
            loss: self.loss,
            burst_packets: self.burst.map(f64::from),
            duplicate: self.duplicate,
            corrupt: self.corrupt,
            reorder: self.reorder,
            rate_bytes_per_s: self.rate,
            limit_packets: self.limit,
            direction: self.direction,
            peers,
            ports: self.port.clone(),
            protocol: self.proto,
            lifetime: self.lifetime,
            on: self.on,
            off: self.off,
        };
        Ok((changes, names))
    }
}

#[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "checked first")]
fn bytes_per_second(text: &str) -> Result<u64, ValueError> {
    let bits = units::bits_per_second(text)?;
    if bits != 0.0 && !(8.0..=FASTEST_BITS_PER_S).contains(&bits) {
        return Err(ValueError::new("it must be from 8bit to 1000gbit", "10mbit"));
    }
    Ok((bits / 8.0).round() as u64)
}
