//! What the change log can restore, and whether `status` tells the truth about that.

use std::fs;

use super::{LOG, Offsite, edit_json, job, put_offsite, record, run_job, wait_for_metric};
use crate::changelog::gate::Gate;
use crate::changelog::{Recording, export, revision_at, segments};
use crate::lab::node::{Ran, entries};
use crate::lab::{Action, Etcd, Minio, Node, Proxy, wait_until};

#[test]
fn the_end_is_never_older_than_latest() {
    let (etcd, offsite) = (Etcd::start(), Offsite::new());
    let (gate, config) = (Gate::to(&etcd), offsite.config(LOG));
    let mut rig = Recording::of(etcd, Node::new(&gate.url, &config));
    let logged = put_offsite(&rig, "/key", "logged");
    rig.stop();
    rig.etcd.fill(50, |_| Vec::new());
    rig.node.save("");

    let watches = gate.watches.calls();
    gate.watches.hold();
    rig.resume();
    wait_until("the log to ask for its backlog", || gate.watches.calls() > watches);
    rig.etcd.stop(0);
    for node in [&rig.node, &Node::named("spare", "unix://none", &config)] {
        for what in ["latest", "latest --to-revision end"] {
            assert_eq!(revision_at(node, what), logged + 50);
        }
    }
}

#[test]
fn a_log_that_waits_for_its_base_is_unhealthy_until_it_can_be_restored() {
    let offsite = Offsite::new();
    let hold = offsite.0.path().join("hold");
    let before = format!(
        "before = ['sh', '-c', 'while [ -e $0 ]; do sleep 0.05; done', '{}']",
        hold.display()
    );
    let config = offsite.config(&format!("{LOG}\n{before}"));
    let mut rig = record(Etcd::start(), "cp-1", &config);
    fs::write(&hold, "").unwrap();
    for _ in 0..6 {
        rig.break_by_compaction();
        rig.daemon().wait_for_log("needs a snapshot to start from", 1);
    }
    let end = put_offsite(&rig, "/key", "after");

    export(&rig.node, "latest --to-revision end").exits(1);
    rig.node.run("status").exits(1).says("store offsite cannot restore the newest revisions");
    wait_for_metric(&rig.node, "healthy", 0);

    fs::remove_file(hold).unwrap();
    rig.daemon().wait_for_log(" saved ", 1);
    rig.node.ok("status");
    wait_for_metric(&rig.node, "healthy", 1);
    let blank = Node::named("spare", "unix://none", &config);
    assert_eq!(revision_at(&blank, "latest --to-revision end"), end);
}

#[test]
fn a_consistency_check_that_has_no_room_is_shown_until_one_is_made() {
    const SKIPPED: &str = "changelog_proof_skipped{backup_job=\"main\"}";
    let etcd = Etcd::start();
    let mut node = Node::new(etcd.url(), "");
    node.top += "\nscratch_dir = 'scratch'";
    node.configure(&job(LOG));
    fs::create_dir(node.path("scratch")).unwrap();
    let rig = Recording::of(etcd, node);
    rig.put("/key", "a");
    rig.node.ok("save --job main").says("matches etcd's own hash");

    rig.put("/key", "b");
    let cramped = "mount -t tmpfs -o size=4k tmpfs scratch; exec \"$0\" save --job main";
    Ran::from(rig.node.with_own_mounts(cramped).output().unwrap()).exits(0).says("was not checked");
    rig.node.run("status").exits(1).says("was not checked").says("space");
    wait_for_metric(&rig.node, SKIPPED, 1);
    wait_for_metric(&rig.node, "healthy", 0);

    rig.put("/key", "c");
    run_job(&rig.node);
    rig.node.ok("status");
    wait_for_metric(&rig.node, SKIPPED, 0);
    wait_for_metric(&rig.node, "healthy", 1);
}

