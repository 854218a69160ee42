//! Checks a node's snapshot folder while its daemon waits, or is dead.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::World;
use super::config::{KEEP, series_of};
use super::foreign::Foreign;
use super::restorer::Identity;
use crate::lab::Node;
use crate::lab::node::entries;

/// The inode, and the time of its last change of any kind.
type Stamp = (u64, i64, i64);

pub struct Folder {
    path: PathBuf,
    foreign: BTreeMap<String, Option<Stamp>>,
    /// As of the last check.
    snapshots: BTreeMap<String, (Option<Stamp>, Identity)>,
}

fn stamp(path: &Path) -> Option<Stamp> {
    path.metadata().ok().map(|file| (file.ino(), file.ctime(), file.ctime_nsec()))
}

impl Folder {
    pub fn new(node: &Node, foreign: &Foreign) -> Self {
        let path = node.snapshot("");
        foreign.plant_in(&path);
        let stamped = |name: String| (name.clone(), stamp(&path.join(name)));
        let foreign = foreign.names().into_iter().map(stamped).collect();
        Self { path, foreign, snapshots: BTreeMap::new() }
    }

    fn names(&self) -> Vec<String> {
        let mut names = entries(&self.path);
        names.retain(|name| !name.starts_with('.') && !self.foreign.contains_key(name));
        names
    }

    /// A snapshot outlives the run that took it, so each one is seen here and handed on.
    pub fn check(&mut self, world: &World) {
        for (name, planted) in &self.foreign {
            assert_eq!(stamp(&self.path.join(name)), *planted, "the foreign {name} was touched");
        }
        let before = std::mem::take(&mut self.snapshots);
        for name in self.names() {
            let (path, manifest) = (self.path.join(&name), format!(".manifests/{name}.json"));
            assert!(self.path.join(manifest).exists(), "{name} has no manifest");
            let known = before.get(&name).filter(|(then, _)| *then == stamp(&path)).cloned();
            let seen = known.unwrap_or_else(|| {
                (stamp(&path), world.restorer.submit(&name, fs::read(&path).unwrap()))
            });
            self.snapshots.insert(name, seen);
        }
        for gone in before.keys().filter(|name| !self.snapshots.contains_key(*name)) {
            let left = self.snapshots.keys().filter(|name| series_of(name) == series_of(gone));
            assert!(left.count() >= KEEP, "without {gone}, the local series is below its keep");
        }
    }

    pub fn identity(&self, name: &str) -> Option<&Identity> {
        self.snapshots.get(name).map(|(_, identity)| identity)
    }

    /// As of the last check. One from before these is only there because it is pinned or owed.
    pub fn oldest_kept(&self, series: &str) -> &str {
        self.snapshots
            .keys()
            .rev()
            .filter(|name| series_of(name) == series)
            .take(KEEP)
            .last()
            .unwrap()
    }

    /// Removes the newest snapshot of `series` behind the daemon's back, and returns its name.
    pub fn steal_newest(&mut self, series: &str) -> String {
        let name = self.snapshots.keys().rfind(|name| series_of(name) == series).unwrap().clone();
        fs::remove_file(self.path.join(&name)).unwrap();
        self.snapshots.remove(&name);
        name
    }

    pub fn count(&self, series: &str) -> usize {
        self.snapshots.keys().filter(|name| series_of(name) == series).count()
    }

    /// Whether a snapshot has appeared since the last check.
    pub fn has_news(&self) -> bool {
        self.names().iter().any(|name| !self.snapshots.contains_key(name))
    }

    pub fn temporary_files(&self) -> Vec<String> {
        let mut names = [entries(&self.path), entries(&self.path.join(".manifests"))].concat();
        names.retain(|name| name.starts_with(".etcd-snapshotd-tmp-"));
        names
    }

    /// Manifests without a snapshot.
    pub fn orphans(&self) -> Vec<String> {
        let mut names = entries(&self.path.join(".manifests"));
        names.retain(|name| !self.path.join(name.trim_end_matches(".json")).exists());
        names
    }
}
