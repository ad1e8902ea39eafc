//! The steps of a conversation, as they are typed.

use std::time::Duration;

use netdoc_core::util::units;
use pnet::packet::tcp::TcpFlags;

use crate::Error;

const MOST_STEPS: usize = 100;
/// A segment of this size fits the smallest MTU that IPv6 allows.
pub(super) const LONGEST_TEXT_BYTES: u16 = 1220;
const LONGEST_WAIT: Duration = Duration::from_hours(1);
const STEPS_HELP: &str = "The steps are syn, ack, send=TEXT, fin, rst, wait=TIME and release. \
    A step that sends a segment can be followed by seq=N, ack=N, flags=LETTERS, win=N and hold";

/// In tcpdump's order and with its letters.
pub(super) const FLAGS: [(char, u8); 8] = [
    ('F', TcpFlags::FIN),
    ('S', TcpFlags::SYN),
    ('R', TcpFlags::RST),
    ('P', TcpFlags::PSH),
    ('.', TcpFlags::ACK),
    ('U', TcpFlags::URG),
    ('E', TcpFlags::ECE),
    ('W', TcpFlags::CWR),
];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Number {
    Exactly(u32),
    /// Added, with wrap-around, to what netdoc would have sent.
    Shifted(u32),
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(super) struct Planned {
    pub(super) flags: u8,
    pub(super) payload: Vec<u8>,
    pub(super) seq: Option<Number>,
    pub(super) ack: Option<Number>,
    pub(super) window: Option<u16>,
    pub(super) is_held: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Step {
    Segment(Planned),
    Wait(Duration),
    /// Sends the segments that are held.
    Release,
}

#[derive(Debug)]
pub struct Script(pub(super) Vec<Step>);

impl Number {
    fn parse(text: &str) -> Result<Self, String> {
        let number = match text.strip_prefix('-') {
            Some(digits) => digits.parse().map(|less: u32| Self::Shifted(less.wrapping_neg())),
            None => {
                text.parse().map(if text.starts_with('+') { Self::Shifted } else { Self::Exactly })
            }
        };
        number
            .map_err(|_| "give a number up to 4294967295, or a difference such as +3 or -1".into())
    }

    pub(super) fn applied(chosen: Option<Self>, usual: u32) -> u32 {
        match chosen {
            Some(Self::Exactly(number)) => number,
            Some(Self::Shifted(more)) => usual.wrapping_add(more),
            None => usual,
        }
    }
}

fn payload(text: &str) -> Result<Vec<u8>, String> {
    const ESCAPES: &str =
        "a backslash must be followed by r, n, t, another backslash, or x and two hex digits";
    let (mut bytes, mut typed) = (Vec::new(), text.bytes());
    while let Some(byte) = typed.next() {
        bytes.push(match (byte == b'\\').then(|| typed.next()) {
            None => byte,
            Some(Some(b'r')) => b'\r',
            Some(Some(b'n')) => b'\n',
            Some(Some(b't')) => b'\t',
            Some(Some(b'\\')) => b'\\',
            Some(Some(b'x')) => {
                let mut digit = || u8::try_from(char::from(typed.next()?).to_digit(16)?).ok();
                digit().zip(digit()).map(|(high, low)| high * 16 + low).ok_or(ESCAPES)?
            }
            Some(_) => return Err(ESCAPES.into()),
        });
    }
    if !(1..=LONGEST_TEXT_BYTES.into()).contains(&bytes.len()) {
        return Err("the text of one segment must have from 1 to 1,220 bytes".into());
    }
    Ok(bytes)
}

fn flags(letters: &str) -> Result<u8, String> {
    letters.to_ascii_uppercase().replace('A', ".").chars().try_fold(0, |all, letter| {
        let known = FLAGS.iter().find(|(known, _)| *known == letter);
        Ok(all | known.ok_or("the letters for the flags are S, A, P, F, R, U, E and W")?.1)
    })
}

fn add(steps: &mut Vec<Step>, word: &str) -> Result<(), String> {
    let segment = |flags, payload| Step::Segment(Planned { flags, payload, ..Planned::default() });
    let (name, value) =
        word.split_once('=').map_or((word, None), |(name, value)| (name, Some(value)));
    let step = match (name, value) {
        ("syn", None) => segment(TcpFlags::SYN, Vec::new()),
        ("ack", None) => segment(TcpFlags::ACK, Vec::new()),
        ("fin", None) => segment(TcpFlags::FIN | TcpFlags::ACK, Vec::new()),
        ("rst", None) => segment(TcpFlags::RST, Vec::new()),
        ("send", Some(text)) => segment(TcpFlags::PSH | TcpFlags::ACK, payload(text)?),
        ("wait", Some(text)) => match units::duration_with_unit(text) {
            Ok(time) if time <= LONGEST_WAIT => Step::Wait(time),
            _ => return Err("give a time with its unit, up to 1h, such as wait=200ms".into()),
        },
        ("release", None) if held_count(steps) == 0 => {
            return Err("no segment is held, so there is nothing to release".into());
        }
        ("release", None) => Step::Release,
        ("hold", None) | ("seq" | "ack" | "flags" | "win", Some(_)) => {
            let Some(Step::Segment(planned)) = steps.last_mut() else {
                return Err("it changes a segment, so it must follow a step that sends one".into());
            };
            match (name, value.unwrap_or_default()) {
                ("seq", text) => planned.seq = Some(Number::parse(text)?),
                ("ack", text) => planned.ack = Some(Number::parse(text)?),
                ("flags", letters) => planned.flags = flags(letters)?,
                ("win", text) => {
                    planned.window = Some(text.parse().or(Err("give a number up to 65535"))?)
                }
                _ => planned.is_held = true,
            }
            return Ok(());
        }
        _ => return Err(format!("netdoc does not know this step. {STEPS_HELP}")),
    };
    steps.push(step);
    Ok(())
}

fn held_count(steps: &[Step]) -> usize {
    let since_release = steps.iter().rev().take_while(|step| **step != Step::Release);
    since_release.filter(|step| matches!(step, Step::Segment(it) if it.is_held)).count()
}

impl Script {
    pub fn parse(words: &[String]) -> Result<Self, Error> {
        let mut steps = Vec::new();
        for word in words {
            add(&mut steps, word).map_err(|reason| {
                // A secret that is cut off could no longer be recognised.
                let start: String = crate::secrets::typed::shown(word).chars().take(40).collect();
                Error::Usage(format!("cannot use the step '{start}': {reason}"))
            })?;
            if steps.len() > MOST_STEPS {
                return Err(Error::Usage(format!(
                    "a conversation can have at most {MOST_STEPS} steps"
                )));
            }
        }
        if held_count(&steps) > 0 {
            return Err(Error::Usage(
                "a segment is held and never sent. Add the step release at the point where it \
                 should be sent"
                    .into(),
            ));
        } else if steps.iter().all(|step| matches!(step, Step::Wait(_))) {
            return Err(Error::Usage(format!("no step sends a segment. {STEPS_HELP}")));
        }
        Ok(Self(steps))
    }
}
