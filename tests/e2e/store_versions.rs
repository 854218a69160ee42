//! A bucket with versions and locks, after its files were deleted or overwritten.

use std::fs;

use jiff::Timestamp;

use crate::changelog::{Recording, restored, revision_at};
use crate::lab::{Etcd, Minio, Node, Version, minio, repository};

const FOLDER: &str = "prod/etcd";

/// The code block in the recommended set-up that holds `marker`.
fn documented(marker: &str) -> String {
    let docs = fs::read_to_string(repository("docs/mass-delete.md")).unwrap();
    let blocks = docs.split("```json\n").skip(1).map(|rest| rest.split("```").next().unwrap());
    blocks.into_iter().find(|block| block.contains(marker)).unwrap().to_owned()
}

fn store(minio: &Minio, [id, secret, token]: &[String; 3]) -> String {
    format!(
        "[stores.offsite]\ntype = 's3'\nbucket = 'backups'\nfolder = '{FOLDER}'\nendpoint = '{}'\n\
         access_key = '{id}'\nsecret_key = '{secret}'\nsession_token = '{token}'\n",
        minio.url
    )
}

pub fn locked_bucket() -> Minio {
    let minio = Minio::start();
    minio.call("DELETE", "/backups", &[], Vec::new()).unwrap();
    let lock = [("x-amz-bucket-object-lock-enabled", "true")];
    minio.call("PUT", "/backups", &lock, Vec::new()).unwrap();
    minio.put_xml("/backups?object-lock=", minio::LOCK_FOR_A_DAY);
    minio
}

/// Tries all that the node's keys might allow.
fn destroy_everything(minio: &Minio, keys: &[String; 3]) {
    for key in minio.all_keys() {
        minio.call_as(keys, "PUT", &format!("/backups/{key}"), "rubbish").unwrap();
        minio.call_as(keys, "DELETE", &format!("/backups/{key}"), "").unwrap();
    }
    let versions = String::from_utf8(minio.call_as(keys, "GET", "/backups?versions=", "").unwrap());
    for entry in versions.unwrap().split("<Version>").skip(1) {
        let field = |tag: &str| entry.split_once(tag).unwrap().1.split_once('<').unwrap().0;
        let target = format!("/backups/{}?versionId={}", field("<Key>"), field("<VersionId>"));
        assert_eq!(minio.call_as(keys, "DELETE", &target, ""), None);
    }
    let expire = "<LifecycleConfiguration><Rule><Status>Enabled</Status><NoncurrentVersionExpiration>\
        <NoncurrentDays>1</NoncurrentDays></NoncurrentVersionExpiration></Rule></LifecycleConfiguration>";
    assert_eq!(minio.call_as(keys, "PUT", "/backups?lifecycle=", expire), None);
    assert!(minio.all_keys().is_empty());
}

#[test]
fn a_node_that_is_taken_over_cannot_destroy_the_backups() {
    let minio = locked_bucket();
    let [own, reader] =
        ["s3:PutObject\"", "ReadOnly"].map(|it| minio.keys_with_policy(&documented(it)));
    let mut rig = Recording::start(&store(&minio, &own));
    rig.node.run("doctor --wide").says("new files are locked for 1 day in compliance mode");
    let pinned = rig.node.save("--name kept");
    rig.node.ok(&format!("pin {pinned}"));
    let last = rig.put("/key", "last");
    rig.node.wait_for_log_in("offsite", last);
    rig.stop();
    let (before, files) = (Timestamp::now(), minio.all_keys());
    let contents: Vec<_> = files.iter().map(|key| minio.get(key)).collect();
    rig.node.ok(&format!("list --as-of {before}"));
    destroy_everything(&minio, &own);

    let blank = Node::named("spare", "unix://none", &store(&minio, &reader));
    blank.ok("list").says("still has old versions of 2 snapshots");
    blank.run("restore latest --if-empty --data-dir new").exits(1).says("--as-of");
    let index = blank.index();
    let then = format!("--as-of {before}");
    blank.ok(&format!("list {then}")).says("successful,pinned");
    blank.ok(&format!("verify --all {then}"));
    blank.ok(&format!("report --since 2020-01-01 {then}")).says(&format!("pinned {pinned}"));
    blank.ok(&format!("changes {then}")).says("/key");
    blank.ok(&format!("restore latest {then} --dry-run")).says(&then);
    let etcd = restored(&blank, Version::V3_5, &format!("latest {then} --to-revision end"));
    assert!(etcd.keys(0) == rig.etcd.keys(0));
    assert_eq!(blank.index(), index);

    let undelete = format!("undelete --store offsite {then}");
    blank.ok(&undelete).says(&pinned).says("Add --apply");
    blank.run(&format!("{undelete} --apply")).exits(1).says("HTTP 403");
    assert!(minio.all_keys().is_empty());
    minio.put(&files[0], b"rubbish");
    rig.node.ok(&format!("{undelete} --apply")).says("Put back");
    // The one new file is the evidence of this.
    let (back, new): (Vec<_>, Vec<_>) =
        minio.all_keys().into_iter().partition(|it| files.contains(it));
    assert_eq!((&back, new.len()), (&files, 1));
    blank.ok("report --since 2020-01-01").says(&format!("pinned {pinned}")).says("put back");
    let is_as_before = |(key, old): (&String, Vec<u8>)| {
        if !key.contains("/.pins/") {
            return minio.get(key) == old;
        }
        let [old, new] = [old, minio.get(key)].map(|json| {
            let mut pin: serde_json::Value = serde_json::from_slice(&json).unwrap();
            pin["changedAt"].take();
            pin
        });
        old == new
    };
    assert!(files.iter().zip(contents).all(is_as_before));
    blank.ok("list").says("successful,pinned");
    assert_eq!(revision_at(&blank, "latest --to-revision end"), last);
    rig.node.ok(&undelete).says("no old version");

    // These rights also let retention work, although the versions stay locked.
    rig.node.ok(&format!("unpin {pinned}"));
    rig.node.ok(&format!("delete {pinned}"));
    assert!(!minio.snapshots().contains(&format!("{FOLDER}/{pinned}")));
}

