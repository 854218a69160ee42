//! The log on its way to the stores, and its retention.

use std::fs;

use super::{JOB, Recording, export, gaps, revision_at, segments};
use crate::lab::proxy::is_upload;
use crate::lab::{Action, Etcd, Minio, Node, Proxy, wait_until};

fn key_of(rig: &Recording, revision: u64) -> String {
    format!(".changelog/{}", rig.segment(revision).file_name().unwrap().display())
}

#[test]
fn a_store_gets_what_it_missed_and_serves_a_blank_host() {
    let minio = Minio::start();
    let proxy = Proxy::to(&minio);
    let mut rig = Recording::start(&proxy.store());
    let first = rig.put("/key", "a");
    rig.node.wait_for_log_in("offsite", first);
    proxy.rule(|_| Action::error(403, "InvalidAccessKeyId"));
    let [missed, last] = ["b", "c"].map(|value| rig.put("/key", value));
    wait_until("status to say so", || {
        rig.node.run("status").stdout.contains("change log failing: store offsite")
    });
    rig.daemon().reload();
    let lag =
        |node: &Node| node.metric("changelog_lag_revisions{backup_job=\"main\",store=\"offsite\"}");
    wait_until("the lag to show", || lag(&rig.node) > 1.5);
    proxy.heal();
    rig.node.wait_for_log_in("offsite", last);

    let blank = Node::named("spare", "unix://none", &minio.store());
    assert_eq!(revision_at(&blank, "latest --to-revision end"), last);
    blank.run("status --wide").says(&format!("to {last}"));

    // A bad copy gives way to a good one, and is mended from it.
    minio.damage(&key_of(&rig, missed));
    export(&blank, "latest --to-revision end").exits(1).says("is damaged");
    rig.node.ok("verify --all --repair").says("repaired");
    fs::write(rig.segment(missed), "rot").unwrap();
    export(&rig.node, "latest --to-revision end").exits(0).says("trying the copy in store offsite");

    // What the store loses is sent again.
    rig.stop();
    minio.delete(&key_of(&rig, last));
    rig.resume();
    wait_until("it to be sent again", || minio.keys().contains(&key_of(&rig, last)));

    // Without its description, nobody can tell whose the newest segments are.
    rig.stop();
    minio.delete(
        minio
            .keys()
            .iter()
            .find(|key| key.starts_with(".changelog") && key.contains(".json"))
            .unwrap(),
    );
    export(&blank, "latest --to-revision end")
        .exits(1)
        .says("cannot tell where the change log ends");
}

#[test]
fn a_store_that_refuses_uploads_is_not_listed_at_each_attempt() {
    let minio = Minio::start();
    let proxy = Proxy::to(&minio);
    let rig = Recording::start(&proxy.store());
    rig.node.wait_for_log_in("offsite", rig.put("/key", "a"));
    rig.daemon().wait_until_idle();
    proxy.take_requests();
    proxy.when(is_upload, || Action::error(403, "AccessDenied"));
    let refused = rig.put("/key", "b");
    let mut requests = Vec::new();
    wait_until("four attempts", || {
        requests.extend(proxy.take_requests());
        requests.iter().filter(|request| request.starts_with("PUT")).count() >= 4
    });
    assert!(!requests.iter().any(|request| request.contains("prefix=")), "{requests:?}");

    let last = rig.put("/key", "c");
    proxy.heal();
    rig.node.wait_for_log_in("offsite", last);
    assert!([refused, last].iter().all(|revision| minio.keys().contains(&key_of(&rig, *revision))));
}

#[test]
fn a_segment_that_arrived_but_cannot_be_replaced_holds_up_no_other() {
    let minio = Minio::start();
    let proxy = Proxy::to(&minio);
    let rig = Recording::start(&proxy.store());
    rig.node.wait_for_log_in("offsite", rig.put("/key", "a"));
    proxy.when(is_upload, || Action::error(403, "AccessDenied"));
    let revision = rig.put("/key", "b");
    let (key, file) = (key_of(&rig, revision), rig.segment(revision));
    rig.daemon().wait_for_log("it will be tried again", 1);

    minio.put(&key, &fs::read(file).unwrap());
    let replaces_it = move |request: &_| is_upload(request) && request.uri.path().ends_with(&key);
    proxy.when(replaces_it, || Action::error(403, "AccessDenied"));
    rig.node.wait_for_log_in("offsite", rig.put("/key", "c"));
}

