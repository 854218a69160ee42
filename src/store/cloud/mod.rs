//! S3 and its clones, Alibaba OSS, Azure Blob and Google Cloud Storage, through `object_store`.
//!
//! `object_store` words the requests, `signed` adds each provider's signature and the body's
//! digest, and `http` sends them.

pub mod azure;
mod client;
mod fault;
pub mod gcs;
mod hold;
mod http;
mod journal;
mod multipart;
mod names;
mod options;
mod page;
pub mod s3;
mod signed;

use std::path::PathBuf;

use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt};
use jiff::Timestamp;
use object_store::path::Path;
use object_store::{Attribute, Attributes, GetOptions, GetResult, ObjectStoreExt};
use tokio::sync::OnceCell;

use self::client::Client;
use self::fault::Advice;
use self::hold::Hold;
use self::journal::Journal;
pub use self::names::{Bucket, Prefix, Region, Word, parse_endpoint};
pub use self::options::{Options, Provider};
use super::backend::{Backend, Chunks, Entries, Fault, FaultKind, Object};
use crate::sys::durable::blocking;

pub struct Cloud {
    options: Options,
    journal: Journal,
    client: OnceCell<Client>,
}

impl Cloud {
    pub(super) fn new(options: &Options, journal_dir: PathBuf) -> Self {
        let journal = Journal { folder: journal_dir };
        Self { options: options.clone(), journal, client: OnceCell::new() }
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

    /// The storage class. Hidden files get none: cold classes charge for or refuse frequent reads.
    fn attributes(&self, key: &str) -> Attributes {
        let class = self.options.provider.s3().and_then(|s3| s3.storage_class.clone());
        let class = class.filter(|_| !key.starts_with('.'));
        class.map(|Word(class)| (Attribute::StorageClass, class)).into_iter().collect()
    }
}

#[async_trait]
impl Backend for Cloud {
    fn location(&self, key: &str) -> String {
        self.options.location(key)
    }

    async fn list(&self, folder: &str) -> Result<Entries, Fault> {
        let folder = self.object(folder)?;
        let listing = self.client().await?.objects.list_with_delimiter(Some(&folder)).await;
        let listing = listing.map_err(|error| self.fault(&error))?;
        let in_folder = |object: object_store::ObjectMeta| {
            // Consoles mark a folder with an object of the folder's own name.
            let [name] = &object.location.prefix_match(&folder)?.collect::<Vec<_>>()[..] else {
                return None;
            };
            let modified = Timestamp::from_millisecond(object.last_modified.timestamp_millis());
            Some(Object {
                name: name.as_ref().to_owned(),
                size: object.size,
                modified: modified.unwrap_or_default(),
            })
        };
        let name = |subfolder: &Path| subfolder.filename().map(str::to_owned);
        Ok(Entries {
            folders: listing.common_prefixes.iter().filter_map(name).collect(),
            files: listing.objects.into_iter().filter_map(in_folder).collect(),
        })
    }

    async fn size(&self, key: &str) -> Result<u64, Fault> {
        Ok(self.head(key).await?.meta.size)
    }

    async fn get(&self, key: &str) -> Result<Chunks, Fault> {
        let advice = Advice::of(&self.options.provider);
        let object = self.client().await?.objects.get(&self.object(key)?).await;
        let chunks = object.map_err(|error| advice.explain(&error))?.into_stream();
        Ok(chunks.map_err(move |error| advice.explain(&error)).boxed())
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
        batches.delete(&client.signed, paths, Advice::of(&self.options.provider)).await
    }

    async fn clear_leftovers(&self) -> Result<(), Fault> {
        for upload in self.journal.unfinished().await? {
            self.abort(&upload).await?;
        }
        Ok(())
    }
}
