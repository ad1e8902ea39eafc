use std::time::Duration;

use crate::evidence::socket::{Memory, Owner, Protocol, Socket, State, TcpInfo};
use crate::parse::paste::prelude::*;
use crate::parse::paste::socket_columns::{self, Row, protocol_named, seconds, timer_kind};
use crate::parse::paste::socket_table::Listing;
use crate::util::units;

pub(crate) static TOOL: Tool =
    Tool { name: "ss", collect: "ss -tuanpoemi", reader: || Box::<Ss>::default() };

const OTHER_FAMILIES: [&str; 13] = [
    "raw", "sctp", "nl", "u_str", "u_dgr", "u_seq", "p_raw", "p_dgr", "icmp", "icmp6", "v_str",
    "mptcp", "???",
];

#[derive(Default)]
struct Ss {
    /// The socket that a second line belongs to; none for a row that was passed over.
    latest: Option<usize>,
    has_rows: bool,
    /// This run has shown that it prints timers.
    has_timers: bool,
    /// What ss leaves out when it was asked for only one.
    protocol: Option<Protocol>,
    state: Option<State>,
}

impl Reader for Ss {
    fn read(&mut self, line: &Line<'_>, found: &mut Found) -> Option<Claim> {
        let &Line { text, words, .. } = line;
        if let Some(row) = self.ss_row(text, words) {
            (self.latest, self.has_rows) = (found.sockets.keep(row, Listing::Ss), true);
            return Some(Claim::Evidence);
        }
        let is_other_row = words.len() > 3
            && OTHER_FAMILIES.contains(&words[0])
            && (socket_columns::state(words[1]).is_some()
                || line.is_in_block() && words[1].parse::<u32>().is_ok() && !text.contains("src="));
        let is_second_line = ["skmem:(", " cwnd:", " rto:"].iter().any(|mark| text.contains(mark))
            || text.starts_with("ver:");
        if is_other_row {
            self.latest = None;
        } else if ["Netid", "State", "Recv-Q"].contains(&words[0]) && text.contains("Send-Q") {
            // A heading straight after its command keeps what the command said.
            if self.has_rows {
                self.begin("", found);
            }
        } else if !(is_second_line && line.is_in_block()) {
            return None;
        } else if let Some(latest) = self.latest {
            add_ss_details(&mut found.sockets.sockets[latest], text);
        }
        Some(Claim::Understood)
    }

    fn begin(&mut self, command: &str, found: &mut Found) -> bool {
        found.sockets.end_run_of_ss(std::mem::take(self).has_timers);
        let flags: String = command
            .split_whitespace()
            .take_while(|word| *word != "|")
            .filter(|word| word.starts_with('-') && !word.starts_with("--"))
            .collect();
        let is_ss = command.split_whitespace().any(|word| word == "ss");
        self.protocol =
            (is_ss && flags.contains('u') && !flags.contains('t')).then_some(Protocol::Udp);
        self.state = command
            .split_once(" state ")
            .and_then(|(_, rest)| rest.split_whitespace().next()?.parse().ok());
        self.has_timers = is_ss && flags.contains(['o', 'e']);
        false
    }
}

impl Ss {
    fn ss_row(&mut self, line: &str, words: &[&str]) -> Option<Row> {
        let named = protocol_named(words.first()?).filter(|_| words[0].len() == 3);
        let words = &words[usize::from(named.is_some())..];
        let shown = socket_columns::state(words.first()?);
        // With a protocol and no state it is netstat's, unless ss was asked for one state.
        let told = shown.or(self.state);
        let has_no_peer = words.get(3).is_some_and(|peer| peer.ends_with(":*"));
        let likely = if has_no_peer { State::Listen } else { State::Established };
        let state = told.or(named.is_none().then_some(likely))?;
        let protocol = named
            .or((state == State::Close).then_some(Protocol::Udp))
            .or(self.protocol)
            .unwrap_or(Protocol::Tcp);
        let mut row = socket_columns::row(
            protocol,
            state,
            *words[usize::from(shown.is_some())..].first_chunk()?,
        )?;
        if named.is_none() && protocol == Protocol::Udp {
            self.protocol = Some(protocol);
        }
        if words.len() > 4 + usize::from(shown.is_some()) {
            add_ss_details(&mut row.socket, line);
            self.has_timers |= row.socket.timer.is_some() || line.contains(" ino:");
        }
        row.socket.unseen.backlog = row.socket.send_q == 0;
        row.socket.unseen.state = told.is_none() && !has_no_peer && protocol == Protocol::Tcp;
        Some(row)
    }
}

/// `1min24sec`, `200ms`, and `3.820ms` for 3.82 seconds.
fn ss_time(text: &str) -> Option<Duration> {
    let number =
        |digits: &str| if digits.is_empty() { Some(0.0) } else { digits.parse::<f64>().ok() };
    let (minutes, rest) = text.split_once("min").unwrap_or(("", text));
    let (whole, rest) = rest.split_once("sec").unwrap_or(("", rest));
    let fraction =
        number(rest.trim_end_matches("ms"))? / if rest.contains('.') { 1.0 } else { 1000.0 };
    seconds(number(minutes)? * 60.0 + number(whole)? + fraction)
}

