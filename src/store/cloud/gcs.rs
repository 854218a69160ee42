//! Google Cloud Storage, through its XML interface.

use std::sync::Arc;

use anyhow::anyhow;
use async_trait::async_trait;
use http::header::AUTHORIZATION;
use object_store::StaticCredentialProvider;
use object_store::client::HttpRequest;
use object_store::gcp::{GcpCredential, GcpCredentialProvider, GoogleCloudStorageBuilder};
use secrecy::ExposeSecret;
use serde::Deserialize;

use super::Options;
use super::client::{self, Client};
use super::fault::Advice;
use super::http::{Http, Secrets};
use super::listing::Dialect;
use super::signed::{Md5, Signed, Signer, header};
use crate::store::Fault;
use crate::sys::Secret;

const DEFAULT_CREDENTIALS: &str = "GOOGLE_APPLICATION_CREDENTIALS";
const DEFAULT_SERVER: &str = "https://storage.googleapis.com";

#[derive(Debug, Clone)]
pub struct Settings {
    /// The JSON key. Google's application default credentials, if absent.
    pub service_account: Option<Secret>,
}

impl Settings {
    pub(super) fn client(&self, options: &Options) -> anyhow::Result<Client> {
        let mut builder = GoogleCloudStorageBuilder::new()
            .with_bucket_name(options.bucket.to_string())
            .with_retry(client::login_retry(options));
        let (mut key, mut source) =
            (KeyFields::default(), "the machine's service account".to_owned());
        if let Some(secret) = &self.service_account {
            let json = secret.read()?;
            builder = builder.with_service_account_key(json.expose_secret());
            // What is no key is refused below.
            key = serde_json::from_str(json.expose_secret()).unwrap_or_default();
            "service_account_file".clone_into(&mut source);
        } else if let Some(path) = client::variable(DEFAULT_CREDENTIALS) {
            builder = builder.with_application_credentials(path);
            DEFAULT_CREDENTIALS.clone_into(&mut source);
        } else if let Some(path) = gcloud_file() {
            builder = builder.with_application_credentials(&path);
            source = path;
        }
        let server = options.server().or(key.gcs_base_url.as_deref()).unwrap_or(DEFAULT_SERVER);
        let builder = builder.with_base_url(server);
        // These are put into an address unchecked.
        for name in ["GCE_METADATA_HOST", "GCE_METADATA_ROOT", "GCE_METADATA_IP"] {
            client::server_variable(name)?;
        }
        // The parser's own message may quote the file.
        let unusable = |_| anyhow!("{source} cannot be read as a service account's JSON key");

        let http = Http::new(options, Vec::new())?;
        let finder = builder.clone().with_http_connector(http.clone()).build().map_err(unusable)?;
        let credentials = Arc::clone(finder.credentials());
        let signer = Bearer { credentials, advice: Advice::of(&options.provider) };
        let signed = Signed::new(http, signer, Md5::Always, options);
        let none = StaticCredentialProvider::new(GcpCredential { bearer: String::new() });
        let builder = builder.with_credentials(Arc::new(none)).with_http_connector(signed.clone());
        Ok(Client {
            objects: Arc::new(builder.with_retry(client::no_retry()).build().map_err(unusable)?),
            signed,
            bucket_url: format!("{server}/{}", options.bucket),
            dialect: Dialect::S3,
            identity: key.client_email.map_or(source.clone(), |it| format!("{it}, from {source}")),
            batches: None,
        })
    }
}

/// What we need of a service account's key, beside what `object_store` reads.
#[derive(Default, Deserialize)]
struct KeyFields {
    client_email: Option<String>,
    /// An emulator's key can name its server.
    gcs_base_url: Option<String>,
}

/// The file of `gcloud auth application-default login`. `object_store` looks for it only in `$HOME`,
/// which a service does not have.
fn gcloud_file() -> Option<String> {
    let path = std::env::home_dir()?.join(".config/gcloud/application_default_credentials.json");
    path.exists().then(|| path.display().to_string())
}

struct Bearer {
    credentials: GcpCredentialProvider,
    advice: Advice,
}

#[async_trait]
impl Signer for Bearer {
    async fn sign(&self, request: &mut HttpRequest) -> Result<Secrets, Fault> {
        let token = self.credentials.get_credential().await;
        let token = token.map_err(|error| self.advice.without_credentials(&error))?.bearer.clone();
        // An emulator's key can turn tokens off.
        match token.as_str() {
            "" => request.headers_mut().remove(AUTHORIZATION),
            _ => request.headers_mut().insert(AUTHORIZATION, header(&format!("Bearer {token}"))?),
        };
        Ok(Secrets(vec![token]))
    }
}
