//! A gRPC relay in front of etcd, which can change a snapshot or hold it half-way.

use std::convert::Infallible;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use bytes::{Buf, BufMut, Bytes};
use futures::StreamExt;
use http::{Request, Response};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper_util::client::legacy::Client;
use hyper_util::rt::{TokioExecutor, TokioIo};
use prost::Message;
use tokio::sync::watch;
use tokio::task::JoinHandle;

use super::{Etcd, RUNTIME, wait_until};

/// Gets the snapshot with its hash. The size that etcd announced stays as it was.
pub type Tamper = fn(&mut Vec<u8>);

#[derive(Message)]
struct SnapshotResponse {
    #[prost(uint64, tag = "2")]
    remaining_bytes: u64,
    #[prost(bytes = "vec", tag = "3")]
    blob: Vec<u8>,
}

struct Shared {
    upstream: String,
    tamper: Mutex<Tamper>,
    hold: watch::Sender<bool>,
    streams: AtomicUsize,
    newest: Mutex<Vec<u8>>,
}

pub struct Relay {
    pub url: String,
    shared: Arc<Shared>,
    server: JoinHandle<()>,
}

impl Relay {
    pub fn to(etcd: &Etcd) -> Self {
        let listener = RUNTIME.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let shared = Arc::new(Shared {
            upstream: etcd.url().to_owned(),
            tamper: Mutex::new(|_| {}),
            hold: watch::Sender::new(false),
            streams: AtomicUsize::new(0),
            newest: Mutex::default(),
        });
        let state = Arc::clone(&shared);
        let server = RUNTIME.spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let state = Arc::clone(&state);
                let service =
                    hyper::service::service_fn(move |request| serve(Arc::clone(&state), request));
                let http = hyper::server::conn::http2::Builder::new(TokioExecutor::new());
                tokio::spawn(http.serve_connection(TokioIo::new(stream), service));
            }
        });
        Self { url, shared, server }
    }

    pub fn tamper(&self, tamper: Tamper) {
        *self.shared.tamper.lock().unwrap() = tamper;
    }

    /// From now on, snapshots stop half-way until [`Self::release`].
    pub fn hold(&self) {
        self.shared.hold.send_replace(true);
    }

    pub fn release(&self) {
        self.shared.hold.send_replace(false);
    }

    /// The last snapshot, as etcd sent it.
    pub fn newest(&self) -> Vec<u8> {
        self.shared.newest.lock().unwrap().clone()
    }

    /// How many snapshots were asked for.
    pub fn streams(&self) -> usize {
        self.shared.streams.load(Ordering::SeqCst)
    }

    #[track_caller]
    pub fn wait_for_stream(&self, number: usize) {
        wait_until("a snapshot stream", || self.streams() >= number);
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.server.abort();
    }
}

type Frames = futures::stream::BoxStream<'static, Result<Frame<Bytes>, Infallible>>;

async fn serve(
    shared: Arc<Shared>,
    mut request: Request<Incoming>,
) -> anyhow::Result<Response<StreamBody<Frames>>> {
    let is_snapshot = request.uri().path().ends_with("/Snapshot");
    *request.uri_mut() = format!("{}{}", shared.upstream, request.uri().path()).parse()?;
    let client = Client::builder(TokioExecutor::new()).http2_only(true).build_http();
    let (head, body) = client.request(request).await?.into_parts();
    let body = body.collect().await?;
    let trailers = body.trailers().cloned().map(Frame::trailers);

    let mut messages = vec![body.to_bytes()];
    let mut hold_at = usize::MAX;
    if is_snapshot {
        let snapshot = decode(messages.remove(0));
        shared.newest.lock().unwrap().clone_from(&snapshot);
        messages = encode(snapshot, *shared.tamper.lock().unwrap());
        hold_at = messages.len() / 2;
        shared.streams.fetch_add(1, Ordering::SeqCst);
    }
    let frames = messages.into_iter().map(Frame::data).chain(trailers).enumerate();
    let frames = futures::stream::iter(frames).then(move |(position, frame)| {
        let mut hold = shared.hold.subscribe();
        async move {
            hold.wait_for(|held| position != hold_at || !held).await.ok();
            Ok(frame)
        }
    });
    Ok(Response::from_parts(head, StreamBody::new(frames.boxed())))
}

fn decode(mut stream: Bytes) -> Vec<u8> {
    let mut snapshot = Vec::new();
    while stream.has_remaining() {
        stream.advance(1);
        let length = stream.get_u32() as usize;
        snapshot.extend(SnapshotResponse::decode(stream.split_to(length)).unwrap().blob);
    }
    snapshot
}

fn encode(mut snapshot: Vec<u8>, tamper: Tamper) -> Vec<Bytes> {
    let mut remaining = snapshot.len() - 32;
    tamper(&mut snapshot);
    let encode = |blob: &[u8]| {
        remaining = remaining.saturating_sub(blob.len());
        let message = SnapshotResponse { remaining_bytes: remaining as u64, blob: blob.to_vec() };
        let mut frame = vec![0];
        frame.put_u32(message.encoded_len().try_into().unwrap());
        message.encode(&mut frame).unwrap();
        frame.into()
    };
    snapshot.chunks(4096).map(encode).collect()
}
