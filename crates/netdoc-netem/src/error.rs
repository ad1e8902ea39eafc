//! Why an impairment could not be made or removed.

use netdoc_core::impairment::Impairment;
use netdoc_core::text::shell_word;

const GET_NETEM: &str =
    "Try `modprobe sch_netem`; it comes in kernel-modules-extra on RHEL and Fedora";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{}. Name one with --dev: {known}", .name.as_ref().map_or("there is no default route to take the interface from".into(), |name| format!("there is no interface '{name}'")))]
    NoDevice { name: Option<String>, known: String },
    #[error("{} already has {} ({}). Alter it with `netdoc netem change`, or remove it with `{}`", .0.dev, .0.effects.describe(), .0.id, .0.undo)]
    AlreadyImpaired(Box<Impairment>),
    #[error("netdoc has no impairment on {dev}. Make one with `netdoc netem add --dev {} --delay 2ms`", shell_word(.dev))]
    NothingThere { dev: String },
    #[error(
        "changing an interface needs CAP_NET_ADMIN, and the userspace engine CAP_NET_RAW too. Run netdoc with sudo, or give the container those rights"
    )]
    NotPermitted,
    #[error("{0}. {advice}", advice = .0.advice())]
    KernelEngine(Obstacle),
    #[error(
        "the userspace engine needs nf_tables, nfnetlink_queue and nft_queue (or nft_compat with xt_NFQUEUE), on Linux 5.13 or later: {0}. Try `modprobe nft_queue`"
    )]
    UserspaceEngine(netdoc_linux::Error),
    #[error("neither engine can run. {kernel}. {GET_NETEM}. And {userspace}")]
    NoEngine { kernel: Obstacle, userspace: Box<Error> },
    #[error("{0}")]
    Busy(String),
    #[error(transparent)]
    System(netdoc_linux::Error),
}

/// What keeps the kernel engine off a device.
#[derive(Debug, Clone, thiserror::Error)]
pub enum Obstacle {
    #[error("this kernel has no sch_netem")]
    NoNetem,
    #[error("{dev} has a {kind} qdisc that someone configured")]
    Configured { dev: String, kind: String },
}

impl Obstacle {
    fn advice(&self) -> String {
        match self {
            Self::NoNetem => format!("{GET_NETEM}. Or use `--engine userspace`"),
            Self::Configured { .. } => {
                "netem would replace it for good; `--engine userspace` works beside it".into()
            }
        }
    }
}

impl Error {
    /// Says both reasons when the fallback fails too.
    pub(crate) fn after(self, obstacle: &Obstacle) -> Self {
        match self {
            Self::UserspaceEngine(_) => {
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
