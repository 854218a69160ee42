//! The etcd on this machine: how it is configured, and what runs it.

pub mod api_server;
pub mod discovery;
pub mod flags;
mod local_etcd;
pub mod member_process;

use std::path::{Path, PathBuf};

pub use self::discovery::discover;
pub use self::local_etcd::{Bootstrap, LocalEtcd, Manager};

/// Where the kubelet looks for static pods, and then where runbooks move them to stop them.
const MANIFEST_FOLDERS: [&str; 3] =
    ["/etc/kubernetes/manifests", "/etc/kubernetes/stopped", "/etc/kubernetes"];

/// The paths in `folder`, without any that cannot be read.
fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}
