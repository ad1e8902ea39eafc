//! One row of `ss`, of `netstat`, or of /proc/net/tcp and its kin.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use crate::evidence::socket::{Memory, Owner, Protocol, Socket, State, TcpInfo, Timer};

/// For a socket whose inode the listing does not show, since 0 would say that no process holds it.
pub(super) const SOME_INODE: u32 = u32::MAX;
const SERVICES: [(&str, u16); 26] = [
    ("ftp", 21),
    ("ssh", 22),
    ("smtp", 25),
    ("domain", 53),
    ("bootps", 67),
    ("bootpc", 68),
    ("http", 80),
    ("www", 80),
    ("sunrpc", 111),
    ("ntp", 123),
    ("snmp", 161),
    ("ldap", 389),
    ("https", 443),
    ("syslog", 514),
    ("ipp", 631),
    ("ldaps", 636),
    ("imaps", 993),
    ("nfs", 2049),
    ("mysql", 3306),
    ("mdns", 5353),
    ("postgresql", 5432),
    ("postgres", 5432),
    ("amqp", 5672),
    ("redis", 6379),
    ("http-alt", 8080),
    ("webcache", 8080),
];
const GERMAN_STATES: [(&str, State); 9] = [
    ("VERBUNDEN", State::Established),
    ("H\u{d6}RT", State::Listen),
    ("SYN_GESENDET", State::SynSent),
    ("SYN_EMPFANGEN", State::SynRecv),
    ("FIN_WARTEN1", State::FinWait1),
    ("FIN_WARTEN2", State::FinWait2),
    ("SCHLIESSEN_WARTEN", State::CloseWait),
    ("LETZTES_ACK", State::LastAck),
    ("GESCHLOSSEN", State::Close),
];

pub(super) struct Row {
    pub(super) socket: Socket,
    /// An address or a port was a name that says nothing here.
    pub(super) has_names: bool,
}

pub(super) fn state(word: &str) -> Option<State> {
    let common = [
        ("ESTAB", State::Established),
        ("ESTABLISHED", State::Established),
        ("TIME-WAIT", State::TimeWait),
        ("TIME_WAIT", State::TimeWait),
    ];
    let known = common
        .iter()
        .chain(&GERMAN_STATES)
        .find(|(name, _)| *name == word)
        .map(|(_, state)| *state);
    known.or_else(|| word.starts_with(char::is_uppercase).then(|| word.parse().ok())?)
}

/// The second value is whether all of it is known.
fn endpoint(word: &str) -> Option<(SocketAddr, bool)> {
    let (host, port) = word.rsplit_once(':')?;
    let host = host.split('%').next()?.trim_matches(['[', ']']);
    let address = match host {
        "*" => Some(IpAddr::from([0; 4])),
        "localhost" | "localhost.localdomain" => Some([127, 0, 0, 1].into()),
        "ip6-localhost" | "localhost6" => Some(std::net::Ipv6Addr::LOCALHOST.into()),
        "" => return None,
        _ => host.parse::<IpAddr>().ok().map(|address| address.to_canonical()),
    };
    let named = || SERVICES.iter().find(|(name, _)| *name == port).map(|(_, port)| *port);
    let port = if port == "*" { Some(0) } else { port.parse().ok().or_else(named) };
    Some((
        SocketAddr::new(address.unwrap_or([0; 4].into()), port.unwrap_or(0)),
        address.is_some() && port.is_some(),
    ))
}

/// From the queues and the two ends, in the order that both tools print them.
pub(super) fn row(
    protocol: Protocol,
    state: State,
    [recv_q, send_q, local, peer]: [&str; 4],
) -> Option<Row> {
    let ((local, local_is_known), (peer, peer_is_known)) = (endpoint(local)?, endpoint(peer)?);
    let mut socket = Socket::new(protocol, state, local, peer);
    (socket.recv_q, socket.send_q) = (recv_q.parse().ok()?, send_q.parse().ok()?);
    socket.inode = if matches!(state, State::TimeWait | State::SynRecv) { 0 } else { SOME_INODE };
    socket.unseen.timer = true;
    Some(Row { socket, has_names: !local_is_known || !peer_is_known })
}

