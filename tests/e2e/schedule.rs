//! When the daemon runs, on clocks that the tests set.

use std::collections::BTreeSet;
use std::fs;

use jiff::Timestamp;

use crate::lab::node::seconds;
use crate::lab::{Daemon, Etcd, Node, Relay, wait_until};

/// A node whose wall clock follows [`set_clock`].
fn node_with_a_clock(etcd: &Etcd, config: &str, now: &str) -> Node {
    let node = Node::new(etcd.url(), config).with_a_clock();
    set_clock(&node, now);
    node
}

fn set_clock(node: &Node, now: &str) {
    let offset = now.parse::<Timestamp>().unwrap().as_second() - Timestamp::now().as_second();
    node.set_clock(offset);
}

/// When each local snapshot was taken, in UTC and to the minute.
fn minutes(node: &Node) -> Vec<String> {
    node.files()
        .iter()
        .map(|name| Timestamp::from_second(seconds(name)).unwrap().to_string()[..16].to_owned())
        .collect()
}

#[test]
fn missed_slots_give_exactly_one_catch_up_snapshot() {
    let etcd = Etcd::start();
    // The 1st is a Monday.
    let node =
        node_with_a_clock(&etcd, "[jobs.j]\nschedule = '0 9 * * 1-3'", "2027-03-01T09:00:10Z");
    node.save("--job j");
    node.ok("status");
    set_clock(&node, "2027-03-04T12:00:00Z");
    node.run("status").exits(1).says("overdue").says("The daemon is not running");

    // Days later there has still been no further slot.
    for now in ["2027-03-04T12:00:00Z", "2027-03-04T12:05:00Z", "2027-03-07T12:00:00Z"] {
        set_clock(&node, now);
        let mut daemon = node.daemon();
        daemon.wait_until_idle();
        daemon.stop();
        assert_eq!(minutes(&node), ["2027-03-01T09:00", "2027-03-04T12:00"]);
        node.ok("status");
    }
}

#[test]
fn each_night_that_the_clocks_change_gets_one_snapshot() {
    let etcd = Etcd::start();
    let job =
        "[jobs.j]\nschedule = '30 2 * * *'\ntimezone = 'Europe/Berlin'\njitter = '0s'\nkeep = 0";
    let node = node_with_a_clock(&etcd, job, "2027-03-27T12:00:00Z");
    let daemon = node.daemon();
    for (now, saved) in [
        ("2027-03-27T12:00:00Z", 1),
        // 02:30 does not exist, so it runs as the gap ends.
        ("2027-03-28T00:59:59Z", 2),
        ("2027-03-28T01:30:00Z", 2),
        ("2027-03-29T00:29:59Z", 3),
        // A step across many slots counts as one.
        ("2027-10-30T12:00:00Z", 4),
        // 02:30 comes twice.
        ("2027-10-31T00:29:59Z", 5),
        ("2027-10-31T01:30:00Z", 5),
        ("2027-11-01T01:29:59Z", 6),
    ] {
        set_clock(&node, now);
        daemon.wait_for_log(": saved ", saved);
        daemon.wait_until_idle();
    }
    let expected =
        ["03-27T12:00", "03-28T01:00", "03-29T00:30", "10-30T12:00", "10-31T00:30", "11-01T01:30"];
    assert_eq!(minutes(&node), expected.map(|time| format!("2027-{time}")));
}

#[test]
fn a_clock_that_was_far_ahead_neither_silences_the_job_nor_costs_real_snapshots() {
    let etcd = Etcd::start();
    let node = node_with_a_clock(
        &etcd,
        "[jobs.j]\nschedule = '@hourly'\njitter = '0s'\nkeep = 1",
        "2037-01-01T00:30:00Z",
    );
    let daemon = node.daemon();
    daemon.wait_for_log(": saved ", 1);
    set_clock(&node, "2027-01-01T00:30:00Z");
    daemon.wait_for_notice("next j at 2027-01-01T01:00:00Z", 1);
    set_clock(&node, "2027-01-01T00:59:59Z");
    daemon.wait_for_log(": saved ", 2);
    assert_eq!(minutes(&node), ["2027-01-01T01:00", "2037-01-01T00:30"]);
    assert_eq!(node.ok("verify latest --json").name(), node.files()[0]);
    node.ok("status").says("dated in the future");
}

