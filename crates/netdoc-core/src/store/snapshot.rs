//! The file that `netdoc snapshot` writes.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Format, Stored, snapshot_types as stored};
use crate::evidence::capture::Capture;
use crate::evidence::socket::Socket;
use crate::evidence::window::Window;
use crate::{Known, Missing};

const FORMAT: Format = Format { name: "snapshot", version_field: "version", migrations: &[] };

/// What `netdoc snapshot` writes.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Saved {
    version: u64,
    taken_at: String,
    /// For netdoc to read back. Scripts should not depend on what is in it.
    #[schemars(with = "Value")]
    window: stored::Window,
    /// The first few, for `conns --from`. The same holds for them.
    #[schemars(with = "Vec<Value>")]
    sockets: Vec<stored::Socket>,
}

impl Saved {
    pub fn new(window: &Window, sockets: &[Socket], taken_at: String) -> Self {
        let sockets = sockets.iter().map(Stored::store).collect();
        Self { version: FORMAT.version(), taken_at, window: Stored::store(window), sockets }
    }

    /// Of the parts that the schema of `netdoc snapshot` leaves open.
    pub fn inner_schema() -> schemars::Schema {
        schemars::schema_for!((stored::Window, Vec<stored::Socket>))
    }

    /// None if the text is not a snapshot at all.
    pub fn open(text: &str) -> Option<Known<Capture>> {
        let start: String = text.chars().filter(|c| !c.is_whitespace()).take(200).collect();
        let is_ours = start.starts_with('{')
            && (start.contains(r#""command":"snapshot""#) || text.contains(r#""window""#));
        is_ours.then(|| Self::decode(text))
    }

    fn decode(text: &str) -> Known<Capture> {
        let damaged = |error| {
            Missing::new(format!("it is a netdoc snapshot, but cut off or damaged ({error})"))
        };
        let mut values = serde_json::Deserializer::from_str(text).into_iter::<Value>();
        let mut value = values.next().transpose().map_err(damaged)?.unwrap_or_default();
        // Anything else after it, such as the end of a code fence, is left alone.
        if text[values.byte_offset()..].contains(r#""window""#) {
            return Err(Missing::new(
                "it holds several snapshots. Give each a file and a --from of its own",
            ));
        }
        FORMAT.migrate(&mut value)?;
        if !has_sane_times(&value) {
            return Err(Missing::new(
                "it is a netdoc snapshot, but damaged (a time is out of range)",
            ));
        }
        let saved: Self = serde_json::from_value(value).map_err(damaged)?;
        let (mut window, sockets): (Window, _) = (saved.window.load(), saved.sockets.load());
        for summary in window
            .earlier
            .iter_mut()
            .chain([&mut window.now])
            .flat_map(|snapshot| &mut snapshot.tcp)
        {
            // This builds the index of the listeners, which is not stored.
            summary.services.retain(|_| true);
        }
        Ok(Capture { sockets, kinds: vec!["netdoc snapshot"], ..Capture::live(window) })
    }
}

/// Sums of larger ones would overflow.
fn has_sane_times(value: &Value) -> bool {
    match value {
        Value::Array(items) => items.iter().all(has_sane_times),
        Value::Object(fields) => fields.iter().all(|(name, value)| {
            has_sane_times(value) && !(name == "secs" && value.as_u64() > Some(1 << 40))
        }),
        _ => true,
    }
}
