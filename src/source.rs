//! A stored snapshot, opened for reading: a path, or a copy in any store.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::path::Path;

use anyhow::{Context, ensure};
use futures::TryStreamExt;
use sha2::Digest;

use crate::archive::{self, Format, UnpackError};
use crate::database::{Checked, Checker, HASH_SIZE, HashCheck};
use crate::durable::{self, IoContext, blocking};
use crate::index::Catalog;
use crate::model::{Facts, Meter, Progress, Record, Sha256, text};
use crate::store::{Fault, Store};

/// etcd suggests at most 8 GiB.
const MAX_DATABASE_SIZE: u64 = 256 << 30;
/// A copied `member/snap/db` is longer than its database, because etcd grows it in steps.
const MAX_SLACK: u64 = 1 << 30;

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
        let mut file = tempfile::tempfile_in(folder).cannot("write in", folder)?;
        let expected_size = copy.facts.size.unwrap_or_default();
        reserve.admit(&file, folder, expected_size)?;

        let meter = progress.begin(&format!("download from {}", store.name()), expected_size);
        let (mut chunks, mut size) = (store.get(&key).await?, 0);
        while let Some(chunk) =
            chunks.try_next().await.map_err(|fault| store.error("read", &key, fault))?
        {
            reserve.admit(&file, folder, chunk.len() as u64)?;
            size += chunk.len() as u64;
            meter(chunk.len());
            file = blocking(move || file.write_all(&chunk).map(|()| file))
                .await
                .cannot("write in", folder)?;
        }
        // A transfer that was cut says nothing about the copy, so it must not get marked as damaged.
        if size != expected_size && copy.status.is_intact() {
            let short =
                Fault::other(format!("it sent {size} of its {expected_size} bytes; try again"));
            return Err(store.error("read", &key, short).into());
        }
        Ok(Self { file, size, expected: Facts::default() })
    }

    pub async fn verify(self, progress: &dyn Progress) -> Result<Verified, ReadError> {
        let meter = progress.begin("verify", self.size.saturating_mul(2));
        blocking(move || {
            let mut file = Metered { file: &self.file, meter };
            let (format, checked) = self.unpack(&mut file, HashCheck::Required, |_, _| Ok(()))?;
            Ok(Verified { format, size: self.size, sha256: self.hash(&mut file)?, checked })
        })
        .await
    }

    pub fn meter(&self, label: &str, progress: &dyn Progress) -> Meter {
        let passes = if self.expected.sha256.is_some() { 2 } else { 1 };
        progress.begin(label, self.size.saturating_mul(passes))
    }

    /// Hands the unpacked snapshot to `sink`, with how much is still to come, this block included.
    /// None of it may be relied on until this has returned.
    pub fn read(
        &self,
        hash: HashCheck,
        meter: Meter,
        sink: impl FnMut(&[u8], u64) -> io::Result<()>,
    ) -> Result<Checked, ReadError> {
        let mut file = Metered { file: &self.file, meter };
        let (_, checked) = self.unpack(&mut file, hash, sink)?;
        if hash == HashCheck::Required && self.expected.sha256.is_some() {
            self.hash(&mut file)?;
        }
        Ok(checked)
    }

    fn unpack(
        &self,
        file: &mut Metered<'_>,
        hash: HashCheck,
        mut sink: impl FnMut(&[u8], u64) -> io::Result<()>,
    ) -> Result<(Format, Checked), ReadError> {
        let (mut checker, mut unpacked) = (Checker::default(), 0);
        let format = archive::unpack(file, |block| {
            checker.feed(block);
            let declared = checker.declared_size().map_err(ReadError::corrupt)?;
            let to_come = declared.unwrap_or(0).saturating_sub(unpacked).max(block.len() as u64);
            unpacked += block.len() as u64;
            self.check_size(declared, unpacked)?;
            Ok::<_, ReadError>(sink(block, to_come)?)
        })?;
        Ok((format, checker.finish(hash).map_err(ReadError::corrupt)?))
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

    /// Of the stored file, which must be what its manifest says.
    fn hash(&self, file: &mut Metered<'_>) -> Result<Sha256, ReadError> {
        file.rewind()?;
        let (mut file, mut hasher) =
            (BufReader::with_capacity(256 << 10, file), sha2::Sha256::new());
        while let block @ [_, ..] = file.fill_buf()? {
            hasher.update(block);
            let length = block.len();
            file.consume(length);
        }
        let sha256 = hasher.into();
        if self.expected.sha256.is_some_and(|expected| expected != sha256) {
            return Err(ReadError::corrupt("it does not match the SHA-256 in its manifest"));
        }
        Ok(sha256)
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
