//! Connections that fail when nothing moves on them, and never while something does.

use std::io::{self, IoSlice};
use std::net::Ipv4Addr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures::future::BoxFuture;
use http::{HeaderValue, Uri};
use hyper::rt::{Read, ReadBufCursor, Write};
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::client::legacy::connect::{Connected, Connection, HttpConnector};
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tokio::time::{Instant, Sleep};
use tower::{BoxError, Service, ServiceExt};

use crate::sys::text;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// The limit for a cloud's metadata service, which answers at once or is not there.
const METADATA_CONNECT_TIMEOUT: Duration = Duration::from_secs(1);
/// Google's and Alibaba's metadata services. The others have link-local addresses.
const METADATA_HOSTS: [&str; 2] = ["metadata.google.internal", "100.100.100.200"];
/// The bytes that the kernel may queue. With megabytes, a slow link looks silent while it drains.
const MAX_UNSENT: u32 = 64 << 10;

#[derive(Clone)]
pub struct Dialer {
    timeout: Duration,
    proxies: Arc<Matcher>,
}

impl Dialer {
    pub fn new(timeout: Duration) -> Self {
        Self { timeout, proxies: Arc::new(Matcher::from_env()) }
    }

    /// The proxy's login, if the request must carry it. For TLS, the tunnel sends it instead.
    pub fn plain_proxy_login(&self, target: &Uri) -> Option<HeaderValue> {
        self.proxy_for(target).filter(|_| !is_tls(target))?.basic_auth().cloned()
    }

    fn proxy_for(&self, target: &Uri) -> Option<Intercept> {
        self.proxies.intercept(target).filter(|_| !is_metadata_service(target))
    }

    async fn dial(self, target: Uri) -> Result<Socket, BoxError> {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        let limit =
            if is_metadata_service(&target) { METADATA_CONNECT_TIMEOUT } else { CONNECT_TIMEOUT };
        // Set here too, so that it is shared out among a host's addresses.
        tcp.set_connect_timeout(Some(limit.min(self.timeout)));

        let proxy = self.proxy_for(&target);
        let via_plain_proxy = proxy.is_some() && !is_tls(&target);
        let connect = async {
            Ok::<_, BoxError>(match proxy {
                None => tcp.oneshot(target).await?,
                Some(proxy) if via_plain_proxy => tcp.oneshot(proxy.uri().clone()).await?,
                Some(proxy) => {
                    let tunnel = Tunnel::new(proxy.uri().clone(), tcp);
                    let tunnel =
                        proxy.basic_auth().into_iter().cloned().fold(tunnel, Tunnel::with_auth);
                    tunnel.oneshot(target).await?
                }
            })
        };
        let stream = tokio::time::timeout(self.timeout, connect)
            .await
            .map_err(|_| stalled(self.timeout))??;
        socket2::SockRef::from(stream.inner()).set_tcp_notsent_lowat(MAX_UNSENT)?;
        let deadline = Box::pin(tokio::time::sleep(self.timeout));
        Ok(Socket { stream, timeout: self.timeout, deadline, via_plain_proxy })
    }
}

fn is_tls(target: &Uri) -> bool {
    target.scheme_str() == Some("https")
}

/// True for a metadata service, which only this machine reaches, and whose answers are secret.
fn is_metadata_service(target: &Uri) -> bool {
    target.host().is_some_and(|host| {
        METADATA_HOSTS.contains(&host) || host.parse().is_ok_and(|ip: Ipv4Addr| ip.is_link_local())
    })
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
    stream: TokioIo<TcpStream>,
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
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