/// The `key:value` words of ss, from the row or from the line under it.
fn add_ss_details(socket: &mut Socket, text: &str) {
    let inside =
        |opening: &str| text.split_once(opening).and_then(|(_, rest)| rest.split(')').next());
    if let Some((_, users)) = text.split_once("users:((") {
        let owner = |user: &str| {
            let (name, rest) = user.strip_prefix('"')?.rsplit_once("\",")?;
            Some(Owner {
                pid: rest.trim_start_matches("pid=").split(',').next()?.parse().ok()?,
                name: name.into(),
            })
        };
        socket.owner =
            users.split("))").next().and_then(|users| users.split("),(").filter_map(owner).min());
    }
    if let Some([kind, left, count]) = inside("timer:(")
        .and_then(|timer| <[&str; 3]>::try_from(timer.split(',').collect::<Vec<_>>()).ok())
    {
        socket.timer = timer_kind(kind).map(|kind| (kind, ss_time(left).unwrap_or_default()));
        socket.unanswered = count.parse().unwrap_or(0);
    }
    if let Some(memory) = inside("skmem:(") {
        let field =
            |key: &str| memory.split(',').find_map(|field| field.strip_prefix(key)?.parse().ok());
        let [receive_used, receive_limit, queued, send_limit] =
            ["r", "rb", "w", "tb"].map(|key| field(key).unwrap_or(0));
        socket.memory = Some(Memory {
            receive_used,
            receive_limit,
            send_used: queued,
            send_limit,
            drops: field("d"),
        });
    }
    let pairs: Vec<(&str, &str)> =
        text.split_whitespace().filter_map(|word| word.split_once(':')).collect();
    let find = |key: &str| pairs.iter().find(|(name, _)| *name == key).map(|(_, value)| *value);
    socket.inode = find("ino").and_then(|inode| inode.parse().ok()).unwrap_or(socket.inode);
    // ss leaves out zeros. Before it knew these fields, an absent idle time meant nothing.
    if find("mss").is_none()
        || ["segs_out", "segs_in", "lastsnd"].iter().all(|key| find(key).is_none())
    {
        return;
    }
    let count = |key| {
        find(key).and_then(|value| value.rsplit('/').next()?.parse::<u32>().ok()).unwrap_or(0)
    };
    let bytes = |key| Some(find(key).and_then(|value| value.parse::<u64>().ok()).unwrap_or(0));
    let time = |key| {
        find(key)
            .and_then(|value| {
                seconds(value.split(['/', 'm']).next()?.parse::<f64>().ok()? / 1000.0)
            })
            .unwrap_or_default()
    };
    socket.info = Some(TcpInfo {
        backoff: count("backoff").try_into().unwrap_or(u8::MAX),
        send_mss: count("mss"),
        path_mtu: count("pmtu"),
        unacked_segments: count("unacked"),
        sacked_segments: count("sacked"),
        since_data_sent: time("lastsnd"),
        since_data_received: time("lastrcv"),
        since_ack_received: time("lastack"),
        rtt: time("rtt"),
        retransmits: count("retrans"),
        bytes_acked: bytes("bytes_acked"),
        bytes_received: bytes("bytes_received"),
        segments_in: Some(count("segs_in")),
        data_segments_in: Some(count("data_segs_in")),
        data_segments_out: Some(count("data_segs_out")),
        unsent_bytes: Some(count("notsent")),
        busy: find("busy").map(|_| time("busy")),
        window_limited: Some(time("rwnd_limited")),
        peer_window: find("snd_wnd").map(|_| count("snd_wnd")),
        cwnd_segments: find("cwnd").map(|_| count("cwnd")),
        delivery_rate_bytes_per_s: delivery_rate(text),
        congestion_control: congestion_control(text).map(Into::into),
    });
}

/// `delivery_rate 12.3Mbps`, or `delivery_rate 17099728bps` with `-n`.
#[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "a positive rate")]
fn delivery_rate(text: &str) -> Option<u64> {
    let rate = text.split_whitespace().skip_while(|word| *word != "delivery_rate").nth(1)?;
    let bits = format!("{}bit", rate.strip_suffix("bps")?);
    units::bits_per_second(&bits).ok().map(|bits_per_s| (bits_per_s / 8.0) as u64)
}

/// The word before `wscale:` or `rto:`, unless that is one of TCP's options.
fn congestion_control(text: &str) -> Option<&str> {
    let (before, _) = text.split_once(" wscale:").or_else(|| text.split_once(" rto:"))?;
    let is_name =
        |word: &&str| word.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    let is_option =
        |word: &&str| ["ts", "usec_ts", "sack", "ecn", "ecnseen", "fastopen"].contains(word);
    before.split_whitespace().next_back().filter(is_name).filter(|word| !is_option(word))
}
