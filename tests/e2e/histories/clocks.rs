//! No wall clock decides what is newest, or costs a snapshot.

use super::{LOG, Offsite, alarms, job, put_offsite, run_job};
use crate::changelog::{Recording, export, revision_at, segments};
use crate::lab::{self, Etcd, Node};

const HOUR: i64 = 3600;

fn node_with_a_clock(name: &str, etcd: &Etcd, config: &str, offset: i64) -> Node {
    let node = Node::named(name, etcd.url(), config).with_a_clock();
    node.set_clock(offset);
    node
}

fn recording(config: &str, offset: i64) -> Recording {
    let etcd = Etcd::start();
    let node = node_with_a_clock("cp-1", &etcd, config, offset);
    Recording::of(etcd, node)
}

fn blank(config: &str) -> Node {
    Node::named("spare", "unix://none", config)
}

#[test]
fn latest_is_the_highest_revision_after_the_clock_is_set_back() {
    let (etcd, offsite) = (Etcd::start(), Offsite::new());
    let config = offsite.config("keep = 1");
    let node = node_with_a_clock("cp-1", &etcd, &config, 0);
    etcd.put("/key", "");
    run_job(&node);
    node.set_clock(-600);
    etcd.fill(30, |_| Vec::new());
    run_job(&node);
    assert_eq!([&node, &blank(&config)].map(|node| revision_at(node, "latest")), [32, 32]);

    node.set_clock(0);
    node.ok("prune");
    assert_eq!((revision_at(&node, "latest"), alarms(&node)), (32, vec![]));
}

#[test]
fn the_end_is_the_highest_revision_after_the_clock_was_ahead_for_a_moment() {
    let offsite = Offsite::new();
    let config = offsite.config(LOG);
    let mut rig = recording(&config, 0);
    rig.node.set_clock(2 * HOUR);
    put_offsite(&rig, "/key", "ahead");
    run_job(&rig.node);
    rig.node.set_clock(0);
    rig.etcd.fill(20, |_| Vec::new());
    let end = put_offsite(&rig, "/key", "right");
    lab::wait_until("a base for the log", || rig.node.run("status").code == Some(0));
    rig.stop();

    for node in [&rig.node, &blank(&config)] {
        assert_eq!(revision_at(node, "latest --to-revision end"), end);
    }
    assert_eq!(alarms(&rig.node), [""; 0]);
}

/// A time at which etcd's newest revision was the one that this returns.
fn put_and_look_at_the_clock(rig: &Recording) -> (u64, jiff::Timestamp) {
    let revision = put_offsite(rig, "/key", "before");
    let time = jiff::Timestamp::now();
    put_offsite(rig, "/key", "after");
    (revision, time)
}

#[test]
fn a_time_that_the_clock_jumped_over_never_gives_the_revision_from_before_the_jump() {
    let offsite = Offsite::new();
    let (config, to) = (offsite.config(LOG), |time| format!("latest --to-time {time}"));
    let (mut rig, spare) = (recording(&config, 0), blank(&config));
    let before = put_and_look_at_the_clock(&rig);
    rig.node.set_clock(2400 * HOUR);
    let (_, unseen) = put_and_look_at_the_clock(&rig);
    export(&spare, &to(unseen)).exits(1).says("cannot reach");

    // Once that time has come, nothing shows that the clock was wrong.
    let later = blank(&config).with_a_clock();
    later.set_clock(2401 * HOUR);
    export(&later, &to(unseen)).exits(0).says("its clock jumped");

    rig.node.set_clock(0);
    rig.etcd.put("/key", "right");
    rig.daemon().wait_for_log("since the clock was set back", 1);
    put_offsite(&rig, "/key", "on the new timeline");
    lab::wait_until("a base for the log", || rig.node.run("status").code == Some(0));
    let after = put_and_look_at_the_clock(&rig);
    rig.daemon().wait_until_idle();
    rig.stop();
    for node in [&rig.node, &spare, &later] {
        for (revision, time) in [before, after] {
            assert_eq!(revision_at(node, &to(time)), revision);
        }
        export(node, &to(unseen)).exits(1).says("since the clock was set back");
        export(node, &to(jiff::Timestamp::now())).exits(1).says("the change log ends before it");
    }
    let changes = spare.ok(&format!("changes --since {} --json", after.1));
    assert!(!changes.has("does not reach back"));
}

#[test]
fn a_small_jump_of_one_nodes_clock_gives_way_to_another_nodes_log() {
    let offsite = Offsite::new();
    let config = offsite.config(LOG);
    let rig = recording(&config, 0);
    let other = Node::named("cp-2", rig.etcd.url(), &config);
    let daemon = other.daemon();
    daemon.wait_for_log(" saved ", 1);
    rig.node.set_clock(45);
    let ahead = rig.etcd.put("/key", "ahead");
    other.wait_for_log_in("offsite", ahead);
    let time = jiff::Timestamp::now();
    other.wait_for_log_in("offsite", put_offsite(&rig, "/key", "later"));
    assert_eq!(revision_at(&rig.node, &format!("latest --to-time {time}")), ahead);
}

