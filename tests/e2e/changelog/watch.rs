//! The watch under large responses, silence, clock steps and catch-ups.

use std::fs;

use etcd_client::{DeleteOptions, Txn, TxnOp};
use futures::{StreamExt, TryStreamExt};
use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use super::gate::Gate;
use super::{JOB, Recording, export, restored, revision_at, segments, timelines};
use crate::lab::node::entries;
use crate::lab::{self, Etcd, Node, RUNTIME, Version, etcd, wait_until};

/// Why each timeline began, oldest first.
fn causes(node: &Node) -> Vec<String> {
    let folder = node.snapshot(".changelog");
    let names = entries(&folder).into_iter().filter(|name| name.split('.').nth(1) == Some("json"));
    let read = |name| serde_json::from_slice(&fs::read(folder.join(name)).unwrap()).unwrap();
    let mut timelines: Vec<Value> = names.map(read).collect();
    timelines.sort_by_key(|timeline| timeline["number"].as_u64());
    timelines.iter().map(|timeline| timeline["cause"].as_str().unwrap().to_owned()).collect()
}

fn watches_started(etcd: &Etcd) -> u64 {
    etcd::counter(etcd.url(), r#"grpc_server_started_total{grpc_method="Watch""#)
}

/// Puts `count` keys under `/many/`, `per_revision` of them at a time.
fn put_many(etcd: &Etcd, count: usize, per_revision: usize, key_length: usize, value: &[u8]) {
    let client = etcd.client(0);
    let put = |number: usize| {
        TxnOp::put(format!("/many/{number:0>8}{}", "k".repeat(key_length - 14)), value, None)
    };
    let write = async |first: usize| {
        let puts: Vec<_> = (first..first + per_revision).map(put).collect();
        client.kv_client().txn(Txn::new().and_then(puts)).await.map(drop)
    };
    let writes = futures::stream::iter((0..count).step_by(per_revision)).map(write);
    RUNTIME.block_on(writes.buffer_unordered(16).try_collect::<()>()).unwrap();
}

/// Deletes all keys under `/many/` in one revision, and returns it.
fn delete_many(etcd: &Etcd) -> u64 {
    let all = Some(DeleteOptions::new().with_prefix());
    let deleted = RUNTIME.block_on(etcd.client(0).delete("/many/", all)).unwrap();
    deleted.header().unwrap().revision().unsigned_abs()
}

/// One figure of the daemon's memory, in MiB.
fn memory(rig: &Recording, field: &str) -> u64 {
    let id = rig.daemon().process.child.id();
    let status = fs::read_to_string(format!("/proc/{id}/status")).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(field)).unwrap();
    line.split_whitespace().nth(1).unwrap().parse::<u64>().unwrap() >> 10
}

/// A recording through a gate, on clocks that follow [`set_clock`].
fn gated(fakes_monotonic_clock: bool) -> (Recording, Gate) {
    let etcd = Etcd::start();
    let gate = Gate::to(&etcd);
    let mut node = Node::new(&gate.url, JOB).with_a_clock();
    node.set_env("DONT_FAKE_MONOTONIC", if fakes_monotonic_clock { "0" } else { "1" });
    (Recording::of(etcd, node), gate)
}

/// Waits until the daemon has dealt with the answer to a probe that it has yet to get.
fn wait_for_a_probe(gate: &Gate) {
    let calls = gate.reads.calls();
    wait_until("two more probes", || gate.reads.calls() >= calls + 2);
}

#[test]
fn one_delete_of_200_000_keys_is_recorded_at_little_cost() {
    let etcd = Etcd::cluster(Version::V3_5_30, 1);
    let cpu_seconds = |etcd: &Etcd| etcd::gauge(etcd.url(), "process_cpu_seconds_total");
    put_many(&etcd, 200_000, 125, 20, b"");
    let to_write_them = cpu_seconds(&etcd);
    let node = Node::new(etcd.url(), JOB);
    let rig = Recording::of(etcd, node);

    let (cpu_before, memory_before) = (cpu_seconds(&rig.etcd), memory(&rig, "VmHWM"));
    let revision = delete_many(&rig.etcd);
    wait_until("the delete in the log", || {
        let to_delete_them = cpu_seconds(&rig.etcd) - cpu_before;
        assert!(to_delete_them < 3.0 * to_write_them, "{to_delete_them} s for {to_write_them} s");
        rig.node.logged("local")["revision"] == revision
    });
    assert!(memory(&rig, "VmHWM") < memory_before + 128);

    // The stream is replaced after the next write, to free its buffer.
    let watches = watches_started(&rig.etcd);
    rig.put("/after", "1");
    rig.put("/after", "2");
    assert!(watches_started(&rig.etcd) > watches);
    assert_eq!(timelines(&rig.node), 1);
    let copy = restored(&rig.node, Version::V3_5_30, "latest --to-revision end --bump-revision 0");
    assert_eq!(copy.hash(0), rig.etcd.hash(0));
}

