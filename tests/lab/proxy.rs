//! An HTTP mock in front of a store, which passes, refuses, slows or stalls each request.

use std::convert::Infallible;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use futures::StreamExt;
use http::request::Parts;
use http::{Request, Response};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Body, Frame, Incoming};
use hyper_util::client::legacy::Client;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::net::TcpSocket;
use tokio::task::JoinHandle;

use super::{Minio, RUNTIME, minio};

pub enum Action {
    Pass,
    Reply(u16, String),
    /// Never answers.
    Stall,
    /// Reads the body at this many bytes a second.
    Trickle(u32),
    Delay(Duration),
    /// Passes the request through this.
    Amend(fn(&mut Parts, &mut Vec<u8>)),
    /// Passes the answer through this.
    Rewrite(fn(&mut Response<Bytes>)),
}

impl Action {
    pub fn error(status: u16, code: &str) -> Self {
        Self::Reply(
            status,
            format!("<Error><Code>{code}</Code><Message>The mock says no</Message></Error>"),
        )
    }
}

type Rule = Arc<dyn Fn(&Parts) -> Action + Send + Sync>;
type Fault = Arc<dyn Fn(&Parts) -> Option<Action> + Send + Sync>;

struct Shared {
    upstream: u16,
    rule: Mutex<Rule>,
    fault: Mutex<Fault>,
    cut: AtomicUsize,
    seen: Mutex<Vec<String>>,
    deletes: AtomicUsize,
    most_deletes: AtomicUsize,
    /// The bodies' bytes, towards the store and back.
    bytes: [AtomicU64; 2],
}

pub struct Proxy {
    pub url: String,
    shared: Arc<Shared>,
    server: JoinHandle<()>,
}

/// Whether this request carries a snapshot's bytes, or a part of them.
pub fn is_upload(request: &Parts) -> bool {
    request.method == "PUT" && !request.uri.path().contains(".manifests")
}

impl Proxy {
    pub fn to(minio: &Minio) -> Self {
        Self::to_port(minio.port)
    }

    pub fn to_port(upstream: u16) -> Self {
        let _runtime = RUNTIME.enter();
        let socket = TcpSocket::new_v4().unwrap();
        // Like a slow link, a slow reader must push back instead of buffering.
        socket.set_recv_buffer_size(64 << 10).unwrap();
        socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
        let listener = socket.listen(64).unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let shared = Arc::new(Shared {
            upstream,
            rule: Mutex::new(Arc::new(|_| Action::Pass)),
            fault: Mutex::new(Arc::new(|_| None)),
            cut: AtomicUsize::new(usize::MAX),
            seen: Mutex::default(),
            deletes: AtomicUsize::new(0),
            most_deletes: AtomicUsize::new(0),
            bytes: Default::default(),
        });
        let state = Arc::clone(&shared);
        let server = tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let state = Arc::clone(&state);
                let service =
                    hyper::service::service_fn(move |request| serve(Arc::clone(&state), request));
                let mut http = hyper::server::conn::http1::Builder::new();
                tokio::spawn(
                    http.max_buf_size(16 << 10).serve_connection(TokioIo::new(stream), service),
                );
            }
        });
        Self { url, shared, server }
    }

    /// The store `offsite`, through this mock.
    pub fn store(&self) -> String {
        minio::store("offsite", &self.url)
    }

    pub fn rule(&self, rule: impl Fn(&Parts) -> Action + Send + Sync + 'static) {
        *self.shared.rule.lock().unwrap() = Arc::new(rule);
    }

    /// Acts so on the requests that `matches`, and passes the others.
    pub fn when(
        &self,
        matches: impl Fn(&Parts) -> bool + Send + Sync + 'static,
        action: fn() -> Action,
    ) {
        self.rule(move |request| if matches(request) { action() } else { Action::Pass });
    }

    /// Comes before the rule, which goes on imitating the provider. It replaces the last fault.
    pub fn add_fault(&self, fault: impl Fn(&Parts) -> Option<Action> + Send + Sync + 'static) {
        *self.shared.fault.lock().unwrap() = Arc::new(fault);
    }

    /// Closes the connection after this many bytes of each answer's body.
    pub fn cut_answers_after(&self, bytes: usize) {
        self.shared.cut.store(bytes, Ordering::SeqCst);
    }

    pub fn heal(&self) {
        self.rule(|_| Action::Pass);
    }

    /// `METHOD target` for each request since the last call.
    pub fn take_requests(&self) -> Vec<String> {
        std::mem::take(&mut self.shared.seen.lock().unwrap())
    }

    /// The bytes that were sent to the store and received from it, since the last call.
    #[allow(dead_code, reason = "the benchmark uses it")]
    pub fn take_bytes(&self) -> [u64; 2] {
        self.shared.bytes.each_ref().map(|count| count.swap(0, Ordering::SeqCst))
    }

    #[track_caller]
    pub fn wait_for_request(&self, containing: &str) {
        super::wait_until(containing, || {
            self.take_requests().iter().any(|line| line.contains(containing))
        });
    }

    pub fn most_deletes_at_once(&self) -> usize {
        self.shared.most_deletes.load(Ordering::SeqCst)
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.server.abort();
    }
}

