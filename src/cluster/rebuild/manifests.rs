//! What the old node's manifests had. People edit them by hand, and kubeadm's configuration then lacks it.

use std::path::PathBuf;

use crate::archive::BundledFile;
use crate::node::api_server::{self, ENCRYPTION_FLAG};
use crate::node::control_plane;
use crate::node::flags::Flags;
use crate::node::services::Component;
use crate::sys::text_file;

/// The flags that differ between a cluster's first node and those that joined it.
const OF_A_JOINED_NODE: [&str; 1] = ["initial-cluster-state"];

#[derive(Default)]
pub struct OldManifests(Vec<(Component, Flags)>);

impl OldManifests {
    pub fn among(files: &[BundledFile]) -> Self {
        let parse = |file: &BundledFile| {
            let component = control_plane::started_by(&file.path)?;
            Some((component, Flags::from_pod(&text_file::decode(&file.contents).ok()?).ok()?))
        };
        Self(files.iter().filter_map(parse).collect())
    }

    pub fn encryption_file(&self) -> Option<PathBuf> {
        self.0.iter().find_map(|(_, flags)| flags.path(ENCRYPTION_FLAG))
    }

    /// The flags that this machine's manifests lack.
    pub fn lost_flags(&self) -> Vec<String> {
        let mut lost = Vec::new();
        for (component, old) in &self.0 {
            let new = api_server::pod(*component).map(|(_, flags)| flags).unwrap_or_default();
            let is_lost = |flag: &&str| {
                !OF_A_JOINED_NODE.contains(flag) && new.names().all(|name| name != *flag)
            };
            lost.extend(
                old.names().filter(is_lost).map(|flag| format!("{} --{flag}", component.name())),
            );
        }
        lost
    }
}
