//! Reads an object, and goes on where it was cut off for as long as that brings new bytes.

use std::sync::Arc;

use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::path::Path;
use object_store::{GetOptions, GetRange, ObjectMeta};
use tracing::debug;

use super::client::Objects;
use super::fault::Advice;
use crate::store::{Chunks, Fault};

struct Download {
    objects: Arc<dyn Objects>,
    advice: Advice,
    object: ObjectMeta,
    version: Option<String>,
    body: BoxStream<'static, object_store::Result<Bytes>>,
    received: u64,
    resumed_at: Option<u64>,
}

/// Without a `version`, it reads the current one.
pub async fn start(
    objects: Arc<dyn Objects>,
    path: &Path,
    version: Option<String>,
    advice: Advice,
) -> Result<Chunks, Fault> {
    let answer = objects.get_opts(path, GetOptions::new().with_version(version.clone())).await;
    let answer = answer.map_err(|error| advice.explain(&error))?;
    let (object, body) = (answer.meta.clone(), answer.into_stream());
    let download =
        Download { objects, advice, object, version, body, received: 0, resumed_at: None };
    let step = |mut download: Download| async move {
        Ok(download.next().await?.map(|chunk| (chunk, download)))
    };
    Ok(stream::try_unfold(download, step).boxed())
}

impl Download {
    async fn next(&mut self) -> Result<Option<Bytes>, Fault> {
        loop {
            match self.body.try_next().await {
                Ok(chunk) => {
                    self.received += chunk.as_ref().map_or(0, |chunk| chunk.len() as u64);
                    return Ok(chunk);
                }
                Err(error) => self.resume(self.advice.explain(&error)).await?,
            }
        }
    }

    /// Asks for the rest. The `ETag` keeps it from being the rest of an object that replaced ours.
    async fn resume(&mut self, cut: Fault) -> Result<(), Fault> {
        let (path, etag) = (&self.object.location, self.object.e_tag.clone());
        if self.resumed_at.replace(self.received) == Some(self.received) || etag.is_none() {
            return Err(cut);
        }
        debug!("resuming {path} at byte {}: {cut}", self.received);
        let rest = GetOptions::new().with_range(Some(GetRange::Offset(self.received)));
        let rest = rest.with_if_match(etag).with_version(self.version.clone());
        let answer = self.objects.get_opts(path, rest).await;
        let answer = answer.map_err(|error| {
            let again = self.advice.explain(&error);
            Fault { detail: format!("{cut}, and it cannot be resumed: {again}"), ..again }
        })?;
        self.body = answer.into_stream();
        Ok(())
    }
}
