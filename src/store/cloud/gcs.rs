//! Google Cloud Storage, through its XML interface.

use std::sync::Arc;

use anyhow::anyhow;
use async_trait::async_trait;
use http::header::AUTHORIZATION;
use object_store::StaticCredentialProvider;
use object_store::client::HttpRequest;
use object_store::gcp::{GcpCredential, GcpCredentialProvider, GoogleCloudStorageBuilder};
use secrecy::ExposeSecret;

use super::Options;
use super::client::{self, Client};
use super::fault::Advice;
use super::http::{Http, Secrets};
use super::signed::{Md5, Signed, Signer, header};
use crate::store::Fault;
use crate::sys::Secret;

const DEFAULT_CREDENTIALS: &str = "GOOGLE_APPLICATION_CREDENTIALS";

#[derive(Debug, Clone)]
pub struct Settings {
    /// The JSON key. Google's application default credentials, if absent.
    pub service_account: Option<Secret>,
}

impl Settings {
    pub(super) fn client(&self, options: &Options) -> anyhow::Result<Client> {
        let mut builder = GoogleCloudStorageBuilder::new()
            .with_bucket_name(options.bucket.to_string())
            .with_retry(client::retry(options));
        if let Some(server) = options.server() {
            builder = builder.with_base_url(server);
        }
        let source = if let Some(key) = &self.service_account {
            builder = builder.with_service_account_key(key.read()?.expose_secret());
            "service_account_file"
        } else if let Some(path) = client::variable(DEFAULT_CREDENTIALS) {
            builder = builder.with_application_credentials(path);
            DEFAULT_CREDENTIALS
        } else {
            "gcloud's application_default_credentials.json"
        };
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
        let signed = Signed::new(http, signer, Md5::Always);
        let none = StaticCredentialProvider::new(GcpCredential { bearer: String::new() });
        let builder = builder.with_credentials(Arc::new(none)).with_http_connector(signed.clone());
        Ok(Client { objects: Box::new(builder.build().map_err(unusable)?), signed, batches: None })
    }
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
