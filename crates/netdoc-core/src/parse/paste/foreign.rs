//! What text that netdoc cannot use looks like.

/// The later ones say more.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Lookalike {
    Binary,
    ErrorMessage,
    PingLog,
    Bsd,
    Windows,
}

pub(super) fn recognise(line: &str) -> Option<Lookalike> {
    let has = |marks: &[&str]| marks.iter().any(|mark| line.contains(mark));
    let signs = [
        (
            Lookalike::Windows,
            has(&[
                "IPv4 Statistics",
                "Statistics for IPv",
                "Active Connections",
                "Segments Retransmitted",
                " LISTENING ",
            ]),
        ),
        (
            Lookalike::Bsd,
            ["tcp:", "udp:", "ip:"].contains(&line)
                || line.starts_with("tcp4")
                || has(&["data packet", "(including servers)"]),
        ),
        (Lookalike::PingLog, has(&["icmp_seq=", " bytes from ", r#""type":"probe""#])),
        (Lookalike::ErrorMessage, has(&["not found", "No such file", "ermission denied"])),
        (Lookalike::Binary, line.contains('\0')),
    ];
    signs.into_iter().find(|(_, fits)| *fits).map(|(lookalike, _)| lookalike)
}

impl Lookalike {
    pub(super) fn is_foreign(self) -> bool {
        self >= Self::Bsd
    }

    pub(super) fn words(self) -> &'static str {
        match self {
            Self::Windows => "it looks like netstat from Windows, and netdoc reads only Linux",
            Self::Bsd => "it looks like netstat from macOS or BSD, and netdoc reads only Linux",
            Self::PingLog => "it looks like a log of ping. `netdoc ping --from` reads those",
            Self::ErrorMessage => {
                "it looks like the error of a command that failed. `cat /proc/net/snmp \
                 /proc/net/netstat` needs nothing installed"
            }
            Self::Binary => {
                "it looks like a binary file, or UTF-16 without a byte order mark. Unpack an archive \
                 and give its folder, or save the text as UTF-8"
            }
        }
    }
}