#[test]
fn a_revision_too_large_to_read_gives_one_new_timeline_although_it_is_the_newest() {
    let mut rig = Recording::start("");
    // Deleting these keys makes one response of 270 MB, which the daemon must refuse unread.
    put_many(&rig.etcd, 270, 1, 1_000_000, b"");
    rig.node.wait_for_log_in("local", rig.etcd.revision());
    rig.stop();
    let revision = delete_many(&rig.etcd);
    rig.resume();
    rig.daemon().wait_for_log("a backlog was too large", 1);
    assert!(memory(&rig, "VmHWM") < 200);
    rig.daemon().wait_for_log(" saved ", 1);
    assert_eq!(rig.daemon().count("next response is larger than 256"), 1);

    // A restart does not ask for that revision either.
    rig.stop();
    rig.resume();
    assert_eq!(rig.put("/after", ""), revision + 1);
    assert_eq!(causes(&rig.node), ["first", "too-large"]);
    rig.node.ok("history /after").says("created");
}

#[test]
fn a_watch_that_keeps_falling_silent_ends_in_a_new_timeline() {
    let (rig, gate) = gated(true);
    let mut offset = 0;
    let mut hold_for_silences = |count: usize| {
        gate.watches.hold();
        let (revision, watches) = (rig.etcd.put("/key", "held"), gate.watches.calls());
        wait_until("the next watch", || {
            // The clocks go forward only as the probes do, so that no probe runs out of time.
            offset += 3;
            rig.node.set_clock(offset);
            wait_for_a_probe(&gate);
            gate.watches.calls() >= watches + count
        });
        revision
    };

    // A log that catches up again has no gap, and starts the count again.
    rig.put("/key", "recorded");
    for silences in [2, 1] {
        let revision = hold_for_silences(silences);
        gate.watches.release();
        rig.node.wait_for_log_in("local", revision);
        wait_for_a_probe(&gate);
        assert_eq!(timelines(&rig.node), 1);
    }

    let missed = hold_for_silences(3);
    assert_eq!(timelines(&rig.node), 2);
    rig.daemon().wait_for_log("since etcd's watch stopped sending changes several times", 1);
    rig.daemon().wait_for_log(" saved ", 2);

    gate.watches.release();
    assert_eq!(rig.put("/key", "again"), missed + 1);
    assert_eq!(revision_at(&rig.node, "latest --to-revision end"), missed + 1);
    assert_eq!(causes(&rig.node), ["first", "silent"]);
}

#[test]
fn a_clock_that_steps_forward_during_a_probe_leaves_no_gap() {
    let (rig, gate) = gated(false);
    gate.reads.hold_one();
    rig.node.set_clock(120);
    rig.put("/key", "after the step");
    gate.reads.release();
    wait_for_a_probe(&gate);
    rig.put("/key", "after the probe");
    assert_eq!(causes(&rig.node), ["first"]);
}

#[test]
fn a_clock_that_was_ahead_and_returns_gives_one_new_timeline() {
    let (rig, _gate) = gated(false);
    rig.node.set_clock(7200);
    rig.put("/key", "ahead");
    rig.node.set_clock(0);
    rig.daemon().wait_for_log("since the clock was set back", 1);
    rig.put("/key", "back");
    assert_eq!(causes(&rig.node), ["first", "clock-set-back"]);
}

#[test]
fn a_time_within_a_catch_up_gives_a_warning() {
    let mut rig = Recording::start("");
    let start = rig.put("/key", "before");
    rig.stop();
    // Values that do not compress, so that the catch-up fills several segments.
    rig.etcd.fill(4500, |number| lab::noise(2500, number as u64));
    let end = rig.etcd.revision();
    rig.resume();
    rig.node.wait_for_log_in("local", end);
    let live = rig.put("/key", "after");

    let history = |key: &str| rig.node.ok(&format!("history {key} --json")).json();
    let arrival =
        |number: u64| history(&format!("/fill/{number}"))[0]["time"].as_str().unwrap().to_owned();
    let end_of = |(.., path): &(u64, u64, std::path::PathBuf)| {
        let until = path.file_stem().unwrap().to_str().unwrap().rsplit('-').next().unwrap();
        Timestamp::from_microsecond(until.parse().unwrap()).unwrap()
    };
    let all = segments(&rig.node);
    let within = all.iter().filter(|(_, last, _)| (start + 1..end - 1000).contains(last));
    let ends: Vec<_> = within.map(|segment| end_of(segment).to_string()).collect();
    assert!(!ends.is_empty(), "{all:?}");
    for time in ends.into_iter().chain([500, 1500, 2500].map(arrival)) {
        let ran = export(&rig.node, &format!("latest --to-time {time}")).exits(0);
        assert!(
            ran.says("may be older than you asked for").json()["revision"].as_u64().unwrap() < end
        );
    }

    // Once the log has caught up, a time is exact again.
    let newest = all.iter().find(|(_, last, _)| *last == live).unwrap();
    let ran = export(&rig.node, &format!("latest --to-time {}", end_of(newest))).exits(0);
    assert!(ran.json()["revision"] == live && !ran.stderr.contains("may be older"), "{ran:?}");
}

#[test]
fn a_time_at_which_the_watch_was_held_up_gives_a_warning() {
    let (rig, gate) = gated(false);
    let before = rig.put("/key", "before");
    gate.watches.hold();
    rig.etcd.put("/key", "held up");
    // The probes go on, and etcd sends this revision as a live one.
    wait_for_a_probe(&gate);
    rig.node.set_clock(20);
    wait_for_a_probe(&gate);
    gate.watches.release();
    rig.put("/key", "after");

    let time = Timestamp::now().checked_add(SignedDuration::from_secs(10)).unwrap();
    let ran = export(&rig.node, &format!("latest --to-time {time}")).exits(0);
    assert_eq!(ran.says("may be older than you asked for").json()["revision"], before);
}
