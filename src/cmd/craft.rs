use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use jiff::Timestamp;
use netdoc_core::util::units::show;
use netdoc_probe::craft::{self, Config, Origin, Script, Segment, Wire};
use netdoc_probe::{Source, Target};
use schemars::JsonSchema;
use serde::Serialize;

use super::prelude::*;
use super::succeeded;
use crate::cmd::flags::values::{FamilyArgs, host_and_port, positive_duration};
use crate::render::{Output, Record, Tone, time};

/// Play one hand-made TCP conversation, segment by segment
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Steps:
  syn, ack, fin, rst   Send that segment
  send=TEXT            Send data; \\r, \\n, \\t, \\\\ and \\xHH stand for bytes
  wait=TIME            Only listen
  release              Send the segments that are held

After a segment's step:
  seq=N, ack=N         Use this number; +N and -N change the usual one
  flags=LETTERS        Use these flags, of S A P F R U E W
  win=N                Use this window
  hold                 Keep it back until release

Examples:
  netdoc craft 10.0.0.2:80 --isn 4294967292 syn ack send=abc send=def
  netdoc craft 10.0.0.2:80 syn ack send=abc hold send=def release

Needs CAP_NET_RAW. Exits 1 if the peer resets, if it leaves something unacknowledged, or if a step could not be sent. Aim it only at what is yours.")]
pub(crate) struct Args {
    /// The server
    #[arg(value_name = "HOST:PORT")]
    target: String,
    /// What to send, in order
    #[arg(value_name = "STEP", required = true)]
    steps: Vec<String>,
    /// The sequence number of our SYN [default: random]
    #[arg(long, value_name = "N")]
    isn: Option<u32>,
    /// How long to wait for the answer to a SYN, and for the last acknowledgement
    #[arg(short = 'W', long, value_name = "TIME", default_value = "1s", value_parser = positive_duration)]
    timeout: Duration,
    /// Save both directions in this new pcap file
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,
    #[command(flatten)]
    family: FamilyArgs,
}

#[derive(Serialize, JsonSchema)]
struct Header {
    /// As tcpdump prints them: a dot is ACK.
    flags: String,
    seq: u32,
    /// Null without the ACK flag.
    ack: Option<u32>,
    window: u16,
    payload_bytes: u32,
}

#[derive(Clone, Copy, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Direction {
    Sent,
    Received,
}

#[derive(Serialize, JsonSchema)]
#[serde(tag = "type", rename_all = "lowercase")]
enum Entry {
    Segment {
        time: String,
        #[serde(skip)]
        at: Timestamp,
        direction: Direction,
        from: SocketAddr,
        to: SocketAddr,
        #[serde(flatten)]
        header: Header,
        /// With backslash escapes for the bytes that are not printable ASCII.
        payload: String,
        /// The reset with which netdoc ends a connection that the steps leave open.
        clean_up: bool,
    },
    Summary {
        peer: SocketAddr,
        sent: usize,
        received: u64,
        /// Of our payload.
        sent_bytes: usize,
        acked_bytes: usize,
        unacknowledged: Vec<Header>,
        peer_closed: bool,
        peer_reset: bool,
        steps_not_played: usize,
    },
}

impl Header {
    fn of(segment: &Segment) -> Self {
        Self {
            flags: segment.flag_letters(),
            seq: segment.seq,
            ack: segment.acknowledges().then_some(segment.ack),
            window: segment.window,
            payload_bytes: segment.payload_bytes(),
        }
    }

    /// As `tcpdump -S` prints it.
    fn text(&self) -> String {
        let Self { flags, seq, window, payload_bytes, .. } = self;
        let end = (*payload_bytes > 0).then(|| format!(":{}", seq.wrapping_add(*payload_bytes)));
        let ack = self.ack.map(|ack| format!(", ack {ack}"));
        let (end, ack) = (end.unwrap_or_default(), ack.unwrap_or_default());
        format!("Flags [{flags}], seq {seq}{end}{ack}, win {window}, length {payload_bytes}")
    }
}

impl Subcommand for Args {
    const HELP_SECTION: HelpSection = HelpSection::Path;
    const RESOLVER: Resolver = Resolver::Preferred;
    const SCHEMA: Schema = Some(|shapes| _ = shapes.record::<Entry>());

