//! Evidence that may be absent.

/// Evidence, or the reason why there is none. `?` on it turns a rule into a skipped check.
pub type Known<T> = Result<T, Missing>;

/// Why something is unknown, as a clause: "cannot read /proc/net/snmp: permission denied".
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error, serde::Serialize, serde::Deserialize)]
#[error("{0}")]
pub struct Missing(String);

impl Missing {
    pub fn new(reason: impl Into<String>) -> Self {
        Self(reason.into())
    }
}

impl From<&Missing> for Missing {
    fn from(missing: &Missing) -> Self {
        missing.clone()
    }
}
