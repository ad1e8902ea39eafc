//! Evidence that may be absent.

/// Evidence, or the reason why there is none. `?` on it turns a rule into a skipped check.
pub type Known<T> = Result<T, Missing>;

/// Why something is unknown. In JSON it is only its reason.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error, serde::Serialize, serde::Deserialize)]
#[serde(transparent)]
#[error("{reason}")]
pub struct Missing {
    /// A clause: "cannot read /proc/net/snmp: permission denied".
    reason: String,
    #[serde(skip)]
    pub lack: Lack,
}

/// What the user would have to supply.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Lack {
    Rights,
    /// The paste lacks the output of this command.
    Output(&'static str),
    #[default]
    Other,
}

impl Missing {
    pub fn new(reason: impl Into<String>) -> Self {
        Self::of(Lack::Other, reason)
    }

    pub fn of(lack: Lack, reason: impl Into<String>) -> Self {
        Self { reason: reason.into(), lack }
    }

    /// The same lack, with these words before its reason.
    #[must_use]
    pub fn after(&self, words: &str) -> Self {
        Self::of(self.lack, format!("{words} {self}"))
    }
}

impl From<&Missing> for Missing {
    fn from(missing: &Missing) -> Self {
        missing.clone()
    }
}
