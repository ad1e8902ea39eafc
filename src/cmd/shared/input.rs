//! Small text files that the user names.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use netdoc_core::read;
use netdoc_core::units::show;
use netdoc_linux::Context;

use crate::failure::Usage;

/// `-` is standard input.
pub(crate) fn read_text(path: &Path, most_bytes: u64) -> anyhow::Result<String> {
    let action = format!("read {}", path.display());
    let source: Box<dyn Read> = if path == "-" {
        Box::new(io::stdin())
    } else {
        Box::new(File::open(path).doing(&action)?)
    };
    let mut bytes = Vec::new();
    source.take(most_bytes + 1).read_to_end(&mut bytes).doing(&action)?;
    if bytes.len() as u64 > most_bytes {
        return Err(Usage(format!(
            "{} is larger than the limit of {}",
            path.display(),
            show::bytes(most_bytes)
        ))
        .into());
    }
    Ok(read::decode(&bytes))
}
