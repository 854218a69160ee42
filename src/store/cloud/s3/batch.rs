//! Deletes many objects with one request, in a bucket that is known to lock none.
//!
//! With Object Lock, a delete succeeds and only hides the object, so each must be looked at first.

use futures::{StreamExt, TryStreamExt, stream};
use object_store::ObjectStore;
use object_store::aws::AmazonS3;
use object_store::path::Path;
use tokio::sync::OnceCell;

use crate::store::Fault;
use crate::store::cloud::client::Client;
use crate::store::cloud::fault::Advice;

/// S3's `DeleteObjects` for one bucket.
pub struct BatchDelete {
    objects: AmazonS3,
    has_no_locks: OnceCell<bool>,
}

impl BatchDelete {
    pub(super) fn new(objects: AmazonS3) -> Self {
        Self { objects, has_no_locks: OnceCell::new() }
    }

    pub(in crate::store::cloud) async fn delete(
        &self,
        client: &Client,
        paths: Vec<Path>,
        advice: Advice,
    ) -> Result<(), Fault> {
        if !*self.has_no_locks.get_or_init(|| client.has_no_locks()).await {
            return Err(Fault::other("the bucket has Object Lock, or does not say so"));
        }
        let deleted = self.objects.delete_stream(stream::iter(paths).map(Ok).boxed());
        deleted.map_ok(drop).try_collect().await.map_err(|error| advice.explain(&error))
    }
}
