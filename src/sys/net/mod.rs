//! An HTTP client that goes through the environment's proxy, and times out only when nothing moves.

mod address;
mod cause;
mod certificate;
mod proxy;
mod socket;
pub mod tls;

use std::time::Duration;

use http::header::{CONTENT_LENGTH, PROXY_AUTHORIZATION, USER_AGENT};
use http::{HeaderValue, Method, Request, Response};
use hyper::body::{Body, Incoming};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy;
use hyper_util::rt::TokioExecutor;

pub use self::address::parse_server_url;
pub use self::cause::root_cause;
pub use self::certificate::Certificate;
pub use self::proxy::Proxies;
use self::socket::Dialer;
pub use self::tls::Trust;

const AGENT: &str = concat!("etcd-snapshotd/", env!("CARGO_PKG_VERSION"));

pub struct Client<B> {
    pool: legacy::Client<HttpsConnector<Dialer>, B>,
    dialer: Dialer,
}

impl<B> Client<B>
where
    B: Body<Data: Send, Error: Into<tower::BoxError>> + Send + Unpin + 'static,
{
    /// A client that gives up after `timeout` without progress. It blocks, to read the CAs.
    pub fn new(trust: Trust<'_>, timeout: Duration) -> anyhow::Result<Self> {
        let dialer = Dialer::new(trust, timeout)?;
        let connector = HttpsConnectorBuilder::new()
            .with_tls_config(tls::config(trust, None, None)?)
            .https_or_http()
            .enable_http1()
            .wrap_connector(dialer.clone());
        Ok(Self { pool: legacy::Client::builder(TokioExecutor::new()).build(connector), dialer })
    }

    pub async fn send(&self, mut request: Request<B>) -> Result<Response<Incoming>, legacy::Error> {
        let login = self.dialer.plain_proxy_login(request.uri());
        let needs_length = matches!(*request.method(), Method::PUT | Method::POST);
        let length = request.body().size_hint().exact().filter(|_| needs_length);
        let headers = request.headers_mut();
        headers.insert(USER_AGENT, HeaderValue::from_static(AGENT));
        headers.extend(login.map(|login| (PROXY_AUTHORIZATION, login)));
        if let Some(length) = length {
            headers.entry(CONTENT_LENGTH).or_insert(length.into());
        }
        self.pool.request(request).await
    }
}
