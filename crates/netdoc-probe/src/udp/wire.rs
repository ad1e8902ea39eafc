//! netdoc's own probe, and the listener's reply of the same length.
//!
//! | Bytes | Field, big-endian |
//! |---|---|
//! | 0-6 | `netdoc` and the version, `1` |
//! | 7 | `?` probe, `=` request for the tally alone, `!` reply |
//! | 8-15, 16-19 | Session, sequence number |
//! | 20-35 | In a reply, the tally: epoch, distinct probes, arrivals, probes out of order |
//! | 36- | Padding |

const MAGIC: &[u8] = b"netdoc1";
pub const PROBE_BYTES: usize = 36;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Probe = b'?' as isize,
    AskTally = b'=' as isize,
    Reply = b'!' as isize,
}

/// What the listener has seen of one session.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Tally {
    /// Random. It changes if the listener forgot the session and counts anew.
    pub(super) epoch: u32,
    pub(super) distinct: u32,
    pub(super) arrivals: u32,
    pub(super) reordered: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Message {
    pub(super) kind: Kind,
    pub(super) session: u64,
    pub(super) seq: u32,
    pub(super) tally: Tally,
}

impl Message {
    pub(super) fn asking(kind: Kind, session: u64, seq: u32) -> Self {
        Self { kind, session, seq, tally: Tally::default() }
    }

    pub fn encode(self, length: usize) -> Vec<u8> {
        let Tally { epoch, distinct, arrivals, reordered } = self.tally;
        let words = [self.seq, epoch, distinct, arrivals, reordered].map(u32::to_be_bytes);
        let mut bytes =
            [MAGIC, &[self.kind as u8], &self.session.to_be_bytes(), words.as_flattened()].concat();
        bytes.resize(length.max(PROBE_BYTES), 0);
        bytes
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let (&kind, rest) = bytes.strip_prefix(MAGIC)?.split_first()?;
        let (session, rest) = rest.split_first_chunk()?;
        let [seq, epoch, distinct, arrivals, reordered] =
            rest.as_chunks().0.first_chunk()?.map(u32::from_be_bytes);
        Some(Self {
            kind: [Kind::Probe, Kind::AskTally, Kind::Reply]
                .into_iter()
                .find(|known| *known as u8 == kind)?,
            session: u64::from_be_bytes(*session),
            seq,
            tally: Tally { epoch, distinct, arrivals, reordered },
        })
    }
}

/// The start of a payload: as text if it is text, else in hexadecimal.
pub(super) fn preview(bytes: &[u8]) -> String {
    const MOST_CHARACTERS: usize = 48;
    const MOST_BYTES: usize = 12;
    let text = str::from_utf8(bytes).ok().map(str::trim_end);
    let text = text.filter(|text| !text.contains(|c: char| c.is_control() && !c.is_whitespace()));
    let (shown, is_cut) = if let Some(text) = text {
        let start: String = text.chars().take(MOST_CHARACTERS).collect();
        (format!("\"{start}\""), start.len() < text.len())
    } else {
        let pairs: Vec<String> =
            bytes.iter().take(MOST_BYTES).map(|byte| format!("{byte:02x}")).collect();
        (pairs.join(" "), bytes.len() > MOST_BYTES)
    };
    if is_cut { shown + "..." } else { shown }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Two machines may run different releases.
    #[test]
    fn the_first_version_stays_as_it_is() {
        let tally = Tally { epoch: 3, distinct: 4, arrivals: 5, reordered: 6 };
        let message = Message { kind: Kind::Reply, session: 1, seq: 2, tally };
        let bytes = b"netdoc1!\0\0\0\0\0\0\0\x01\0\0\0\x02\0\0\0\x03\0\0\0\x04\0\0\0\x05\0\0\0\x06";
        assert_eq!((message.encode(0), Message::decode(bytes)), (bytes.to_vec(), Some(message)));
        assert!((0..PROBE_BYTES).all(|length| Message::decode(&bytes[..length]).is_none()));
    }
}