async fn serve(
    shared: Arc<Shared>,
    request: Request<Incoming>,
) -> Result<Response<UnsyncBoxBody<Bytes, Infallible>>, Infallible> {
    let (head, body) = request.into_parts();
    let rule = Arc::clone(&shared.rule.lock().unwrap());
    let fault = Arc::clone(&shared.fault.lock().unwrap());
    let action = fault(&head).unwrap_or_else(|| rule(&head));
    shared.seen.lock().unwrap().push(format!("{} {}", head.method, head.uri));
    let is_delete = usize::from(head.method == "DELETE");
    shared.most_deletes.fetch_max(
        shared.deletes.fetch_add(is_delete, Ordering::SeqCst) + is_delete,
        Ordering::SeqCst,
    );
    shared.bytes[0].fetch_add(body.size_hint().lower(), Ordering::SeqCst);
    let cut = shared.cut.load(Ordering::SeqCst);
    let response = act(shared.upstream, head, body, action).await;
    let received = response.as_ref().map_or(0, |response| response.body().len());
    shared.bytes[1].fetch_add(received as u64, Ordering::SeqCst);
    shared.deletes.fetch_sub(is_delete, Ordering::SeqCst);
    Ok(response
        .unwrap_or_else(|| Response::builder().status(502).body(Bytes::new()).unwrap())
        .map(|body| cut_after(cut, body)))
}

fn cut_after(bytes: usize, body: Bytes) -> UnsyncBoxBody<Bytes, Infallible> {
    if body.len() <= bytes {
        return Full::new(body).boxed_unsync();
    }
    // The pause lets the server flush what it has.
    let pause = futures::stream::once(tokio::time::sleep(Duration::from_millis(100)));
    let pieces = futures::stream::iter([body.slice(..bytes)]).chain(pause.map(|()| Bytes::new()));
    StreamBody::new(pieces.map(|piece| Ok(Frame::data(piece)))).boxed_unsync()
}

async fn act(
    upstream: u16,
    mut head: Parts,
    mut body: Incoming,
    action: Action,
) -> Option<Response<Bytes>> {
    match action {
        Action::Stall => std::future::pending().await,
        Action::Delay(delay) => tokio::time::sleep(delay).await,
        _ => {}
    }
    let mut bytes = Vec::new();
    while let Some(frame) = body.frame().await {
        let data = frame.ok()?.into_data().unwrap_or_default();
        if let Action::Trickle(rate) = action {
            tokio::time::sleep(Duration::from_secs(data.len() as u64) / rate).await;
        }
        bytes.extend_from_slice(&data);
    }
    if let Action::Reply(status, page) = action {
        return Response::builder().status(status).body(page.into()).ok();
    }
    if let Action::Amend(amend) = action {
        amend(&mut head, &mut bytes);
    }
    // The Host header stays, since it is signed.
    head.uri =
        format!("http://127.0.0.1:{upstream}{}", head.uri.path_and_query()?).parse().unwrap();
    let client = Client::builder(TokioExecutor::new()).build_http();
    let (head, body) = client
        .request(Request::from_parts(head, Full::new(Bytes::from(bytes))))
        .await
        .ok()?
        .into_parts();
    let mut response = Response::from_parts(head, body.collect().await.ok()?.to_bytes());
    if let Action::Rewrite(rewrite) = action {
        rewrite(&mut response);
    }
    Some(response)
}
