use crate::detect::prelude::*;
use crate::evidence::log::{Address, Occurrences, Packet};

pub(crate) static RULE: Rule = Rule {
    cause: "The reverse path filter (rp_filter) discards packets, because the route back to \
            their source uses another interface.",
    fires_when: "IPReversePathFilter rises more than once per second, or the kernel logs a \
                 martian source. The filter's mode is the larger of the setting for 'all' and the \
                 setting for the interface.",
    remedy: "Add a route back to the source through the same interface, or use loose mode \
             (rp_filter=2).",
    detectors: &[
        &on(Host, on_host),
        &on(KernelLog(&[KernelMessage::MartianSource]), in_log),
        &on(Connect, in_connect),
        &on(Client, for_client),
    ],
    also_in: &[Command::Drops],
    explains: &[Claim::Reasons("IP_RPFILTER")],
    ..Rule::DEFAULT
};

enum Filtered<'a> {
    /// With the interfaces that may have had the packets, and whether each is in strict mode.
    Counted(Verdict, &'a [(&'a str, bool)]),
    Logged(&'a Logged<'a>),
    /// `side` is the name of `place`.
    Probed {
        side: &'a str,
        place: Place,
        to: IpAddr,
    },
    ForClient {
        check: &'a ClientCheck,
        is_strict: bool,
    },
}

impl Fault for Filtered<'_> {
    fn harm(&self) -> Harm {
        // Broadcasts from hosts that have no address yet, or one of another network, do no harm.
        let is_broadcast = |lines: &&Occurrences| {
            lines.details.packet.as_ref().is_some_and(Packet::is_broadcast)
                || lines
                    .details
                    .address
                    .as_ref()
                    .and_then(Address::ip)
                    .is_some_and(|ip| ip.is_unspecified())
        };
        match self {
            Self::Counted(verdict, _) => verdict.disturbance(),
            Self::Logged(logged) => Harm::hurts_if(!logged.lines.iter().all(is_broadcast)),
            Self::Probed { .. } | Self::ForClient { .. } => Harm::Blocks,
        }
    }

    fn title(&self) -> String {
        match self {
            Self::Counted(verdict, links) => {
                let place =
                    if let [(name, _)] = links { format!(" on {name}") } else { String::new() };
                format!("rp_filter {} packets{place}", verdict.tense("discards", "has discarded"))
            }
            Self::Logged(logged) => format!(
                "packets{} failed the source address check on {}, probably because of rp_filter",
                logged.addresses_after("from"),
                logged.details().interface.as_deref().unwrap_or("DEV")
            ),
            Self::ForClient { check, .. } => format!(
                "rp_filter on {} discards the packets of {}",
                check.passage.interface, check.client
            ),
            Self::Probed { side, to, .. } => {
                format!("rp_filter on {side} discards the packets of the connection to {to}")
            }
        }
    }

    fn fixes(&self) -> Vec<Text> {
        let loosen = |place, name| {
            text!(
                "If routes are asymmetric on purpose, use loose mode: {}. That also lets in more \
             packets with forged sources",
                change!(place, "sysctl -w {}", sysctl::of_interface(name, "rp_filter=2"))
            )
        };
        match self {
            Self::Counted(_, links) => lines![
                text!(
                    "Add a route back to the source of the packets, through the interface that \
                     they arrive on. To find the sources, run {} and read the kernel's log",
                    sysctl::set("net.ipv4.conf.all.log_martians", 1)
                ),
                links
                    .iter()
                    .filter(|it| it.1)
                    .map(|it| loosen(Examined, Some(it.0)))
                    .collect::<Vec<_>>()
            ],
            Self::Logged(logged) => {
                let (dev, source) =
                    (logged.details().interface.as_deref(), &logged.details().address);
                let route = text!(
                    "{} should name {}. If it names another interface, add a route back. If it \
                     says local, another host uses this host's address",
                    look!(Examined, "ip route get {}", Words::or_blank(source.as_ref(), "SOURCE")),
                    dev.unwrap_or("DEV")
                );
                lines![route, loosen(Examined, dev)]
            }
            Self::ForClient { check, is_strict } => lines![
                text!(
                    "Route the replies to {} through {}. {} shows the route that they take now",
                    check.client.to_string(),
                    check.passage.interface.clone(),
                    look!(Examined, "ip route get {}", check.client)
                ),
                is_strict.then(|| loosen(Examined, Some(&check.passage.interface)))
            ],
            Self::Probed { place, to, .. } => lines![
                text!(
                    "Route both directions through one interface. {} shows which interface this \
                     end uses",
                    look!(place.clone(), "ip route get {}", to)
                ),
                loosen(place.clone(), Some("all"))
            ],
        }
    }
}

fn on_host(window: &Window) -> Known<Option<Finding>> {
    const DISCARDS: &str = "TcpExtIPReversePathFilter";
    let discards = window.counter(DISCARDS)?;
    // A public address gets a few packets with forged sources, which is what the filter is for.
    let tolerance = Tolerance { past_share: 0.001, ..Tolerance::OCCASIONAL };
    let Some(verdict) = judge(discards, window.traffic(&["IpInReceives"]), tolerance) else {
        return Ok(None);
    };
    let setting = |name: &str| {
        window
            .now
            .sysctl(&format!("net.ipv4.conf.{}.rp_filter", name.replace('.', "/")))
            .unwrap_or(0_u8)
    };
    // The two counters are read a moment apart, so the link may be a few packets behind.
    let had_the_packets = |link: &&Link| {
        let packets = window.link_counter(link, "rx_packets");
        packets.is_some_and(|packets| verdict.count(packets) * 2 >= verdict.count(discards))
    };
    let links: Vec<(&str, bool)> = (window.now.links.iter().flatten().filter(had_the_packets))
        .map(|link| (link.name.as_str(), setting("all").max(setting(&link.name))))
        .filter_map(|(name, mode)| (mode > 0).then_some((name, mode == 1)))
        .take(5)
        .collect();
    let finding = verdict
        .finding(&Filtered::Counted(verdict, &links))
        .evidence(counter_lines(window, &[DISCARDS]))
        .evidence_lines(links.iter().map(|&(name, is_strict)| {
            format!(
                "rp_filter on {name} is now in {} mode",
                if is_strict { "strict" } else { "loose" }
            )
        }));
    Ok(Some(finding.subjects(links.iter().map(|(name, _)| Subject::interface(name)))))
}

fn in_log(logged: &Logged<'_>) -> Finding {
    logged.finding(&Filtered::Logged(logged), "a martian source")
}

fn in_connect(failed: &FailedConnect<'_>) -> Option<Finding> {
    let ConnectCause::ReversePathFilter(side) = failed.cause else { return None };
    let fault =
        Filtered::Probed { side: failed.place(side), place: side.place(), to: failed.to().ip() };
    Some(failed.finding(&fault).evidence(vec![
        "IPReversePathFilter rose with each probe, and did not rise before or after the probes",
        "this means that the packets arrive on one interface, and the route back to their sender \
         uses another",
    ]))
}

fn for_client(stopped: &StoppedClient<'_>) -> Option<Finding> {
    let Obstacle::ReversePath { is_strict } = stopped.by else { return None };
    let (check, passage) = (stopped.check, &stopped.check.passage);
    let back = passage.route_back.iter().flatten().map(|route| {
        format!(
            "the SYN arrives on {}, and the route back uses {}",
            passage.interface, route.interface
        )
    });
    Some(stopped.finding(&Filtered::ForClient { check, is_strict }).evidence_lines(back))
}
