//! Signs each request, and checks what `object_store` would overlook in the answer.
//!
//! `object_store` can sign by itself, but then nothing can be added that the signature must cover,
//! such as the body's MD5.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use async_trait::async_trait;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use futures::TryStreamExt;
use http::{HeaderValue, Method, StatusCode};
use http_body_util::BodyExt;
use jiff::Timestamp;
use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService,
};
use sha2::Digest;

use super::hold::Hold;
use super::http::{Http, Secrets};
use super::page;
use crate::store::Fault;
use crate::sys::durable::blocking;

#[async_trait]
pub trait Signer: Send + Sync {
    /// Returns the secrets that the request now carries.
    async fn sign(&self, request: &mut HttpRequest) -> Result<Secrets, Fault>;
}

/// When an upload carries `Content-MD5`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Md5 {
    Always,
    /// The signature covers the body already, but a bucket with Object Lock wants this too.
    OnceRefused,
}

#[derive(Clone)]
pub struct Signed {
    http: Http,
    signer: Arc<dyn Signer>,
    sends_md5: Arc<AtomicBool>,
}

impl Signed {
    pub fn new(http: Http, signer: impl Signer + 'static, md5: Md5) -> Self {
        Self { http, signer: Arc::new(signer), sends_md5: Arc::new((md5 == Md5::Always).into()) }
    }

    async fn send(&self, mut request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let secrets = self.signer.sign(&mut request).await.map_err(not_retried)?;
        request.extensions_mut().insert(secrets);
        self.http.call(request).await
    }

    async fn upload(&self, mut request: HttpRequest) -> Result<HttpResponse, HttpError> {
        if !self.sends_md5.load(Ordering::Relaxed) {
            let response = self.send(request.clone()).await?;
            if response.status() != StatusCode::BAD_REQUEST {
                return Ok(response);
            }
            self.sends_md5.store(true, Ordering::Relaxed);
        }
        let md5 = digest::<md5::Md5>(&request).await.map_err(not_retried)?;
        let md5 = header(&BASE64_STANDARD.encode(md5)).map_err(not_retried)?;
        request.headers_mut().insert("content-md5", md5);
        self.send(request).await
    }

    async fn list(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let (head, body) = self.send(request).await?.into_parts();
        let body = body.bytes().await?;
        if head.status.is_success() {
            page::check_listing(&String::from_utf8_lossy(&body))
                .map_err(|problem| not_retried(Fault::other(problem)))?;
        }
        Ok(HttpResponse::from_parts(head, body.into()))
    }
}

impl fmt::Debug for Signed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Signed").finish_non_exhaustive()
    }
}

impl HttpConnector for Signed {
    fn connect(&self, _: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(self.clone()))
    }
}

#[async_trait]
impl HttpService for Signed {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        match *request.method() {
            Method::PUT => self.upload(request).await,
            Method::GET if has_parameter(&request, "delimiter") => self.list(request).await,
            _ => {
                let mut response = self.send(request).await?;
                if let Some(hold) = Hold::of(response.headers(), Timestamp::now()) {
                    response.extensions_mut().insert(hold);
                }
                Ok(response)
            }
        }
    }
}

fn not_retried(fault: Fault) -> HttpError {
    HttpError::new(HttpErrorKind::Unknown, fault)
}

pub fn has_parameter(request: &HttpRequest, name: &str) -> bool {
    let mut pairs = request.uri().query().into_iter().flat_map(|query| query.split('&'));
    pairs.any(|pair| pair.split('=').next() == Some(name))
}

/// A header's value. It also checks keys for `object_store`'s signers, which panic on a bad one.
pub fn header(value: &str) -> Result<HeaderValue, Fault> {
    HeaderValue::from_str(value)
        .map_err(|_| Fault::other("a key holds a line break or another control character"))
}

pub async fn digest<D: Digest + 'static>(request: &HttpRequest) -> Result<Vec<u8>, Fault> {
    let pieces = request.body().clone().into_data_stream().try_collect::<Vec<_>>().await;
    let pieces = pieces.map_err(|error| Fault::other(error.to_string()))?;
    Ok(blocking(move || pieces.iter().fold(D::new(), D::chain_update).finalize().to_vec()).await)
}
