//! Which of a backup's included files a blank machine gets.

use std::fs::{self, Permissions};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::ensure;
use tracing::warn;

use super::config::Config;
use crate::archive::BundledFile;
use crate::node::control_plane::{self, SHARED_PKI};
use crate::sys::durable::{IoContext, Staged, if_present};
use crate::sys::text_file;

/// The certificates that kubeadm issues for a node.
const ISSUED: [&str; 7] = [
    "apiserver",
    "apiserver-etcd-client",
    "apiserver-kubelet-client",
    "front-proxy-client",
    "etcd/server",
    "etcd/peer",
    "etcd/healthcheck-client",
];

pub struct Files {
    pub wanted: Vec<BundledFile>,
    /// The included files that the control plane does not mount.
    pub others: Vec<PathBuf>,
}

impl Files {
    /// Picks what the control plane mounts, without what kubeadm makes for this node.
    pub fn choose(mut all: Vec<BundledFile>, config: &Config) -> anyhow::Result<Self> {
        let pki = config.pki();
        let is_issued =
            |path: &Path| ISSUED.iter().any(|name| path.with_extension("") == pki.join(name));
        let is_mounted = |path: &Path| {
            path.starts_with(pki) || config.volumes().any(|(folder, _)| path.starts_with(folder))
        };
        all.retain(|file| !is_issued(&file.path) && !control_plane::is_one_nodes_own(&file.path));
        let (wanted, others): (Vec<_>, Vec<_>) =
            all.into_iter().partition(|file| is_mounted(&file.path));

        // kubeadm would make new CAs for missing ones, and an API server without its key serves no Secret.
        let needed = SHARED_PKI
            .iter()
            .map(|name| pki.join(name))
            .chain(config.named_files().into_iter().map(|(_, file)| file));
        for path in needed {
            ensure!(
                wanted.iter().any(|file| file.path == path) || path.is_file(),
                "the backup lacks {}; put that file there, or use a snapshot that was saved with include_control_plane",
                path.display()
            );
        }
        for BundledFile { path, contents, .. } in &wanted {
            let is_same = if_present(fs::read(path))
                .cannot("read", path)?
                .is_none_or(|found| found == *contents);
            ensure!(
                is_same || !SHARED_PKI.iter().any(|name| *path == pki.join(name)),
                "this machine is not blank: its {} differs from the backup's; move it away first",
                path.display()
            );
            if !is_same {
                warn!("keeping this machine's {}, which differs from the backup's", path.display());
            }
        }
        Ok(Self { wanted, others: others.into_iter().map(|file| file.path).collect() })
    }

    /// What a file will hold once these are written.
    pub fn text_of(&self, path: &Path) -> anyhow::Result<String> {
        let text = match self.wanted.iter().find(|file| file.path == path && !path.exists()) {
            Some(file) => text_file::decode(&file.contents),
            None => text_file::read(path),
        };
        Ok(text.cannot("read", path)?)
    }

    pub fn write(&self) -> anyhow::Result<()> {
        for BundledFile { path, mode, contents } in
            self.wanted.iter().filter(|file| !file.path.exists())
        {
            let mut file = Staged::new(path)?;
            file.write_all(contents)?;
            file.file()
                .set_permissions(Permissions::from_mode(mode & 0o777))
                .cannot("write", path)?;
            file.publish()?;
        }
        Ok(())
    }
}
