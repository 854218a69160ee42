//! Crashes, compactions and restores underneath the recorder.

use std::fs;

use futures::{StreamExt, TryStreamExt};

use super::{JOB, Recording, export, gaps, restored, revision_at, segments, timelines};
use crate::lab::{Etcd, Node, RUNTIME, Version, etcd, wait_until};

#[test]
fn a_torn_tail_is_read_as_far_as_it_is_whole_and_then_fetched_again() {
    let etcd = Etcd::start();
    let node = Node::new(etcd.url(), &JOB.replace("200ms", "1h"));
    let mut rig = Recording::of(etcd, node);
    for value in ["a", "b", "c"] {
        rig.node.wait_for_log_in("local", rig.etcd.put("/key", value));
    }
    rig.daemon = None;
    let (open, last) = (rig.node.snapshot(".changelog/open"), rig.etcd.revision());
    assert_eq!(revision_at(&rig.node, "latest --to-revision end"), last);

    let whole = fs::read(&open).unwrap();
    let mut rotten = whole.clone();
    rotten[whole.len() / 2] ^= 1;
    fs::write(&open, rotten).unwrap();
    export(&rig.node, "latest --to-revision end").exits(1).says("is damaged");
    fs::write(&open, &whole[..whole.len() - 10]).unwrap();
    assert_eq!(revision_at(&rig.node, "latest --to-revision end"), last - 1);

    rig.resume();
    rig.node.wait_for_log_in("local", rig.etcd.put("/key", "d"));
    let history = rig.node.ok("history /key --values").stdout;
    let values: Vec<_> = history.lines().skip(1).map(|line| &line[line.len() - 1..]).collect();
    assert_eq!((values.concat().as_str(), timelines(&rig.node)), ("abcd", 1));
}

#[test]
fn a_compaction_while_the_daemon_is_down_gives_a_recorded_gap_and_a_new_snapshot() {
    let mut rig = Recording::start("");
    let before = rig.put("/key", "before");
    rig.stop();
    let lost = rig.etcd.put("/key", "lost");
    let head = rig.etcd.put("/key", "compacted");
    rig.etcd.ctl(&format!("compact {head}"));
    rig.resume();
    rig.daemon().wait_for_log(" saved ", 1);
    let after = rig.put("/key", "after");

    let gaps = gaps(&rig.node, "local");
    assert_eq!(
        (gaps.len(), &gaps[0]["from"]["revision"], &gaps[0]["to"]["revision"]),
        (1, &before.into(), &head.into())
    );
    rig.node.ok("status").says("gap: a new timeline begins, since etcd compacted").says("==");
    rig.node.ok("prune --dry-run").says("(extra)").says("counted separately");
    export(&rig.node, &format!("latest --to-revision {lost}"))
        .exits(1)
        .says("lies in a gap")
        .says(&format!("are revision {before} ("))
        .says(&format!("and revision {head} ("));
    let named = format!("{} --to-revision end", rig.node.files()[0]);
    export(&rig.node, &named)
        .exits(1)
        .says("has a gap between")
        .says(&format!("is revision {before} ("));
    for revision in [before, head, after] {
        assert_eq!(revision_at(&rig.node, &format!("latest --to-revision {revision}")), revision);
    }
}

