//! The change log, and restores to any point of it.

mod breaks;
mod consistency;
mod first_release;
pub mod gate;
mod maintenance;
mod merging;
mod model;
mod stores;
mod subfolders;
mod survivors;
mod targets;
mod watch;

use std::fs;
use std::path::PathBuf;

use serde_json::Value;

use crate::lab::node::{Ran, entries};
use crate::lab::{Daemon, Etcd, Node, Version, wait_until};

/// It takes one snapshot as the daemon first starts.
pub const JOB: &str = "[metrics]\ntextfile = 'metrics.prom'\n\
    [jobs.main]\nschedule = '@yearly'\nchangelog = { flush = '50ms', upload = '200ms' }\n";

/// An etcd with one key, and a daemon that has its first snapshot of it.
pub struct Recording {
    pub etcd: Etcd,
    pub node: Node,
    pub daemon: Option<Daemon>,
}

impl Recording {
    pub fn start(more: &str) -> Self {
        let etcd = Etcd::start();
        let node = Node::new(etcd.url(), &format!("{JOB}{more}"));
        Self::of(etcd, node)
    }

    pub fn of(etcd: Etcd, node: Node) -> Self {
        etcd.put("/first", "1");
        let daemon = node.daemon();
        daemon.wait_for_log(" saved ", 1);
        Self { etcd, node, daemon: Some(daemon) }
    }

    pub fn daemon(&self) -> &Daemon {
        self.daemon.as_ref().unwrap()
    }

    pub fn stop(&mut self) {
        self.daemon.take().unwrap().stop();
    }

    pub fn resume(&mut self) {
        self.daemon = Some(self.node.daemon());
    }

    /// Restarts the daemon after etcd has compacted a revision that it missed.
    pub fn break_by_compaction(&mut self) {
        self.stop();
        self.etcd.put("/key", "lost");
        self.etcd.ctl(&format!("compact {}", self.etcd.put("/key", "compacted")));
        self.resume();
    }

    /// Returns its revision, once a complete segment ends with it.
    pub fn put(&self, key: &str, value: &str) -> u64 {
        let revision = self.etcd.put(key, value);
        wait_until("a segment", || segments(&self.node).iter().any(|(_, end, _)| *end == revision));
        revision
    }

    /// The one that holds `revision`.
    pub fn segment(&self, revision: u64) -> PathBuf {
        let mut all = segments(&self.node).into_iter();
        all.find(|(after, end, _)| *after < revision && revision <= *end).unwrap().2
    }
}

/// The local ones, each with the revision that it follows and the one that it ends at.
pub fn segments(node: &Node) -> Vec<(u64, u64, PathBuf)> {
    let folder = node.snapshot(".changelog");
    let segment = |name: String| {
        let mut numbers = name.split('-').skip(1).map(|number| number.parse().ok());
        Some((numbers.next()??, numbers.next()??, folder.join(&name)))
    };
    let mut segments: Vec<_> = entries(&folder).into_iter().filter_map(segment).collect();
    segments.sort();
    segments
}

pub fn timelines(node: &Node) -> usize {
    let names = entries(&node.snapshot(".changelog"));
    names.iter().filter(|name| name.split('.').nth(1) == Some("json")).count()
}

/// `arguments` name the snapshot and the target.
#[track_caller]
pub fn export(node: &Node, arguments: &str) -> Ran {
    fs::remove_file(node.path("exported.db")).ok();
    node.run(&format!("export {arguments} --output exported.db --json"))
}

#[track_caller]
pub fn revision_at(node: &Node, arguments: &str) -> u64 {
    export(node, arguments).exits(0).json()["revision"].as_u64().unwrap()
}

/// A running etcd on what `node` restores.
#[track_caller]
pub fn restored(node: &Node, version: Version, arguments: &str) -> Etcd {
    let etcd = Etcd::plan(version, 1);
    node.ok(&format!("restore {arguments} {}", etcd.restore_flags(0)));
    etcd.boot()
}

/// The gaps that `status` shows in one store.
pub fn gaps(node: &Node, store: &str) -> Vec<Value> {
    let rows = node.status()["timeline"].as_array().unwrap().clone();
    rows.into_iter().filter(|row| row["store"] == store && row["gap"].is_string()).collect()
}
