//! The errors that programs log. They are recognised by the errno's message or name, which all
//! programs share.

use std::net::IpAddr;

use super::{Around, detail, owner};
use crate::evidence::log::{Address, Details, ProgramError};
use ProgramError as E;

/// Each phrase, with what it means if `connect` failed. [`read`] checks the rest of the line for
/// other calls.
pub(super) const PHRASES: [(&str, ProgramError); 32] = [
    ("cannot assign requested address", E::NoFreePort),
    ("can't assign requested address", E::NoFreePort),
    ("address not available", E::NoFreePort),
    ("EADDRNOTAVAIL", E::NoFreePort),
    ("no free ports", E::NoFreePort),
    ("address already in use", E::AddressInUse),
    ("address in use", E::AddressInUse),
    ("EADDRINUSE", E::AddressInUse),
    ("port is already allocated", E::AddressInUse),
    ("too many open files in system", E::SystemOutOfFiles),
    ("ENFILE", E::SystemOutOfFiles),
    ("too many open files", E::OutOfFiles),
    ("no file descriptors available", E::OutOfFiles),
    ("reached process FD limit", E::OutOfFiles),
    ("EMFILE", E::OutOfFiles),
    ("no buffer space available", E::NoBufferToConnect),
    ("ENOBUFS", E::NoBufferToConnect),
    ("operation not permitted", E::SendNotPermitted),
    ("connection refused", E::Refused),
    ("ECONNREFUSED", E::Refused),
    ("connection timed out", E::ConnectTimeout),
    ("connect timed out", E::ConnectTimeout),
    ("operation timed out", E::ConnectTimeout),
    ("ConnectTimeoutError", E::ConnectTimeout),
    ("ConnectTimeoutException", E::ConnectTimeout),
    ("i/o timeout", E::ConnectTimeout),
    ("ETIMEDOUT", E::ConnectTimeout),
    ("network is unreachable", E::NetworkUnreachable),
    ("ENETUNREACH", E::NetworkUnreachable),
    ("no route to host", E::HostUnreachable),
    ("EHOSTUNREACH", E::HostUnreachable),
    ("IPv4 forwarding is disabled", E::ForwardingOff),
];

pub(super) fn read(line: Around<'_>, in_connect: ProgramError) -> Option<(ProgramError, Details)> {
    // An errno name must be a whole word, so that `EMFILE` does not match `Gemfile`.
    let is_errno_name = !line.phrase.contains(' ') && line.phrase.len() < 14;
    if is_errno_name
        && (line.before.ends_with(char::is_alphanumeric)
            || line.phrase.contains(char::is_lowercase)
                && line.after.starts_with(char::is_alphanumeric))
    {
        return None;
    }
    let whole = line.whole.to_lowercase();
    // nginx adds the client's request, which could say anything.
    let call = whole.split(", client: ").next()?.replace(&line.phrase.to_lowercase(), " ");
    let has = |words: &[&str]| words.iter().any(|word| call.contains(word));
    if has(&["unix:", "dial unix", ".sock", "inotify", "fsnotify", "watcher", "netlink"])
        && in_connect != E::OutOfFiles
        || has(&["inotify", "fsnotify", "watcher", ", watch"])
    {
        return None;
    }
    let is_lookup = has(&["lookup ", "resolv", "read udp"]) && has(&[":53"]);
    let address = endpoint(line.whole.split(", client: ").next()?, is_lookup)
        .or_else(|| endpoint(line.whole.split_once("upstream: ")?.1, false));
    let far_ip = address.as_ref().and_then(Address::ip);
    let was_connecting = has(&["connect", "dial "])
        || line.phrase.to_lowercase().starts_with("connect")
            && !line.phrase.ends_with("ion timed out");
    let is_bind = has(&["bind", "listen", "userland proxy"]) && !has(&["connect", "dial "]);
    let wants_any_port = address.as_ref().and_then(Address::port) == Some(0);
    let error = match in_connect {
        E::Refused | E::ConnectTimeout if is_lookup => E::DnsServerFailed,
        // These two cases lack an address, not a port: a bind to an address that the host does not
        // have, and a connect to ::1 with IPv6 off.
        E::NoFreePort if is_bind || far_ip.is_some_and(|ip| ip.is_ipv6() && ip.is_loopback()) => {
            E::AddressMissing
        }
        E::AddressInUse
            if wants_any_port
                || was_connecting
                    && !has(&["listen", "userland proxy", "external connectivity"]) =>
        {
            E::NoFreePort
        }
        E::NoBufferToConnect if !was_connecting && has(&["send", "write"]) => E::NoBufferToSend,
        E::NoBufferToConnect if !was_connecting => return None,
        E::SendNotPermitted
            if !has(&["sendmsg", "sendto", "write udp", "send failed", "send()"]) =>
        {
            return None;
        }
        E::ConnectTimeout if has(&["while reading response"]) => E::ResponseTimeout,
        E::ConnectTimeout
            if !was_connecting && !has(&["new connection"]) || has(&["read tcp", "write tcp"]) =>
        {
            return None;
        }
        other => other,
    };
    let names_address = !matches!(error, E::OutOfFiles | E::SystemOutOfFiles | E::ForwardingOff);
    Some((
        error,
        Details {
            address: address.filter(|_| names_address),
            owner: owner(line.before),
            ..Details::default()
        },
    ))
}

