//! What setting up `object_store`'s client has in common between the providers.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{anyhow, ensure};
use object_store::client::HttpRequestBody;
use object_store::multipart::MultipartStore;
use object_store::{BackoffConfig, ObjectStore, RetryConfig};

use super::fault::Failure;
use super::listing::Dialect;
use super::s3::BatchDelete;
use super::signed::Signed;
use super::{Options, Provider, parse_endpoint};
use crate::store::Fault;

const LOGIN_RETRIES: usize = 3;

pub trait Objects: ObjectStore + MultipartStore {}

impl<T: ObjectStore + MultipartStore> Objects for T {}

pub struct Client {
    pub objects: Arc<dyn Objects>,
    /// What `objects` sends its requests through.
    pub signed: Signed,
    /// The address of requests about the bucket itself.
    pub bucket_url: String,
    pub dialect: Dialect,
    /// Where the credentials come from.
    pub identity: String,
    /// Only for S3. Alibaba OSS lacks the call, and Azure's hides why a blob was refused.
    pub batches: Option<BatchDelete>,
}

impl Client {
    /// Reads the files that hold credentials, and sends nothing yet.
    pub fn build(options: &Options) -> anyhow::Result<Self> {
        match &options.provider {
            Provider::S3(s3) | Provider::Oss(s3) => s3.client(options),
            Provider::Azure(azure) => azure.client(options),
            Provider::Gcs(gcs) => gcs.client(options),
        }
    }

    /// The answer to a `GET` of the bucket itself.
    pub async fn ask(&self, query: &[(&str, &str)]) -> Result<String, Failure> {
        let query =
            url::form_urlencoded::Serializer::new(String::new()).extend_pairs(query).finish();
        let request = http::Request::get(format!("{}?{query}", self.bucket_url))
            .body(HttpRequestBody::empty())
            .map_err(|error| Fault::other(error.to_string()))?;
        self.signed.text(&request).await
    }
}

/// For the requests that go through [`Signed`], which has retries of its own.
pub fn no_retry() -> RetryConfig {
    RetryConfig { max_retries: 0, ..RetryConfig::default() }
}

/// For the requests with which `object_store` gets credentials.
pub fn login_retry(options: &Options) -> RetryConfig {
    RetryConfig {
        backoff: BackoffConfig { max_backoff: Duration::from_secs(1), ..BackoffConfig::default() },
        max_retries: LOGIN_RETRIES,
        // A request that stalled has used this up, and is not sent again.
        retry_timeout: options.timeout,
    }
}

/// An environment variable, unless it is empty. Use it only for credentials: where a store is must
/// not depend on whose shell a command runs in.
pub fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

pub fn is_true(name: &str) -> bool {
    variable(name).is_some_and(|value| value.eq_ignore_ascii_case("true"))
}

/// An environment variable that must be a URL. `object_store` panics on an invalid one.
pub fn address_variable(name: &str) -> anyhow::Result<Option<String>> {
    let Some(text) = variable(name) else { return Ok(None) };
    let is_valid = text.parse::<http::Uri>().is_ok_and(|uri| uri.host().is_some());
    ensure!(is_valid, "{name} is not a valid address");
    Ok(Some(text))
}

/// An environment variable that must be a server's base URL, without its final slash.
pub fn server_variable(name: &str) -> anyhow::Result<Option<String>> {
    let parse = |text: String| match parse_endpoint(&text) {
        Ok(url) => Ok(url.as_str().trim_end_matches('/').to_owned()),
        Err(problem) => Err(anyhow!("{name} {problem}")),
    };
    variable(name).map(parse).transpose()
}
