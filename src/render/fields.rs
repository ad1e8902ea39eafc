//! A JSON object written field by field, for rows that come by the million. serde escapes every key
//! anew and formats addresses through `fmt`, which there costs more than the kernel's listing.

use std::io::Write;
use std::net::SocketAddr;
use std::time::Duration;

use super::escaped_json::write_json;

pub(crate) struct Fields<'a> {
    pub(super) bytes: &'a mut Vec<u8>,
}

/// Keys and words are netdoc's own, and need no escaping.
impl Fields<'_> {
    #[inline]
    fn field<T>(
        &mut self,
        key: &'static str,
        value: Option<T>,
        write: impl FnOnce(&mut Vec<u8>, T),
    ) -> &mut Self {
        self.bytes.extend_from_slice(if self.bytes.is_empty() { b"{\"" } else { b",\"" });
        self.bytes.extend_from_slice(key.as_bytes());
        self.bytes.extend_from_slice(b"\":");
        match value {
            Some(value) => write(self.bytes, value),
            None => self.bytes.extend_from_slice(b"null"),
        }
        self
    }

    #[inline]
    pub(crate) fn word(&mut self, key: &'static str, value: Option<&'static str>) -> &mut Self {
        self.field(key, value, |bytes, word| {
            quoted(bytes, |bytes| bytes.extend_from_slice(word.as_bytes()))
        })
    }

    pub(crate) fn text(&mut self, key: &'static str, value: Option<&str>) -> &mut Self {
        // Writing to memory cannot fail.
        self.field(key, value, |bytes, text| drop(write_json(bytes, &text)))
    }

    #[inline]
    pub(crate) fn count(
        &mut self,
        key: &'static str,
        value: Option<impl itoa::Integer>,
    ) -> &mut Self {
        self.field(key, value, integer)
    }

    /// To the millisecond, as the kernel gives such times.
    #[inline]
    pub(crate) fn seconds(&mut self, key: &'static str, value: Option<Duration>) -> &mut Self {
        self.field(key, value, |bytes, time| decimal(bytes, time.as_secs(), time.subsec_millis()))
    }

    /// To the microsecond.
    #[inline]
    pub(crate) fn milliseconds(&mut self, key: &'static str, value: Option<Duration>) -> &mut Self {
        self.field(key, value, |bytes, time| {
            decimal(
                bytes,
                time.as_secs() * 1000 + u64::from(time.subsec_millis()),
                time.subsec_micros() % 1000,
            )
        })
    }

    #[inline]
    pub(crate) fn endpoint(&mut self, key: &'static str, value: Option<SocketAddr>) -> &mut Self {
        self.field(key, value, |bytes, value| quoted(bytes, |bytes| endpoint(bytes, value)))
    }
}

#[inline]
fn endpoint(bytes: &mut Vec<u8>, value: SocketAddr) {
    match value {
        SocketAddr::V4(v4) => {
            for (octet, separator) in v4.ip().octets().into_iter().zip(*b"...:") {
                integer(bytes, octet);
                bytes.push(separator);
            }
            integer(bytes, v4.port());
        }
        SocketAddr::V6(v6) => drop(write!(bytes, "{v6}")),
    }
}

/// The same as `to_string`, for the rows of a table.
pub(super) fn endpoint_text(value: SocketAddr) -> String {
    let mut bytes = Vec::with_capacity("255.255.255.255:65535".len());
    endpoint(&mut bytes, value);
    String::from_utf8(bytes).unwrap_or_default()
}

#[inline]
fn quoted(bytes: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
    bytes.push(b'"');
    write(bytes);
    bytes.push(b'"');
}

#[inline]
fn integer(bytes: &mut Vec<u8>, value: impl itoa::Integer) {
    bytes.extend_from_slice(itoa::Buffer::new().format(value).as_bytes());
}

fn decimal(bytes: &mut Vec<u8>, whole: u64, thousandths: u32) {
    integer(bytes, whole);
    bytes.push(b'.');
    bytes.extend([100, 10, 1].map(|place| b'0' + (thousandths / place % 10) as u8));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_writes_what_serde_would() {
        let mut bytes = Vec::new();
        Fields { bytes: &mut bytes }
            .endpoint("v4", "10.0.255.1:80".parse().ok())
            .endpoint("v6", "[::1]:443".parse().ok())
            .text("name", Some("a\"\n"))
            .seconds("idle_s", Some(Duration::from_millis(7_200_005)))
            .milliseconds("rtt_ms", Some(Duration::from_micros(1_002_030)))
            .count("pid", None::<u32>);
        bytes.push(b'}');
        let expected = serde_json::json!({"v4": "10.0.255.1:80", "v6": "[::1]:443", "name": "a\"\n", "idle_s": 7200.005, "rtt_ms": 1002.03, "pid": null});
        assert_eq!(serde_json::from_slice::<serde_json::Value>(&bytes).unwrap(), expected);
    }
}
