//! The connection under a client: TCP or a socket file, and TLS; and why one was refused.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow};
use hyper_util::rt::TokioIo;
use rustls::pki_types::{ServerName, UnixTime};
use tokio::net::{TcpStream, UnixStream};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_util::either::Either;
use tonic::transport::Channel;

use super::endpoint::Address;
use super::{Endpoint, Identity, Options, Security};
use crate::sys::net::{self, Certificate, Trust, tls};

/// A window so large that the stream never waits for an acknowledgement on a LAN.
const HTTP2_WINDOW: u32 = 2 << 20;
/// How long a server has to show that it speaks TLS.
const PROBE_TIMEOUT: Duration = Duration::from_secs(2);

type Plain = Either<TcpStream, UnixStream>;
type Socket = TokioIo<Either<TlsStream<Plain>, Plain>>;
/// The TLS settings, and the name to ask the server for.
type Tls = (TlsConnector, ServerName<'static>);

pub(super) async fn dial(endpoint: &Endpoint, options: &Options) -> anyhow::Result<Channel> {
    let tls = connector(endpoint, options, b"h2").context("cannot use the certificates")?;
    let (host, port) = match &endpoint.address {
        Address::Tcp { host, port } => (host.as_str(), *port),
        Address::Unix(_) => ("localhost", 0),
    };
    let scheme = if tls.is_some() { "https" } else { "http" };
    let address = endpoint.address.clone();
    let connect = move |_| {
        let (address, tls) = (address.clone(), tls.clone());
        async move { open_with(&address, tls).await }
    };
    // With "https" here, tonic would want to do the TLS itself.
    tonic::transport::Endpoint::from_shared(format!("http://{host}:{port}"))?
        .origin(format!("{scheme}://{host}:{port}").parse()?)
        .initial_stream_window_size(HTTP2_WINDOW)
        // So that watch streams which wait their turn, unread, hold up no other call.
        .initial_connection_window_size(HTTP2_WINDOW * 8)
        .connect_with_connector(tower::service_fn(connect))
        .await
        .map_err(|error| anyhow!(net::root_cause(&error)))
}

/// A connection for the server's plain HTTP pages.
pub(super) async fn dial_http1(endpoint: &Endpoint, options: &Options) -> anyhow::Result<Socket> {
    Ok(open_with(&endpoint.address, connector(endpoint, options, b"http/1.1")?).await?)
}

async fn open_with(address: &Address, tls: Option<Tls>) -> io::Result<Socket> {
    let socket = open(address).await?;
    Ok(TokioIo::new(match tls {
        Some((tls, name)) => Either::Left(tls.connect(name, socket).await?),
        None => Either::Right(socket),
    }))
}

async fn open(address: &Address) -> io::Result<Plain> {
    match address {
        Address::Tcp { host, port } => {
            let socket = TcpStream::connect((host.trim_matches(['[', ']']), *port)).await?;
            socket.set_nodelay(true).map(|()| Either::Left(socket))
        }
        Address::Unix(path) => UnixStream::connect(path).await.map(Either::Right),
    }
}

/// `None` for an endpoint without TLS.
fn connector(
    endpoint: &Endpoint,
    options: &Options,
    protocol: &[u8],
) -> anyhow::Result<Option<Tls>> {
    if endpoint.security == Security::Plain {
        return Ok(None);
    }
    let host = ServerName::try_from(endpoint.host().to_owned())?;
    let trust = options.ca_file.as_deref().map_or(Trust::System, Trust::Only);
    let identity =
        options.identity.as_ref().map(|own| (own.cert_file.as_path(), own.key_file.as_path()));
    // The other members' certificates may well hold their own names, so those stay valid.
    let mut config = tls::config(trust, identity, Some(host.clone()))?;
    config.alpn_protocols = vec![protocol.to_vec()];
    Ok(Some((Arc::new(config).into(), options.server_name.clone().unwrap_or(host))))
}

/// Adds the likely cause to the `message` of a connection that the server refused. TLS 1.3 refuses a
/// client certificate after the handshake, and the connection may close before the reason arrives.
pub(super) async fn explain(message: String, endpoint: &Endpoint, options: &Options) -> String {
    let has = |signs: &[&str]| signs.iter().any(|sign| message.contains(sign));
    let is_hang_up = has(&["closed", "cancel", "reset", "pipe", "not ready", "frame"]);
    let fault = options.identity.as_ref().and_then(fault_of);
    let advice = match (endpoint.security, fault) {
        (Security::Plain, _) if is_hang_up && speaks_tls(endpoint).await => {
            "this server speaks TLS; use https:// in its address, and set ca_file, cert_file and key_file in [etcd]".to_owned()
        }
        (Security::Tls, Some(fault)) if is_hang_up || has(&["fatal alert"]) => fault,
        (Security::Tls, _) if is_hang_up => {
            "if it wants a client certificate, check cert_file and key_file".to_owned()
        }
        (Security::Tls, _) if has(&["not valid for name"]) => {
            "use one of those names in its address, or set server_name in [etcd] to one".to_owned()
        }
        _ => return message,
    };
    format!("{message} ({advice})")
}

/// Why no server would accept this client certificate.
fn fault_of(identity: &Identity) -> Option<String> {
    let fault = Certificate::ask(&identity.cert_file, |own| match own {
        _ if !own.allows_clients() => {
            Some("is not for clients, since it lacks the usage clientAuth")
        }
        _ if !own.is_valid_at(UnixTime::now()) => Some("has expired, or is not valid yet"),
        _ => None,
    })??;
    Some(format!(
        "{} {fault}; set cert_file and key_file in [etcd] to a client certificate",
        identity.cert_file.display()
    ))
}

/// Tries a handshake, and sends nothing after it.
async fn speaks_tls(endpoint: &Endpoint) -> bool {
    let handshake = async {
        let tls = TlsConnector::from(Arc::new(tls::config(Trust::Anyone, None, None)?));
        let name = ServerName::try_from(endpoint.host().to_owned())?;
        anyhow::Ok(match tls.connect(name, open(&endpoint.address).await?).await {
            Ok(_) => true,
            Err(error) => error.to_string().contains("fatal alert"),
        })
    };
    matches!(tokio::time::timeout(PROBE_TIMEOUT, Box::pin(handshake)).await, Ok(Ok(true)))
}
