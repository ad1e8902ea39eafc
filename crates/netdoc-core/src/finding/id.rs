//! The id of each kind of finding.

use std::fmt;

use serde::{Serialize, Serializer};

macro_rules! define_ids {
    ($($folder:ident { $($variant:ident = $name:literal in $file:ident,)* })*) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, schemars::JsonSchema)]
        // Later releases add ids, so the schema does not list them.
        #[schemars(with = "String", inline)]
        pub enum RuleId { $($($variant,)*)* }

        impl RuleId {
            pub const ALL: &[Self] = &[$($(Self::$variant,)*)*];

            pub fn name(self) -> &'static str {
                match self { $($(Self::$variant => $name,)*)* }
            }
        }
    };
}

crate::registry::with_all_rules!(define_ids);

impl fmt::Display for RuleId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl Serialize for RuleId {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}
