//! The formats that netdoc stores. Every later release must open what an earlier one wrote.
//!
//! Each format has types of its own, so that a change to the evidence cannot change it by accident.
//! A test compares their schemas with those in `tests/fixtures/`.

mod container_types;
mod convert;
pub mod netem_state;
pub mod ping_log;
pub mod recording;
pub mod snapshot;
mod snapshot_types;

use std::fmt::Display;

use serde_json::Value;

pub use convert::Stored;

use crate::{Known, Missing};

struct Format {
    name: &'static str,
    version_field: &'static str,
    /// The first step converts version 1 to version 2, and so on. Adding an optional field needs no
    /// step.
    migrations: &'static [fn(&mut Value)],
}

impl Format {
    const fn version(&self) -> u64 {
        self.migrations.len() as u64 + 1
    }

    /// Rewrites a value of any earlier version as the current one.
    fn migrate(&self, value: &mut Value) -> Known<()> {
        let (stored, current) = (&value[self.version_field], self.version());
        let done =
            stored.as_u64().and_then(|version| usize::try_from(version.checked_sub(1)?).ok());
        let done = done.ok_or_else(|| {
            Missing::new(format!("this {} is damaged: it has no valid format version", self.name))
        })?;
        let steps =
            self.migrations.get(done..).ok_or_else(|| too_new(self.name, stored, current))?;
        for step in steps {
            step(value);
        }
        value[self.version_field] = current.into();
        Ok(())
    }
}

fn too_new(format: &str, stored: impl Display, current: impl Display) -> Missing {
    Missing::new(format!(
        "it is a {format} in format version {stored}, but this netdoc reads version {current}. \
         Use a later release of netdoc"
    ))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn migration_starts_at_the_stored_version() {
        let migrations: &[fn(&mut Value)] =
            &[|value| value["b"] = 2.into(), |value| value["c"] = 3.into()];
        let format = Format { name: "log", version_field: "v", migrations };
        let migrated = |mut value| format.migrate(&mut value).map(|()| value).ok();
        assert_eq!(migrated(json!({"v": 1})), Some(json!({"v": 3, "b": 2, "c": 3})));
        assert_eq!(migrated(json!({"v": 2})), Some(json!({"v": 3, "c": 3})));
        assert_eq!([json!({"v": 0}), json!({"v": 4}), json!([])].map(migrated), [None, None, None]);
    }
}