#[test]
fn a_time_that_the_clock_has_yet_to_show_again_is_ambiguous() {
    let offsite = Offsite::new();
    let mut rig = recording(&offsite.config(LOG), 0);
    let (first, (revision, time)) = (rig.node.files().remove(0), put_and_look_at_the_clock(&rig));
    rig.node.set_clock(-HOUR);
    rig.etcd.put("/key", "set back");
    rig.daemon().wait_for_log(" saved ", 2);
    put_offsite(&rig, "/key", "later");
    rig.stop();
    let spare = blank(&offsite.config(LOG));
    export(&spare, &format!("latest --to-time {time}")).exits(1).says("ambiguous").says(&first);
    assert_eq!(revision_at(&spare, &format!("{first} --to-time {time}")), revision);
}

#[test]
fn a_dead_node_whose_clock_was_ahead_has_neither_the_latest_nor_the_end() {
    let offsite = Offsite::new();
    let config = offsite.config(LOG);
    let mut dead = recording(&config, 180);
    put_offsite(&dead, "/key", "early");
    dead.stop();
    dead.etcd.fill(20, |_| Vec::new());

    let node = Node::named("cp-2", dead.etcd.url(), &config);
    let mut rig = Recording::of(dead.etcd, node);
    let (latest, end) = (rig.etcd.revision(), put_offsite(&rig, "/key", "late"));
    rig.stop();
    for node in [&rig.node, &blank(&config)] {
        assert_eq!(revision_at(node, "latest"), latest);
        assert_eq!(revision_at(node, "latest --to-revision end"), end);
    }
    assert_eq!(alarms(&rig.node), [""; 0]);
}

fn a_year_ahead_costs_nothing(config: &str, stores: &[&str]) {
    let mut rig = recording(config, 0);
    let mut revisions = Vec::new();
    // Small steps, so that no run waits for a second of its own.
    for number in 1..8 {
        revisions.push(rig.put("/key", "real"));
        rig.node.set_clock(number);
        run_job(&rig.node);
    }
    let (real, log) = (rig.node.files(), segments(&rig.node));
    assert_eq!(real.len(), 8);
    rig.stop();

    rig.node.set_clock(365 * 24 * HOUR);
    rig.resume();
    rig.daemon().wait_for_log(" saved ", 1);
    rig.put("/key", "ahead");
    rig.node.ok("save --job main").says("the clock has jumped");
    rig.node.run("status").says("the clock has jumped");
    rig.stop();

    assert!(log.iter().all(|(.., segment)| segment.exists()));
    for store in stores {
        assert_eq!(rig.node.listed(store, "successful")[..8], real);
        let from_the_first = format!("{} --from {store} --to-revision {}", real[0], revisions[6]);
        assert_eq!(revision_at(&rig.node, &from_the_first), revisions[6]);
    }
}

const KEEP: &str = "keep = { last = 2, within = '48h' }";

#[test]
fn a_clock_that_is_a_year_ahead_costs_no_snapshot_and_no_log_in_any_store() {
    let offsite = Offsite::new();
    a_year_ahead_costs_nothing(&offsite.config(&format!("{KEEP}\n{LOG}")), &["local", "offsite"]);
}

#[test]
fn a_clock_that_is_a_year_ahead_costs_nothing_on_a_node_without_a_store() {
    a_year_ahead_costs_nothing(&job(&format!("{KEEP}\n{LOG}")), &["local"]);
}

#[test]
fn what_a_node_with_a_fast_clock_prunes_is_no_loss() {
    let (etcd, offsite) = (Etcd::start(), Offsite::new());
    let config = offsite.config("keep = 1\nremote_keep = 2\nscope = 'cluster'");
    let node = Node::named("cp-1", etcd.url(), &config);
    let fast = node_with_a_clock("cp-2", &etcd, &config, HOUR);
    let first = super::run_job_times(&node, 2).remove(0);
    etcd.put("/key", "");
    run_job(&fast);
    assert!(!offsite.has(&first));
    assert!(!node.run("status").stdout.contains("lost"));
}

#[test]
fn a_time_before_a_start_with_a_slow_clock_never_gives_what_was_written_after_it() {
    let offsite = Offsite::new();
    let mut rig = recording(&offsite.config(LOG), 0);
    put_offsite(&rig, "/key", "good");
    rig.stop();
    let time = jiff::Timestamp::now();
    rig.etcd.put("/key", "bad");
    rig.node.set_clock(-HOUR);
    rig.resume();
    rig.daemon().wait_for_log("since the clock was set back", 1);
    rig.put("/key", "slow");
    rig.daemon().wait_for_log(" saved ", 1);
    rig.node.set_clock(0);
    let after = put_and_look_at_the_clock(&rig);
    rig.stop();
    export(&rig.node, &format!("latest --to-time {time}")).exits(1).says("cannot reach");
    assert_eq!(revision_at(&rig.node, &format!("latest --to-time {}", after.1)), after.0);
}

#[test]
fn a_step_back_of_half_a_minute_does_not_give_later_writes_one_time() {
    let offsite = Offsite::new();
    let rig = recording(&offsite.config(LOG), 30);
    put_offsite(&rig, "/key", "ahead");
    rig.node.set_clock(0);
    rig.etcd.put("/key", "right");
    rig.daemon().wait_for_log("since the clock was set back", 1);
    rig.daemon().wait_for_log(" saved ", 2);

    // A pause of that length is no proof of a jump.
    let last = put_offsite(&rig, "/key", "before the pause");
    rig.node.set_clock(120);
    put_offsite(&rig, "/key", "after it");
    let time = jiff::Timestamp::now() + jiff::SignedDuration::from_mins(1);
    let found = export(&rig.node, &format!("latest --to-time {time}")).exits(0);
    assert_eq!(found.says("may also be newer").json()["revision"], last);
}
