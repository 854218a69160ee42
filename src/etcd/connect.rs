//! A client for exactly one member, so that its status and its snapshot are the same member's.

use std::time::Duration;

use etcd_client::{Channel, Client, ConnectOptions, GetOptions};
use secrecy::ExposeSecret;

use super::dial::dial;
use super::{Endpoint, Options};
use crate::sys::{net, text};

/// How long a member has for each answer, other than the snapshot itself.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(5);

/// Why a call to a member failed.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum CallError {
    #[error("it is a learner")]
    Learner,
    /// The member answered, but we lack the rights.
    #[error("{0}")]
    Denied(String),
    #[error("{0}")]
    Other(String),
}

impl CallError {
    /// Whether etcd, or gRPC in front of it, refused the request for its size.
    pub fn is_too_large(&self) -> bool {
        matches!(self, Self::Other(cause) if cause.contains("too large") || cause.contains("larger than max"))
    }
}

impl From<anyhow::Error> for CallError {
    fn from(error: anyhow::Error) -> Self {
        Self::Other(format!("{error:#}"))
    }
}

impl From<etcd_client::Error> for CallError {
    /// etcd 3.4 and 3.5 send most refusals with the code UNKNOWN, so only their text tells them apart.
    fn from(error: etcd_client::Error) -> Self {
        let message = match &error {
            etcd_client::Error::GRpcStatus(status) => match std::error::Error::source(status) {
                Some(source) => net::root_cause(source),
                None => status.message().to_owned(),
            },
            etcd_client::Error::TransportError(error) => net::root_cause(error),
            other => other.to_string(),
        };
        let advice = [
            ("permission denied", "this needs a user with etcd's root role"),
            ("user name is empty", "etcd has auth enabled; set username and password in [etcd]"),
            ("user name not found", "etcd has no such user; set username and password in [etcd]"),
        ];
        match advice.iter().find(|(symptom, _)| message.contains(symptom)) {
            Some((_, advice)) => Self::Denied(format!("{message} ({advice})")),
            None if message.contains("not supported for learner") => Self::Learner,
            None if message.contains("authentication failed") => {
                Self::Other(format!("{message} (check username and password in [etcd])"))
            }
            None => Self::Other(message),
        }
    }
}

/// Waits for one answer from a member.
pub async fn call<T, E: Into<CallError>>(
    request: impl Future<Output = Result<T, E>>,
) -> Result<T, CallError> {
    let silent =
        || CallError::Other(format!("no answer within {}", text::duration(ANSWER_TIMEOUT)));
    tokio::time::timeout(ANSWER_TIMEOUT, request).await.map_err(|_| silent())?.map_err(Into::into)
}

/// etcd's newest revision, by a linearizable read of revision `at`. 0 means the newest.
pub async fn read_head(client: &Client, at: u64) -> Result<u64, CallError> {
    let options = GetOptions::new().with_count_only().with_revision(at.cast_signed());
    let read = call(client.kv_client().get("health", Some(options))).await?;
    Ok(read.header().map_or(0, |header| header.revision().unsigned_abs()))
}

/// Connects and logs in. Certificates and the password are read anew, so rotation needs no reload.
pub async fn connect(endpoint: &Endpoint, options: &Options) -> Result<Client, CallError> {
    let channel = Channel::Tonic(call(Box::pin(dial(endpoint, options))).await?);
    if let Some(login) = &options.login {
        let password = login.password.read()?;
        let user = ConnectOptions::new().with_user(&login.username, password.expose_secret());
        match call(Client::from_channel(channel.clone(), Some(user))).await {
            // As etcdctl does, so that backups go on while auth is switched off.
            Err(CallError::Other(message)) if message.contains("authentication is not enabled") => {
            }
            Err(CallError::Other(message)) if message.starts_with("no answer") => {
                return Err(CallError::Other(format!(
                    "{message} to the login, which needs a quorum"
                )));
            }
            result => return result,
        }
    }
    call(Client::from_channel(channel, None)).await
}
