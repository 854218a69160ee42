//! S3 and its clones, Alibaba OSS, Azure Blob and Google Cloud Storage, through `object_store`.
//!
//! `object_store` words the requests, `signed` adds each provider's signature and the body's
//! digest, and `http` sends them.

pub mod azure;
mod client;
mod download;
mod fault;
pub mod gcs;
mod hold;
mod http;
mod journal;
mod listing;
mod multipart;
mod names;
mod options;
mod page;
mod past;
mod refusal;
mod retry;
pub mod s3;
mod signed;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use async_trait::async_trait;
use bytes::Bytes;
use futures::TryStreamExt;
use object_store::path::Path;
use object_store::{Attribute, Attributes, GetOptions, GetResult, ObjectStoreExt, PutMode};
use tokio::sync::OnceCell;

use self::client::Client;
use self::fault::Advice;
use self::hold::Hold;
use self::journal::Journal;
pub use self::names::{Bucket, Prefix, Region, Word, parse_endpoint};
pub use self::options::{Options, Provider};
pub(super) use self::past::Past;
use super::BucketRules;
use super::backend::{Backend, Chunks, Entries, Fault, FaultKind};
use super::versions::{Depth, Visitor};
use crate::sys::task::blocking;

pub struct Cloud {
    options: Options,
    journal: Journal,
    client: OnceCell<Client>,
    may_list: AtomicBool,
}

impl Cloud {
    pub(super) fn new(options: &Options, journal_dir: PathBuf) -> Self {
        let journal = Journal { folder: journal_dir };
        Self { options: options.clone(), journal, client: OnceCell::new(), may_list: true.into() }
    }

    async fn client(&self) -> Result<&Client, Fault> {
        let build = || {
            let options = self.options.clone();
            blocking(move || Client::build(&options))
        };
        Ok(self.client.get_or_try_init(build).await?)
    }

    fn object(&self, key: &str) -> Result<Path, Fault> {
        Path::parse(self.options.folder.join(key)).map_err(|error| Fault::other(error.to_string()))
    }

    fn fault(&self, error: &object_store::Error) -> Fault {
        Advice::of(&self.options.provider).explain(error)
    }

    async fn head(&self, key: &str) -> Result<GetResult, Fault> {
        let (path, head) = (self.object(key)?, GetOptions::new().with_head(true));
        self.client().await?.objects.get_opts(&path, head).await.map_err(|error| self.fault(&error))
    }

    /// Ceph, and S3 with some policies, deny a missing key instead of saying that it is missing. A
    /// listing tells the two apart.
    async fn denied_or_missing<T>(&self, key: &str, result: Result<T, Fault>) -> Result<T, Fault> {
        let fault = match result {
            Err(fault) if fault.kind == FaultKind::Denied => fault,
            other => return other,
        };
        if !self.may_list.load(Ordering::Relaxed) {
            return Err(fault);
        }
        match self.client().await?.list(&self.options.folder.join(key)).await {
            Ok(found) if found.files.iter().any(|file| file.name.is_empty()) => Err(fault),
            Ok(_) => Err(Fault::not_found()),
            Err(unlisted) if unlisted.kind == FaultKind::Denied => {
                self.may_list.store(false, Ordering::Relaxed);
                Err(fault)
            }
            Err(unlisted) => Err(unlisted),
        }
    }

    /// The storage class. Hidden files get none: cold classes charge for or refuse frequent reads.
    fn attributes(&self, key: &str) -> Attributes {
        let class = self.options.provider.s3().and_then(|s3| s3.storage_class.clone());
        let class = class.filter(|_| !key.starts_with('.'));
        class.map(|Word(class)| (Attribute::StorageClass, class)).into_iter().collect()
    }
}

/// What the keys in `folder` start with.
fn prefix_of(folder: &str) -> String {
    if folder.is_empty() { String::new() } else { format!("{folder}/") }
}

