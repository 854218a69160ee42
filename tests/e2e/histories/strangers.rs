//! Files in the snapshot folder that have no manifest.

use std::fs;

use super::{Offsite, run_job};
use crate::lab::{Etcd, Node, Version, samples};

#[test]
fn a_pinned_k3s_file_stays_when_it_is_adopted() {
    let (etcd, offsite) = (Etcd::start(), Offsite::new());
    let node = Node::new(etcd.url(), &offsite.config("keep = 1"));
    let ours = run_job(&node);
    let [pinned, other] = [1, 2].map(|second| format!("main-cp-1-170000000{second}.zip"));
    for name in [&pinned, &other] {
        for path in [node.snapshot(name), offsite.path(name)] {
            fs::write(path, samples::k3s_zip()).unwrap();
        }
    }
    node.ok(&format!("pin {pinned}"));
    node.ok("prune --adopt");
    for names in [node.files(), offsite.snapshots()] {
        assert!(names.contains(&pinned) && names.contains(&ours), "{names:?}");
    }
    assert!(node.manifest(&pinned).exists());

    // Whatever became of the other file, the pin alone kept this one.
    node.ok(&format!("unpin {pinned}"));
    node.ok("prune");
    assert!(!node.files().contains(&pinned) && !offsite.has(&pinned));
}

#[test]
fn an_unattended_restore_does_not_pass_over_files_with_other_names() {
    let (node, etcd) = (Node::without_etcd(""), Etcd::plan(Version::V3_5, 1));
    let restore = format!("restore latest --if-empty {}", etcd.restore_flags(0));
    node.ok(&restore).says("no snapshot yet");

    fs::create_dir_all(node.snapshot("")).unwrap();
    fs::write(node.snapshot("snapshot.db"), samples::raw()).unwrap();
    fs::write(node.snapshot("etcd-20261202.db.gz"), samples::gzip()).unwrap();
    node.run(&restore).exits(1).says("snapshot.db").says("etcd-20261202.db.gz").says("by its path");
    assert!(!etcd.members[0].data_dir.join("member").exists());
    node.ok(&restore.replace("latest", node.snapshot("snapshot.db").to_str().unwrap()));
    assert!(etcd.members[0].data_dir.join("member").exists());
}
