//! The log of `udp --listen`.

use std::io;
use std::net::SocketAddr;
use std::process::ExitCode;
use std::time::Duration;

use netdoc_core::util::units::show;
use netdoc_linux::signals::Cancel;
use netdoc_probe::udp::listen::{Arrival, Content, Listener};
use schemars::JsonSchema;
use serde::Serialize;

use crate::cmd::Outcome;
use crate::render::{Output, Record, Tone, time};

#[derive(Serialize, JsonSchema)]
#[serde(tag = "type", rename_all = "lowercase")]
pub(super) enum Entry<'a> {
    Listening {
        local: SocketAddr,
    },
    Arrival {
        at: String,
        source: SocketAddr,
        local: SocketAddr,
        size_bytes: usize,
        seq: Option<u32>,
        preview: Option<&'a str>,
        answered: bool,
        #[serde(skip)]
        of: &'a Arrival,
    },
    Summary {
        received: u64,
        answered: u64,
    },
}

pub(super) fn run(
    listener: &Listener,
    cancel: &Cancel,
    duration: Option<Duration>,
    out: &mut Output,
) -> Outcome {
    out.record(&Entry::Listening { local: listener.local() })?;
    let (mut received, mut answered) = (0, 0);
    listener.serve(cancel, duration, |arrival| {
        let Some(arrival) = arrival else { return out.flush() };
        (received, answered) = (received + 1, answered + u64::from(arrival.answered));
        out.record_unflushed(&Entry::Arrival {
            at: time::rfc3339(arrival.at),
            source: arrival.from,
            local: arrival.to,
            size_bytes: arrival.bytes,
            seq: if let Content::Probe { seq } = arrival.content { Some(seq) } else { None },
            preview: if let Content::Other { preview } = &arrival.content {
                Some(preview)
            } else {
                None
            },
            answered: arrival.answered,
            of: arrival,
        })
    })?;
    out.record(&Entry::Summary { received, answered })?;
    Ok(ExitCode::SUCCESS)
}

impl Record for Entry<'_> {
    fn view(&self, out: &mut Output) -> io::Result<()> {
        match self {
            Self::Listening { local } => out.prose(
                Tone::Plain,
                &format!(
                    "Listening on {local}; Ctrl-C ends it. At the other end: `netdoc udp HOST {}`",
                    local.port()
                ),
            ),
            Self::Arrival { of, .. } => {
                let (tone, what) = match &of.content {
                    Content::Other { preview } => (Tone::Plain, preview.clone()),
                    _ if !of.answered => {
                        (Tone::Bad, "probe, but the reply could not be sent".into())
                    }
                    Content::Probe { seq } => (Tone::Good, format!("probe {seq}, answered")),
                    Content::TallyRequest => (Tone::Good, "end of a train, answered".into()),
                };
                let from = format!("{}  {:>4} B  ", of.from, of.bytes);
                out.line(&[
                    (Tone::Faint, &time::line_start(of.at)),
                    (Tone::Plain, &from),
                    (tone, &what),
                ])
            }
            Self::Summary { received, answered } => {
                out.blank()?;
                out.prose(
                    Tone::Plain,
                    &format!(
                        "{} arrived, {} answered",
                        show::plural(*received, "datagram"),
                        show::count(*answered)
                    ),
                )
            }
        }
    }
}