/// What follows the state in netstat: user, inode, process and timer, each if it was asked for.
pub(super) fn add_netstat_details(socket: &mut Socket, words: &[&str]) {
    socket.unseen.backlog = socket.send_q == 0;
    let timer_place = words
        .iter()
        .position(|word| word.starts_with('(') && word.matches('/').count() == 2)
        .filter(|&place| place > 0);
    if let Some(place) = timer_place {
        let mut figures = words[place].trim_matches(['(', ')']).split('/');
        let left = figures
            .next()
            .and_then(|seconds| seconds.replace(',', ".").parse().ok())
            .and_then(seconds)
            .unwrap_or_default();
        socket.unanswered = figures.filter_map(|count| count.parse().ok()).max().unwrap_or(0);
        (socket.timer, socket.unseen.timer) =
            (timer_kind(words[place - 1]).map(|kind| (kind, left)), false);
    }
    let words = &words[..timer_place.map_or(words.len(), |place| place - 1)];
    let process_place = words
        .iter()
        .position(|word| word.split_once('/').is_some_and(|(pid, _)| pid.parse::<u32>().is_ok()));
    socket.inode = words
        .get(1)
        .filter(|_| process_place != Some(0))
        .and_then(|inode| inode.parse().ok())
        .unwrap_or(socket.inode);
    socket.owner = process_place.and_then(|place| {
        let process = words[place..].join(" ");
        let (pid, name) = process.split_once('/')?;
        Some(Owner { pid: pid.parse().ok()?, name: name.into() })
    });
}

fn seconds(value: f64) -> Option<Duration> {
    Duration::try_from_secs_f64(value).ok().filter(|_| value < 1e9)
}

fn timer_kind(word: &str) -> Option<Timer> {
    match word {
        "off" | "aus" => None,
        "on" | "ein" => Some(Timer::Retransmit),
        "keepalive" => Some(Timer::Keepalive),
        "timewait" => Some(Timer::TimeWait),
        "persist" | "probe" | "unkn-4" => Some(Timer::Persist),
        _ => Some(Timer::Other),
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
pub(super) fn add_ss_details(socket: &mut Socket, text: &str) {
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
        data_segments_out: Some(count("data_segs_out")),
        unsent_bytes: Some(count("notsent")),
        busy: find("busy").map(|_| time("busy")),
        window_limited: Some(time("rwnd_limited")),
        peer_window: find("snd_wnd").map(|_| count("snd_wnd")),
    });
}

/// The kernel prints each word of an address as a number, which on nearly every machine is little-endian.
fn hex_endpoint(word: &str) -> Option<SocketAddr> {
    let (address, port) = word.split_once(':')?;
    let words = (0..address.len() / 8)
        .map(|word| u32::from_str_radix(address.get(word * 8..word * 8 + 8)?, 16).ok());
    let bytes: Vec<u8> =
        words.collect::<Option<Vec<u32>>>()?.into_iter().flat_map(u32::to_le_bytes).collect();
    let address = <[u8; 4]>::try_from(&bytes[..])
        .map(IpAddr::from)
        .or(<[u8; 16]>::try_from(&bytes[..]).map(IpAddr::from))
        .ok()?;
    Some(SocketAddr::new(address.to_canonical(), u16::from_str_radix(port, 16).ok()?))
}

pub(super) fn proc_row(words: &[&str]) -> Option<Socket> {
    let [slot, local, peer, state, queues, timer, retransmits, _, probes, inode, rest @ ..] = words
    else {
        return None;
    };
    slot.strip_suffix(':')?.parse::<u32>().ok()?;
    let pair = |word: &str| {
        word.split_once(':')
            .and_then(|(a, b)| u32::from_str_radix(a, 16).ok().zip(u32::from_str_radix(b, 16).ok()))
    };
    let state = *State::ALL.get(usize::from_str_radix(state, 16).ok()?.checked_sub(1)?)?;
    // Only UDP's rows end in exactly three more columns.
    let protocol = if rest.len() == 3 { Protocol::Udp } else { Protocol::Tcp };
    let mut socket = Socket::new(protocol, state, hex_endpoint(local)?, hex_endpoint(peer)?);
    (socket.send_q, socket.recv_q) = pair(queues)?;
    let (kind, ticks) = pair(timer)?;
    let kind = [Timer::Retransmit, Timer::Keepalive, Timer::TimeWait, Timer::Persist]
        .get((kind as usize).wrapping_sub(1));
    socket.timer = kind.map(|&kind| (kind, Duration::from_millis(u64::from(ticks) * 10)));
    socket.unanswered =
        u8::from_str_radix(retransmits, 16).unwrap_or(0).max(probes.parse().unwrap_or(0));
    socket.inode = inode.parse().unwrap_or(SOME_INODE);
    socket.unseen.backlog = true;
    Some(socket)
}
