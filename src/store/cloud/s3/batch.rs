//! Deletes many objects with one request, in a bucket that is known to lock none.
//!
//! With Object Lock, a delete succeeds and only hides the object, so each must be looked at first.

use futures::{StreamExt, TryStreamExt, stream};
use object_store::ObjectStore;
use object_store::aws::AmazonS3;
use object_store::client::{HttpRequestBody, HttpService};
use object_store::path::Path;
use tokio::sync::OnceCell;

use crate::store::Fault;
use crate::store::cloud::fault::Advice;
use crate::store::cloud::signed::Signed;

/// The error code with which S3 says that a bucket has no Object Lock. An error page's
/// summary starts with its code.
const NO_LOCKS: &str = "ObjectLockConfigurationNotFoundError";

/// S3's `DeleteObjects` for one bucket.
pub struct BatchDelete {
    objects: AmazonS3,
    bucket_url: String,
    has_no_locks: OnceCell<bool>,
}

impl BatchDelete {
    pub(super) fn new(objects: AmazonS3, bucket_url: String) -> Self {
        Self { objects, bucket_url, has_no_locks: OnceCell::new() }
    }

    pub(in crate::store::cloud) async fn delete(
        &self,
        signed: &Signed,
        paths: Vec<Path>,
        advice: Advice,
    ) -> Result<(), Fault> {
        if !*self.has_no_locks.get_or_try_init(|| self.ask(signed, advice)).await? {
            return Err(Fault::other("the bucket has Object Lock, or does not say so"));
        }
        let deleted = self.objects.delete_stream(stream::iter(paths).map(Ok).boxed());
        deleted.map_ok(drop).try_collect().await.map_err(|error| advice.explain(&error))
    }

    async fn ask(&self, signed: &Signed, advice: Advice) -> Result<bool, Fault> {
        let request = http::Request::get(format!("{}?object-lock=", self.bucket_url))
            .body(HttpRequestBody::empty())
            .map_err(|error| Fault::other(error.to_string()))?;
        let answer = async { signed.call(request).await?.into_body().bytes().await };
        let answer = answer.await.map_err(|error| advice.explain(&error))?;
        Ok(answer.starts_with(NO_LOCKS.as_bytes()))
    }
}
