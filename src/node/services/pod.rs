//! A static pod, which is kept stopped by moving its manifest away.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{Component, Start};
use crate::node::{HELD_MANIFESTS, MANIFEST_FOLDERS, MANIFESTS};
use crate::sys::durable::{self, IoContext};

pub const KUBELET: &str = "kubelet.service";

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Pod {
    pub component: Component,
    /// Where its manifest was found. Somebody may have stopped it by hand.
    manifest: PathBuf,
}

impl Pod {
    pub fn find(component: Component) -> Option<Self> {
        let paths = MANIFEST_FOLDERS.iter().map(|folder| component.manifest_in(folder));
        let found = paths.into_iter().find(|path| path.is_file())?;
        let is_held = found == held(component);
        Some(Self { component, manifest: if is_held { active(component) } else { found } })
    }

    pub fn hold(&self) -> io::Result<()> {
        let active = active(self.component);
        if active.exists() { move_file(&active, &held(self.component)) } else { Ok(()) }
    }

    pub fn release(&self, which: Start) -> io::Result<()> {
        let (active, held) = (active(self.component), held(self.component));
        let wanted = if which == Start::All { &active } else { &self.manifest };
        if wanted.exists() {
            // A manifest that somebody has put there since is the newer one.
            return if held.exists() {
                move_file(&held, &replaced(self.component))
            } else {
                Ok(())
            };
        }
        move_file(if held.exists() { &held } else { &self.manifest }, wanted)
    }
}

fn active(component: Component) -> PathBuf {
    component.manifest_in(MANIFESTS)
}

pub fn held(component: Component) -> PathBuf {
    component.manifest_in(HELD_MANIFESTS)
}

fn replaced(component: Component) -> PathBuf {
    held(component).with_added_extension("replaced")
}

fn move_file(from: &Path, to: &Path) -> io::Result<()> {
    durable::create_dir(durable::parent(to))?;
    fs::rename(from, to).cannot("move", from)?;
    durable::sync_parent(to)?;
    durable::sync_parent(from)
}
