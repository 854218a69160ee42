//! A cluster that is half upgraded. `tests/first-release` builds the old binary, and runs these.

use std::collections::BTreeSet;
use std::path::Path;

use super::merging::{Aged, blank};
use super::{JOB, Recording, export, revision_at, segments, timelines};
use crate::lab::node::{BINARY, entries, tree};
use crate::lab::{Etcd, Node, libfaketime, wait_until};

fn released(mut node: Node) -> Node {
    node.binary = std::env::var("FIRST_RELEASE").unwrap();
    node
}

/// Four hours of an upgraded node's log, merged, and the table of the store that has it.
fn upgraded(share: &Path, keys: &str) -> (Aged, String) {
    let store = format!("[stores.offsite]\ntype = 'dir'\npath = '{}'\n", share.display());
    let aged = Aged::new(4, &format!("{store}{keys}"));
    let mut daemon = aged.start();
    wait_until("the merges", || {
        let names = entries(&share.join(".changelog"));
        let hours = names.iter().filter(|name| name.contains(".seg") && !name.starts_with("ffff"));
        (4..12).contains(&hours.count()) && segments(&aged.node).len() < 12
    });
    daemon.stop();
    (aged, store)
}

/// Runs an old daemon whose window is long past for all of the other node's log.
fn assert_an_old_daemon_deletes_nothing(aged: &Aged, share: &Path, store: &str) {
    let files = || tree(&share.join(".changelog")).into_iter().collect::<BTreeSet<_>>();
    let job = "[jobs.main]\nschedule = '@every 1s'\nkeep = 1\n\
        changelog = { flush = '50ms', upload = '100ms', window = '1s' }\n";
    let mut old = released(Node::named("cp-2", aged.etcd.url(), &format!("{job}{store}")));
    old.set_env("LD_PRELOAD", libfaketime().to_str().unwrap());
    old.set_env("DONT_FAKE_MONOTONIC", "1");
    old.set_env("FAKETIME", "+1d");
    let (before, mut daemon) = (files(), old.daemon());
    wait_until("it to prune its own log", || {
        aged.etcd.put("/old", "");
        daemon.count("of the change log from store offsite") > 2
    });
    daemon.stop();
    old.ok("verify --all");
    assert!(before.is_subset(&files()));
}

#[test]
#[ignore = "tests/first-release runs it"]
fn the_first_release_restores_from_merged_segments_and_leaves_them() {
    let share = tempfile::tempdir().unwrap();
    let (aged, store) = upgraded(share.path(), "");
    let spare = released(blank(&store));
    aged.assert_whole(&spare);
    assert_eq!(revision_at(&spare, "latest --to-revision end"), aged.log.revision + 1);
    assert_an_old_daemon_deletes_nothing(&aged, share.path(), &store);
}

#[test]
#[ignore = "tests/first-release runs it"]
fn the_first_release_does_not_take_the_merged_segments_for_all_of_a_log_with_subfolders() {
    let share = tempfile::tempdir().unwrap();
    let (aged, store) = upgraded(share.path(), "prune = false");
    let spare = released(blank(&store));
    let (_, revision, time) = &aged.written[70];
    assert_eq!(revision_at(&spare, &format!("latest --to-time {time}")), *revision);
    export(&spare, "latest --to-revision end").exits(1).says("needs a newer etcd-snapshotd");
    assert_an_old_daemon_deletes_nothing(&aged, share.path(), &store);
}

#[test]
#[ignore = "tests/first-release runs it"]
fn a_log_that_the_first_release_wrote_is_continued_and_merged() {
    let etcd = Etcd::start();
    let node = released(Node::new(etcd.url(), JOB));
    let mut rig = Recording::of(etcd, node);
    let first = (0..15).map(|_| rig.put("/key", "old")).min().unwrap();
    rig.stop();
    rig.node.binary = BINARY.to_owned();
    rig.node.configure(super::merging::JOB);
    rig.resume();
    wait_until("a merge", || {
        segments(&rig.node).iter().any(|(after, end, _)| *after < first + 5 && end - after > 1)
    });
    let end = rig.put("/key", "new");
    assert_eq!(
        (revision_at(&rig.node, "latest --to-revision end"), timelines(&rig.node)),
        (end, 1)
    );
}
