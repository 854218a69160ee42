//! A stored snapshot, opened for reading: a path, or a copy in any store.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::path::Path;

use anyhow::{Context, ensure};
use futures::TryStreamExt;
use sha2::Digest;

use crate::archive::{self, Format, UnpackError};
use crate::database::{Checked, Checker};
use crate::durable::{self, IoContext, blocking};
use crate::index::Catalog;
use crate::model::{Meter, Progress, Record, Sha256};
use crate::store::Store;

pub struct Source {
    file: File,
    size: u64,
    /// What its manifest says that it hashes to.
    expected: Option<Sha256>,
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
            expected: None,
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
        Ok(Self { expected: copy.facts.sha256, ..source })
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
        Ok(Self { file, size, expected: None })
    }

    pub async fn verify(self, progress: &dyn Progress) -> Result<Verified, ReadError> {
        // The file is read twice: once as it is, and once unpacked.
        let meter = progress.begin("verify", self.size.saturating_mul(2));
        blocking(move || {
            let mut file = Metered { file: self.file, meter };
            let mut checker = Checker::default();
            let format = archive::unpack(&mut file, |block| {
                checker.feed(block);
                Ok(())
            })?;
            let checked =
                checker.finish().map_err(|error| ReadError::Corrupt(error.to_string()))?;
            let sha256 = hash(&mut file)?;
            if self.expected.is_some_and(|expected| expected != sha256) {
                return Err(ReadError::Corrupt(
                    "it does not match the SHA-256 in its manifest".to_owned(),
                ));
            }
            Ok(Verified { format, size: self.size, sha256, checked })
        })
        .await
    }
}

impl From<UnpackError> for ReadError {
    fn from(error: UnpackError) -> Self {
        match error {
            UnpackError::Io(error) => Self::Io(error),
            corrupt => Self::Corrupt(corrupt.to_string()),
        }
    }
}

fn hash(mut file: impl Read + Seek) -> io::Result<Sha256> {
    file.rewind()?;
    let (mut file, mut hasher) = (BufReader::with_capacity(256 << 10, file), sha2::Sha256::new());
    while let block @ [_, ..] = file.fill_buf()? {
        hasher.update(block);
        let length = block.len();
        file.consume(length);
    }
    Ok(hasher.into())
}

struct Metered {
    file: File,
    meter: Meter,
}

impl Read for Metered {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.file.read(buffer).inspect(|length| (self.meter)(*length))
    }
}

impl Seek for Metered {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.file.seek(to)
    }
}
