//! Writes a new snapshot's file in one pass: it checks, compresses and encrypts the bytes as they come.

use std::io::{self, Write};

use sha2::Digest;

use crate::archive::{self, Encryptor, Entry, Packer, Recipients, Threads};
use crate::db::{Checked, Checker, HashCheck};
use crate::model::{Compression, Sha256};
use crate::sys::space::Spool;

/// A file that is being written. Its methods block.
pub struct Packing {
    checker: Checker,
    packer: Packer<Encryptor<Output>>,
}

/// A file that has been written, of a snapshot whose hash is right.
pub struct Packed {
    /// Of the stored file.
    pub size: u64,
    /// Of the stored file.
    pub sha256: Sha256,
    pub checked: Checked,
}

impl Packing {
    pub fn new(
        spool: Spool,
        (options, threads): (archive::Options, Threads),
        recipients: Option<&Recipients>,
        entry: Entry,
    ) -> anyhow::Result<Self> {
        let is_plain = options.compression() == Compression::None;
        if is_plain {
            spool.admit(entry.size)?;
        }
        let hasher = (!is_plain || recipients.is_some()).then(sha2::Sha256::new);
        let output = Encryptor::new(Output { spool, hasher }, recipients)?;
        Ok(Self {
            checker: Checker::default(),
            packer: Packer::new(output, options, threads, entry)?,
        })
    }

    pub fn write(&mut self, block: Vec<u8>) -> io::Result<()> {
        self.checker.feed(&block);
        self.packer.write(block)
    }

    /// The error is a [`crate::db::HashError`] if the bytes were no whole snapshot.
    pub fn finish(self) -> anyhow::Result<Packed> {
        let checked = self.checker.finish(HashCheck::Required)?;
        let Output { spool, hasher } = self.packer.finish()?.finish()?;
        let sha256 = hasher.map_or(checked.sha256, Into::into);
        Ok(Packed { size: spool.written(), sha256, checked })
    }
}

/// The stored file while it is written.
struct Output {
    spool: Spool,
    /// A plain file needs none: the checker hashes the same bytes.
    hasher: Option<sha2::Sha256>,
}

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.spool.write_all(bytes)?;
        if let Some(hasher) = &mut self.hasher {
            hasher.update(bytes);
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.spool.flush()
    }
}
