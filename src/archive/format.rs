//! What a file's first bytes show it to be.

use std::fmt;
use std::io::{self, Read};

use serde::Serialize;

/// A tar's first header, which has the furthest of the marks.
const HEAD_SIZE: u64 = 512;
const TAR_MAGIC_AT: usize = 257;
const BOLT_MAGIC: [u8; 4] = 0xED0C_DAED_u32.to_le_bytes();
const BOLT_MAGIC_AT: usize = 16;

/// The outermost container of a file.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    Zip,
    Zstd,
    Gzip,
    Xz,
    Bzip2,
    Zlib,
    Tar,
    Raw,
}

impl Format {
    pub fn of(head: &[u8]) -> Self {
        match head {
            _ if is_a_database(head) => Self::Raw,
            // Before the others, since a tar starts with a file's name.
            _ if has_at(head, TAR_MAGIC_AT, b"ustar") && has_tar_checksum(head) => Self::Tar,
            [b'P', b'K', ..] => Self::Zip,
            // The second form is a skippable frame, which pzstd puts first.
            [0x28, 0xB5, 0x2F, 0xFD, ..] | [0x50..=0x5F, 0x2A, 0x4D, 0x18, ..] => Self::Zstd,
            [0x1F, 0x8B, ..] => Self::Gzip,
            [0xFD, b'7', b'z', b'X', b'Z', 0, ..] => Self::Xz,
            [b'B', b'Z', b'h', b'1'..=b'9', ..] => Self::Bzip2,
            [0x78, 0x01 | 0x5E | 0x9C | 0xDA, ..] => Self::Zlib,
            _ => Self::Raw,
        }
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

/// Reads as many bytes as it takes to tell what a file is.
pub fn head(file: &mut (impl Read + ?Sized)) -> io::Result<Vec<u8>> {
    let mut head = Vec::new();
    file.take(HEAD_SIZE).read_to_end(&mut head).map(|_| head)
}

/// Whether it starts like a bbolt database. That picks the snapshot among an archive's files.
pub fn is_a_database(head: &[u8]) -> bool {
    head.starts_with(&[0; 8]) && has_at(head, BOLT_MAGIC_AT, &BOLT_MAGIC)
}

fn has_at(head: &[u8], offset: usize, magic: &[u8]) -> bool {
    head.get(offset..).is_some_and(|rest| rest.starts_with(magic))
}

fn has_tar_checksum(head: &[u8]) -> bool {
    head.len() as u64 == HEAD_SIZE && {
        let mut header = tar::Header::from_byte_slice(head).clone();
        let written = header.cksum().ok();
        header.set_cksum();
        written == header.cksum().ok()
    }
}
