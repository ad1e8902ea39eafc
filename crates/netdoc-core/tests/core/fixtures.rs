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
    unpacked(&format!("snapshots-v1/{name}.json.gz"))
}

pub(crate) fn unpacked(name: &str) -> String {
    let file = File::open(path(name)).expect(name);
    io::read_to_string(GzDecoder::new(file)).unwrap()
}

pub(crate) fn snapshot_names() -> Vec<String> {
    let names = names("snapshots-v1", ".json.gz");
    assert!(names.len() > 70);
    names
}

/// The files of a folder that have this ending, in order and without it.
pub(crate) fn names(folder: &str, ending: &str) -> Vec<String> {
    let files = fs::read_dir(path(folder)).unwrap().map(|file| file.unwrap().file_name());
    let mut names: Vec<String> =
        files.filter_map(|name| Some(name.to_str()?.strip_suffix(ending)?.into())).collect();
    names.sort();
    assert!(!names.is_empty(), "{folder}");
    names
}
