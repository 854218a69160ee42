//! `/metrics` and `/healthz`. It only reads, and no client can make it do much of that.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{Method, Request, Response, StatusCode, header};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Mutex, watch};
use tokio::task::{AbortHandle, JoinSet};
use tracing::debug;

use super::{Sample, View};
use crate::sys::PROGRAM;

/// Far below the limit on open files, which a run needs too.
const MAX_CONNECTIONS: usize = 64;
/// For one request and its answer.
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_REQUEST_SIZE: usize = 16 << 10;
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// Runs until it is dropped.
pub async fn serve(listener: TcpListener, view: watch::Receiver<View>) {
    // One sample at a time, so that a flood of requests takes one thread at most.
    let view = Arc::new(Mutex::new(view));
    let (mut connections, mut oldest_first) =
        (JoinSet::new(), std::collections::VecDeque::<AbortHandle>::new());
    loop {
        let Ok((stream, _)) =
            listener.accept().await.inspect_err(|error| debug!("metrics: {error}"))
        else {
            tokio::time::sleep(ACCEPT_PAUSE).await;
            continue;
        };
        while connections.try_join_next().is_some() {}
        oldest_first.retain(|connection| !connection.is_finished());
        // Idle clients must not lock Prometheus out, so the oldest makes room.
        if oldest_first.len() >= MAX_CONNECTIONS
            && let Some(oldest) = oldest_first.pop_front()
        {
            oldest.abort();
        }
        oldest_first.push_back(connections.spawn(converse(stream, Arc::clone(&view))));
    }
}

async fn converse(stream: TcpStream, view: Arc<Mutex<watch::Receiver<View>>>) {
    let answer = hyper::service::service_fn(|request| answer(request, &view));
    let mut http = hyper::server::conn::http1::Builder::new();
    let connection = http
        .keep_alive(false)
        .half_close(true)
        .max_buf_size(MAX_REQUEST_SIZE)
        .serve_connection(TokioIo::new(stream), answer);
    if let Ok(Err(error)) = tokio::time::timeout(CONNECTION_TIMEOUT, connection).await {
        debug!("metrics: {error}");
    }
}

async fn answer(
    request: Request<Incoming>,
    view: &Mutex<watch::Receiver<View>>,
) -> Result<Response<Full<Bytes>>, Infallible> {
    let path = request.uri().path();
    let (status, body) = if !matches!(path, "/metrics" | "/healthz") {
        (StatusCode::NOT_FOUND, "try /metrics or /healthz\n".to_owned())
    } else if !matches!(*request.method(), Method::GET | Method::HEAD) {
        (StatusCode::METHOD_NOT_ALLOWED, "only GET and HEAD\n".to_owned())
    } else {
        let locked = view.lock().await;
        let view = locked.borrow().clone();
        // Errors name hosts and paths, so they are for `status` and the log alone.
        match view.sample().await.inspect_err(|error| debug!("metrics: {error:#}")) {
            Ok(Sample { text, .. }) if path == "/metrics" => (StatusCode::OK, text),
            Ok(sample) if sample.report.healthy => (StatusCode::OK, "ok\n".to_owned()),
            _ => (
                StatusCode::SERVICE_UNAVAILABLE,
                format!("unhealthy; `{PROGRAM} status` says why\n"),
            ),
        }
    };
    let mut response = Response::new(Full::from(body));
    *response.status_mut() = status;
    response.headers_mut().insert(
        header::CONTENT_TYPE,
        header::HeaderValue::from_static("text/plain; version=0.0.4; charset=utf-8"),
    );
    Ok(response)
}
