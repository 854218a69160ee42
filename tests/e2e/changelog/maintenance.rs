//! Each node's log is pruned and checked, and no upload waits for that.

use std::time::Duration;

use super::{JOB, Recording, export, revision_at, segments};
use crate::lab::{Action, Etcd, Minio, Node, Proxy, wait_until};

fn lists_the_log(request: &http::request::Parts) -> bool {
    request.uri.query().is_some_and(|query| query.contains("changelog"))
}

#[test]
fn uploads_go_on_while_a_listing_hangs() {
    let minio = Minio::start();
    let proxy = Proxy::to(&minio);
    let mut rig = Recording::start(&format!("{}timeout = '10m'", proxy.store()));
    rig.node.wait_for_log_in("offsite", rig.put("/key", "a"));
    rig.stop();
    proxy.when(lists_the_log, || Action::Stall);
    rig.resume();
    rig.node.wait_for_log_in("offsite", rig.put("/key", "b"));
}

#[test]
fn a_node_that_takes_no_snapshot_prunes_and_checks_its_log() {
    let (etcd, minio) = (Etcd::start(), Minio::start());
    let job = |jitter: &str| {
        let log = "changelog = { flush = '50ms', upload = '200ms', window = '1s' }";
        format!(
            "[jobs.main]\nschedule = '@every 3s'\nscope = 'cluster'\nkeep = 2\n{jitter}\n{log}\n{}",
            minio.store()
        )
    };
    let taker = Node::named("cp-1", etcd.url(), &job("jitter = '0s'"));
    // Its runs fail, so it can only ever find that the other node has filled the slot.
    let other = Node::named("cp-2", etcd.url(), &job("jitter = '0s'\nbefore = ['false']"));
    etcd.put("/first", "1");
    let daemons = [taker.daemon(), other.daemon()];
    wait_until("its first segment", || !segments(&other).is_empty());
    let first = etcd.put("/key", "first");
    other.wait_for_log_in("offsite", first);
    let holder = segments(&other).into_iter().find(|(_, end, _)| *end >= first).unwrap().2;
    let key = format!(".changelog/{}", holder.file_name().unwrap().display());

    wait_until("its log to be pruned and checked", || {
        etcd.put("/key", "more");
        !holder.exists()
            && !minio.keys().contains(&key)
            && daemons[1].count("matches etcd's own hash") > 0
    });
    assert!(other.files().is_empty());
}

#[test]
fn the_log_is_pruned_although_each_run_yields_to_the_next() {
    let (etcd, minio) = (Etcd::start(), Minio::start());
    let proxy = Proxy::to(&minio);
    let config = format!(
        "[jobs.main]\nschedule = '@every 2s'\nkeep = 1\nchangelog = {{ flush = '50ms', upload = '200ms' }}\n\
         [jobs.second]\nschedule = '@every 2s'\nkeep = 1\n{}",
        proxy.store()
    );
    proxy.when(lists_the_log, || Action::Delay(Duration::from_secs(6)));
    let node = Node::new(etcd.url(), &config);
    let rig = Recording::of(etcd, node);
    rig.node.wait_for_log_in("offsite", rig.etcd.put("/key", "first"));
    let first = minio.keys().into_iter().find(|key| key.contains(".seg")).unwrap();
    wait_until("the store's log to be pruned", || {
        rig.etcd.put("/key", "more");
        !minio.keys().contains(&first)
    });
    rig.daemon().wait_for_log("apart from the runs", 1);
}

#[test]
fn new_recipients_get_a_snapshot_to_start_from() {
    let etcd = Etcd::start();
    let node = Node::new(etcd.url(), "");
    let [old, new] = ["old.txt", "new.txt"].map(|file| {
        let job = JOB.replace(" }", ", merge = '2s' }");
        format!("{job}[encryption]\nrecipients = ['{}']", node.new_key(file))
    });
    node.configure(&old);
    let rig = Recording::of(etcd, node);
    rig.put("/key", "for the old key");
    rig.node.configure(&new);
    rig.daemon().reload();
    rig.daemon().wait_for_log(" saved ", 2);
    let first = rig.put("/key", "for the new key");
    wait_until("a merge", || {
        rig.put("/key", "more");
        segments(&rig.node).iter().any(|(after, end, _)| *end >= first && end - after > 1)
    });
    let end = rig.put("/key", "last");
    assert_eq!(revision_at(&rig.node, "latest --to-revision end --identity new.txt"), end);
}

