//! Why an impairment could not be made or removed.

use std::net::SocketAddr;

use netdoc_core::evidence::impairment::Impairment;
use netdoc_core::util::text::shell_word;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{}. Name one with --dev: {known}", .name.as_ref().map_or("there is no default route to take the interface from".into(), |name| format!("there is no interface '{name}'")))]
    NoDevice { name: Option<String>, known: String },
    #[error("{0}")]
    Usage(String),
    #[error("{} already get {}. Alter that with `{netdoc} netem change {}`, or remove it with `{}`", .other.traffic(), .other.effects.describe(), .other.id, .other.undo)]
    AlreadyImpaired { other: Box<Impairment>, netdoc: String },
    #[error("another tool made {}, and netdoc does not alter it. `{}` removes it", .0.id, .0.undo)]
    NotOurs(Box<Impairment>),
    #[error("there is no impairment '{0}'. `netdoc netem show` lists them")]
    NoSuchId(String),
    #[error(
        "{effects} would also hit your SSH connection from {client}{through}, and could lock you out. Add \
         `--for 60s`, aim it elsewhere with --peer or --port, or use --force"
    )]
    WouldLockOut { effects: String, client: SocketAddr, through: String },
    #[error(
        "the userspace engine cannot do --duplicate on inbound packets here: it {0}. Use \
         `--direction egress`, or the kernel engine"
    )]
    CannotDuplicateInbound(String),
    #[error("netdoc has no impairment on {dev}. Make one with `netdoc netem add --dev {} --delay 2ms`", shell_word(.dev))]
    NothingThere { dev: String },
    #[error(
        "changing an interface needs CAP_NET_ADMIN, and the userspace engine CAP_NET_RAW too. Run \
         netdoc with sudo, or give the container those rights"
    )]
    NotPermitted,
    #[error("{0}. {advice}. Or use `--engine userspace`", advice = .0.advice())]
    KernelEngine(Obstacle),
    #[error(
        "the userspace engine needs nf_tables, nfnetlink_queue and nft_queue (or nft_compat with \
         xt_NFQUEUE), on Linux 5.13 or later: {0}. Try `modprobe nft_queue`; it comes with the \
         kernel's own modules package"
    )]
    UserspaceEngine(netdoc_linux::Error),
    #[error("neither engine can run. {kernel}. {}. And {userspace}", .kernel.advice())]
    NoEngine { kernel: Obstacle, userspace: Box<Error> },
    #[error(
        "the background process of {0} does not answer, so it may be dropping every packet. `netdoc netem del {0}` ends it"
    )]
    NoAnswer(String),
    #[error(
        "the userspace engine must take whole frames from {dev}, because {reason}. That needs Linux 5.16, nft_fwd_netdev and /dev/net/tun: {cause}. {advice}"
    )]
    NotRoutedHere { dev: String, reason: String, cause: Box<netdoc_linux::Error>, advice: String },
    #[error("{0}")]
    Busy(String),
    #[error(transparent)]
    System(netdoc_linux::Error),
}

/// What keeps the kernel engine off a device.
#[derive(Debug, Clone, thiserror::Error)]
pub enum Obstacle {
    #[error("this kernel has no {0}")]
    NoModule(&'static str),
    #[error("{dev} has a {kind} qdisc that someone configured")]
    Configured { dev: String, kind: String },
    #[error("{dev} has as many aimed impairments as a prio qdisc can hold")]
    Full { dev: String },
    #[error("the kernel refuses it ({0})")]
    Refused(String),
    #[error("no directory is fit for netdoc's state")]
    NoStateDirectory,
}

impl Obstacle {
    fn advice(&self) -> String {
        match self {
            Self::NoModule(module) => format!(
                "Try `modprobe {module}`; it comes in kernel-modules-extra on RHEL and Fedora, \
                 and in linux-modules-extra on Ubuntu"
            ),
            Self::Configured { .. } => "netem would displace it for good".into(),
            Self::Full { .. } | Self::Refused(_) => "Remove another impairment first".into(),
            Self::NoStateDirectory => "Make /run/netdoc, writable by this user alone".into(),
        }
    }
}

impl Error {
    /// Says both reasons when the fallback fails too.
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