#[test]
fn retention_keeps_what_each_stores_snapshots_need_and_no_more() {
    let minio = Minio::start();
    let rig = Recording::start(&format!("keep = 1\nremote_keep = 2\n{}", minio.store()));
    minio.put(".changelog/notes.txt", b"not ours");
    let mut revisions = Vec::new();
    for round in ["a", "b"] {
        revisions.push(rig.put("/key", round));
        let last = rig.put("/key", round);
        rig.node.wait_for_log_in("offsite", last);
        // A snapshot is dated to the second, and segments of that second stay.
        let second = jiff::Timestamp::now().as_second();
        wait_until("the next second", || jiff::Timestamp::now().as_second() > second);
        rig.node.save("--job main");
    }
    let end = rig.put("/key", "c");
    rig.node.wait_for_log_in("offsite", end);

    assert!(segments(&rig.node).iter().all(|(_, last, _)| *last > revisions[1]));
    let reach = |from: &str, revision: u64| {
        export(&rig.node, &format!("latest --from {from} --to-revision {revision}")).code
    };
    assert_eq!([reach("local", revisions[1]), reach("local", end)], [Some(1), Some(0)]);
    assert_eq!(
        [reach("offsite", revisions[0]), reach("offsite", revisions[1])],
        [Some(1), Some(0)]
    );
    assert!(minio.keys().iter().all(|key| !key.contains(&format!(
        "-{}-{}-",
        revisions[0] - 1,
        revisions[0]
    ))));
    assert!(
        gaps(&rig.node, "offsite").is_empty() && minio.get(".changelog/notes.txt") == b"not ours"
    );

    // Beyond the window, a kept snapshot stands alone.
    rig.node.configure(&format!(
        "{}keep = 1\nremote_keep = 2\n{}",
        JOB.replace(" }", ", window = '1ms' }"),
        minio.store()
    ));
    rig.node.ok("prune --dry-run").says("segments of the change log");
    assert_eq!(reach("offsite", revisions[1]), Some(0));
    rig.node.ok("prune");
    assert_eq!(
        [reach("offsite", revisions[1]), reach("offsite", end), reach("offsite", revisions[0] + 1)],
        [Some(1), Some(0), Some(0)]
    );
}

#[test]
fn in_cluster_scope_another_nodes_log_goes_on_when_one_is_lost() {
    let (etcd, minio) = (Etcd::start(), Minio::start());
    let proxy = Proxy::to(&minio);
    let config = format!("{JOB}scope = 'cluster'\n{}", proxy.store());
    let nodes = ["cp-1", "cp-2"].map(|name| Node::named(name, etcd.url(), &config));
    let [first, _second] = [0, 1].map(|number| nodes[number].daemon());
    let blank = Node::named("spare", "unix://none", &minio.store());
    wait_until("both logs to have a snapshot", || {
        etcd.put("/key", "waiting");
        let rows =
            blank.run("status --json").json()["timeline"].as_array().cloned().unwrap_or_default();
        rows.iter().filter(|row| row["gap"].is_null()).count() == 2
    });
    let shared = etcd.put("/key", "both");
    for node in &nodes {
        node.wait_for_log_in("offsite", shared);
    }
    // Each reads its own log, from its disk.
    for node in &nodes {
        assert_eq!(revision_at(node, &format!("latest --to-revision {shared}")), shared);
    }
    let reads_a_segment = |request: &String| request.starts_with("GET") && request.contains(".seg");
    assert!(!proxy.take_requests().iter().any(reads_a_segment));
    drop(first);
    let end = etcd.put("/key", "only one");
    nodes[1].wait_for_log_in("offsite", end);
    assert_eq!(revision_at(&blank, &format!("latest --to-revision {shared}")), shared);
    assert!(revision_at(&blank, "latest --to-revision end") >= end);
}

#[test]
fn a_store_that_was_emptied_or_misses_a_plain_segment_can_restore_again() {
    let share = tempfile::tempdir().unwrap();
    let (path, away) = (share.path().join("nas"), share.path().join("away"));
    fs::create_dir(&path).unwrap();
    let store = format!("[stores.nas]\ntype = 'dir'\npath = '{}'\n", path.display());
    let mut rig = Recording::start(&store);
    let reaches = |node: &Node, revision: u64| {
        export(node, &format!("latest --from nas --identity key.txt --to-revision {revision}")).code
            == Some(0)
    };
    let recipient = rig.node.new_key("key.txt");
    let sent = rig.put("/key", "sent");
    rig.node.wait_for_log_in("nas", sent);
    rig.stop();
    fs::remove_dir_all(&path).and_then(|()| fs::create_dir(&path)).unwrap();
    rig.resume();
    wait_until("the store to have it again", || reaches(&rig.node, sent));

    fs::rename(&path, &away).unwrap();
    let plain = rig.put("/key", "plain");
    rig.daemon = None;
    rig.node.configure(&format!("{JOB}{store}[encryption]\nrecipients = ['{recipient}']"));
    fs::rename(&away, &path).unwrap();
    rig.resume();
    let encrypted = rig.put("/key", "encrypted");
    wait_until("a snapshot after the hole", || reaches(&rig.node, encrypted));
    assert!(!path.join(key_of(&rig, plain)).exists());
}

#[test]
fn prune_deletes_the_local_segments_that_a_store_has() {
    let minio = Minio::start();
    let mut rig = Recording::start(&minio.store());
    let old = rig.put("/key", "a");
    rig.node.wait_for_log_in("offsite", rig.put("/key", "b"));
    rig.node.save("--job main");
    rig.stop();
    rig.node.configure(&format!("{JOB}keep = 1\n{}", minio.store()));
    rig.node.ok("prune");
    assert!(segments(&rig.node).iter().all(|(_, end, _)| *end > old));
}
