//! The files in `tests/fixtures/`.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use flate2::read::GzDecoder;

pub(crate) fn path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name)
}

pub(crate) fn bytes(name: &str) -> Vec<u8> {
    std::fs::read(path(name)).expect(name)
}

pub(crate) fn unpacked(name: &str) -> Vec<u8> {
    let mut bytes = Vec::new();
    GzDecoder::new(File::open(path(name)).expect(name)).read_to_end(&mut bytes).unwrap();
    bytes
}

pub(crate) fn snapshot(name: &str) -> String {
    String::from_utf8(unpacked(&format!("snapshots-v1/{name}.json.gz"))).unwrap()
}

pub(crate) fn snapshot_names() -> Vec<String> {
    let files = std::fs::read_dir(path("snapshots-v1")).unwrap();
    let name = |file: std::fs::DirEntry| file.file_name().to_str().unwrap().replace(".json.gz", "");
    let mut names: Vec<_> = files.flatten().map(name).collect();
    names.sort();
    names
}
