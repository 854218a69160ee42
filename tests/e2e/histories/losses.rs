//! Snapshots of which something else removed the last copy.

use std::fs;

use super::{Offsite, advised, paste, run_job, run_job_times, wait_for_metric};
use crate::lab::{Etcd, Node};

fn empty(offsite: &Offsite) {
    fs::remove_dir_all(offsite.path("")).unwrap();
    fs::create_dir(offsite.path("")).unwrap();
}

#[test]
fn an_emptied_store_is_recorded_and_alerted_until_it_is_acknowledged() {
    let (etcd, offsite) = (Etcd::start(), Offsite::new());
    let node = Node::new(etcd.url(), &offsite.config("keep = 1\nremote_keep = 6"));
    let names = run_job_times(&node, 6);
    empty(&offsite);

    let lost = format!("{} and 4 more are lost", names[4]);
    let daemon = node.daemon();
    daemon.wait_for_log(&lost, 1);
    daemon.wait_for_log("which did not have it yet", 1);
    node.ok("save --job main").says(&lost);
    let status = node.run("status").exits(1).says(&lost);
    wait_for_metric(&node, "snapshots_lost", 5);
    wait_for_metric(&node, "healthy", 0);

    paste(&node, &advised(&status.stdout, "status")).exits(0);
    wait_for_metric(&node, "snapshots_lost", 0);
    wait_for_metric(&node, "healthy", 1);
    run_job(&node);
    node.ok("status");
}

#[test]
fn a_run_that_is_the_first_to_miss_a_snapshot_says_so() {
    let (etcd, offsite) = (Etcd::start(), Offsite::new());
    let node = Node::new(etcd.url(), &offsite.config("keep = 1\nremote_keep = 6"));
    let lost = format!("{} is lost", run_job_times(&node, 2)[0]);
    empty(&offsite);
    node.ok("save --job main").says(&lost);
    node.run("status").exits(1).says(&lost);
}

#[test]
fn a_manual_job_fails_status_once_the_buckets_own_rules_have_emptied_its_store() {
    let (etcd, offsite) = (Etcd::start(), Offsite::new());
    let config = offsite.config("").replace("@yearly", "manual") + "prune = false\n";
    let node = Node::new(etcd.url(), &config);
    let name = run_job(&node);
    node.ok(&format!("pin {name}"));
    node.ok("status");
    std::fs::remove_file(offsite.path(&name)).unwrap();
    node.ok("list");
    node.run("status").exits(1).says("was removed from this store");
}
