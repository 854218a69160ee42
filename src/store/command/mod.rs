//! A store that the operator's own programs reach.
//!
//! Programs agree on no exit code for "no such file", so only a whole listing shows that one is
//! absent.

mod call;
pub mod listing;
mod options;

use async_trait::async_trait;
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use tokio::sync::Mutex;

use self::call::{Call, Pipe};
use self::listing::Listing;
use self::options::fill;
pub use self::options::{KEY, Options, SIZE};
use super::backend::{Backend, Chunks, Entries, Fault, FaultKind, Object};
use crate::model::StoreName;

/// The longest listing: some hundred thousand files. It stops a program that prints for ever.
const MAX_LISTING: usize = 32 << 20;
/// Hidden files up to this size are read back. That covers a manifest, so each run tests `get`.
const MAX_READ_BACK: u64 = 128 << 10;

pub struct Command {
    options: Options,
    name: StoreName,
    /// Allows one delete at a time: each ends with a listing, and `find` fails if a file vanishes.
    deleting: Mutex<()>,
}

impl Command {
    pub(super) fn new(options: &Options, name: StoreName) -> Self {
        Self { options: options.clone(), name, deleting: Mutex::default() }
    }

    async fn listing(&self) -> Result<Listing, Fault> {
        let mut call = Call::start(&self.options.list, Pipe::Stdout, &self.options)?;
        let mut output = Vec::new();
        while let Some(chunk) = call.read().await? {
            output.extend_from_slice(&chunk);
            if output.len() > MAX_LISTING {
                return Err(call.fault("printed more than 32 MiB as a listing"));
            }
        }
        listing::parse(&output)
            .map_err(|problem| call.fault(&format!("printed an invalid listing: {problem}")))
    }

    async fn listed_size(&self, key: &str) -> Result<u64, Fault> {
        let not_found =
            || Fault { kind: FaultKind::NotFound, detail: "`list` does not show it".into() };
        self.listing().await?.get(key).copied().ok_or_else(not_found)
    }

    /// The call, and its first bytes.
    async fn start_get(&self, key: &str) -> Result<(Call, Option<Bytes>), Fault> {
        let program = fill(&self.options.get, key, None);
        let mut call = Call::start(&program, Pipe::Stdout, &self.options)?;
        let first = call.read().await?;
        Ok((call, first))
    }

    async fn send(&self, key: &str, size: u64, mut chunks: Chunks) -> Result<(), Fault> {
        let program = fill(&self.options.put, key, Some(size));
        let mut call = Call::start(&program, Pipe::Stdin, &self.options)?;
        // Only its end shows that the source was good. Until then the file must stay short.
        let mut held_back = Bytes::new();
        while let Some(chunk) = chunks.try_next().await? {
            if !chunk.is_empty() {
                call.write(&std::mem::replace(&mut held_back, chunk)).await?;
            }
        }
        call.write(&held_back).await?;
        call.finish().await?;
        match self.listing().await?.get(key) {
            Some(listed) if *listed == size => Ok(()),
            Some(listed) => Err(Fault::other(format!("`list` shows {listed} of its {size} bytes"))),
            None => Err(Fault::other("`put` succeeded, but `list` does not show the file")),
        }
    }

    async fn read_back(&self, key: &str, mut expected: &[u8]) -> Result<(), Fault> {
        let differs = || Fault::other("`get` does not give back what `put` was given");
        let mut chunks = self.get(key).await?;
        while let Some(chunk) = chunks.try_next().await? {
            expected = expected.strip_prefix(&*chunk).ok_or_else(differs)?;
        }
        if expected.is_empty() { Ok(()) } else { Err(differs()) }
    }

    /// `NotFound` if the listing lacks `key`, which may be why a program failed; else `fault`.
    async fn unless_not_found(&self, key: &str, fault: Fault) -> Fault {
        if fault.kind == FaultKind::Stalled {
            return fault;
        }
        self.listed_size(key).await.err().unwrap_or(fault)
    }
}

#[async_trait]
impl Backend for Command {
    fn location(&self, key: &str) -> String {
        format!("command://{}/{key}", self.name)
    }

    async fn list(&self, folder: &str) -> Result<Entries, Fault> {
        let prefix = format!("{}/", folder.trim_matches('/'));
        let mut entries = Entries::default();
        for (key, size) in self.listing().await? {
            let Some(name) = key.strip_prefix(prefix.trim_start_matches('/')) else { continue };
            if let Some((subfolder, _)) = name.split_once('/') {
                entries.folders.push(subfolder.to_owned());
            } else {
                let modified = Timestamp::UNIX_EPOCH;
                entries.files.push(Object::new(name.to_owned(), size, modified));
            }
        }
        entries.folders.dedup();
        Ok(entries)
    }

    async fn size(&self, key: &str) -> Result<u64, Fault> {
        let not_found = match self.listed_size(key).await {
            Err(fault) if fault.kind == FaultKind::NotFound => fault,
            result => return result,
        };
        // Callers overwrite and delete on this answer, so one program's word is not enough.
        match self.start_get(key).await {
            Ok((_, Some(_))) => Err(Fault::other("`get` prints it, but `list` does not show it")),
            Err(fault) if fault.kind == FaultKind::Stalled => Err(fault),
            _ => Err(not_found),
        }
    }

    async fn get(&self, key: &str) -> Result<Chunks, Fault> {
        match self.start_get(key).await {
            Ok((call, Some(first))) => {
                let next =
                    |mut call: Call| async { Ok(call.read().await?.map(|chunk| (chunk, call))) };
                Ok(stream::iter([Ok(first)]).chain(stream::try_unfold(call, next)).boxed())
            }
            // For a missing file, `rclone cat` prints nothing and succeeds on some remotes.
            Ok((call, None)) => match self.listed_size(key).await? {
                0 => Ok(stream::empty().boxed()),
                size => Err(call.fault(&format!("printed nothing, but `list` shows {size} bytes"))),
            },
            Err(fault) => Err(self.unless_not_found(key, fault).await),
        }
    }

    async fn put(&self, key: &str, size: u64, chunks: Chunks) -> Result<(), Fault> {
        if size > MAX_READ_BACK || !key.starts_with('.') {
            return self.send(key, size, chunks).await;
        }
        let bytes = Bytes::from(chunks.try_collect::<Vec<_>>().await?.concat());
        self.send(key, size, stream::iter([Ok(bytes.clone())]).boxed()).await?;
        self.read_back(key, &bytes).await
    }

    async fn delete(&self, key: &str) -> Result<(), Fault> {
        let _alone = self.deleting.lock().await;
        let program = fill(&self.options.delete, key, None);
        match Call::start(&program, Pipe::Neither, &self.options)?.finish().await {
            Ok(()) if self.listing().await?.contains_key(key) => {
                Err(Fault::other("`delete` succeeded, but `list` still shows the file"))
            }
            Ok(()) => Ok(()),
            Err(fault) => Err(self.unless_not_found(key, fault).await),
        }
    }

    /// One listing confirms all of them.
    async fn delete_batch(&self, keys: &[String]) -> Result<(), Fault> {
        let _alone = self.deleting.lock().await;
        for key in keys {
            let program = fill(&self.options.delete, key, None);
            Call::start(&program, Pipe::Neither, &self.options)?.finish().await?;
        }
        let listing = self.listing().await?;
        if keys.iter().any(|key| listing.contains_key(key)) {
            return Err(Fault::other("`delete` succeeded, but `list` still shows a file"));
        }
        Ok(())
    }

    async fn clear_leftovers(&self) -> Result<(), Fault> {
        Ok(())
    }
}
