//! Keys that last, and keys that a service hands out for a while.

use std::fmt;
use std::sync::Arc;

use anyhow::{Context, bail};
use async_trait::async_trait;
use bytes::Bytes;
use futures::FutureExt;
use futures::future::BoxFuture;
use jiff::{SignedDuration, Timestamp};
use object_store::aws::{AwsCredential, AwsCredentialProvider};
use object_store::client::{HttpRequest, HttpService};
use object_store::{CredentialProvider, StaticCredentialProvider};
use secrecy::ExposeSecret;
use serde::Deserialize;
use tokio::sync::Mutex;

use super::Keys;
use crate::store::cloud::client::variable;
use crate::store::cloud::http::Http;
use crate::store::cloud::refusal::Refusal;

/// Keys are renewed this long before they run out, since the clocks may differ.
const MARGIN: SignedDuration = SignedDuration::from_mins(5);

/// Temporary keys, as Alibaba's and AWS's services and a `credential_process` write them.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Grant {
    pub access_key_id: String,
    #[serde(alias = "AccessKeySecret")]
    pub secret_access_key: String,
    #[serde(alias = "SecurityToken", alias = "Token")]
    pub session_token: Option<String>,
    pub expiration: Option<Timestamp>,
}

pub fn fixed(key_id: &str, secret_key: &str, token: Option<&str>) -> AwsCredentialProvider {
    Arc::new(StaticCredentialProvider::new(AwsCredential {
        key_id: key_id.trim().to_owned(),
        secret_key: secret_key.to_owned(),
        token: token.map(|token| token.trim().to_owned()),
    }))
}

/// The keys in the environment variables with these `names`: of the ID, the secret and the token.
pub fn from_environment(names: [&str; 3]) -> anyhow::Result<Option<AwsCredentialProvider>> {
    match names.map(variable) {
        [Some(id), Some(secret), token] => Ok(Some(fixed(&id, &secret, token.as_deref()))),
        [None, None, _] => Ok(None),
        _ => bail!("{} and {} must be set together", names[0], names[1]),
    }
}

pub fn configured(keys: &Keys) -> anyhow::Result<AwsCredentialProvider> {
    let token = keys.session_token.as_ref().map(crate::sys::Secret::read).transpose()?;
    Ok(fixed(
        keys.access_key.read()?.expose_secret(),
        keys.secret_key.read()?.expose_secret(),
        token.as_ref().map(ExposeSecret::expose_secret),
    ))
}

/// Credentials that call `fetch` for new keys shortly before the old ones expire.
pub fn renewed<F>(fetch: impl Fn() -> F + Send + Sync + 'static) -> AwsCredentialProvider
where
    F: Future<Output = anyhow::Result<Grant>> + Send + 'static,
{
    Arc::new(Renewed { fetch: Box::new(move || fetch().boxed()), current: Mutex::default() })
}

struct Renewed {
    fetch: Box<dyn Fn() -> BoxFuture<'static, anyhow::Result<Grant>> + Send + Sync>,
    current: Mutex<Option<(Arc<AwsCredential>, Timestamp)>>,
}

impl fmt::Debug for Renewed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Renewed").finish_non_exhaustive()
    }
}

#[async_trait]
impl CredentialProvider for Renewed {
    type Credential = AwsCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<AwsCredential>> {
        let mut current = self.current.lock().await;
        if let Some((keys, end)) = &*current
            && Timestamp::now().duration_until(*end) > MARGIN
        {
            return Ok(Arc::clone(keys));
        }
        let grant = (self.fetch)()
            .await
            .map_err(|error| object_store::Error::Generic { store: "S3", source: error.into() })?;
        let keys = Arc::new(AwsCredential {
            key_id: grant.access_key_id,
            secret_key: grant.secret_access_key,
            token: grant.session_token,
        });
        *current = Some((Arc::clone(&keys), grant.expiration.unwrap_or(Timestamp::MAX)));
        Ok(keys)
    }
}

/// The body of a successful answer.
pub async fn ask(http: &Http, request: HttpRequest) -> anyhow::Result<Bytes> {
    let host = request.uri().host().unwrap_or_default().to_owned();
    let response = http.call(request).await?;
    if let Some(refusal) = response.extensions().get::<Refusal>() {
        bail!("{host} answered {refusal}");
    }
    Ok(response.into_body().bytes().await?)
}

/// Parses keys from JSON. The parser's own error is dropped, since it may quote them.
pub fn parse<T: serde::de::DeserializeOwned>(json: &[u8], source: &str) -> anyhow::Result<T> {
    serde_json::from_slice(json).ok().with_context(|| format!("{source} gave no keys"))
}

pub fn form(address: &str, fields: &[(&str, &str)]) -> http::Result<HttpRequest> {
    let body = url::form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish();
    let request = http::Request::post(address);
    request.header("content-type", "application/x-www-form-urlencoded").body(body.into())
}
