//! The HTTP client under `object_store`.
//!
//! Its own client can only limit a whole request, which cuts a slow upload that is doing fine, and
//! it copies error pages into messages, which can echo credentials.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use http_body_util::{BodyExt, Limited};
use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpRequestBody,
    HttpResponse, HttpResponseBody, HttpService,
};

use super::Options;
use super::refusal::Refusal;
use crate::sys::net::{Client, Trust};

const MAX_ERROR_PAGE: usize = 64 << 10;

/// An extension of a request: the secrets that it carries, and that no message may repeat.
#[derive(Clone, Default)]
pub struct Secrets(pub Vec<String>);

#[derive(Clone)]
pub struct Http {
    client: Arc<Client<HttpRequestBody>>,
    secrets: Arc<[String]>,
}

impl Http {
    /// `secrets` are those that `object_store` itself sends, when it asks for a token.
    pub fn new(options: &Options, secrets: Vec<String>) -> anyhow::Result<Self> {
        let trust = match &options.ca_file {
            _ if options.skip_tls_verify => Trust::Anyone,
            Some(file) => Trust::Also(file),
            None => Trust::System,
        };
        Ok(Self { client: Client::new(trust, options.timeout)?.into(), secrets: secrets.into() })
    }
}

impl fmt::Debug for Http {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Http").finish_non_exhaustive()
    }
}

impl HttpConnector for Http {
    fn connect(&self, _: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(self.clone()))
    }
}

/// An answer that is not a success has a [`Refusal`] as an extension, and its summary as the body.
#[async_trait]
impl HttpService for Http {
    async fn call(&self, mut request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let Secrets(mut secrets) = request.extensions_mut().remove().unwrap_or_default();
        let response = self.client.send(request).await.map_err(|error| {
            // Both kinds are retried. Every request that we send is safe to repeat.
            let kind =
                if error.is_connect() { HttpErrorKind::Connect } else { HttpErrorKind::Request };
            HttpError::new(kind, error)
        })?;
        let (mut head, body) = response.into_parts();
        let body = if head.status.is_success() {
            let cut = |error: hyper::Error| HttpError::new(HttpErrorKind::Interrupted, error);
            HttpResponseBody::new(body.map_err(cut))
        } else {
            // The status already says that the request failed, so a page cut short adds nothing.
            let body = Limited::new(body, MAX_ERROR_PAGE).collect().await;
            let body = body.map_or(Bytes::new(), http_body_util::Collected::to_bytes);
            secrets.extend_from_slice(&self.secrets);
            let page = String::from_utf8_lossy(&body);
            let refusal = Refusal::new(head.status, &head.headers, &page, &secrets);
            head.extensions.insert(refusal.clone());
            refusal.summary.into()
        };
        Ok(HttpResponse::from_parts(head, body))
    }
}
