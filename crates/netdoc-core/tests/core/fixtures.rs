//! The files in `tests/fixtures/`.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use flate2::read::GzDecoder;

pub(crate) fn path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/fixtures").join(name)
}

pub(crate) fn text(name: &str) -> String {
    fs::read_to_string(path(name)).expect(name)
}

/// What `netdoc snapshot` wrote during a real fault, or on a healthy host.
pub(crate) fn snapshot(name: &str) -> String {
    let file = File::open(path(&format!("snapshots-v1/{name}.json.gz"))).expect(name);
    io::read_to_string(GzDecoder::new(file)).unwrap()
}

pub(crate) fn snapshot_names() -> Vec<String> {
    let files = fs::read_dir(path("snapshots-v1")).unwrap().map(|file| file.unwrap().file_name());
    let names: Vec<_> = files.map(|name| name.to_str().unwrap().replace(".json.gz", "")).collect();
    assert!(names.len() > 70);
    names
}