    fn output_kind(&self) -> OutputKind {
        OutputKind::Stream
    }

    fn run(&self, context: &Context, out: &mut Output) -> Outcome {
        let (host, port) = host_and_port(&self.target)?;
        let script = Script::parse(&self.steps)?;
        let wire =
            Wire::open(Target::resolve(host, self.family.family(), &Source::Any)?.at_port(port))?;
        let save = self.save.as_deref().map(super::pcap::create_capture_file).transpose()?;
        let (local, peer) = (wire.local, wire.peer);
        let tell = |at: Timestamp, origin: Origin, segment: &Segment| {
            let (direction, from, to) = match origin {
                Origin::Peer => (Direction::Received, peer, local),
                Origin::Step | Origin::CleanUp => (Direction::Sent, local, peer),
            };
            out.record(&Entry::Segment {
                time: time::rfc3339(at),
                at,
                direction,
                from,
                to,
                header: Header::of(segment),
                payload: segment.payload.escape_ascii().to_string(),
                clean_up: origin == Origin::CleanUp,
            })
        };
        let config = Config { isn: self.isn, timeout: self.timeout, save };
        let craft::Outcome { conversation, steps_left } =
            craft::play(wire, &script, config, &context.signals.cancel_on_interrupt()?, tell)?;
        let (sent_bytes, acked_bytes) = conversation.payload_bytes();
        let unacknowledged: Vec<Header> = conversation.unacknowledged().map(Header::of).collect();
        let has_worked =
            unacknowledged.is_empty() && !conversation.peer_has_reset && steps_left == 0;
        out.record(&Entry::Summary {
            peer,
            sent: conversation.sent_count(),
            received: conversation.received_count,
            sent_bytes,
            acked_bytes,
            unacknowledged,
            peer_closed: conversation.peer_has_closed,
            peer_reset: conversation.peer_has_reset,
            steps_not_played: steps_left,
        })?;
        Ok(succeeded(has_worked))
    }
}

impl Record for Entry {
    fn view(&self, out: &mut Output) -> io::Result<()> {
        match self {
            Self::Segment { at, direction, from, to, header, clean_up, .. } => {
                let clock = time::local_zone().to_datetime(*at).strftime("%H:%M:%S%.6f");
                let [source, destination] =
                    [from, to].map(|end| format!("{}.{}", end.ip(), end.port()));
                let family = if from.is_ipv4() { "IP" } else { "IP6" };
                let text = format!("{clock} {family} {source} > {destination}: {}", header.text());
                let tone =
                    if matches!(direction, Direction::Sent) { Tone::Plain } else { Tone::Strong };
                let why = if *clean_up { " (added, so that nothing stays open)" } else { "" };
                out.line(&[(tone, &text), (Tone::Faint, why)])
            }
            Self::Summary {
                peer,
                received,
                sent_bytes,
                acked_bytes,
                unacknowledged,
                peer_closed,
                peer_reset,
                steps_not_played,
                ..
            } => {
                let sentences = [
                    (*received == 0).then(|| format!("No TCP segment came back. `netdoc check {peer}` shows whether the port can be reached.")),
(*received > 0).then(|| match (sent_bytes, unacknowledged.is_empty()) {
                         (0, false) if *peer_reset && *received == 1 => format!("{peer} refused the connection."),
                        (0, true) if *peer_reset => format!("No data was sent to {peer}."),
 (0, true) => format!("{peer} left nothing unacknowledged."),
 (0, false) => format!("{peer} did not acknowledge everything."),
 _ => format!("{peer} acknowledged {acked_bytes} of {}.", show::plural(*sent_bytes as u64, "byte")),
}),
                    peer_closed.then(|| "It sent a FIN.".into()),
                    peer_reset.then(|| "A reset came from its address.".into()),
                    (*steps_not_played > 0).then(|| format!("netdoc left out {} at the end.", show::plural(*steps_not_played as u64, "step"))),
                ];
                out.blank()?;
                out.prose(
                    Tone::Strong,
                    &sentences.into_iter().flatten().collect::<Vec<_>>().join(" "),
                )?;
                unacknowledged.iter().try_for_each(|header| {
                    out.hanging((Tone::Bad, "never acknowledged: "), Tone::Plain, &header.text())
                })
            }
        }
    }
}
