//! Real snapshots of versions that have no package: 3.6.6 in every wrapping, and 3.7.1.

use std::fs;
use std::io::Write;

use super::{output_of, program, repository};

/// A plain snapshot, and what the etcd that wrote it said about it. Each has 151 keys.
pub struct Sample {
    pub version: &'static str,
    pub revision: u64,
    pub hash_kv: u64,
}

/// The samples of 3.6 and 3.7.
pub const NEWER: [Sample; 2] = [
    Sample { version: "3.6", revision: 204, hash_kv: 2_319_468_727 },
    Sample { version: "3.7", revision: 164, hash_kv: 2_858_786_535 },
];

impl Sample {
    pub fn bytes(&self) -> Vec<u8> {
        fs::read(repository(&format!("tests/data/etcd-{}.db", self.version))).unwrap()
    }
}

/// The sample of 3.6. The next three functions wrap it.
pub fn raw() -> Vec<u8> {
    fs::read(repository("tests/data/etcd-3.6.db")).unwrap()
}

pub fn k3s_zip() -> Vec<u8> {
    fs::read(repository("tests/data/etcd-snapshot-cp-1-1798174800.zip")).unwrap()
}

pub fn zstd() -> Vec<u8> {
    zstd_of(&raw())
}

pub fn gzip() -> Vec<u8> {
    gzip_of(&raw())
}

/// `bytes` as the stock `zstd` compresses them.
pub fn zstd_of(bytes: &[u8]) -> Vec<u8> {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(bytes).unwrap();
    output_of(program("tools", "zstd").arg("-c").arg(file.path()))
}

/// `bytes` as gzip.
pub fn gzip_of(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}
