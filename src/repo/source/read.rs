//! Decrypts, unpacks and checks a stored snapshot in one pass.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::sync::mpsc;

use sha2::Digest;

use super::Source;
use crate::archive::{self, Format, UnpackError};
use crate::db::{Checked, Checker, HASH_SIZE, HashCheck, HashError, SECTOR_SIZE, TrailingHash};
use crate::model::Sha256;
use crate::sys::task::blocking;
use crate::sys::{Meter, Progress, text};

/// etcd suggests at most 8 GiB.
const MAX_DATABASE_SIZE: u64 = 256 << 30;
/// How far a file without a manifest may expand, once that is beyond [`ALWAYS_PLAUSIBLE`].
const MAX_RATIO: u64 = 1000;
const ALWAYS_PLAUSIBLE: u64 = 16 << 30;
/// A copied `member/snap/db` is longer than its database, because etcd grows it in steps.
const MAX_SLACK: u64 = 1 << 30;

/// Between the thread that unpacks and the one that checks.
const BLOCKS_IN_FLIGHT: usize = 8;

/// A file that is as etcd sent it.
pub struct Verified {
    pub format: Format,
    /// The size of the stored file.
    pub size: u64,
    /// The hash of the stored file.
    pub sha256: Sha256,
    pub checked: Checked,
}

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("{0}")]
    Corrupt(String),
    #[error(transparent)]
    Locked(Locked),
    /// This says nothing about the snapshot.
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// None of the given keys opens it.
#[derive(Debug, thiserror::Error)]
#[error("{explanation}")]
pub struct Locked {
    /// True if the file matches the hash in its manifest. Without a manifest, nothing was checked.
    pub hash_is_right: bool,
    explanation: String,
}

impl Source {
    pub async fn verify(self, progress: &dyn Progress) -> Result<Verified, ReadError> {
        self.verify_with(HashCheck::Required, progress).await
    }

    /// Whatever `hash` says, a hash that is there must be right, and so must the length of a file
    /// without one. A restore is less strict, since such a file may be all there is.
    pub async fn verify_with(
        self,
        hash: HashCheck,
        progress: &dyn Progress,
    ) -> Result<Verified, ReadError> {
        let meter = self.meter("verify", progress);
        let verified = blocking(move || self.read(hash, meter, |_, _| Ok(()))).await?;
        match verified.checked.hash {
            TrailingHash::Wrong => Err(ReadError::corrupt(HashError::Wrong)),
            TrailingHash::Missing
                if !verified.checked.database_size.is_multiple_of(SECTOR_SIZE) =>
            {
                Err(ReadError::corrupt("it ends within a page, so it was cut or has more appended"))
            }
            _ => Ok(verified),
        }
    }

    pub fn meter(&self, label: &str, progress: &dyn Progress) -> Meter {
        progress.begin(label, self.size)
    }

    /// Hands the unpacked snapshot to `sink`, with how much is still to come, this block included.
    /// None of it may be relied on until this has returned.
    pub fn read(
        &self,
        hash: HashCheck,
        meter: Meter,
        sink: impl FnMut(&[u8], u64) -> io::Result<()>,
    ) -> Result<Verified, ReadError> {
        self.check_key()?;
        let (sender, blocks) = mpsc::sync_channel(BLOCKS_IN_FLIGHT);
        let (checker, unpacked) = std::thread::scope(|scope| {
            let unpack = || self.unpack(meter, sender);
            let unpacking = std::thread::Builder::new().spawn_scoped(scope, unpack)?;
            let checker = self.check(blocks, sink);
            let unpacked =
                unpacking.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
            io::Result::Ok((checker, unpacked))
        })?;
        // If the checker gave up, that is why the other stopped.
        let (checker, (format, sha256)) = (checker?, unpacked?);
        let checked = checker.finish(hash).map_err(ReadError::corrupt)?;
        let sha256 = sha256.unwrap_or(checked.sha256);
        if hash == HashCheck::Required {
            self.compare(sha256)?;
        }
        Ok(Verified { format, size: self.size, sha256, checked })
    }

    /// Also hashes the stored file, unless the checker sees the very same bytes.
    #[expect(clippy::needless_pass_by_value, reason = "dropping the sender ends the check")]
    fn unpack(
        &self,
        meter: Meter,
        checker: mpsc::SyncSender<Vec<u8>>,
    ) -> Result<(Format, Option<Sha256>), ReadError> {
        let send = |block| Ok::<_, ReadError>(checker.send(block).map_err(io::Error::other)?);
        let format = archive::unpack(Metered { file: &self.file, meter }, &self.keys, send)?;
        let is_same = format == Format::Raw && !archive::is_encrypted(&self.file)?;
        Ok((format, (!is_same).then(|| self.hash()).transpose()?))
    }

