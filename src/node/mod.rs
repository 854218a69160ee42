//! The etcd on this machine: how it is configured, and what runs it.

pub mod api_server;
pub mod control_plane;
pub mod discovery;
pub mod edit;
pub mod flags;
mod local_etcd;
pub mod member_process;
pub mod services;

use std::path::{Path, PathBuf};

pub use self::discovery::discover;
pub use self::local_etcd::{Bootstrap, LocalEtcd, Manager};

/// Where the kubelet looks for static pods.
const MANIFESTS: &str = "/etc/kubernetes/manifests";
/// Where [`services`] keeps the manifests of the pods that it has stopped.
const HELD_MANIFESTS: &str = "/etc/kubernetes/held";
/// Those two, and then where people move manifests to stop them.
const MANIFEST_FOLDERS: [&str; 4] =
    [MANIFESTS, HELD_MANIFESTS, "/etc/kubernetes/stopped", "/etc/kubernetes"];

/// The paths in `folder`, without any that cannot be read.
fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}
