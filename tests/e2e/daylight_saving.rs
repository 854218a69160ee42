//! `--to-time` in the hour that the clocks repeat.

use crate::lab::{Etcd, Node};

/// 02:00 summer time on 25 October 2026, an hour before the clocks go back to 02:00.
const FIRST_TWO_O_CLOCK: i64 = 1_792_886_400;

#[test]
fn a_bare_time_means_the_one_that_has_passed_and_is_refused_once_both_have() {
    let etcd = Etcd::start();
    let mut node = Node::new(etcd.url(), "[jobs.j]\nschedule = '@yearly'\nchangelog = {}");
    node.set_env("TZ", "CET-1CEST,M3.5.0,M10.5.0/3");
    let node = node.with_a_clock();
    let set_clock = |minutes: i64| {
        node.set_clock(FIRST_TWO_O_CLOCK + 60 * minutes - jiff::Timestamp::now().as_second());
    };

    set_clock(30);
    let mut daemon = node.daemon();
    daemon.wait_for_log(": saved ", 1);
    node.wait_for_log_in("local", etcd.put("/before", ""));
    daemon.stop();
    set_clock(70);
    let mut daemon = node.daemon();
    node.wait_for_log_in("local", etcd.put("/after", ""));
    daemon.stop();

    let keys = node.ok("keys latest --to-time 02:45").says("which is 2026-10-25T00:45:00Z");
    assert!(keys.stdout.contains("/before") && !keys.stdout.contains("/after"), "{keys:?}");
    set_clock(110);
    node.run("keys latest --to-time 02:45").exits(2).says("write 2026-10-25T02:45:00+02:00 or");
    node.ok("keys latest --to-time 2026-10-25T02:45:00+02:00").says("/before");
}
