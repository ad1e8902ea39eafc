//! The evidence that the stored formats hold as text. That text is part of the format.

use super::Stored;
use crate::{Lack, Missing};

/// Each type is stored as it is displayed, and read with its function.
macro_rules! as_text {
    ($($live:ty: $read:expr;)*) => {$(
        impl Stored<$live> for String {
            fn store(live: &$live) -> Self {
                live.to_string()
            }

            fn load(self) -> $live {
                $read(&self)
            }
        }
    )*};
}

as_text! {
    Missing: missing;
}

fn missing(reason: &str) -> Missing {
    let marks = ["CAP_", "needs root", "permission denied", "operation not permitted"];
    let lacks_rights = marks.iter().any(|mark| reason.contains(mark));
    Missing::of(if lacks_rights { Lack::Rights } else { Lack::Other }, reason)
}
