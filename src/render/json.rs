//! The envelopes of JSON output.

use std::io::{self, Write};

use schemars::JsonSchema;
use serde::Serialize;

use super::{Fields, Output};

pub(super) const SCHEMA: u32 = 1;

#[derive(Serialize)]
struct Envelope<'a, T> {
    schema: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    command: Option<&'a str>,
    #[serde(flatten)]
    body: &'a T,
}

/// The command could not run, and exits 2.
#[derive(Serialize, JsonSchema)]
pub(super) struct Failure {
    /// Why the command could not run.
    error: Error,
}

#[derive(Serialize, JsonSchema)]
struct Error {
    /// The class of the error, for scripts.
    kind: ErrorKind,
    /// The cause and the next step, for people.
    message: String,
}

#[derive(Clone, Copy, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum ErrorKind {
    Usage,
    Input,
    Resolve,
    Permission,
    NotFound,
    Conflict,
    Unsupported,
    Output,
    System,
}

/// JSON leaves DEL, the C1 controls and bidi marks raw, and a terminal would obey them.
struct EscapingFormatter;

impl serde_json::ser::Formatter for EscapingFormatter {
    #[inline]
    fn write_string_fragment<W: ?Sized + Write>(
        &mut self,
        writer: &mut W,
        fragment: &str,
    ) -> io::Result<()> {
        if fragment.bytes().all(|byte| byte < 0x7f) {
            return writer.write_all(fragment.as_bytes());
        }
        fragment.chars().try_for_each(|c| {
            if netdoc_core::util::text::is_control_or_bidi(c) {
                write!(writer, "\\u{:04x}", u32::from(c))
            } else {
                write!(writer, "{c}")
            }
        })
    }
}

pub(super) fn write_json(writer: impl Write, value: &impl Serialize) -> io::Result<()> {
    Ok(value.serialize(&mut serde_json::Serializer::with_formatter(writer, EscapingFormatter))?)
}

impl Output {
    fn json_line(&mut self, value: &impl Serialize) -> io::Result<()> {
        write_json(&mut self.writer, value)?;
        self.end_line()
    }

    pub(crate) fn json_report(&mut self, command: &str, body: &impl Serialize) -> io::Result<()> {
        self.json_line(&Envelope { schema: SCHEMA, command: Some(command), body })
    }

    pub(crate) fn json_error(&mut self, kind: ErrorKind, message: String) -> io::Result<()> {
        self.json_record(&Failure { error: Error { kind, message } })?;
        self.flush()
    }

    pub(super) fn json_record(&mut self, body: &impl Serialize) -> io::Result<()> {
        self.json_line(&Envelope { schema: SCHEMA, command: None, body })
    }
}

/// A report whose first field is a list too long to hold. Nothing is written before the first item,
/// so that a command that cannot start prints only its error object.
pub(crate) struct JsonList {
    opening: Option<String>,
    item: Vec<u8>,
}

impl JsonList {
    pub(crate) fn new(command: &'static str, field: &'static str) -> Self {
        Self {
            item: Vec::new(),
            opening: Some(format!(r#"{{"schema":{SCHEMA},"command":"{command}","{field}":["#)),
        }
    }

    /// `describe` writes at least one field.
    pub(crate) fn push(
        &mut self,
        out: &mut Output,
        describe: impl FnOnce(&mut Fields<'_>),
    ) -> io::Result<()> {
        self.item.clear();
        describe(&mut Fields { bytes: &mut self.item });
        self.item.push(b'}');
        out.verbatim(self.opening.take().as_deref().unwrap_or(",\n").as_bytes())?;
        out.verbatim(&self.item)
    }

    /// `rest` is a struct with the report's other fields, at least one.
    pub(crate) fn finish(self, out: &mut Output, rest: &impl Serialize) -> io::Result<()> {
        let mut fields = Vec::new();
        write_json(&mut fields, rest)?;
        out.verbatim(
            &[self.opening.unwrap_or_default().as_bytes(), b"],", &fields[1..], b"\n"].concat(),
        )
    }
}
