//! What `index.json` caches, and what outlives it.

use std::fs;

use super::{Offsite, damage, job, run_job, run_job_times};
use crate::lab::node::BINARY;
use crate::lab::{self, Etcd, Node, output_of, program};

#[test]
fn removing_the_index_forgets_no_loss_no_failure_and_no_damage() {
    let (mut etcd, offsite) = (Etcd::start(), Offsite::new());
    let node = Node::new(etcd.url(), &offsite.config("keep = 1\nremote_keep = 3"));
    let names = run_job_times(&node, 2);
    fs::remove_file(offsite.path(&names[0])).unwrap();
    damage(&offsite.path(&names[1]));
    node.run("verify --all").exits(1);
    etcd.stop(0);
    node.run("save --job main").exits(1);

    let on_record = || {
        let status = node.run("status --json").exits(1).json();
        let (failed, damaged) = (node.listed("local", "failed"), node.listed("offsite", "damaged"));
        (status["errors"].clone(), status["jobs"][0]["lastError"].clone(), failed, damaged)
    };
    let before = on_record();
    assert!(before.0[0].as_str().unwrap().starts_with(&format!("{} is lost", names[0])));
    assert!(before.1.is_object() && before.2.len() == 1 && before.3 == names[1..], "{before:?}");
    fs::remove_file(node.path("state/index.json")).unwrap();
    assert_eq!(on_record(), before);
}

#[test]
fn a_run_reads_the_index_once_and_writes_it_at_most_five_times() {
    let (etcd, offsite) = (Etcd::start(), Offsite::new());
    let node = Node::new(etcd.url(), &offsite.config("keep = 1"));
    run_job(&node);
    let mut strace = node.environment(program("tools", "strace").get_program().to_str().unwrap());
    strace.env("LD_LIBRARY_PATH", lab::tool_libraries());
    strace.args(["-fs", "999", "-o", "trace", "-e", "trace=/^(open|rename|link)"]);
    output_of(strace.args([BINARY, "save", "--job", "main"]));

    let trace = fs::read_to_string(node.path("trace")).unwrap();
    let calls: Vec<_> = trace.lines().filter(|line| line.contains("/index.json\"")).collect();
    let reads = calls.iter().filter(|call| call.contains(" open")).count();
    assert!(reads == 1 && (1..=5).contains(&(calls.len() - reads)), "{calls:#?}");
}

#[test]
fn the_error_of_a_hook_clears_once_the_hook_is_removed() {
    let etcd = Etcd::start();
    let node = Node::new(etcd.url(), &job("on_success = ['false']"));
    let hook_error = || node.status()["jobs"][0]["hookError"].take();
    run_job(&node);
    assert!(hook_error().is_object());
    node.configure(&job(""));
    assert!(hook_error().is_null());
    run_job(&node);
    assert!(hook_error().is_null());
}

#[test]
fn a_failure_that_reached_the_ledger_but_not_the_index_shows() {
    let mut etcd = Etcd::start();
    let node = Node::new(etcd.url(), &job(""));
    run_job(&node);
    let (index, before) = (node.path("state/index.json"), node.index());
    etcd.stop(0);
    node.run("save --job main").exits(1);
    // As if the disk had filled between the two files.
    fs::write(&index, before.to_string()).unwrap();
    node.run("status").exits(1).says("Connection refused");

    etcd.restart(0);
    run_job(&node);
    node.ok("status");
}
