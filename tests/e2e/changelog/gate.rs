//! A streaming gRPC proxy in front of etcd, which can hold back the answers to watches or to reads.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::Bytes;
use futures::StreamExt;
use futures::stream::BoxStream;
use http::{Request, Response};
use http_body_util::{BodyStream, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper_util::client::legacy::Client;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::sync::watch;
use tokio::task::JoinHandle;

use crate::lab::{Etcd, RUNTIME, wait_until};

/// The answers to one gRPC method.
#[derive(Default)]
pub struct Answers {
    are_held: watch::Sender<bool>,
    /// How many frames have had to wait.
    held: AtomicUsize,
    calls: AtomicUsize,
}

impl Answers {
    /// From now on they wait until [`Self::release`].
    pub fn hold(&self) {
        self.are_held.send_replace(true);
    }

    /// Holds them, and returns once one is waiting.
    pub fn hold_one(&self) {
        let before = self.held.load(Ordering::SeqCst);
        self.hold();
        wait_until("an answer to hold", || self.held.load(Ordering::SeqCst) > before);
    }

    pub fn release(&self) {
        self.are_held.send_replace(false);
    }

    /// How often the method has been called.
    pub fn calls(&self) -> usize {
        self.calls.load(Ordering::SeqCst)
    }

    async fn pass(&self) {
        let mut are_held = self.are_held.subscribe();
        self.held.fetch_add(usize::from(*are_held.borrow()), Ordering::SeqCst);
        are_held.wait_for(|are_held| !are_held).await.ok();
    }
}

/// The proxy. It stops listening when it is dropped.
pub struct Gate {
    pub url: String,
    pub watches: Arc<Answers>,
    pub reads: Arc<Answers>,
    server: JoinHandle<()>,
}

impl Gate {
    pub fn to(etcd: &Etcd) -> Self {
        let listener = RUNTIME.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let (watches, reads) = (Arc::<Answers>::default(), Arc::<Answers>::default());
        let methods = [("/Watch", Arc::clone(&watches)), ("/Range", Arc::clone(&reads))];
        let upstream = etcd.url().to_owned();
        let service = hyper::service::service_fn(move |request: Request<Incoming>| {
            let method = methods.iter().find(|(name, _)| request.uri().path().ends_with(name));
            let answers = method.map(|(_, answers)| Arc::clone(answers)).unwrap_or_default();
            forward(upstream.clone(), request, answers)
        });
        let server = RUNTIME.spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let http = hyper::server::conn::http2::Builder::new(TokioExecutor::new());
                tokio::spawn(http.serve_connection(TokioIo::new(stream), service.clone()));
            }
        });
        Self { url, watches, reads, server }
    }
}

impl Drop for Gate {
    fn drop(&mut self) {
        self.server.abort();
    }
}

type Frames = BoxStream<'static, hyper::Result<Frame<Bytes>>>;

async fn forward(
    upstream: String,
    mut request: Request<Incoming>,
    answers: Arc<Answers>,
) -> anyhow::Result<Response<StreamBody<Frames>>> {
    answers.calls.fetch_add(1, Ordering::SeqCst);
    *request.uri_mut() = format!("{upstream}{}", request.uri().path()).parse()?;
    let client = Client::builder(TokioExecutor::new()).http2_only(true).build_http();
    let (head, body) = client.request(request).await?.into_parts();
    let frames = BodyStream::new(body).then(move |frame| {
        let answers = Arc::clone(&answers);
        async move {
            answers.pass().await;
            frame
        }
    });
    Ok(Response::from_parts(head, StreamBody::new(frames.boxed())))
}