/// Consoles mark a folder with an object of the folder's own name.
fn without_marker(mut entries: Entries) -> Entries {
    entries.files.retain(|file| !file.name.is_empty());
    entries
}

#[async_trait]
impl Backend for Cloud {
    fn location(&self, key: &str) -> String {
        self.options.location(key)
    }

    async fn list(&self, folder: &str) -> Result<Entries, Fault> {
        let prefix = self.options.folder.join(&prefix_of(folder));
        Ok(without_marker(self.client().await?.list(&prefix).await?))
    }

    async fn histories(
        &self,
        prefix: &str,
        depth: Depth,
        visit: &mut Visitor<'_>,
    ) -> Result<Vec<String>, Fault> {
        self.options.provider.s3().ok_or_else(Fault::no_versions)?;
        self.client().await?.histories(&self.options.folder.join(prefix), depth, visit).await
    }

    async fn size(&self, key: &str) -> Result<u64, Fault> {
        Ok(self.denied_or_missing(key, self.head(key).await).await?.meta.size)
    }

    async fn get(&self, key: &str) -> Result<Chunks, Fault> {
        let (objects, path) = (Arc::clone(&self.client().await?.objects), self.object(key)?);
        let started =
            download::start(objects, &path, None, Advice::of(&self.options.provider)).await;
        self.denied_or_missing(key, started).await
    }

    async fn create(&self, key: &str, bytes: Bytes) -> Result<(), Fault> {
        let (client, path) = (self.client().await?, self.object(key)?);
        let put = client.objects.put_opts(&path, bytes.into(), PutMode::Create.into()).await;
        put.map(drop).map_err(|error| self.fault(&error))
    }

    async fn try_multipart(&self, key: &str, bytes: Bytes) -> Option<Result<(), Fault>> {
        Some(self.put_as_one_part(key, bytes).await)
    }

    async fn identity(&self) -> Option<String> {
        Some(self.client().await.ok()?.identity.clone())
    }

    async fn rules(&self) -> Option<BucketRules> {
        self.options.provider.s3()?;
        Some(self.client().await.ok()?.rules(&self.options.folder.join("")).await)
    }

    async fn put(&self, key: &str, size: u64, chunks: Chunks) -> Result<(), Fault> {
        let (client, path) = (self.client().await?, self.object(key)?);
        if size > multipart::MIN_PART_SIZE {
            return self.put_in_parts(&path, self.attributes(key), size, chunks).await;
        }
        let body = chunks.try_collect::<Vec<_>>().await?.into_iter().collect();
        let put = client.objects.put_opts(&path, body, self.attributes(key).into()).await;
        put.map(drop).map_err(|error| self.fault(&error))
    }

    async fn delete(&self, key: &str) -> Result<(), Fault> {
        // Where there are versions, deleting a locked object succeeds, and only hides it.
        match self.head(key).await {
            Ok(object) => object.extensions.get::<Hold>().map_or(Ok(()), Hold::refuse)?,
            Err(fault) if matches!(fault.kind, FaultKind::NotFound | FaultKind::Denied) => {}
            Err(fault) => return Err(fault),
        }
        let (client, path) = (self.client().await?, self.object(key)?);
        match &self.options.provider {
            Provider::Azure(azure) => azure.delete(&self.options, &client.signed, &path).await,
            _ => client.objects.delete(&path).await.map_err(|error| self.fault(&error)),
        }
    }

    async fn delete_batch(&self, keys: &[String]) -> Result<(), Fault> {
        let paths = keys.iter().map(|key| self.object(key)).collect::<Result<_, _>>()?;
        let client = self.client().await?;
        let batches = client.batches.as_ref().ok_or(Fault::other("it has no call for that"))?;
        batches.delete(client, paths, Advice::of(&self.options.provider)).await
    }

    async fn clear_leftovers(&self) -> Result<(), Fault> {
        for upload in self.journal.unfinished().await? {
            self.abort(&upload).await?;
        }
        Ok(())
    }
}