/// The remote endpoint that a line names.
fn endpoint(text: &str, is_lookup: bool) -> Option<Address> {
    let words: Vec<&str> = text
        .split(|c: char| c.is_whitespace() || "\"'(),=".contains(c))
        .filter(|word| !word.is_empty())
        .take(200)
        .collect();
    let joined = |host: &str, port: &str| {
        let (host, port) = (
            host.rsplit(['/', '@']).find(|part| !part.is_empty())?.trim_matches(['[', ']']),
            port.trim_end_matches([':', '.', ';']).parse::<u16>().ok()?,
        );
        match host.parse::<IpAddr>() {
            Ok(address) => Some(Address::Ip(address, Some(port))),
            Err(_) => is_host_name(host).then(|| Address::Name(detail(host), Some(port))),
        }
    };
    let at = |index: usize| match words[index..] {
        [host, "port", port, ..] => joined(host, port),
        // Python's ('10.0.0.1', 80)
        [host, port, ..] if host.parse::<IpAddr>().is_ok() && port.parse::<u16>().is_ok() => {
            joined(host, port)
        }
        [word, ..] => {
            let word = word.rsplit("->").next()?;
            let word =
                word.split_once("://").map_or(Some(word), |(_, rest)| rest.split('/').next())?;
            let (host, port) = word.trim_end_matches([':', '.', ';']).rsplit_once(':')?;
            joined(
                if host.is_empty() && index > 0 && words[index - 1] == "tcp" {
                    "0.0.0.0"
                } else {
                    host
                },
                port,
            )
        }
        [] => None,
    };
    let found = (0..words.len()).filter_map(at).filter(|end| !is_lookup || end.port() == Some(53));
    // Prefer an IP address to a name.
    found.min_by_key(|end| end.ip().is_none())
}

/// Not a time such as `12:30`, and not a place in the source such as `main.go:12`.
fn is_host_name(text: &str) -> bool {
    const SOURCE_FILES: [&str; 12] =
        ["go", "py", "js", "ts", "java", "c", "cc", "cpp", "rs", "rb", "php", "scala"];
    let is_source = text.rsplit_once('.').is_some_and(|(_, ending)| SOURCE_FILES.contains(&ending));
    text.starts_with(|c: char| c.is_ascii_lowercase())
        && !is_source
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte))
        && !["errno", "code", "line", "pid", "id", "to", "on"].contains(&text)
}