#[test]
fn another_nodes_log_stands_in_for_one_that_changed_its_key_later() {
    let (etcd, minio) = (Etcd::start(), Minio::start());
    let [late, early] = ["cp-1", "cp-2"].map(|name| Node::named(name, etcd.url(), ""));
    let [old, new] = ["old.txt", "new.txt"].map(|file| {
        format!("{JOB}{}[encryption]\nrecipients = ['{}']", minio.store(), late.new_key(file))
    });
    late.configure(&old);
    early.configure(&new);
    let (rig, other) = (Recording::of(etcd, late), early.daemon());
    other.wait_for_log(" saved ", 1);
    let base = early.save("--job main");
    rig.put("/key", "for the old key");
    rig.node.configure(&new);
    rig.daemon().reload();
    rig.daemon().wait_for_log(" saved ", 2);
    let end = rig.put("/key", "for the new key");
    early.wait_for_log_in("offsite", end);
    let found = export(&rig.node, &format!("{base} --to-revision {end} --identity new.txt"));
    found.exits(0).says("used another node's change log instead");
    rig.node.ok(&format!("changes --since {base} --by key --identity new.txt")).says("/key");
    rig.node.run("status").says("Recorded by cp-2:\nSTORE");
}

#[test]
fn a_snapshot_for_the_new_key_is_no_base_if_the_log_went_on_with_the_old_one() {
    let etcd = Etcd::start();
    let node = Node::new(etcd.url(), "");
    let [old, new] = ["old.txt", "new.txt"]
        .map(|file| format!("{JOB}[encryption]\nrecipients = ['{}']", node.new_key(file)));
    node.configure(&old);
    let rig = Recording::of(etcd, node);
    rig.node.configure(&new);
    rig.node.save("--job main");
    rig.put("/key", "for the old key");
    rig.daemon().reload();
    rig.daemon().wait_for_log(" saved ", 2);
    let end = rig.put("/key", "for the new key");
    assert_eq!(revision_at(&rig.node, "latest --to-revision end --identity new.txt"), end);
}

#[test]
fn the_check_starts_from_the_last_snapshot_even_if_only_the_store_has_it() {
    let minio = Minio::start();
    let rig = Recording::start(&minio.store());
    let from = rig.put("/key", "a");
    std::fs::remove_file(rig.node.snapshot(&rig.node.save("--job main"))).unwrap();
    let to = rig.put("/key", "b");
    rig.node.ok("save --job main").says(&format!("from revision {from} to {to} matches"));
}

#[test]
fn a_damaged_or_missing_description_is_reported_and_repaired() {
    let minio = Minio::start();
    let mut rig = Recording::start(&minio.store());
    let [_, middle, end] = ["a", "b", "c"].map(|value| {
        let revision = rig.put("/key", value);
        rig.node.wait_for_log_in("offsite", revision);
        revision
    });
    rig.stop();
    let folder = rig.node.snapshot(".changelog");
    let mut files = std::fs::read_dir(folder).unwrap().map(|file| file.unwrap().path());
    let description = files.find(|file| file.extension().is_some_and(|it| it == "json")).unwrap();
    let spoil: [fn(&std::path::Path); 2] =
        [|file| std::fs::write(file, "{").unwrap(), |file| std::fs::remove_file(file).unwrap()];
    for spoil in spoil {
        spoil(&description);
        rig.node.run("status --wide").says("in store local is incomplete").says("its description");
        rig.node.run("verify --all").exits(1).says("its description");
        rig.node.ok("verify --all --repair").says("repaired");
        assert_eq!(revision_at(&rig.node, "latest --from local --to-revision end"), end);
    }

    // Its segments are checked in the same pass.
    spoil[0](&description);
    spoil[0](&rig.segment(end));
    spoil[1](&rig.segment(middle));
    rig.node.ok("verify --all --repair");
    rig.node.ok("verify --all");

    // No store describes it now.
    spoil[0](&description);
    minio.put(&format!(".changelog/{}", description.file_name().unwrap().display()), b"{");
    rig.node.run("status --wide").exits(1).says("in store offsite is incomplete");
    rig.node.run("fleet").says("alarm").says("cannot tell where the change log ends");
    rig.node.run("verify --all --from offsite").exits(1).says("its description");
    rig.node.run("verify --all --from offsite --repair").exits(1).says("by deleting the files");
    let mut other = Node::named("other", rig.etcd.url(), "");
    other.top = "cluster_name = 'staging'\nmin_free_space = 0".to_owned();
    other.configure(&minio.store());
    other.save("");
    let spare = Node::named("spare", "unix://none", &minio.store());
    spare.ok("verify --all").says("it may be another cluster's");

    let start = format!(".changelog/{}", description.file_stem().unwrap().display());
    minio.all_keys().iter().filter(|key| key.starts_with(&start)).for_each(|key| minio.delete(key));
    assert!(!spare.ok("verify --all").has("cannot be used"));
    spare.ok("keys latest --to-revision end");
}