#[test]
fn a_pin_that_is_put_back_holds_on_the_node_that_lifted_it() {
    let (etcd, minio) = (Etcd::start(), locked_bucket());
    let job = "[jobs.main]\nschedule = 'manual'\nkeep = 1\n";
    let keys = minio.keys_with_policy(&documented("s3:PutObject\""));
    let node = Node::new(etcd.url(), &format!("{job}{}", store(&minio, &keys)));
    let pinned = node.save("--job main");
    node.ok(&format!("pin {pinned}"));
    let undelete = format!("undelete --store offsite --as-of {} --apply", Timestamp::now());
    node.ok(&format!("unpin {pinned}"));
    node.ok(&format!("delete {pinned}"));
    node.ok(&undelete).says("Put back");
    node.ok(&undelete).says("no old version");
    node.save("--job main");
    assert!(minio.snapshots().contains(&format!("{FOLDER}/{pinned}")));
}

#[test]
fn a_pin_that_is_put_back_outranks_a_deleted_unpin_from_a_fast_clock() {
    let (etcd, minio) = (Etcd::start(), locked_bucket());
    let job = "[jobs.main]\nschedule = 'manual'\nkeep = 1\n";
    let store = store(&minio, &minio.keys_with_policy(&documented("s3:PutObject\"")));
    let node = Node::new(etcd.url(), &format!("{job}{store}")).with_a_clock();
    node.set_clock(300);
    let pinned = node.save("--job main");
    node.ok(&format!("pin {pinned}"));
    let undelete = format!("undelete --store offsite --as-of {} --apply", Timestamp::now());
    node.set_clock(310);
    node.ok(&format!("unpin {pinned}"));
    node.save("--job main");
    minio.put(&format!("{FOLDER}/.pins/{pinned}.json"), b"junk");
    minio.all_keys().iter().for_each(|key| minio.delete(key));
    Node::named("spare", "unix://none", &store).ok(&undelete).says("Put back");
    node.save("--job main");
    assert!(minio.snapshots().contains(&format!("{FOLDER}/{pinned}")));
}

#[test]
fn what_came_after_the_time_is_neither_undone_nor_forgotten() {
    let (etcd, minio) = (Etcd::start(), locked_bucket());
    let keys = minio.keys_with_policy(&documented("s3:PutObject\""));
    let node = Node::new(etcd.url(), &store(&minio, &keys));
    let [gone, first] = [(); 2].map(|()| node.save(""));
    node.ok(&format!("delete {gone}"));
    node.ok(&format!("pin {first}"));
    node.ok(&format!("unpin {first}"));
    let then = format!("--as-of {}", Timestamp::now());
    node.ok(&format!("pin {first}"));
    let missed = node.save("");
    node.ok(&format!("delete {missed}"));
    let done = node.ok(&format!("undelete --store offsite {then} --apply"));
    assert!(!done.says(&missed).says("give a later time").has(&gone));
    let blank = Node::named("spare", "unix://none", &store(&minio, &keys));
    blank.ok("list").says("successful,pinned");

    let bumped = restored(&node, Version::V3_5, "latest");
    Node::new(bumped.url(), &store(&minio, &keys)).save("--name bumped");
    let plan = blank.ok(&format!("restore latest {then} --dry-run --json")).json();
    assert_eq!(plan["bumpRevision"], 2_000_000_000_u64);
    blank.run(&format!("restore latest {then} --if-empty --data-dir new")).exits(2);
}

#[test]
fn the_past_is_only_for_stores_that_can_have_one() {
    let node = Node::without_etcd("[stores.nas]\ntype = 'dir'\npath = '.'");
    for command in ["list", "verify latest", "undelete --store nas"] {
        node.run(&format!("{command} --as-of 02:00")).exits(2).says("needs a store of type s3");
    }
    node.run("verify ./file --as-of 02:00").exits(2).says("--as-of needs a name");
}
