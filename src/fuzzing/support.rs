//! What several harnesses need.

use std::fs::File;
use std::io::{Read, Seek, Write};

use jiff::Timestamp;
use rustix::fs::{MemfdFlags, memfd_create};

pub const DATABASE: &[u8] = include_bytes!("../../tests/data/etcd-3.6.db");
/// The public key of 32 times 0x42, as in age's own tests.
pub const RECIPIENT: &str = "age1zvkyg2lqzraa2lnjvqej32nkuu0ues2s82hzrye869xeexvn73equnujwj";

pub fn now() -> Timestamp {
    "2027-01-01T00:00:00Z".parse().unwrap()
}

pub fn texts(texts: &[&str]) -> Vec<Vec<u8>> {
    texts.iter().map(|text| text.as_bytes().to_vec()).collect()
}

/// A real file, with the system's own errors, that touches no disk.
pub fn file_of(bytes: &[u8]) -> File {
    let mut file = File::from(memfd_create("input", MemfdFlags::CLOEXEC).unwrap());
    file.write_all(bytes).unwrap();
    file
}

pub fn bytes_of(mut file: &File) -> Vec<u8> {
    let mut bytes = Vec::new();
    file.rewind().unwrap();
    file.read_to_end(&mut bytes).unwrap();
    bytes
}

/// No input may forge a log line, or steer a terminal.
#[track_caller]
pub fn assert_one_line(message: &impl ToString) {
    let message = message.to_string();
    assert!(!message.is_empty() && !message.contains(char::is_control), "{message:?}");
}
