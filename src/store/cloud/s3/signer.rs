//! Signature version 4, and the headers for server-side encryption that it must cover.

use anyhow::Context;
use async_trait::async_trait;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::{HeaderMap, HeaderValue, Method};
use object_store::aws::{AwsAuthorizer, AwsCredential, AwsCredentialProvider};
use object_store::client::HttpRequest;
use secrecy::ExposeSecret;
use sha2::{Digest, Sha256};

use super::{Encryption, Settings};
use crate::store::Fault;
use crate::store::cloud::Options;
use crate::store::cloud::fault::Advice;
use crate::store::cloud::http::Secrets;
use crate::store::cloud::signed::{Signer, digest, has_parameter, header};

const SSE: &str = "x-amz-server-side-encryption";
const KMS_KEY: &str = "x-amz-server-side-encryption-aws-kms-key-id";
const CUSTOMER_ALGORITHM: &str = "x-amz-server-side-encryption-customer-algorithm";
const CUSTOMER_KEY: &str = "x-amz-server-side-encryption-customer-key";
const CUSTOMER_KEY_MD5: &str = "x-amz-server-side-encryption-customer-key-md5";
const CUSTOMER_KEY_BYTES: usize = 32;

pub struct SigV4 {
    credentials: AwsCredentialProvider,
    region: String,
    encryption: HeaderMap,
    advice: Advice,
}

impl SigV4 {
    pub fn new(
        credentials: AwsCredentialProvider,
        region: String,
        settings: &Settings,
        options: &Options,
    ) -> anyhow::Result<Self> {
        let encryption = settings.encryption.as_ref().map(headers).transpose()?.unwrap_or_default();
        Ok(Self { credentials, region, encryption, advice: Advice::of(&options.provider) })
    }

    /// True if `request` needs the SSE headers: each use of our own key, or else a new object.
    fn needs_encryption(&self, request: &HttpRequest) -> bool {
        if self.encryption.contains_key(CUSTOMER_KEY) {
            let is_about_the_bucket = request.method() == Method::GET
                && request.uri().query().is_some()
                && !has_parameter(request, "versionId");
            return request.method() != Method::DELETE && !is_about_the_bucket;
        }
        matches!(*request.method(), Method::PUT | Method::POST)
            && !has_parameter(request, "uploadId")
    }
}

#[async_trait]
impl Signer for SigV4 {
    async fn sign(&self, request: &mut HttpRequest) -> Result<Secrets, Fault> {
        let keys = self.credentials.get_credential().await;
        let keys = keys.map_err(|error| self.advice.without_credentials(&error))?;
        if self.needs_encryption(request) {
            request.headers_mut().extend(self.encryption.clone());
        }
        let Secrets(mut secrets) = sign(request, &keys, "s3", &self.region).await?;
        let customer_key = self.encryption.get(CUSTOMER_KEY).and_then(|key| key.to_str().ok());
        secrets.extend(customer_key.map(str::to_owned));
        Ok(Secrets(secrets))
    }
}

pub async fn sign(
    request: &mut HttpRequest,
    keys: &AwsCredential,
    service: &str,
    region: &str,
) -> Result<Secrets, Fault> {
    let secrets = [&keys.key_id, &keys.secret_key].into_iter().chain(&keys.token);
    let secrets = secrets.map(|secret| header(secret).map(|_| secret.clone()));
    let secrets = secrets.collect::<Result<_, _>>()?;
    let body = digest::<Sha256>(request).await?;
    AwsAuthorizer::new(keys, service, region)
        .try_authorize(request, Some(&body))
        .map_err(|error| Fault::other(format!("cannot sign the request: {error}")))?;
    Ok(Secrets(secrets))
}

fn headers(encryption: &Encryption) -> anyhow::Result<HeaderMap> {
    let mut headers = HeaderMap::new();
    match encryption {
        Encryption::S3 => drop(headers.insert(SSE, HeaderValue::from_static("AES256"))),
        Encryption::Kms { key_id } => {
            headers.insert(SSE, HeaderValue::from_static("aws:kms"));
            if let Some(key_id) = key_id {
                headers.insert(KMS_KEY, header(key_id)?);
            }
        }
        Encryption::Customer { key } => {
            let bytes = BASE64_STANDARD.decode(key.read()?.expose_secret().trim()).ok();
            let bytes = bytes.filter(|bytes| bytes.len() == CUSTOMER_KEY_BYTES).context(
                "sse_customer_key must be 32 bytes in base64, as from `openssl rand -base64 32`",
            )?;
            headers.insert(CUSTOMER_ALGORITHM, HeaderValue::from_static("AES256"));
            headers.insert(CUSTOMER_KEY, header(&BASE64_STANDARD.encode(&bytes))?);
            let md5 = BASE64_STANDARD.encode(md5::Md5::digest(&bytes));
            headers.insert(CUSTOMER_KEY_MD5, header(&md5)?);
        }
    }
    Ok(headers)
}
