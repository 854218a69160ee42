//! Talks to etcd: picks a member, streams its snapshot and its changes, and changes the membership.

mod admin;
mod choose;
mod claim;
mod connect;
mod dial;
mod endpoint;
mod hash;
mod keys;
mod members;
mod position;
mod probe;
mod quota;
mod stream;
mod trial;
mod watch;

use std::num::NonZeroUsize;
use std::path::PathBuf;

use rustls::pki_types::ServerName;

pub use self::members::{Health, MemberInfo, MemberList, MemberStatus};
pub use admin::{Admin, Change};
pub use choose::{Freshness, PickError};
pub use claim::Claim;
pub use connect::CallError;
pub use endpoint::{DEFAULT_PORT, Endpoint, Security};
pub use probe::{Member, pick, probe};
pub use quota::Quota;
pub use stream::SnapshotStream;
pub use trial::Trial;
pub use watch::{StatusClient, Watch, WatchError};

use crate::sys::Secret;

/// The start of every key that this program writes for itself.
pub const KEY_PREFIX: &str = "/etcd-snapshotd/";

/// How to reach etcd and log in to it.
#[derive(Debug, Clone, Default)]
pub struct Options {
    /// The members to try, in order of preference.
    pub endpoints: Vec<Endpoint>,
    pub ca_file: Option<PathBuf>,
    /// A name that a server's certificate may hold instead of the one in its address.
    pub server_name: Option<ServerName<'static>>,
    pub identity: Option<Identity>,
    pub login: Option<Login>,
    /// How many members must be in sync. By default a quorum, which a linearizable read proves.
    pub min_available: Option<NonZeroUsize>,
}

impl Options {
    /// The addresses that a member advertises, but for any that is less safe than the first endpoint.
    pub fn advertised_by(&self, member: &MemberInfo) -> Vec<Endpoint> {
        let first = self.endpoints.first().map(|endpoint| endpoint.security);
        probe::at_least(&member.client_urls, first.unwrap_or(self.default_security())).collect()
    }

    /// Whether an address without a scheme uses TLS.
    pub fn default_security(&self) -> Security {
        if self.ca_file.is_some() || self.identity.is_some() {
            Security::Tls
        } else {
            Security::Plain
        }
    }
}

/// A client certificate and its key.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Identity {
    pub cert_file: PathBuf,
    pub key_file: PathBuf,
}

#[derive(Debug, Clone)]
pub struct Login {
    pub username: String,
    pub password: Secret,
}
