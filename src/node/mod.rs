//! The etcd on this machine: how it is configured, and the process that runs it.

pub mod discovery;
pub mod member_process;

use std::path::{Path, PathBuf};

pub use self::discovery::discover;
use crate::etcd;
use crate::model::PeerUrl;

/// The etcd on this machine, as the files that start it describe it.
#[derive(Debug, Clone, PartialEq)]
pub struct LocalEtcd {
    pub source: String,
    pub endpoint: etcd::Endpoint,
    pub ca_file: Option<PathBuf>,
    pub identity: Option<etcd::Identity>,
    pub server_cert: Option<PathBuf>,
    pub name: Option<String>,
    pub peer_urls: Vec<PeerUrl>,
    pub data_dir: Option<PathBuf>,
    pub wal_dir: Option<PathBuf>,
    /// The files that could not be read, each with its error.
    pub unreadable: Vec<String>,
}

/// The paths in `folder`, without any that cannot be read.
fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}
