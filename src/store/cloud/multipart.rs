//! Uploads a large file in parts, and leaves none behind if that fails.

use std::time::Duration;

use bytes::Bytes;
use futures::{Stream, StreamExt, TryStreamExt};
use object_store::path::Path;
use object_store::{Attributes, MultipartId, PutPayload};
use tracing::warn;

use super::Cloud;
use super::journal::Upload;
use crate::store::{Chunks, Fault, FaultKind};

/// S3's smallest part. Parts are held in memory, so that each can be signed and sent again.
pub const MIN_PART_SIZE: u64 = 5 << 20;
/// Scaleway's limit. The others allow 10,000.
const MAX_PARTS: u64 = 1000;
const PARTS_AT_ONCE: usize = 3;
/// An abort that takes longer stays in the journal for the next run.
const ABORT_TIMEOUT: Duration = Duration::from_secs(2);

impl Cloud {
    pub(super) async fn put_in_parts(
        &self,
        path: &Path,
        attributes: Attributes,
        size: u64,
        chunks: Chunks,
    ) -> Result<(), Fault> {
        let objects = &self.client().await?.objects;
        let id = objects.create_multipart_opts(path, attributes.into()).await;
        let upload = Upload { key: path.to_string(), id: id.map_err(|error| self.fault(&error))? };
        let parts = into_parts(chunks, MIN_PART_SIZE.max(size.div_ceil(MAX_PARTS)));
        // Azure has no upload to abort: it drops blocks that were never committed after a week.
        if upload.id.is_empty() {
            return self.send_parts(path, &upload.id, parts).await;
        }
        // A full state disk is no reason to keep a snapshot from leaving the machine.
        if let Err(error) = self.journal.note(&upload).await {
            warn!("cannot record the upload of {path}, so a crash would leave its parts: {error}");
        }
        let result = self.send_parts(path, &upload.id, parts).await;
        let closed = match result {
            Ok(()) => self.journal.forget(&upload).await.map_err(Fault::from),
            Err(_) => self.abort(&upload).await,
        };
        if let Err(fault) = closed {
            warn!("the multipart upload of {path} will be cleared later: {}", fault.detail);
        }
        result
    }

    /// It is not noted in the journal, or a run that began meanwhile would abort it.
    pub(super) async fn put_as_one_part(&self, key: &str, bytes: Bytes) -> Result<(), Fault> {
        let (objects, path) = (&self.client().await?.objects, self.object(key)?);
        let id = objects.create_multipart(&path).await.map_err(|error| self.fault(&error))?;
        let result = self.send_parts(&path, &id, futures::stream::iter([Ok(bytes.into())])).await;
        if result.is_err()
            && !id.is_empty()
            && let Err(fault) = self.abort(&Upload { key: path.to_string(), id }).await
        {
            warn!("the multipart upload of {path} stays open: {fault}");
        }
        result
    }

    async fn send_parts(
        &self,
        path: &Path,
        id: &MultipartId,
        parts: impl Stream<Item = Result<PutPayload, Fault>>,
    ) -> Result<(), Fault> {
        let objects = &self.client().await?.objects;
        let put = |(number, part): (usize, Result<_, Fault>)| async move {
            objects.put_part(path, id, number, part?).await.map_err(|error| self.fault(&error))
        };
        let sent = parts.enumerate().map(put).buffered(PARTS_AT_ONCE).try_collect().await?;
        let completed = objects.complete_multipart(path, id, sent).await;
        completed.map(drop).map_err(|error| match self.fault(&error) {
            fault if fault.kind == FaultKind::NotFound => Fault::other(format!(
                "the upload was aborted, or it was completed and the store's answer was lost ({fault})"
            )),
            fault => fault,
        })
    }

    pub(super) async fn abort(&self, upload: &Upload) -> Result<(), Fault> {
        let path = Path::parse(&upload.key).map_err(|error| Fault::other(error.to_string()))?;
        let abort = self.client().await?.objects.abort_multipart(&path, &upload.id);
        let result = tokio::time::timeout(ABORT_TIMEOUT, abort).await;
        let result = result.map_err(|_| Fault::other("the store did not answer"))?;
        match result.map_err(|error| self.fault(&error)) {
            Err(fault) if fault.kind != FaultKind::NotFound => Err(fault),
            _ => Ok(self.journal.forget(upload).await?),
        }
    }
}

/// Cuts a stream into parts of exactly `part_size`, as R2 demands, and a shorter last one.
fn into_parts(chunks: Chunks, part_size: u64) -> impl Stream<Item = Result<PutPayload, Fault>> {
    let next_part = move |(mut chunks, mut rest): (futures::stream::Fuse<Chunks>, Bytes)| async move {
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
    futures::stream::try_unfold((chunks.fuse(), Bytes::new()), next_part)
}
