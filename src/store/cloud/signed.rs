//! Signs each request, sends it again after a passing fault, and turns a refusal into a [`Fault`].
//!
//! `object_store` can sign by itself, but then nothing can be added that the signature must cover,
//! such as the body's MD5. Its retries ignore `Retry-After`, and its errors hide the status.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use futures::TryStreamExt;
use http::header::IF_NONE_MATCH;
use http::{HeaderValue, Method, StatusCode};
use http_body_util::BodyExt;
use jiff::Timestamp;
use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService,
};
use sha2::Digest;
use tokio::time::Instant;
use tracing::debug;

use super::Options;
use super::fault::{Advice, Failure};
use super::hold::Hold;
use super::http::{Http, Secrets};
use super::refusal::Refusal;
use super::retry::Retries;
use crate::store::{Fault, FaultKind};
use crate::sys::task::blocking;
use crate::sys::text;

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
    advice: Advice,
    timeout: Duration,
}

impl Signed {
    pub fn new(http: Http, signer: impl Signer + 'static, md5: Md5, options: &Options) -> Self {
        Self {
            http,
            signer: Arc::new(signer),
            sends_md5: Arc::new((md5 == Md5::Always).into()),
            advice: Advice::of(&options.provider),
            timeout: options.timeout,
        }
    }

    pub fn fault(&self, failure: Failure) -> Fault {
        self.advice.fault(failure)
    }

    /// The body of the answer, which must be small. One that is cut off is asked for again.
    pub async fn text(&self, request: &HttpRequest) -> Result<String, Failure> {
        let read = || async { Ok(whole(self.send(request.clone()).await?).await?.into_body()) };
        self.with_retries(read).await
    }

    async fn with_retries<T, F: Future<Output = Result<T, Failure>>>(
        &self,
        attempt: impl Fn() -> F,
    ) -> Result<T, Failure> {
        let (began, mut retries) = (Instant::now(), Retries::within(self.timeout));
        loop {
            let failure = match attempt().await {
                Ok(answer) => return Ok(answer),
                Err(failure) => failure,
            };
            let Some(wait) = retries.after(&failure, began.elapsed()) else { return Err(failure) };
            debug!("retrying a request to a store in {}: {failure}", text::duration(wait));
            tokio::time::sleep(wait).await;
        }
    }

    async fn attempt(&self, request: HttpRequest) -> Result<HttpResponse, Failure> {
        match *request.method() {
            Method::PUT => self.upload(request).await,
            Method::POST => self.post(request).await,
            _ => {
                let mut response = self.send(request).await?;
                if let Some(hold) = Hold::of(response.headers(), Timestamp::now()) {
                    response.extensions_mut().insert(hold);
                }
                Ok(response)
            }
        }
    }

    async fn send(&self, mut request: HttpRequest) -> Result<HttpResponse, Failure> {
        let secrets = self.signer.sign(&mut request).await?;
        request.extensions_mut().insert(secrets);
        let mut response = self.http.call(request).await.map_err(Failure::Transport)?;
        response.extensions_mut().remove().map_or(Ok(response), |it| Err(Failure::Refused(it)))
    }

    async fn upload(&self, mut request: HttpRequest) -> Result<HttpResponse, Failure> {
        if !self.sends_md5.load(Ordering::Relaxed) {
            match self.send(request.clone()).await {
                Err(Failure::Refused(refusal)) if refusal.status == StatusCode::BAD_REQUEST => {}
                answer => return answer,
            }
            self.sends_md5.store(true, Ordering::Relaxed);
        }
        let md5 = header(&BASE64_STANDARD.encode(digest::<md5::Md5>(&request).await?))?;
        request.headers_mut().insert("content-md5", md5);
        self.send(request).await
    }

    /// S3 answers 200 before it has joined an upload's parts, and then puts any error in the body.
    async fn post(&self, request: HttpRequest) -> Result<HttpResponse, Failure> {
        let completes_upload = has_parameter(&request, "uploadId");
        let answer = whole(self.send(request).await?).await?;
        if completes_upload && answer.body().contains("<Error>") {
            let refusal = Refusal::new(answer.status(), answer.headers(), answer.body(), &[]);
            return Err(Failure::Refused(refusal));
        }
        Ok(answer.map(Into::into))
    }

    /// An upload that may not replace an object, on a server that may not know such a condition.
    async fn create(&self, mut request: HttpRequest) -> Result<HttpResponse, Failure> {
        let may_have_written = &AtomicBool::new(false);
        let attempt = || async {
            let result = self.attempt(request.clone()).await;
            match &result {
                Err(failure)
                    if is_name_taken(failure) && may_have_written.load(Ordering::Relaxed) =>
                {
                    return Err(Fault::other("the store's answer was lost").into());
                }
                Err(_) => may_have_written.store(true, Ordering::Relaxed),
                Ok(_) => {}
            }
            result
        };
        match self.with_retries(attempt).await {
            Err(Failure::Refused(refusal)) if refusal.is_unsupported() => {
                request.headers_mut().remove(IF_NONE_MATCH);
                self.with_retries(|| self.attempt(request.clone())).await
            }
            result => result,
        }
    }
}

async fn whole(response: HttpResponse) -> Result<http::Response<String>, Failure> {
    let (head, body) = response.into_parts();
    let body = body.bytes().await.map_err(Failure::Transport)?;
    Ok(http::Response::from_parts(head, String::from_utf8_lossy(&body).into_owned()))
}

/// Whether an upload was refused because an object has its name.
fn is_name_taken(failure: &Failure) -> bool {
    // Google has no code for that: replacing an object needs the right to delete it.
    matches!(failure, Failure::Refused(refusal)
        if refusal.status == StatusCode::PRECONDITION_FAILED
            || refusal.summary.contains("storage.objects.delete"))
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
        let is_upload = matches!(*request.method(), Method::PUT | Method::POST);
        let result = if request.headers().contains_key(IF_NONE_MATCH) {
            self.create(request).await
        } else {
            self.with_retries(|| self.attempt(request.clone())).await
        };
        result.map_err(|failure| {
            let is_taken = is_upload && is_name_taken(&failure);
            let fault = self.fault(failure);
            let kind = if is_taken { FaultKind::Exists } else { fault.kind };
            HttpError::new(HttpErrorKind::Unknown, Fault { kind, ..fault })
        })
    }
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
