//! A program's listing loses no line, and names nothing outside its store.

use std::path::{Component, Path};

use super::support::{assert_one_line, texts};
use crate::store::command::listing::parse;

pub fn seeds() -> Vec<Vec<u8>> {
    texts(&["4160 a-b-1.zip\n  12 a b\r\n\n0\t./.manifests/a-b-1.zip.json\n", "7 café\n"])
}

pub fn check(input: &[u8]) {
    let Ok(listing) = parse(input).inspect_err(assert_one_line) else { return };
    let lines = input.split(|byte| *byte == b'\n').filter(|line| !matches!(*line, b"" | b"\r"));
    assert_eq!(listing.len(), lines.count());
    for key in listing.keys() {
        assert!(Path::new(key).components().all(|part| matches!(part, Component::Normal(_))));
    }
    let lines: Vec<_> = listing.iter().map(|(key, size)| format!("{size} {key}\r\n")).collect();
    assert_eq!(parse(lines.concat().as_bytes()), Ok(listing));
}
