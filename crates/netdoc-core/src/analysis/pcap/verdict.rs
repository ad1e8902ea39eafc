//! A service's figures in a sentence, and what limits them.

use super::incident::Kind;
use super::segment::{Party, Side};
use super::service::{Pattern, SHORT_PATH, Service};
use super::tally::Tally;
use crate::util::units::{milliseconds, show};

impl Tally {
    pub(super) fn caveats(&self, service: &Service) -> Vec<String> {
        let mut caveats = Vec::new();
        for side in [Side::Client, Side::Server] {
            if !self.maybe_network[side].is_zero() {
                caveats.push(format!(
                    "Without a handshake the round trip to the {0} is not known, and counts as \
                     the {0}'s time.",
                    side.name()
                ));
            }
        }
        if self.behind_proxy > 0 {
            caveats.push(
                "Acks come far sooner than the handshake did, so a nearer proxy or NAT sends \
                 them. The round trip is the handshake's."
                    .into(),
            );
        }
        if self.unseen_bytes > 0 {
            let unseen = show::bytes(self.unseen_bytes);
            caveats.push(format!("The capture lacks {unseen} that arrived, so it missed packets."));
        }
        if self.resent_out_of_sight > 0 {
            caveats.push(format!(
                "{} came a timeout late and after a gap in the IP ids, so the wait counts as loss \
                 on the way here.",
                show::plural(self.resent_out_of_sight, "message")
            ));
        }
        if self.still_waiting > 0 {
            let verb = if self.still_waiting == 1 { "is" } else { "are" };
            let requests = show::plural(self.still_waiting, "request");
            caveats.push(format!(
                "{requests} {verb} still waiting when the capture ends, and may have hung."
            ));
        }
        let median = service.response_p50_ms;
        let has_slow_tail = service.response_p99_ms > median.map(|median| median * 10.0);
        if service.bottleneck == Some(Party::Client) && self.waiting_for_server > 0 && has_slow_tail
        {
            caveats.push(format!(
                "Not so on {} of the connections, where most of the time goes to the server.",
                show::count(self.waiting_for_server)
            ));
        }
        let is_near_path_time = service
            .rtt_to_server_ms
            .zip(median)
            .is_some_and(|(rtt, response)| rtt >= milliseconds(SHORT_PATH) && response < 3.0 * rtt);
        if service.bottleneck == Some(Party::Server) && is_near_path_time {
            caveats.push(
                "Jitter or queueing on a path this long could be much of that time. Capture at \
                 the server to be sure."
                    .into(),
            );
        }
        caveats
    }

    pub(super) fn verdict(&self, service: &Service) -> String {
        let silent = [Side::Server, Side::Client].into_iter().find_map(|side| {
            let connections =
                show::plural(self.incidents.get(&Kind::NotAcking(side))?.count, "time");
            Some(format!(". The {} stopped acknowledging packets {connections}", side.name()))
        });
        let usual = match service.pattern {
            None => self.of_too_little(service),
            Some(Pattern::OneSided) => {
                "is captured in one direction only, so its times are unknown".into()
            }
            Some(Pattern::Pipelined) => "gets requests that overlap its responses, as with \
                                         pipelining or HTTP/2, so response times would be \
                                         meaningless"
                .into(),
            Some(Pattern::Streaming) => self.of_stream(service),
            Some(Pattern::Requests) => self.of_requests(service),
        };
        usual + &silent.unwrap_or_default()
    }

    fn undecided(&self) -> String {
        match self.judged_time().most() {
            _ if self.has_many_gaps() => "the capture has too many gaps to say who is slow".into(),
            Some(party) => format!("the time goes to the {} or to the path to it", party.name()),
            None => "it is too brief to judge".into(),
        }
    }

    fn of_too_little(&self, service: &Service) -> String {
        let has_handshake = self.round_trips.iter().all(|times| times.count() > 0);
        if service.unanswered > 0 {
            let unanswered = show::plural(service.unanswered, "request");
            format!("leaves {unanswered} unanswered, and answers none")
        } else if self.incidents.keys().any(|kind| matches!(kind, Kind::NeverArrived(_))) {
            "finishes no request: part of the data never arrives".into()
        } else if self.bytes != [0; 2] {
            "has no request with its response here".into()
        } else if !has_handshake && self.met_midway == 0 {
            "completes no handshake here".into()
        } else {
            "carries no data here".into()
        }
    }

    fn of_stream(&self, service: &Service) -> String {
        let sender = if self.bytes[0] > self.bytes[1] { Side::Client } else { Side::Server };
        let reason = match service.bottleneck {
            Some(Party::Network) => "the network sets the pace".into(),
            Some(party) if party == sender.into() => {
                format!("the {} sends no faster", sender.name())
            }
            Some(party) => format!("the {} takes it no faster, by its window", party.name()),
            None => self.undecided(),
        };
        let (bytes, sender) = (show::bytes(self.bytes[sender as usize]), sender.name());
        format!(
            "streams {bytes} from the {sender}, so response times would be meaningless: {reason}"
        )
    }

    fn of_requests(&self, service: &Service) -> String {
        // A rate that is a guide needs no decimals.
        let rate = |per_s: f64| show::number(if per_s >= 10.0 { per_s.round() } else { per_s });
        let rates = service.possible_per_s.zip(service.actual_per_s).map(|(possible, actual)| {
            let each = if self.connections > 1 { " on each connection" } else { "" };
            format!(", could do {} a second, gets {}{each}", rate(possible), rate(actual))
        });
        let is_held_by_nagle = |side: Side| {
            let held = self.incidents.get(&Kind::Nagle(side));
            held.is_some_and(|held| held.lasted * 2 > self.spent[side])
        };
        let reason = match service.bottleneck {
            Some(Party::Client) if is_held_by_nagle(Side::Client) => {
                "the client holds its requests back for a delayed ack".into()
            }
            Some(Party::Server) if is_held_by_nagle(Side::Server) => {
                "the server holds its responses back for a delayed ack".into()
            }
            Some(Party::Client) if rates.is_some() => "the load is not arriving".into(),
            Some(party) => format!("the time goes to the {}", party.name()),
            None => self.undecided(),
        };
        let response = service.response_p50_ms.unwrap_or_default();
        let answers = match service.rtt_to_server_ms {
            // What is left after taking off a round trip is no surer than that round trip.
            Some(rtt) if response < rtt / 20.0 => {
                format!("within the round trip of {}", show::number(rtt))
            }
            _ => format!("in {}", show::number(response)),
        };
        format!("answers {answers} ms{}: {reason}", rates.unwrap_or_default())
    }
}