#[test]
fn a_backlog_of_thousands_comes_whole_over_several_streams() {
    for version in [Version::V3_4, Version::V3_5] {
        let etcd = Etcd::cluster(version, 1);
        let node = Node::new(etcd.url(), JOB);
        let mut rig = Recording::of(etcd, node);
        rig.stop();
        // A thousand of these are more than a stream's window.
        let client = rig.etcd.client(0);
        let put = async |number: usize| {
            client.kv_client().put(format!("/{}", number % 700), [b'x'; 3000], None).await.map(drop)
        };
        let puts = futures::stream::iter(0..5500).map(put).buffer_unordered(100);
        RUNTIME.block_on(puts.try_collect::<()>()).unwrap();
        let url = rig.etcd.url().to_owned();
        let streams = || etcd::counter(&url, r#"grpc_server_started_total{grpc_method="Watch""#);
        let before = streams();
        rig.resume();
        rig.node.wait_for_log_in("local", rig.etcd.revision());
        assert_eq!(streams() - before, 6);

        rig.put("/live", "again");
        let copy = restored(&rig.node, version, "latest --to-revision end --bump-revision 0");
        assert_eq!((copy.hash(0), timelines(&rig.node)), (rig.etcd.hash(0), 1));
    }
}

#[test]
fn a_long_backlog_is_not_fetched() {
    let etcd = Etcd::start();
    let node = Node::new(etcd.url(), &JOB.replace(" }", ", max_backlog = 100 }"));
    let mut rig = Recording::of(etcd, node);
    rig.stop();
    rig.etcd.fill(101, |_| Vec::new());
    rig.resume();
    rig.daemon().wait_for_log(" saved ", 1);
    assert_eq!(rig.daemon().count("more than max_backlog behind"), 1);
    assert!(segments(&rig.node).iter().all(|(after, end, _)| after == end));
}

#[test]
fn a_cluster_that_was_restored_and_has_passed_the_log_starts_a_new_timeline() {
    let mut rig = Recording::start("");
    let old_base = rig.node.files().remove(0);
    let shared = rig.put("/key", "old");
    rig.stop();
    // The same IDs, and a higher revision: only the last revision's contents tell.
    rig.etcd.stop_all();
    rig.node
        .ok(&format!("restore latest --replace --bump-revision 0 {}", rig.etcd.restore_flags(0)));
    rig.etcd.start_all();
    assert_eq!(rig.etcd.put("/key", "new"), shared);
    rig.etcd.put("/key", "newer");
    rig.resume();
    rig.daemon().wait_for_log(" saved ", 1);
    assert_eq!((rig.daemon().count("cluster was restored"), timelines(&rig.node)), (1, 2));
    rig.daemon().wait_for_log(&format!("{old_base} is pinned, since etcd was restored"), 1);
    rig.node.ok(&format!("keys {old_base} --to-revision end --values")).says("old");
    rig.put("/key", "newest");
    rig.node.ok("keys latest --to-revision end --values").says("newest");
}

#[test]
fn a_restore_to_the_very_revision_that_the_log_ends_at_starts_a_new_timeline() {
    let mut rig = Recording::start("");
    let end = ["a", "b", "c", "d", "e", "f"].map(|value| rig.put("/key", value))[5];
    rig.stop();
    rig.etcd.put("/abandoned", "");
    rig.node.save("");
    rig.etcd.stop_all();
    let flags = rig.etcd.restore_flags(0);
    rig.node.ok(&format!("restore latest --to-revision {end} --replace --bump-revision 0 {flags}"));
    rig.etcd.start_all();
    rig.resume();
    rig.daemon().wait_for_log(" saved ", 1);
    rig.put("/new", "");
    rig.put("/newer", "");
    let keys = rig.node.ok("keys latest --to-revision end").says("/new ").stdout;
    assert!(timelines(&rig.node) == 2 && !keys.contains("/abandoned"), "{keys}");
}

#[test]
fn snapshots_for_a_log_that_keeps_breaking_push_out_only_each_other() {
    let mut rig = Recording::start("keep = 1");
    let scheduled = rig.node.files().remove(0);
    for _ in 0..2 {
        rig.break_by_compaction();
        rig.daemon().wait_for_log(" saved ", 1);
    }
    assert_eq!((rig.node.files().len(), rig.node.files().remove(0)), (2, scheduled));
    let next = rig.node.save("--job main");
    assert_eq!(rig.node.files(), [next]);
}

#[test]
fn a_revision_on_two_timelines_needs_a_named_snapshot() {
    let mut rig = Recording::start("");
    let old_base = rig.node.files().remove(0);
    let twice = rig.put("/key", "old");
    rig.put("/key", "older");
    rig.etcd.stop_all();
    wait_until("status to fail", || rig.node.status()["changelog"]["state"] == "failing");
    rig.node
        .ok(&format!("restore latest --replace --bump-revision 0 {}", rig.etcd.restore_flags(0)));
    rig.etcd.start_all();
    rig.daemon().wait_for_log(" saved ", 2);
    assert_eq!(rig.etcd.put("/key", "new"), twice);
    rig.put("/other", "");
    wait_until("the new timeline's segment", || {
        rig.node.run("history /other").stdout.contains("created")
    });

    let new_base = rig.node.files().remove(1);
    export(&rig.node, &format!("latest --to-revision {twice}"))
        .exits(1)
        .says("ambiguous")
        .says(&old_base)
        .says(&new_base);
    for (base, value) in [(old_base, "old"), (new_base, "new")] {
        let keys =
            rig.node.ok(&format!("keys {base} --to-revision {twice} --prefix /key --values"));
        assert!(keys.stdout.trim_end().ends_with(value), "{}", keys.stdout);
    }
}

#[test]
fn a_full_disk_stops_the_log_and_loses_nothing() {
    let mut rig = Recording::start("");
    let roomy = std::mem::replace(
        &mut rig.node.top,
        "cluster_name = 'prod'\nmin_free_space = '999TB'".to_owned(),
    );
    rig.node.configure(JOB);
    rig.daemon().reload();
    rig.daemon().wait_for_log("not enough space", 1);
    let revision = rig.etcd.put("/key", "meanwhile");
    wait_until("status to say so", || rig.node.run("status").has("not enough space"));
    rig.node.run("status").exits(1);
    assert!(rig.node.logged("local")["revision"].as_u64() < Some(revision));

    rig.node.top = roomy;
    rig.node.configure(JOB);
    rig.daemon().reload();
    rig.node.wait_for_log_in("local", revision);
    assert_eq!(
        (revision_at(&rig.node, "latest --to-revision end"), timelines(&rig.node)),
        (revision, 1)
    );
}

#[test]
fn bad_settings_are_refused() {
    for (job, problem) in [
        ("changelog = 'yes'", "must be true, false, or a table"),
        ("changelog = { flush = '0s' }", "must be from 50ms"),
        ("changelog = { flush = '5s', upload = '1s' }", "not be shorter than flush"),
        ("changelog = { flsh = '5s' }", "flush"),
        ("changelog = true\n[jobs.b]\nchangelog = true", "is set for job a too"),
    ] {
        Node::without_etcd(&format!("[jobs.a]\n{job}")).run("check-config").exits(2).says(problem);
    }
    Node::without_etcd("[jobs.a]\nchangelog = 'TRUE'").ok("check-config").says("upload = \"10s\"");
}
