//! A stored snapshot, opened for reading: a path, or a copy in any store.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::path::Path;
use std::sync::mpsc;

use anyhow::{Context, ensure};
use futures::TryStreamExt;
use sha2::Digest;

use crate::archive::{self, Format, UnpackError};
use crate::database::{Checked, Checker, HASH_SIZE, HashCheck};
use crate::durable::{self, IoContext, blocking};
use crate::index::Catalog;
use crate::model::{Facts, Meter, Progress, Record, Sha256, text};
use crate::space::{Cache, Spool};
use crate::store::{Fault, Store};

/// etcd suggests at most 8 GiB.
const MAX_DATABASE_SIZE: u64 = 256 << 30;
/// A copied `member/snap/db` is longer than its database, because etcd grows it in steps.
const MAX_SLACK: u64 = 1 << 30;

/// Between the thread that unpacks and the one that checks.
const BLOCKS_IN_FLIGHT: usize = 8;

pub struct Source {
    file: File,
    size: u64,
    /// What its manifest says, if it has one.
    expected: Facts,
}

/// A file that is as etcd sent it.
pub struct Verified {
    pub format: Format,
    /// Of the stored file.
    pub size: u64,
    /// Of the stored file.
    pub sha256: Sha256,
    pub checked: Checked,
}

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("{0}")]
    Corrupt(String),
    /// This says nothing about the snapshot.
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl Source {
    pub fn open(path: &Path) -> anyhow::Result<Self> {
        // Asked first, because opening a pipe would wait for ever.
        let metadata = path.metadata().cannot("open", path)?;
        ensure!(metadata.is_file(), "{} is not a file", path.display());
        Ok(Self {
            file: File::open(path).cannot("open", path)?,
            size: metadata.len(),
            expected: Facts::default(),
        })
    }

    /// A remote copy is downloaded to a nameless file in `scratch_dir`, so nothing can be left behind.
    pub async fn fetch(
        catalog: &Catalog,
        copy: &Record,
        progress: &dyn Progress,
    ) -> anyhow::Result<Self> {
        let store = catalog.stores().find(|store| *store.name() == copy.store);
        let store = store.with_context(|| format!("store {} is not configured", copy.store))?;
        let source = match store.path(&copy.name.to_string()) {
            Some(path) => Self::open(&path)?,
            None => Self::download(catalog, store, copy, progress).await?,
        };
        Ok(Self { expected: copy.facts.clone(), ..source })
    }

    async fn download(
        catalog: &Catalog,
        store: &Store,
        copy: &Record,
        progress: &dyn Progress,
    ) -> anyhow::Result<Self> {
        let (key, settings) = (copy.name.to_string(), catalog.settings());
        let (folder, reserve) = (&settings.scratch_dir, settings.min_free_space);
        durable::create_dir(folder)?;
        let file = tempfile::tempfile_in(folder).cannot("write in", folder)?;
        let mut spool = Spool::new(&file, folder, reserve, Cache::Keep)?;
        let expected_size = copy.facts.size.unwrap_or_default();
        spool.admit(expected_size)?;

        let meter = progress.begin(&format!("download from {}", store.name()), expected_size);
        let mut chunks = store.get(&key).await?;
        while let Some(chunk) =
            chunks.try_next().await.map_err(|fault| store.error("read", &key, fault))?
        {
            meter(chunk.len());
            spool = blocking(move || spool.write_all(&chunk).map(|()| spool)).await?;
        }
        let size = spool.written();
        // A transfer that was cut says nothing about the copy, so it must not get marked as damaged.
        if size != expected_size && copy.status.is_intact() {
            let short =
                Fault::other(format!("it sent {size} of its {expected_size} bytes; try again"));
            return Err(store.error("read", &key, short).into());
        }
        Ok(Self { file, size, expected: Facts::default() })
    }

    pub async fn verify(self, progress: &dyn Progress) -> Result<Verified, ReadError> {
        let meter = self.meter("verify", progress);
        blocking(move || self.read(HashCheck::Required, meter, |_, _| Ok(()))).await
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
        if hash == HashCheck::Required && self.expected.sha256.is_some_and(|then| then != sha256) {
            return Err(ReadError::corrupt("it does not match the SHA-256 in its manifest"));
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
        let format = archive::unpack(Metered { file: &self.file, meter }, send)?;
        Ok((format, (format != Format::Raw).then(|| self.hash()).transpose()?))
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
            sink(&block, to_come)?;
        }
        Ok(checker)
    }

    /// Stops an archive that would expand for ever, as soon as that shows.
    fn check_size(&self, declared: Option<u64>, unpacked: u64) -> Result<(), ReadError> {
        let size = declared.unwrap_or(0).max(unpacked.saturating_sub(HASH_SIZE as u64));
        let limits = [
            (self.expected.database_size, "that its manifest gives"),
            (Some(MAX_DATABASE_SIZE), "that a database may have"),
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
