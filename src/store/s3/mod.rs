//! S3 and its clones, through `object_store`.

mod client;
mod fault;
mod http;
mod journal;
mod options;
mod socket;
mod tls;

use std::path::PathBuf;
use std::time::Duration;

use async_trait::async_trait;
use futures::{Stream, StreamExt, TryStreamExt};
use jiff::Timestamp;
use object_store::aws::AmazonS3;
use object_store::multipart::MultipartStore;
use object_store::path::Path;
use object_store::{MultipartId, ObjectStore, ObjectStoreExt, PutPayload};
use tokio::sync::OnceCell;
use tracing::warn;

use self::journal::{Journal, Upload};
pub use self::options::{Addressing, Keys, Options, parse_endpoint};
use super::backend::{Backend, Chunks, Fault, FaultKind, Object};
use crate::durable::blocking;

/// S3's smallest part. Parts are held in memory, so that each can be signed and sent again.
const MIN_PART_SIZE: u64 = 5 << 20;
const MAX_PARTS: u64 = 10_000;
const PARTS_AT_ONCE: usize = 3;
/// An abort that takes longer stays in the journal for the next run.
const ABORT_TIMEOUT: Duration = Duration::from_secs(2);

pub struct S3 {
    options: Options,
    journal: Journal,
    client: OnceCell<AmazonS3>,
}

impl S3 {
    pub fn new(options: &Options, journal_dir: PathBuf) -> Self {
        Self {
            options: options.clone(),
            journal: Journal::new(journal_dir),
            client: OnceCell::new(),
        }
    }

    async fn client(&self) -> Result<&AmazonS3, Fault> {
        let build = || {
            let options = self.options.clone();
            blocking(move || client::build(&options))
        };
        self.client.get_or_try_init(build).await.map_err(|error| Fault::other(format!("{error:#}")))
    }

    fn object(&self, key: &str) -> Result<Path, Fault> {
        Path::parse(self.options.folder.join(key)).map_err(|error| Fault::other(error.to_string()))
    }

    async fn put_in_parts(
        &self,
        path: &Path,
        id: &MultipartId,
        parts: impl Stream<Item = Result<PutPayload, Fault>>,
    ) -> Result<(), Fault> {
        let client = self.client().await?;
        let put = |(number, part): (usize, Result<_, Fault>)| async move {
            Ok::<_, Fault>(client.put_part(path, id, number, part?).await?)
        };
        let sent = parts.enumerate().map(put).buffered(PARTS_AT_ONCE).try_collect().await?;
        client.complete_multipart(path, id, sent).await?;
        Ok(())
    }

    async fn abort(&self, upload: &Upload) -> Result<(), Fault> {
        let path = Path::parse(&upload.key).map_err(|error| Fault::other(error.to_string()))?;
        let abort = self.client().await?.abort_multipart(&path, &upload.id);
        let result = tokio::time::timeout(ABORT_TIMEOUT, abort).await;
        match result.map_err(|_| Fault::other("the store did not answer"))?.map_err(Fault::from) {
            Err(fault) if fault.kind != FaultKind::Absent => Err(fault),
            _ => Ok(self.journal.forget(upload).await?),
        }
    }
}

#[async_trait]
impl Backend for S3 {
    fn location(&self, key: &str) -> String {
        format!("s3://{}/{}", self.options.bucket, self.options.folder.join(key))
    }

    async fn list(&self, folder: &str) -> Result<Vec<Object>, Fault> {
        let folder = self.object(folder)?;
        let listing = self.client().await?.list_with_delimiter(Some(&folder)).await?;
        let in_folder = |object: object_store::ObjectMeta| {
            // Consoles mark a folder with an object of the folder's own name.
            let [name] = &object.location.prefix_match(&folder)?.collect::<Vec<_>>()[..] else {
                return None;
            };
            let modified = Timestamp::from_millisecond(object.last_modified.timestamp_millis());
            Some(Object {
                name: name.as_ref().to_owned(),
                size: object.size,
                modified: modified.ok()?,
            })
        };
        Ok(listing.objects.into_iter().filter_map(in_folder).collect())
    }

    async fn size(&self, key: &str) -> Result<u64, Fault> {
        Ok(self.client().await?.head(&self.object(key)?).await?.size)
    }

    async fn get(&self, key: &str) -> Result<Chunks, Fault> {
        let object = self.client().await?.get(&self.object(key)?).await?;
        Ok(object.into_stream().map_err(Fault::from).boxed())
    }

    async fn put(&self, key: &str, size: u64, chunks: Chunks) -> Result<(), Fault> {
        let (client, path) = (self.client().await?, self.object(key)?);
        if size <= MIN_PART_SIZE {
            let chunks: Vec<_> = chunks.try_collect().await?;
            client.put(&path, chunks.into_iter().collect()).await?;
            return Ok(());
        }
        let upload = Upload { key: path.to_string(), id: client.create_multipart(&path).await? };
        // A full state disk is no reason to keep a snapshot from leaving the machine.
        if let Err(error) = self.journal.note(&upload).await {
            warn!("a crash now would leave a part of {key} in the bucket: {error}");
        }
        let part_size = MIN_PART_SIZE.max(size.div_ceil(MAX_PARTS));
        let result = self.put_in_parts(&path, &upload.id, into_parts(chunks, part_size)).await;
        let closed = match result {
            Ok(()) => self.journal.forget(&upload).await.map_err(Fault::from),
            Err(_) => self.abort(&upload).await,
        };
        if let Err(fault) = closed {
            warn!("the multipart upload of {key} will be cleared later: {}", fault.detail);
        }
        result
    }

    async fn delete(&self, key: &str) -> Result<(), Fault> {
        Ok(self.client().await?.delete(&self.object(key)?).await?)
    }

    async fn clear_leftovers(&self) -> Result<(), Fault> {
        for upload in self.journal.unfinished().await? {
            self.abort(&upload).await?;
        }
        Ok(())
    }
}

/// Cuts a stream into parts of exactly `part_size`, as R2 demands, and a shorter last one.
fn into_parts(chunks: Chunks, part_size: u64) -> impl Stream<Item = Result<PutPayload, Fault>> {
    let next_part = move |(mut chunks, mut rest): (futures::stream::Fuse<Chunks>, bytes::Bytes)| async move {
        let mut missing = usize::try_from(part_size).unwrap_or(usize::MAX);
        let mut part = Vec::new();
        while missing > 0 {
            if rest.is_empty() {
                let Some(chunk) = chunks.try_next().await? else { break };
                rest = chunk;
            }
            let piece = rest.split_to(missing.min(rest.len()));
            missing -= piece.len();
            part.push(piece);
        }
        Ok((!part.is_empty()).then(|| (part.into_iter().collect(), (chunks, rest))))
    };
    futures::stream::try_unfold((chunks.fuse(), bytes::Bytes::new()), next_part)
}
