//! One node's faulty proxy in front of MinIO. Unlike the lab's, it can lose the answer to a request
//! that the store has carried out.

use std::sync::Arc;

use anyhow::bail;
use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;

use super::bucket::{self, Bucket};
use super::trap::{Harm, Point, Trap};
use crate::lab::RUNTIME;

/// Returns the URL that stands for the store.
pub fn start(node: usize, bucket: Arc<Bucket>, trap: Arc<Trap>) -> String {
    let listener = RUNTIME.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    RUNTIME.spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            stream.set_nodelay(true).ok();
            let (bucket, trap) = (Arc::clone(&bucket), Arc::clone(&trap));
            let service = hyper::service::service_fn(move |request| {
                serve(node, Arc::clone(&bucket), Arc::clone(&trap), request)
            });
            let http = hyper::server::conn::http1::Builder::new();
            tokio::spawn(http.serve_connection(TokioIo::new(stream), service));
        }
    });
    url
}

/// An error closes the connection.
async fn serve(
    node: usize,
    bucket: Arc<Bucket>,
    trap: Arc<Trap>,
    request: Request<Incoming>,
) -> anyhow::Result<Response<Full<Bytes>>> {
    let (head, body) = request.into_parts();
    let request = Request::from_parts(head, body.collect().await?.to_bytes());
    let change = bucket::change_of(&request);
    let point = |is_done| change.map(|change| Point::Store { change, is_done });
    if let Some(harm) = trap.pass(point(false)).await {
        return suffer(harm).await;
    }
    // As a task, so that the ledger learns the outcome even if the daemon dies meanwhile.
    let response = tokio::spawn(async move { bucket.forward(node, request).await }).await??;
    match trap.pass(point(true)).await {
        Some(harm) => suffer(harm).await,
        None => Ok(response.map(Full::new)),
    }
}

async fn suffer(harm: Harm) -> anyhow::Result<Response<Full<Bytes>>> {
    match harm {
        Harm::Cut => bail!("cut"),
        Harm::Stall => std::future::pending().await,
        Harm::Answer(status) => {
            let page = "<Error><Code>InternalError</Code><Message>Injected</Message></Error>";
            Ok(Response::builder().status(status).body(page.into())?)
        }
    }
}
