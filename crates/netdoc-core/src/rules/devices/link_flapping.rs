use crate::evidence::device::Link;
use crate::rules::prelude::*;
use crate::rules::side_effects::covers;

pub(crate) static RULE: Rule = Rule {
    cause: "A network link goes down and comes back repeatedly.",
    fires_when: "The link's carrier changes three times while netdoc samples, or it changes once \
                 and has changed ten times before. It is also reported when the kernel logs three link \
                 losses within an hour. It is info if a pasted log has fewer losses, or if a \
                 pasted `ip -s -s link` counts 20 carrier changes.",
    remedy: "Replace the cable or the optic, or try another port of the switch.",
    detectors: &[
        Detector::Live(&[Command::Drops], on_host),
        Detector::KernelLog(&[Command::Drops], in_kernel_log),
        Detector::Pasted(&[Command::Drops], in_counter),
    ],
    caused_by: &[(RuleId::NicHang, |_, hang, flapping| {
        covers(hang, flapping, |a, b| a.interface == b.interface)
    })],
    ..Rule::DEFAULT
};

/// A boot or a change of settings takes a link down once or twice.
const FEWEST_IN_AN_HOUR: u64 = 3;
const FEWEST_WHILE_SAMPLING: u64 = 3;
const CHANGES: &str = "carrier_changes";
const BOOT_S: u64 = 300;
const MANY_CHANGES: u64 = 20;

fn with_fixes(finding: Finding, name: &str) -> Finding {
    finding
        .fix(
            "Replace the cable or the optic, or try another port of the switch. The switch's log \
             shows which end drops the link",
        )
        .fix(text!(
            "If {} says that Energy-Efficient Ethernet is on, try turning it off",
            look!(Examined, "ethtool --show-eee {}", name)
        ))
}

fn on_host(window: &Window) -> Known<Vec<Finding>> {
    let links = window.now.links.as_ref()?;
    if !links.iter().any(|link| link.counters.contains_key(CHANGES)) {
        return Err(Missing::new("the count of carrier changes was not read"));
    }
    let finding = |link: &Link| {
        let changes = window.link_counter(link, CHANGES)?;
        let is_flapping = changes.rise() >= FEWEST_WHILE_SAMPLING
            || changes.is_rising() && changes.total > MANY_CHANGES / 2;
        let finding = Finding::new(
            Severity::Warning,
            Some(true),
            format!("{} is losing its link repeatedly", link.name),
        )
        .evidence(format!(
            "its carrier changed {} while netdoc sampled, and {} since the interface was created",
            show::plural(changes.rise(), "time"),
            show::plural(changes.total, "time")
        ))
        .subject(Subject::interface(&link.name));
        is_flapping.then(|| match link.kind.as_deref() {
            None => with_fixes(finding, &link.name),
            Some(_) => finding.fix(
                text!("This is a virtual interface. Find what takes its other end, or the interface under \
             it, down and up. {} shows each change as it happens", look!(Examined, "ip -t monitor link")),
            ),
        })
    };
    // A bridge has no carrier whenever its last container has stopped.
    Ok(links
        .iter()
        .filter(|link| link.kind.as_deref() != Some("bridge"))
        .filter_map(finding)
        .collect())
}

fn in_kernel_log(window: &Window) -> Vec<Finding> {
    let finding = |logged: Logged<'_>| {
        let (name, lines) = (logged.details().interface.as_deref()?, logged.lines[0]);
        let uptime_s = lines
            .first_and_last_time
            .as_ref()
            .and_then(|(_, last)| last.strip_suffix(" s after boot")?.parse::<u64>().ok());
        let (severity, title) = if lines.most_in_an_hour >= FEWEST_IN_AN_HOUR {
            (Severity::Warning, format!("{name} has lost its link repeatedly"))
        } else if window.now.from_text && uptime_s.is_none_or(|uptime_s| uptime_s > BOOT_S) {
            (
                Severity::Info,
                format!(
                    "{name} has lost its link, but not often, so the cause may be a reboot or a \
                     change of settings"
                ),
            )
        } else {
            return None;
        };
        Some(with_fixes(logged.finding(severity, title, "that the link is down"), name))
    };
    Logged::by_kernel(window, &[KernelMessage::LinkDown])
        .iter()
        .flat_map(Logged::each)
        .filter_map(finding)
        .collect()
}

fn in_counter(window: &Window) -> Option<Vec<Finding>> {
    let changes =
        Some(&window.now.excerpts.carrier_changes).filter(|changes| !changes.is_empty())?;
    let is_card = |name: &str| ["eth", "en", "em"].iter().any(|start| name.starts_with(start));
    let finding = |(name, count): (&String, &u64)| {
        let finding = Finding::new(
            Severity::Info,
            None,
            format!("{name} has lost its link about {}", show::plural(count / 2, "time")),
        )
        .evidence_line(text!(
            "{} shows when that happened",
            look!(ItsHost, "sh -c {}", "dmesg -T | grep -i link")
        ));
        (*count >= MANY_CHANGES && is_card(name))
            .then(|| with_fixes(finding.subject(Subject::interface(name)), name))
    };
    Some(changes.iter().filter_map(finding).collect())
}
