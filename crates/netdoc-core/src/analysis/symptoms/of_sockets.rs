//! The symptoms that the kernel's events on sockets show.

use std::collections::BTreeMap;
use std::time::Duration;

use super::as_listed;
use crate::evidence::events::{Event, Events, Phase, SocketEvents};
use crate::evidence::firewall::TCP;
use crate::evidence::tcp_summary::Service;
use crate::evidence::window::Window;
use crate::finding::{Harm, Subject, Symptom, SymptomKind};

const SUCCESSES: [Event; 3] = [Event::Connected, Event::ConnectedSlowly, Event::Accepted];

pub(super) fn find(window: &Window, events: &Events) -> Vec<Symptom> {
    let established = |summary: &crate::evidence::tcp_summary::TcpSummary| {
        summary.merged(|group, _| Some(group.service))
    };
    let lasting: BTreeMap<_, _> = window.earlier_tcp().map(established).unwrap_or_default();
    let symptom = |each: &SocketEvents| {
        let &SocketEvents { event, phase, protocol, service, times, longest_wait, .. } = each;
        let kind = match event {
            Event::Connected | Event::Accepted => return None,
            Event::ConnectedSlowly => SymptomKind::ConnectSlow,
            Event::ConnectFailed => SymptomKind::ConnectFailed,
            Event::ResetSent => SymptomKind::ResetSent,
            Event::ResetReceived => SymptomKind::ResetReceived,
            Event::TimedOut => SymptomKind::TimedOut,
            Event::ClosedByPeer => SymptomKind::Unanswered,
            Event::Retransmitted => SymptomKind::Retransmitted,
        };
        let (listed, is_same) = (as_listed(window, service), |other| other == service);
        let opened = events.total(&SUCCESSES, is_same);
        let open =
            opened.saturating_add(lasting.get(&listed).map_or(0, |it| it.established.into()));
        let failed = events.total(&[Event::ConnectFailed], is_same);
        let of = match kind {
            SymptomKind::ConnectFailed | SymptomKind::ConnectSlow => {
                Some(opened.saturating_add(failed))
            }
            SymptomKind::Retransmitted => None,
            _ => Some(open.max(times.count)),
        };
        let harm = match (kind, service) {
            _ if phase == Phase::Idle || kind == SymptomKind::Retransmitted => Harm::NotShown,
            // A server always has clients that lose their network.
            (SymptomKind::TimedOut, Service::Inbound(_)) if times.count * 10 < open => {
                Harm::NotShown
            }
            (SymptomKind::ConnectFailed, _) if protocol != TCP => Harm::Hurts,
            (SymptomKind::ConnectFailed, _) if open == 0 && falls_back(events, each) => {
                Harm::NotShown
            }
            (SymptomKind::ConnectFailed, _) if open == 0 => Harm::Blocks,
            (SymptomKind::ConnectFailed, _) => Harm::loses(times.count, of.unwrap_or(0)),
            _ => Harm::Hurts,
        };
        let owner =
            each.owner.as_ref().or_else(|| window.owner_of(listed).filter(|_| protocol == TCP));
        Some(Symptom {
            of: of.filter(|_| protocol == TCP),
            subject: Subject::service(listed, owner),
            reason: each.reason.clone(),
            times: Some(times),
            protocol: Some(protocol),
            service: Some(service),
            phase,
            longest_wait,
            harm,
            ..Symptom::new(kind, times.count)
        })
    };
    events.sockets.iter().filter_map(symptom).collect()
}

/// The same program soon reached that port with the other IP version, about as often as it failed.
fn falls_back(events: &Events, failed: &SocketEvents) -> bool {
    /// Happy Eyeballs tries the next address after 250 ms.
    const LONGEST_WAIT: Duration = Duration::from_millis(900);
    let (to, name) =
        (failed.service.address(), |it: &SocketEvents| it.owner.as_ref().map(|it| it.name.clone()));
    failed.longest_wait < LONGEST_WAIT
        && events.sockets.iter().any(|other| {
            let address = other.service.address();
            other.event == Event::Connected
                && (address.port(), name(other)) == (to.port(), name(failed))
                && address.is_ipv4() != to.is_ipv4()
                && other.times.count.saturating_mul(2) >= failed.times.count
        })
}
