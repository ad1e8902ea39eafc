//! Why an impairment could not be made or removed.

use std::net::SocketAddr;

use netdoc_core::evidence::impairment::Impairment;
use netdoc_core::finding::Place::Examined;
use netdoc_core::{change, look};
use netdoc_linux::site::printed;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{}. Choose one of these with --dev: {known}", .name.as_ref().map_or("there is no default route, so netdoc cannot choose an interface".into(), |name| format!("there is no interface '{name}'")))]
    NoDevice { name: Option<String>, known: String },
    #[error("{0}")]
    Usage(String),
    #[error("{} already get {}. Change that impairment with {}, or remove it with {}", .0.traffic(), .0.describe(), printed(change!(Examined, "netdoc netem change {}", &_0.id)), printed(.0.removal()))]
    AlreadyImpaired(Box<Impairment>),
    #[error("another tool made {}, so netdoc does not change it. To remove it, run {}", .0.id, printed(.0.removal()))]
    NotOurs(Box<Impairment>),
    #[error("there is no impairment '{0}'. {show} lists the active impairments", show = printed(look!(Examined, "netdoc netem show")))]
    NoSuchId(String),
    #[error(
        "{effects} would also affect the SSH connection from {client}{through}, and could lock \
         you out. Add `--for 60s`, select other packets with --peer or --port, or use --force"
    )]
    WouldLockOut { effects: String, client: SocketAddr, through: String },
    #[error(
        "the userspace engine cannot do --duplicate on inbound packets here, because it {0}. Use \
         `--direction egress`, or the kernel engine"
    )]
    CannotDuplicateInbound(String),
    #[error("netdoc has no impairment on {dev}. Add one with {}", printed(change!(Examined, "netdoc netem add --dev {} --delay 2ms", dev)))]
    NothingThere { dev: String },
    #[error(
        "changing an interface needs CAP_NET_ADMIN, and the userspace engine also needs \
         CAP_NET_RAW. Run netdoc with sudo, or give the container these capabilities"
    )]
    NotPermitted,
    #[error("{0}. {advice}. You can use `--engine userspace` instead", advice = .0.advice())]
    KernelEngine(Obstacle),
    #[error(
        "the userspace engine needs nf_tables, nfnetlink_queue and nft_queue (or nft_compat with \
         xt_NFQUEUE), on Linux 5.13 or later: {0}. Try `modprobe nft_queue`. That module is in the \
         kernel's own modules package"
    )]
    UserspaceEngine(netdoc_linux::Error),
    #[error("neither engine can run. The kernel engine cannot, because {kernel}. {}. Also, {userspace}", .kernel.advice())]
    NoEngine { kernel: Obstacle, userspace: Box<Error> },
    #[error(
        "the background process of {0} does not answer, so it may be dropping every packet. End \
         it with {del}", del = printed(change!(Examined, "netdoc netem del {}", _0))
    )]
    NoAnswer(String),
    #[error(
        "the userspace engine must intercept Ethernet frames on {dev}, because {reason}. That needs \
         Linux 5.16, nft_fwd_netdev and /dev/net/tun, and it failed: {cause}. {advice}"
    )]
    NotRoutedHere { dev: String, reason: String, cause: Box<netdoc_linux::Error>, advice: String },
    #[error("{0}")]
    Busy(String),
    #[error(transparent)]
    System(netdoc_linux::Error),
}

/// Why the kernel engine cannot be used on a device.
#[derive(Debug, Clone, thiserror::Error)]
pub enum Obstacle {
    #[error("this kernel has no {0} module")]
    NoModule(&'static str),
    #[error("{dev} has a {kind} qdisc that someone configured")]
    Configured { dev: String, kind: String },
    #[error(
        "the prio qdisc on {dev} cannot hold another impairment with --peer, --port or --proto"
    )]
    Full { dev: String },
    #[error("the kernel refuses this netem qdisc ({0})")]
    Refused(String),
    #[error("netdoc found no safe, writable directory for its state file")]
    NoStateDirectory,
}

impl Obstacle {
    fn advice(&self) -> String {
        match self {
            Self::NoModule(module) => format!(
                "Try `modprobe {module}`. The module is in kernel-modules-extra on RHEL and \
                 Fedora, and in linux-modules-extra on Ubuntu"
            ),
            Self::Configured { .. } => {
                "netem would replace that qdisc, and netdoc could not restore it".into()
            }
            Self::Full { .. } | Self::Refused(_) => "Remove another impairment first".into(),
            Self::NoStateDirectory => {
                "Create /run/netdoc, and make it writable only by this user".into()
            }
        }
    }
}

impl Error {
    /// Gives the reasons of both engines when the fallback also fails.
    pub(crate) fn after(self, obstacle: &Obstacle) -> Self {
        match self {
            Self::UserspaceEngine(_)
            | Self::CannotDuplicateInbound(_)
            | Self::NotRoutedHere { .. } => {
                Self::NoEngine { kernel: obstacle.clone(), userspace: Box::new(self) }
            }
            other => other,
        }
    }
}

impl From<netdoc_linux::Error> for Error {
    fn from(error: netdoc_linux::Error) -> Self {
        if error.is_permission() { Self::NotPermitted } else { Self::System(error) }
    }
}