#[test]
fn a_clock_that_was_set_back_is_no_loss_of_data_and_hides_none() {
    let mut etcd = Etcd::start();
    let node = node_with_a_clock(&etcd, "[jobs.j]\nkeep = 0", "2027-01-01T00:00:00Z");
    let save_at = |hour: u8| {
        set_clock(&node, &format!("2027-01-01T{hour:02}:00:00Z"));
        node.save("--job j")
    };
    let pinned = || {
        set_clock(&node, "2027-01-02T00:00:00Z");
        let records = node.ok("list --json").json();
        let pinned = records.as_array().unwrap().iter().filter(|record| record["pinned"] == true);
        pinned.map(|record| record["name"].as_str().unwrap().to_owned()).collect::<Vec<_>>()
    };
    let names = [9, 5, 1].map(|hour| {
        etcd.ctl("put a b");
        save_at(hour)
    });
    assert_eq!(pinned(), [""; 0]);

    etcd.stop(0);
    fs::remove_dir_all(&etcd.members[0].data_dir).unwrap();
    etcd.restart(0);
    save_at(2);
    assert_eq!(pinned(), names[2..]);
}

#[test]
fn a_run_that_outlasts_its_interval_skips_slots_and_other_jobs_still_run() {
    let etcd = Etcd::start();
    let relay = Relay::to(&etcd);
    relay.hold();
    let job = |name| format!("[jobs.{name}]\nschedule = '@every 1s'\njitter = '0s'\nkeep = 0\n");
    let node = Node::new(&relay.url, &[job("a"), job("b")].concat());
    let mut daemon = node.daemon();
    daemon.wait_for_log("job a: skipped a slot", 3);
    assert_eq!(relay.streams(), 1);

    relay.release();
    // These fall in the same seconds as the daemon's own.
    let by_hand = node.save_times(3, "--job a");
    daemon.wait_for_log("job b: saved", 2);
    daemon.stop();

    let files = node.files();
    let by_daemon = daemon.count(": saved ");
    assert_eq!(files.len(), by_hand.len() + by_daemon);
    assert_eq!(
        node.listed("local", "successful").into_iter().collect::<BTreeSet<_>>(),
        files.iter().cloned().collect()
    );
    for name in files {
        node.ok(&format!("verify {name}"));
    }
    assert_eq!(node.status()["jobs"][0]["skipped"], daemon.count("job a: skipped a slot"));
}

#[test]
fn slots_lost_to_a_full_disk_give_one_snapshot_when_space_returns() {
    let etcd = Etcd::start();
    let node = node_with_a_clock(
        &etcd,
        "[jobs.j]\nschedule = '@daily'\njitter = '0s'\nkeep = 0",
        "2027-01-01T12:00:00Z",
    );
    let mounts = "mkdir -p state/snapshots; mount -t tmpfs -o size=2m tmpfs state/snapshots
        cat /dev/zero >state/snapshots/filler 2>/dev/null || true";
    let daemon = Daemon::start(&node, node.daemon_command(mounts));
    for day in 2..12 {
        let failures = daemon.count("not enough space");
        set_clock(&node, &format!("2027-01-{day:02}T12:00:00Z"));
        daemon.wait_for_notice(&format!("next j at 2027-01-{:02}", day + 1), 1);
        daemon.wait_for_log("not enough space", failures + 1);
    }
    let inside =
        format!("/proc/{}/root{}", daemon.process.child.id(), node.snapshot("filler").display());
    fs::remove_file(inside).unwrap();
    daemon.wait_until_idle();
    // After ten failures the next retry is minutes away; a reload brings it forward.
    daemon.reload();
    wait_until("a snapshot", || daemon.count(": saved ") > 0);
    daemon.wait_until_idle();
    assert_eq!(daemon.count(": saved "), 1);
}