#[test]
fn a_store_that_was_down_gets_the_mark_of_a_wrong_log_later() {
    let offsite = Offsite::new();
    let config = offsite.config(LOG);
    let mut rig = record(Etcd::start(), "cp-1", &config);
    let doubted = put_offsite(&rig, "/first", "2");
    put_offsite(&rig, "/first", "3");
    rig.stop();
    // With another cluster's file as its base, the log cannot give etcd's hash.
    let other = Etcd::start();
    other.put("/different", "1");
    let impostor = Node::new(other.url(), "");
    let (theirs, ours) = (impostor.ok("save --json").json(), rig.node.files().remove(0));
    edit_json(&rig.node.manifest(&ours), |manifest| {
        for field in ["size", "sha256", "databaseSize"] {
            manifest[field] = theirs[field].clone();
        }
    });
    fs::copy(impostor.snapshot(&impostor.files()[0]), rig.node.snapshot(&ours)).unwrap();
    fs::remove_file(rig.node.path("state/index.json")).unwrap();

    let is_marked = || entries(&offsite.path(".changelog")).concat().contains(".wrong");
    offsite.while_down(|| rig.node.run("save --job main").exits(3).says("is wrong"));
    assert!(!is_marked());
    rig.resume();
    wait_until("the mark", is_marked);
    let blank = Node::named("spare", "unix://none", &config);
    export(&blank, &format!("latest --to-revision {doubted}"))
        .exits(1)
        .says("failed its consistency check");
}

#[test]
fn an_index_that_is_removed_during_retention_costs_no_segment() {
    let minio = Minio::start();
    let proxy = Proxy::to(&minio);
    let config = job(&format!("keep = 3\n{LOG}")) + &proxy.store();
    let rig = record(Etcd::start(), "cp-1", &config);
    let mut revisions = Vec::new();
    for _ in 0..2 {
        revisions.extend(["a", "b"].map(|value| put_offsite(&rig, "/key", value)));
        run_job(&rig.node);
    }
    revisions.push(put_offsite(&rig, "/key", "c"));
    let (index, oldest) = (rig.node.path("state/index.json"), rig.node.files().remove(0));
    let removed = std::sync::Arc::new(std::sync::OnceLock::new());
    let (key, note) = (format!("/backups/{oldest}"), std::sync::Arc::clone(&removed));
    proxy.rule(move |request| {
        if request.method == "DELETE" && request.uri.path() == key {
            note.get_or_init(|| fs::remove_file(&index).is_ok());
        }
        Action::Pass
    });

    run_job(&rig.node);
    assert_eq!((removed.get(), minio.snapshots().len()), (Some(&true), 3));
    let ends: Vec<_> = segments(&rig.node).into_iter().map(|(_, end, _)| end).collect();
    assert!(!ends.contains(&revisions[0]), "{ends:?}");
    let blank = Node::named("spare", "unix://none", &config);
    for revision in &revisions[1..] {
        for (node, store) in [(&rig.node, "local"), (&blank, "offsite")] {
            let target = format!("latest --from {store} --to-revision {revision}");
            assert_eq!(revision_at(node, &target), *revision);
        }
    }
}

#[test]
fn status_fails_when_a_store_is_too_slow_to_list_its_snapshots_or_its_log() {
    let minio = Minio::start();
    let [of_log, of_all] = [(); 2].map(|()| Proxy::to(&minio));
    let rig = record(Etcd::start(), "cp-1", &(job(LOG) + &of_log.store()));
    put_offsite(&rig, "/key", "");
    let plain = Node::named("cp-2", rig.etcd.url(), &(job("") + &of_all.store()));
    let daemon = plain.daemon();
    daemon.wait_for_log(" saved ", 1);
    daemon.wait_until_idle();
    wait_for_metric(&plain, "healthy", 1);
    rig.node.ok("status");

    of_log.when(
        |request| request.uri.query().is_some_and(|query| query.contains("changelog")),
        || Action::Stall,
    );
    of_all.rule(|_| Action::Stall);
    std::thread::scope(|scope| {
        let node = &rig.node;
        scope.spawn(move || node.run("status").exits(1).says("too slow to list its change log"));
        plain.run("status").exits(1).says("did not answer within");
        wait_for_metric(&plain, "healthy", 0);
    });
    of_log.heal();
    of_all.heal();
    rig.node.ok("status");
    plain.ok("status");
    wait_for_metric(&plain, "healthy", 1);
}
