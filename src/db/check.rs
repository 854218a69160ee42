//! Checks a snapshot's hash and structure in the pass that reads it.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use sha2::{Digest, Sha256};

use super::bolt;
use super::records::{self, Contents, Records, StructureError};
use crate::model;

pub const HASH_SIZE: usize = 32;
/// A database's size is a multiple of this, which is how etcd's tools tell that a hash follows it.
pub const SECTOR_SIZE: u64 = 512;

/// Whether a snapshot must end with etcd's SHA-256.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum HashCheck {
    Required,
    /// For a copied `member/snap/db`, which has none.
    Skipped,
}

impl HashCheck {
    /// What the flag `--skip-hash-check` asks for.
    pub fn unless(is_skipped: bool) -> Self {
        if is_skipped { Self::Skipped } else { Self::Required }
    }
}

/// The SHA-256 that etcd appends. It is right, unless the check was [`HashCheck::Skipped`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TrailingHash {
    Right,
    Missing,
    Wrong,
}

/// A snapshot whose hash is right, so it is what etcd sent.
#[derive(Debug)]
pub struct Checked {
    pub database_size: u64,
    /// The digest of the whole snapshot, etcd's hash included.
    pub sha256: model::Sha256,
    pub hash: TrailingHash,
    /// The result of the structure check. An error may be etcd's disk, or a mistake in our reader.
    pub contents: Result<Contents, StructureError>,
}

impl Checked {
    pub fn revision(&self) -> Option<u64> {
        self.contents.as_ref().ok().map(|contents| contents.revision)
    }
}

#[derive(Debug, thiserror::Error)]
pub enum HashError {
    #[error("it is empty")]
    Empty,
    #[error("it is not an etcd snapshot: it does not start like a bbolt database")]
    Foreign,
    #[error("it is cut short: the database ends after {found} of its {expected} bytes")]
    Cut { found: u64, expected: u64 },
    #[error(
        "it has no SHA-256 at its end: it was cut short, or copied from member/snap/db instead of \
         saved as a snapshot (--skip-hash-check takes such a copy)"
    )]
    Missing,
    #[error(
        "the SHA-256 at its end does not match its contents: it was damaged after etcd sent it"
    )]
    Wrong,
}

/// Checks a snapshot's hash and structure while its bytes go by.
#[derive(Default)]
pub struct Checker {
    hasher: Sha256,
    scanner: bolt::Scanner<Records>,
    /// The newest bytes, held back because they are the hash if nothing follows them.
    tail: Vec<u8>,
    length: u64,
}

impl Checker {
    /// Checks a database on disk that has no hash yet. `sha256` is then the one to append.
    pub fn of_database(file: &File, check: impl Fn() -> io::Result<()>) -> io::Result<Checked> {
        let (mut checker, mut block) = (Self::default(), vec![0; 256 << 10]);
        while let length @ 1.. = file.read_at(&mut block, checker.length)? {
            check()?;
            checker.feed(&block[..length]);
        }
        checker.finish(HashCheck::Skipped).map_err(io::Error::other)
    }

    pub fn feed(&mut self, bytes: &[u8]) {
        self.length += bytes.len() as u64;
        let (body, newest) = bytes.split_at(bytes.len().saturating_sub(HASH_SIZE));
        let released = (self.tail.len() + newest.len()).saturating_sub(HASH_SIZE);
        for part in [&self.tail[..released], body] {
            self.hasher.update(part);
            self.scanner.feed(part);
        }
        self.tail.drain(..released);
        self.tail.extend_from_slice(newest);
    }

    /// The size of the database by its own account, once that is known.
    pub fn declared_size(&self) -> Result<Option<u64>, HashError> {
        match self.scanner.declared_size() {
            Some(Err(bolt::Error::NotBolt)) => Err(HashError::Foreign),
            size => Ok(size.and_then(Result::ok)),
        }
    }

    /// What is wrong with the meta pages, once that is known.
    pub fn header_error(&self) -> Option<String> {
        self.scanner.declared_size()?.err().map(ToString::to_string)
    }

    pub fn finish(mut self, hash: HashCheck) -> Result<Checked, HashError> {
        let has_hash = self.length % SECTOR_SIZE == HASH_SIZE as u64 && self.length > SECTOR_SIZE;
        let sha256 = self.hasher.clone().chain_update(&self.tail).into();
        let hash_is_right = has_hash && self.hasher.finalize().as_slice() == self.tail;
        if !has_hash {
            self.scanner.feed(&self.tail);
        }
        let database_size = self.length - if has_hash { HASH_SIZE as u64 } else { 0 };
        let checked = |buckets: Result<_, bolt::Error>| Checked {
            database_size,
            sha256,
            hash: match (has_hash, hash_is_right) {
                (false, _) => TrailingHash::Missing,
                (true, true) => TrailingHash::Right,
                (true, false) => TrailingHash::Wrong,
            },
            contents: buckets.map_err(Into::into).and_then(records::contents),
        };
        match self.scanner.finish() {
            buckets if hash_is_right => Ok(checked(buckets)),
            _ if self.length == 0 => Err(HashError::Empty),
            Err(bolt::Error::NotBolt) => Err(HashError::Foreign),
            Err(bolt::Error::Short { expected, .. }) => {
                Err(HashError::Cut { found: self.length, expected })
            }
            buckets if hash == HashCheck::Skipped => Ok(checked(buckets)),
            _ if has_hash => Err(HashError::Wrong),
            _ => Err(HashError::Missing),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SAMPLE: &[u8] = include_bytes!("../../tests/data/etcd-3.6.db");

    fn check(snapshot: &[u8], piece: usize) -> Result<Checked, HashError> {
        let mut checker = Checker::default();
        snapshot.chunks(piece).for_each(|bytes| checker.feed(bytes));
        checker.finish(HashCheck::Required)
    }

    #[test]
    fn the_hash_is_found_however_the_bytes_arrive() {
        for piece in [1, 31, 32, 33, 32_768, SAMPLE.len()] {
            let checked = check(SAMPLE, piece).unwrap();
            assert_eq!((checked.database_size, checked.revision().unwrap()), (49_152, 204));
        }
    }

    #[test]
    fn a_record_that_does_not_decode_is_a_structure_error() {
        let mut database = SAMPLE[..49_152].to_vec();
        let newest = [&204u64.to_be_bytes()[..], b"_", &[0; 8]].concat();
        for at in 0..database.len() - 19 {
            if database[at..].starts_with(&newest) {
                database[at + 17..at + 19].fill(0xFF);
            }
        }
        let snapshot = [&database[..], &Sha256::digest(&database)].concat();
        let error = check(&snapshot, 4096).unwrap().contents.unwrap_err();
        assert!(matches!(error, StructureError::BadRecords("key")), "{error}");
    }
}