    fn check(
        &self,
        blocks: mpsc::Receiver<Vec<u8>>,
        mut sink: impl FnMut(&[u8], u64) -> io::Result<()>,
    ) -> Result<Checker, ReadError> {
        let (mut checker, mut unpacked) = (Checker::default(), 0);
        for block in blocks {
            checker.feed(&block);
            let declared = checker.declared_size().map_err(ReadError::corrupt)?;
            let to_come = declared.unwrap_or(0).saturating_sub(unpacked).max(block.len() as u64);
            unpacked += block.len() as u64;
            self.check_size(declared, unpacked)?;
            // Nothing else would limit its size. A plain file's other meta page may still be good.
            let is_unbounded = self.expected.database_size.is_none() && unpacked > self.size;
            if let Some(error) = checker.header_error().filter(|_| is_unbounded) {
                return Err(ReadError::corrupt(format!(
                    "its database has no readable header: {error}; if this is all there is, unpack it, and restore that with --allow-suspect"
                )));
            }
            sink(&block, to_come)?;
        }
        Ok(checker)
    }

    /// Stops an archive that would expand for ever, as soon as that shows.
    fn check_size(&self, declared: Option<u64>, unpacked: u64) -> Result<(), ReadError> {
        let size = declared.unwrap_or(0).max(unpacked.saturating_sub(HASH_SIZE as u64));
        let plausible = Some(self.size.saturating_mul(MAX_RATIO).max(ALWAYS_PLAUSIBLE));
        let limits = [
            (self.expected.database_size, "that its manifest gives"),
            (Some(MAX_DATABASE_SIZE), "that a database may have"),
            (
                plausible.filter(|_| self.expected.database_size.is_none()),
                "that so small a file may hold",
            ),
            (declared.map(|size| size + MAX_SLACK), "that its database could fill"),
        ];
        match limits
            .into_iter()
            .find_map(|(limit, why)| Some((limit.filter(|limit| size > *limit)?, why)))
        {
            Some((limit, why)) => Err(ReadError::corrupt(format!(
                "it expands beyond the {} {why}",
                text::bytes(limit)
            ))),
            None => Ok(()),
        }
    }

    /// Finds out whether it can be decrypted, before anything is done with it.
    pub fn check_key(&self) -> Result<(), ReadError> {
        if !archive::is_encrypted(&self.file)? {
            return Ok(());
        }
        match archive::decrypt(&self.file, &self.keys) {
            Err(UnpackError::Locked) => {
                // A damaged header looks like a wrong key.
                self.compare(self.hash()?)?;
                let explanation = self.keys.explain_lock(&self.expected.recipients);
                Err(ReadError::Locked(Locked {
                    hash_is_right: self.expected.sha256.is_some(),
                    explanation,
                }))
            }
            opened => Ok(opened.map(drop)?),
        }
    }

    fn compare(&self, sha256: Sha256) -> Result<(), ReadError> {
        if self.expected.sha256.is_some_and(|expected| expected != sha256) {
            return Err(ReadError::corrupt("it does not match the SHA-256 in its manifest"));
        }
        Ok(())
    }

    fn hash(&self) -> io::Result<Sha256> {
        let (mut file, mut hasher) =
            (BufReader::with_capacity(256 << 10, &self.file), sha2::Sha256::new());
        file.rewind()?;
        while let block @ [_, ..] = file.fill_buf()? {
            hasher.update(block);
            let length = block.len();
            file.consume(length);
        }
        Ok(hasher.into())
    }
}

impl ReadError {
    #[expect(clippy::needless_pass_by_value, reason = "so that it fits map_err")]
    fn corrupt(cause: impl ToString) -> Self {
        Self::Corrupt(cause.to_string())
    }
}

impl From<UnpackError> for ReadError {
    fn from(error: UnpackError) -> Self {
        match error {
            UnpackError::Io(error) => Self::Io(error),
            corrupt => Self::corrupt(corrupt),
        }
    }
}

struct Metered<'a> {
    file: &'a File,
    meter: Meter,
}

impl Read for Metered<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.file.read(buffer).inspect(|length| (self.meter)(*length))
    }
}

impl Seek for Metered<'_> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.file.seek(to)
    }
}
