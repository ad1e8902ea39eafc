//! Whether a real client would take a reply from where it came from.

use std::net::SocketAddr;

use netdoc_core::evidence::probes::OtherSource;

use super::Service;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum ReplySource {
    Expected,
    /// Another port, in a protocol that netdoc does not know, and that may do this on purpose.
    OtherPort,
    Wrong,
}

impl ReplySource {
    /// `service` is the protocol of the reply, if it is a known one.
    pub(super) fn of(asked: SocketAddr, from: SocketAddr, service: Option<Service>) -> Self {
        let (is_group, is_own_host) = (asked.ip().is_multicast(), asked.ip().is_unspecified());
        match service.or(Service::usual_on(asked.port())) {
            // Each member of a group answers from its own address.
            _ if is_group => Self::Expected,
            _ if from.ip() != asked.ip() && !is_own_host => Self::Wrong,
            _ if from.port() == asked.port() => Self::Expected,
            Some(Service::Tftp) => Self::Expected,
            Some(_) => Self::Wrong,
            None => Self::OtherPort,
        }
    }
}

/// Counts the replies of one port by their source.
#[derive(Debug, Default)]
pub(super) struct SourceCounts {
    expected: u32,
    others: u32,
    /// A wrong source comes before one that may be deliberate.
    first_other: Option<(SocketAddr, ReplySource)>,
}

impl SourceCounts {
    pub(super) fn add(&mut self, from: SocketAddr, source: ReplySource) {
        if source == ReplySource::Expected {
            self.expected = self.expected.saturating_add(1);
            return;
        }
        self.others = self.others.saturating_add(1);
        if self.first_other.is_none_or(|(_, first)| first != source && source == ReplySource::Wrong)
        {
            self.first_other = Some((from, source));
        }
    }

    pub(super) fn replies(&self) -> u32 {
        self.expected.saturating_add(self.others)
    }

    /// None if each probe that got a reply from elsewhere also got one from the right place.
    pub(super) fn other(&self, sent: u32) -> Option<OtherSource> {
        let (from, source) = self.first_other?;
        let probes = self.others.min(sent.saturating_sub(self.expected));
        let may_be_deliberate = source == ReplySource::OtherPort;
        (probes > 0).then_some(OtherSource { from, probes, of: sent, may_be_deliberate })
    }
}

#[cfg(test)]
mod tests {
    use super::ReplySource::{Expected, OtherPort, Wrong};
    use super::*;

    #[test]
    fn only_groups_and_tftp_are_known_to_answer_from_elsewhere() {
        for (asked, from, service, expected) in [
            ("10.0.0.1:7", "10.0.0.1:7", None, Expected),
            ("10.0.0.1:7", "10.0.0.2:7", None, Wrong),
            ("10.0.0.1:7", "10.0.0.1:8", None, OtherPort),
            ("10.0.0.1:53", "10.0.0.1:8", None, Wrong),
            ("10.0.0.1:7", "10.0.0.1:8", Some(Service::Netdoc), Wrong),
            ("10.0.0.1:69", "10.0.0.1:8", None, Expected),
            ("10.0.0.1:6969", "10.0.0.1:8", Some(Service::Tftp), Expected),
            ("10.0.0.1:69", "10.0.0.2:8", Some(Service::Tftp), Wrong),
            ("224.0.0.251:5353", "10.0.0.2:5353", Some(Service::Dns), Expected),
            ("[ff02::1]:7", "[fe80::1%2]:7", None, Expected),
            ("[fe80::1]:7", "[fe80::1%2]:7", None, Expected),
            ("[fd00::1]:7", "[fd00::2]:7", None, Wrong),
            ("0.0.0.0:7", "127.0.0.1:7", None, Expected),
        ] {
            let source = ReplySource::of(asked.parse().unwrap(), from.parse().unwrap(), service);
            assert_eq!(source, expected, "{asked} from {from}");
        }
    }

    #[test]
    fn a_second_reply_from_elsewhere_harms_no_probe() {
        let (from, mut counts) = ("10.0.0.2:7".parse().unwrap(), SourceCounts::default());
        for source in [Wrong, Expected, Wrong, Expected] {
            counts.add(from, source);
        }
        assert_eq!(
            [2, 3, 9].map(|sent| Some(counts.other(sent)?.probes)),
            [None, Some(1), Some(2)]
        );
    }
}
