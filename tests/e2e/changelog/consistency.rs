//! The log against the live cluster's hash, with and without a private key on the node.

use std::fs;

use serde_json::Value;

use super::{JOB, Recording, export, revision_at, timelines};
use crate::lab::node::tree;
use crate::lab::{Etcd, Minio, Node, Version, noise, wait_until};

#[test]
fn each_snapshot_proves_the_log_and_a_wrong_one_raises_an_alert() {
    let rig = Recording::start("");
    rig.put("/key", "a");
    rig.etcd.ctl(&format!("compact {}", rig.put("/key", "b")));
    rig.put("/key", "c");
    rig.node.ok("save --job main").says("matches etcd's own hash");
    rig.node.ok("status").says("change log checked");

    let lost = rig.put("/key", "d");
    rig.put("/key", "e");
    fs::remove_file(rig.segment(lost)).unwrap();
    rig.node.ok("save --job main").says("is wrong");
    rig.node.run("status").exits(1).says(&format!("after revision {} is missing", lost - 1));
    let failing = || rig.node.metric("changelog_proof_failing{backup_job=\"main\"}") > 0.0;
    wait_until("the metric", failing);

    rig.put("/key", "f");
    rig.node.save("--job main");
    rig.node.ok("status");
}

#[test]
fn a_log_is_not_folded_onto_a_snapshot_of_another_history() {
    let rig = Recording::start("");
    let revision = rig.put("/first", "2");
    // Another cluster at the same revision, whose manifest claims to be of this one.
    let other = Etcd::start();
    other.put("/different", "1");
    let impostor = Node::new(other.url(), JOB);
    let (theirs, ours) = (impostor.save("--job main"), rig.node.files().remove(0));
    let read = |path| serde_json::from_slice::<Value>(&fs::read(path).unwrap()).unwrap();
    let (mut manifest, real) = (read(rig.node.manifest(&ours)), read(impostor.manifest(&theirs)));
    for field in ["size", "sha256", "databaseSize"] {
        manifest[field] = real[field].clone();
    }
    fs::write(rig.node.manifest(&ours), manifest.to_string()).unwrap();
    fs::copy(impostor.snapshot(&theirs), rig.node.snapshot(&ours)).unwrap();

    export(&rig.node, "latest --to-revision end")
        .exits(1)
        .says("does not belong to this snapshot's history");
    assert_eq!(revision_at(&rig.node, "latest --to-revision end --allow-suspect"), revision);
}

#[test]
fn an_encrypted_log_resumes_without_a_key_and_the_drill_proves_it() {
    let (etcd, minio) = (Etcd::start(), Minio::start());
    let node = Node::new(etcd.url(), "");
    let recipient = node.new_key("key.txt");
    node.configure(&format!("{JOB}{}[encryption]\nrecipients = ['{recipient}']", minio.store()));
    let mut rig = Recording::of(etcd, node);
    // Compression would leave noise as it is.
    let marker = noise(64, 7);
    rig.node.wait_for_log_in("local", rig.etcd.put(marker.clone(), marker.clone()));
    rig.daemon = None;
    rig.etcd.put("/key", "while down");
    rig.resume();
    rig.put("/key", "resumed");
    let snapshot = rig.node.save("--job main");
    let end = rig.put("/key", "last");
    rig.node.wait_for_log_in("offsite", end);
    rig.stop();
    assert!(timelines(&rig.node) == 1 && rig.node.index()["proof"].is_null());
    let on_disk = tree(&rig.node.path("state")).into_iter().filter_map(|(_, bytes)| bytes);
    for bytes in on_disk.chain(minio.all_keys().iter().map(|key| minio.get(key))) {
        assert!(!bytes.windows(16).any(|window| window == &marker[..16]));
    }

    export(&rig.node, "latest --to-revision end").exits(1).says("no private key was given");
    let drill = format!("drill --json --identity key.txt --etcd-binary {}", Version::V3_5.binary());
    assert_eq!(rig.node.ok(&drill).json()["proof"]["to"], end - 1);
    assert_eq!(rig.node.ok(&format!("{drill} --to-revision end")).json()["revision"], end);
    rig.node.run(&format!("{drill} --to-revision 999")).exits(1).says("ends before it");

    let key = format!(".manifests/{snapshot}.json");
    let mut manifest: Value = serde_json::from_slice(&minio.get(&key)).unwrap();
    manifest["hashKv"]["hash"] = 1.into();
    minio.put(&key, manifest.to_string().as_bytes());
    rig.node.run(&drill).exits(1).says("does not give etcd's own hash (HashKV gave 1)");
    rig.node
        .run("status")
        .exits(1)
        .says("drill failed")
        .says("gap: the change log from revision 2");
    let doubted = format!("latest --identity key.txt --to-revision {}", end - 2);
    export(&rig.node, &format!("{doubted} --from offsite"))
        .exits(1)
        .says("failed its consistency check");
    export(&rig.node, &format!("{doubted} --allow-suspect")).exits(0);
    export(&rig.node, "latest --identity key.txt --to-revision end").exits(0);
}

#[test]
fn a_node_without_encryption_skips_a_check_that_would_need_a_key() {
    let etcd = Etcd::start();
    let node = Node::new(etcd.url(), "");
    node.configure(&format!("{JOB}[encryption]\nrecipients = ['{}']", node.new_key("key.txt")));
    let mut rig = Recording::of(etcd, node);
    rig.put("/key", "encrypted");
    rig.stop();
    rig.node.configure(JOB);
    rig.resume();
    rig.daemon().wait_for_log("is encrypted, and there is no private key", 1);
    wait_until("a healthy status", || rig.node.status()["healthy"] == true);
}
