use crate::evidence::containers::{MtuPair, Relation};
use crate::rules::prelude::*;

pub(crate) static RULE: Rule = Rule {
    cause: "An interface sends packets that are too large for the next interface on their way.",
    fires_when: "The two ends of a veth, or two ports of a bridge, have different MTUs. It is also \
                 reported when a container has a larger MTU than the interface of the host's default \
                 route, or when a tunnel's MTU plus its headers exceeds the MTU of the interface \
                 under it. It is info if the smaller MTU is at the container's end of a veth.",
    remedy: "Lower the larger MTU, and set the same value in the container runtime's \
             configuration.",
    detectors: &[Detector::Live(&[Command::Drops], on_host)],
    leads_to: &[(RuleId::InterfaceDrops, |_, drops, mismatch| {
        drops.subjects.iter().any(|subject| mismatch.subjects.contains(subject))
    })],
    ..Rule::DEFAULT
};

const MOST_COMMANDS: usize = 3;

fn on_host(window: &Window) -> Known<Vec<Finding>> {
    let mut groups: Vec<Vec<&MtuPair>> = Vec::new();
    for pair in window.mtu_pairs.as_ref()? {
        let is_alike = |group: &&mut Vec<&MtuPair>| {
            (group[0].relation, group[0].mtu, group[0].carrier_mtu)
                == (pair.relation, pair.mtu, pair.carrier_mtu)
        };
        match groups.iter_mut().find(is_alike) {
            Some(group) => group.push(pair),
            None => groups.push(vec![pair]),
        }
    }
    Ok(groups.iter().map(|group| describe(window, group)).collect())
}

fn describe(window: &Window, group: &[&MtuPair]) -> Finding {
    let pair @ MtuPair { relation, mtu, carrier, carrier_mtu, overhead_bytes, .. } = group[0];
    let (larger, fitting) = (larger_words(pair), carrier_mtu.saturating_sub(*overhead_bytes));
    let (smaller, effect) = match relation {
        Relation::FarEndIsLarger => (
            format!("its peer {carrier}"),
            "larger packets are dropped without any error, so large requests hang and small ones \
             work",
        ),
        Relation::FarEndIsSmaller => (
            pair.far_end.as_ref().map_or(format!("its peer {carrier}"), |(far, name)| {
                format!("its peer {name} in {}", far.name)
            }),
            "TCP adjusts to the smaller size automatically, but larger UDP datagrams are dropped",
        ),
        Relation::Bridged => (
            format!("{carrier} on the same bridge"),
            "a bridge drops larger packets without any error, so large requests hang and small \
             ones work",
        ),
        Relation::Routed => (
            format!("the default route's interface {carrier}"),
            "remote hosts therefore send packets that are too large, and large responses hang if \
             the ICMP error that reports this is lost",
        ),
        Relation::Tunnelled => (
            format!("its underlying interface {carrier}"),
            "full-size packets are split in two or dropped, which makes the tunnel slow or makes \
             large transfers hang",
        ),
    };
    let headers = (*overhead_bytes > 0).then(|| {
        format!(
            "the tunnel's headers take {overhead_bytes} bytes, which leaves {fitting} bytes for \
             the inner packet"
        )
    });
    let severity =
        if *relation == Relation::FarEndIsSmaller { Severity::Info } else { Severity::Warning };
    let others: Vec<String> =
        group.iter().skip(1).take(5).map(|other| larger_words(other)).collect();
    let here = |pair: &&MtuPair| {
        Subject::interface(if pair.relation == Relation::FarEndIsLarger {
            &pair.carrier
        } else {
            &pair.interface
        })
    };
    Finding::new(
        severity,
        window.ongoing(),
        format!("{larger} has an MTU of {mtu}, but {smaller} has only {carrier_mtu}"),
    )
    .evidence(headers)
    .evidence(effect.to_owned())
    .evidence((group.len() > 1).then(|| {
        format!(
            "the same mismatch affects {}, such as {}",
            show::plural(group.len() as u64 - 1, "other interface"),
            show::list(&others)
        )
    }))
    .subjects(group.iter().map(here))
    .fixes(group.iter().take(MOST_COMMANDS).map(|pair| lower(pair, fitting)))
    .fix_if(
        pair.far_end.is_some(),
        format!(
            "To make the change permanent, set the MTU to {fitting} in the container runtime's \
             network settings, and restart the containers"
        ),
    )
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
