//! Connections that fail when nothing moves on them, and never while something does.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures::future::{self, BoxFuture};
use futures::{FutureExt, TryFutureExt};
use http::{HeaderValue, Uri};
use hyper::rt::{Read, ReadBufCursor, Write};
use hyper_rustls::{HttpsConnector, MaybeHttpsStream};
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::client::legacy::connect::{Connected, Connection, HttpConnector};
use hyper_util::rt::TokioIo;
use rustls::ClientConfig;
use tokio::net::TcpStream;
use tokio::time::{Instant, Sleep};
use tower::{BoxError, Service, ServiceExt, service_fn};

use super::cause::innermost;
use super::proxy::{Proxies, is_metadata_service, is_tls};
use super::tls::{self, Trust};
use crate::sys::text;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// The limit for a cloud's metadata service, which answers at once or is not there.
const METADATA_CONNECT_TIMEOUT: Duration = Duration::from_secs(1);
/// The bytes that the kernel may queue. With megabytes, a slow link looks silent while it drains.
const MAX_UNSENT: u32 = 64 << 10;

/// A connection to a server or to its proxy. It has TLS only to a proxy that wants it.
type Stream = MaybeHttpsStream<TokioIo<TcpStream>>;

#[derive(Clone)]
pub struct Dialer {
    timeout: Duration,
    proxies: Arc<Proxies>,
    /// For a proxy whose own address starts with `https://`.
    proxy_tls: Option<Arc<ClientConfig>>,
}

impl Dialer {
    /// A proxy's certificate is verified whatever `trust` says, since the proxy gets a password.
    pub fn new(trust: Trust<'_>, timeout: Duration) -> anyhow::Result<Self> {
        let proxies = Proxies::from_env();
        let trust = if trust == Trust::Anyone { Trust::System } else { trust };
        let proxy_tls = proxies.use_tls().then(|| tls::config(trust, None, None)).transpose()?;
        Ok(Self { timeout, proxies: Arc::new(proxies), proxy_tls: proxy_tls.map(Arc::new) })
    }

    /// The proxy's login, if the request must carry it. For TLS, the tunnel sends it instead.
    pub fn plain_proxy_login(&self, target: &Uri) -> Option<HeaderValue> {
        if is_tls(target) {
            return None;
        }
        // A proxy that cannot be used fails the request when it is dialled.
        self.proxies.for_target(target).ok()??.basic_auth().cloned()
    }

    async fn dial(self, target: Uri) -> Result<Socket, BoxError> {
        let proxy = self.proxies.for_target(&target)?;
        let via_plain_proxy = proxy.is_some() && !is_tls(&target);
        let connect = match proxy {
            None => connect(target, self.timeout).map_ok(MaybeHttpsStream::Http).boxed(),
            Some(proxy) if via_plain_proxy => self.to_proxy(proxy.uri().clone()),
            Some(proxy) => {
                let dialer = self.clone();
                let to_proxy = service_fn(move |address| dialer.to_proxy(address));
                let tunnel = Tunnel::new(proxy.uri().clone(), to_proxy);
                let mut tunnel =
                    proxy.basic_auth().into_iter().cloned().fold(tunnel, Tunnel::with_auth);
                tunnel.call(target).err_into().boxed()
            }
        };
        let stream = tokio::time::timeout(self.timeout, connect)
            .await
            .map_err(|_| stalled(self.timeout))??;
        let deadline = Box::pin(tokio::time::sleep(self.timeout));
        Ok(Socket { stream, timeout: self.timeout, deadline, via_plain_proxy })
    }

    fn to_proxy(&self, address: Uri) -> BoxFuture<'static, Result<Stream, BoxError>> {
        let timeout = self.timeout;
        let tcp = service_fn(move |address| connect(address, timeout).boxed());
        let stream = match (is_tls(&address), self.proxy_tls.clone()) {
            (true, Some(tls)) => HttpsConnector::from((tcp, tls)).call(address),
            (true, None) => future::err("there are no CAs to verify it with".into()).boxed(),
            (false, _) => connect(address, timeout).map_ok(MaybeHttpsStream::Http).boxed(),
        };
        let explain = |error: BoxError| format!("cannot reach the proxy: {}", innermost(&*error));
        stream.map_err(explain).err_into().boxed()
    }
}

async fn connect(address: Uri, timeout: Duration) -> Result<TokioIo<TcpStream>, BoxError> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    let limit =
        if is_metadata_service(&address) { METADATA_CONNECT_TIMEOUT } else { CONNECT_TIMEOUT };
    // Set here too, so that it is shared out among a host's addresses.
    tcp.set_connect_timeout(Some(limit.min(timeout)));
    let stream = tcp.oneshot(address).await?;
    socket2::SockRef::from(stream.inner()).set_tcp_notsent_lowat(MAX_UNSENT)?;
    Ok(stream)
}

fn stalled(timeout: Duration) -> io::Error {
    let message = format!("timed out: no progress for {}", text::duration(timeout));
    io::Error::new(io::ErrorKind::TimedOut, message)
}

impl Service<Uri> for Dialer {
    type Response = Socket;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Socket, BoxError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, target: Uri) -> Self::Future {
        Box::pin(self.clone().dial(target))
    }
}

pub struct Socket {
    stream: Stream,
    timeout: Duration,
    /// When the connection counts as stalled. Progress in either direction moves it.
    deadline: Pin<Box<Sleep>>,
    via_plain_proxy: bool,
}

impl Socket {
    fn watch<T>(&mut self, cx: &mut Context<'_>, poll: Poll<io::Result<T>>) -> Poll<io::Result<T>> {
        if poll.is_ready() {
            self.deadline.as_mut().reset(Instant::now() + self.timeout);
            return poll;
        }
        self.deadline.as_mut().poll(cx).map(|()| Err(stalled(self.timeout)))
    }
}

impl Connection for Socket {
    fn connected(&self) -> Connected {
        Connected::new().proxy(self.via_plain_proxy)
    }
}

impl Read for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: ReadBufCursor<'_>,
    ) -> Poll<io::Result<()>> {
        let poll = Pin::new(&mut self.stream).poll_read(cx, buffer);
        self.watch(cx, poll)
    }
}

impl Write for Socket {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let poll = Pin::new(&mut self.stream).poll_write_vectored(cx, slices);
        self.watch(cx, poll)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        // A flush with nothing to write is no progress.
        match Pin::new(&mut self.stream).poll_flush(cx) {
            Poll::Pending => self.watch(cx, Poll::Pending),
            done @ Poll::Ready(_) => done,
        }
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
