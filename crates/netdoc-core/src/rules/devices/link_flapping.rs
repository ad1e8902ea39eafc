use crate::detect::prelude::*;
use crate::evidence::log::Time;

pub(crate) static RULE: Rule = Rule {
    cause: "A network link goes down and comes back repeatedly.",
    fires_when: "The link's carrier changes three times while netdoc samples, or it changes once \
                 and has changed ten times before. It is also reported when the kernel logs three link \
                 losses within an hour. It is info if a pasted log has fewer losses, or if a \
                 pasted `ip -s -s link` counts 20 carrier changes.",
    remedy: "Replace the cable or the optic, or try another port of the switch.",
    detectors: &[
        &on(Live, on_host),
        &on(KernelLog(&[KernelMessage::LinkDown]), in_log),
        &on(Pasted(|window| !window.now.excerpts.carrier_changes.is_empty()), in_counter),
    ],
    also_in: &[Command::Drops],
    caused_by: &[(RuleId::NicHang, |_, hang, flapping| {
        covers(hang, flapping, |a, b| a.interface == b.interface)
    })],
    explains: &[Claim::Reasons("DEV_READY"), Claim::Anywhere(EFFECTS_OF_LOSS)],
    ..Rule::DEFAULT
};

/// A boot or a change of settings takes a link down once or twice.
const FEWEST_IN_AN_HOUR: u64 = 3;
const FEWEST_WHILE_SAMPLING: u64 = 3;
const CHANGES: &str = "carrier_changes";
const BOOT_S: u64 = 300;
const MANY_CHANGES: u64 = 20;

/// The interface's name, and how often it loses its link.
struct Flapping<'a>(&'a str, Losses);

enum Losses {
    Now { is_virtual: bool },
    Frequent,
    Rare,
    InUnknownTime(u64),
}

impl Fault for Flapping<'_> {
    fn harm(&self) -> Harm {
        Harm::hurts_if(matches!(self.1, Losses::Now { .. } | Losses::Frequent))
    }

    fn title(&self) -> String {
        let name = self.0;
        match self.1 {
            Losses::Now { .. } => format!("{name} is losing its link repeatedly"),
            Losses::Frequent => format!("{name} has lost its link repeatedly"),
            Losses::Rare => format!(
                "{name} has lost its link, but not often, so the cause may be a reboot or a change \
                 of settings"
            ),
            Losses::InUnknownTime(count) => {
                format!("{name} has lost its link about {}", show::plural(count, "time"))
            }
        }
    }

    fn fixes(&self) -> Vec<Text> {
        if let Losses::Now { is_virtual: true } = self.1 {
            return lines![text!(
                "This is a virtual interface. Find what takes its other end, or the interface under \
                 it, down and up. {} shows each change as it happens",
                look!(Examined, "ip -t monitor link")
            )];
        }
        let settings = look!(Examined, "ethtool --show-eee {}", self.0);
        lines![
            "Replace the cable or the optic, or try another port of the switch. The switch's log \
             shows which end drops the link",
            text!("If {} says that Energy-Efficient Ethernet is on, try turning it off", settings)
        ]
    }
}

fn on_host(window: &Window) -> Known<Vec<Finding>> {
    let links = window.now.links.as_ref()?;
    if !links.iter().any(|link| link.counters.contains_key(CHANGES)) {
        return Err(Missing::new("the count of carrier changes was not read"));
    }
    let finding = |link: &Link| {
        let changes = window.link_counter(link, CHANGES).filter(|changes| {
            changes.rise() >= FEWEST_WHILE_SAMPLING
                || changes.is_rising() && changes.total > MANY_CHANGES / 2
        })?;
        let [now, ever] = [changes.rise(), changes.total].map(|count| show::plural(count, "time"));
        let fault = Flapping(&link.name, Losses::Now { is_virtual: link.kind.is_some() });
        let finding = fault.seen(Some(true)).evidence(format!(
            "its carrier changed {now} while netdoc sampled, and {ever} since the interface was \
             created"
        ));
        Some(finding.subject(Subject::interface(&link.name)))
    };
    // A bridge has no carrier whenever its last container has stopped.
    let others = links.iter().filter(|link| link.kind.as_deref() != Some("bridge"));
    Ok(others.filter_map(finding).collect())
}

fn in_log(all: &Logged<'_>) -> Vec<Finding> {
    let finding = |logged: Logged<'_>| {
        let (name, lines) = (logged.details().interface.as_deref()?, logged.lines[0]);
        let is_of_boot =
            matches!(lines.first_and_last_time, Some((_, Time::SecondsAfterBoot(..=BOOT_S))));
        let losses = if lines.most_in_an_hour >= FEWEST_IN_AN_HOUR {
            Losses::Frequent
        } else {
            (logged.window.now.from_text && !is_of_boot).then_some(Losses::Rare)?
        };
        Some(logged.finding(&Flapping(name, losses), "that the link is down"))
    };
    all.each().filter_map(finding).collect()
}

fn in_counter(window: &Window) -> Vec<Finding> {
    let is_card = |name: &str| ["eth", "en", "em"].iter().any(|start| name.starts_with(start));
    let finding = |(name, count): (&String, &u64)| {
        let log = look!(ItsHost, "sh -c {}", "dmesg -T | grep -i link");
        let finding = Flapping(name, Losses::InUnknownTime(count / 2)).seen(None);
        finding
            .evidence(text!("{} shows when that happened", log))
            .subject(Subject::interface(name))
    };
    let changes = window.now.excerpts.carrier_changes.iter();
    changes.filter(|(name, count)| **count >= MANY_CHANGES && is_card(name)).map(finding).collect()
}
