//! The kinds of store, and what can be said of one without opening it.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::{cloud, command, dir};
use crate::sys::Secret;

/// The kind of a store, and its settings.
#[derive(Debug, Clone)]
pub enum Options {
    /// `snapshot_dir`, which is ours to create.
    Folder(PathBuf),
    Cloud(Box<cloud::Options>),
    Dir(dir::Options),
    Command(Box<command::Options>),
}

impl Options {
    /// Whether it is of a kind whose old versions can be read.
    pub fn may_keep_versions(&self) -> bool {
        self.cloud().is_some_and(|cloud| cloud.provider.s3().is_some())
    }

    /// A text that identifies where the files are. Two stores share it only if they are one place.
    pub fn place(&self) -> String {
        match self {
            Self::Folder(path) => path.display().to_string(),
            Self::Cloud(cloud) => cloud.place(),
            Self::Dir(dir) => dir.root().display().to_string(),
            Self::Command(command) => command.place(),
        }
    }

    /// False for a folder on the root filesystem, or on that of `snapshot_dir`.
    pub async fn is_apart_from(&self, snapshot_dir: &Path) -> bool {
        let device =
            async |path: &Path| tokio::fs::metadata(path).await.ok().map(|folder| folder.dev());
        match self {
            Self::Folder(_) => false,
            Self::Cloud(_) | Self::Command(_) => true,
            Self::Dir(dir) => {
                let own = [device(snapshot_dir).await, device(Path::new("/")).await];
                device(&dir.path).await.is_none_or(|device| !own.contains(&Some(device)))
            }
        }
    }

    pub fn cloud(&self) -> Option<&cloud::Options> {
        match self {
            Self::Cloud(cloud) => Some(cloud),
            Self::Folder(_) | Self::Dir(_) | Self::Command(_) => None,
        }
    }

    /// The same bucket or share with another `folder`. `None` for a kind that has no such setting.
    pub fn with_folder(&self, folder: cloud::Prefix) -> Option<Self> {
        match self.clone() {
            Self::Cloud(cloud) => Some(Self::Cloud(Box::new(cloud::Options { folder, ..*cloud }))),
            Self::Dir(dir) => Some(Self::Dir(dir::Options { folder, ..dir })),
            Self::Folder(_) | Self::Command(_) => None,
        }
    }

    pub fn ca_file(&self) -> Option<&Path> {
        self.cloud()?.ca_file.as_deref()
    }

    /// The store's secrets, each with its key in the configuration.
    pub fn secrets(&self) -> Vec<(&'static str, &Secret)> {
        self.cloud().map_or(Vec::new(), |cloud| cloud.provider.secrets())
    }
}
