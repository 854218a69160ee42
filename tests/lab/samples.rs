//! One real snapshot of etcd 3.6.6, at revision 204 with 151 keys, in every wrapping.

use std::fs;
use std::io::Write;

use super::{output_of, program, repository};

pub fn raw() -> Vec<u8> {
    fs::read(repository("tests/data/etcd-3.6.db")).unwrap()
}

pub fn k3s_zip() -> Vec<u8> {
    fs::read(repository("tests/data/etcd-snapshot-cp-1-1798174800.zip")).unwrap()
}

pub fn zstd() -> Vec<u8> {
    output_of(program("tools", "zstd").arg("-c").arg(repository("tests/data/etcd-3.6.db")))
}

pub fn gzip() -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(&raw()).unwrap();
    encoder.finish().unwrap()
}
