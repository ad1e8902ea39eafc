use crate::detect::prelude::*;
use crate::evidence::containers::{MtuPair, Relation};
use crate::rules::pcap::too_big;

pub(crate) static RULE: Rule = Rule {
    cause: "An interface sends packets that are too large for the next interface on their way.",
    fires_when: "The two ends of a veth, or two ports of a bridge, have different MTUs. It is also \
                 reported when a container has a larger MTU than the interface of the host's default \
                 route, or when a tunnel's MTU plus its headers exceeds the MTU of the interface \
                 under it. It is info if the smaller MTU is at the container's end of a veth. In a \
                 packet capture, it is info when a router reports 'packet too big' and the sender \
                 then sends smaller packets.",
    remedy: "Lower the larger MTU, and set the same value in the container runtime's \
             configuration.",
    detectors: &[&on(Live, on_host), &on(Pcap, too_big::heeded)],
    also_in: &[Command::Drops],
    leads_to: &[(RuleId::InterfaceDrops, |_, drops, mismatch| {
        drops.subjects.iter().any(|subject| mismatch.subjects.contains(subject))
    })],
    explains: &[
        Claim::Reasons("PKT_TOO_BIG"),
        Claim::Anywhere(&[SymptomKind::TimedOut, SymptomKind::Retransmitted]),
    ],
    ..Rule::DEFAULT
};

const MOST_COMMANDS: usize = 3;

/// Pairs with the same relation and the same MTUs. There is at least one.
struct Mismatch<'a>(Vec<&'a MtuPair>);

impl Fault for Mismatch<'_> {
    fn harm(&self) -> Harm {
        Harm::hurts_if(self.0[0].relation != Relation::FarEndIsSmaller)
    }

    fn title(&self) -> String {
        let pair @ MtuPair { relation, mtu, carrier, carrier_mtu, far_end, .. } = self.0[0];
        let smaller = match (relation, far_end) {
            (Relation::FarEndIsSmaller, Some((far, name))) => {
                format!("its peer {name} in {}", far.name)
            }
            (Relation::FarEndIsSmaller | Relation::FarEndIsLarger, _) => {
                format!("its peer {carrier}")
            }
            (Relation::Bridged, _) => format!("{carrier} on the same bridge"),
            (Relation::Routed, _) => format!("the default route's interface {carrier}"),
            (Relation::Tunnelled, _) => format!("its underlying interface {carrier}"),
        };
        format!("{} has an MTU of {mtu}, but {smaller} has only {carrier_mtu}", larger_words(pair))
    }

    fn fixes(&self) -> Vec<Text> {
        let fitting = self.fitting_bytes();
        lines![
            self.0.iter().take(MOST_COMMANDS).map(|pair| lower(pair, fitting)).collect::<Vec<_>>(),
            self.0[0].far_end.is_some().then_some(format!(
                "To make the change permanent, set the MTU to {fitting} in the container runtime's \
                 network settings, and restart the containers"
            ))
        ]
    }
}

fn on_host(window: &Window) -> Known<Vec<Finding>> {
    let key = |pair: &MtuPair| (pair.relation, pair.mtu, pair.carrier_mtu);
    let mut groups: Vec<Mismatch<'_>> = Vec::new();
    for pair in window.mtu_pairs.as_ref()? {
        match groups.iter_mut().find(|group| key(group.0[0]) == key(pair)) {
            Some(group) => group.0.push(pair),
            None => groups.push(Mismatch(vec![pair])),
        }
    }
    Ok(groups.iter().map(|group| group.finding(window)).collect())
}

impl Mismatch<'_> {
    fn fitting_bytes(&self) -> u32 {
        self.0[0].carrier_mtu.saturating_sub(self.0[0].overhead_bytes)
    }

    fn finding(&self, window: &Window) -> Finding {
        let (&MtuPair { relation, overhead_bytes, .. }, fitting) =
            (self.0[0], self.fitting_bytes());
        let effect = match relation {
            Relation::FarEndIsLarger | Relation::Bridged => {
                "larger packets are dropped without any error, so large requests hang and small \
                 ones work"
            }
            Relation::FarEndIsSmaller => {
                "TCP adjusts to the smaller size automatically, but larger UDP datagrams are dropped"
            }
            Relation::Routed => {
                "remote hosts therefore send packets that are too large, and large responses hang \
                 if the ICMP error that reports this is lost"
            }
            Relation::Tunnelled => {
                "full-size packets are split in two or dropped, which makes the tunnel slow or \
                 makes large transfers hang"
            }
        };
        let headers = format!(
            "the tunnel's headers take {overhead_bytes} bytes, which leaves {fitting} bytes for the \
             inner packet"
        );
        let others =
            show::list(&self.0[1..].iter().take(5).map(|it| larger_words(it)).collect::<Vec<_>>());
        let count = show::plural(self.0.len() as u64 - 1, "other interface");
        let is_far = relation == Relation::FarEndIsLarger;
        let here =
            |it: &&MtuPair| Subject::interface(if is_far { &it.carrier } else { &it.interface });
        self.seen(window.ongoing())
            .evidence_if(overhead_bytes > 0, headers)
            .evidence(effect)
            .evidence_if(
                self.0.len() > 1,
                format!("the same mismatch affects {count}, such as {others}"),
            )
            .subjects(self.0.iter().map(here))
    }
}

fn larger_words(pair: &MtuPair) -> String {
    match &pair.far_end {
        Some((far, name)) if pair.relation != Relation::FarEndIsSmaller => {
            format!("{name} in {}", far.name)
        }
        _ => pair.interface.clone(),
    }
}

fn lower(pair: &MtuPair, mtu: u32) -> Text {
    let set = |place, name: &str| change!(place, "ip link set dev {} mtu {}", name, mtu);
    let here = set(Examined, &pair.interface);
    let there =
        pair.far_end.as_ref().map(|(far, name)| set(Place::Namespace(far.path.0.clone()), name));
    match (there, pair.relation) {
        (Some(there), Relation::FarEndIsLarger) => there.into(),
        (Some(there), Relation::Bridged | Relation::Routed) => text!("{} and {}", there, here),
        _ => here.into(),
    }
}
