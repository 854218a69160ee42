//! Snapshots and logs of the first release, which wrote down neither histories nor clocks.

use std::fs;

use super::{
    LOG, advised, alarm_on, alarms, edit_json, job, paste, record, restore_in_place, run_job,
    run_job_times, who, wipe,
};
use crate::changelog::{revision_at, segments, timelines};
use crate::lab::node::entries;
use crate::lab::{Etcd, Node};

/// Leaves the node's files as the first release would have written them.
fn as_released(node: &Node) {
    let fields = [
        (".manifests", &["history", "clock"][..]),
        (".changelog", &["position", "previous"]),
        (".pins", &["break"]),
    ];
    for (folder, fields) in fields {
        let paths = entries(&node.snapshot(folder))
            .into_iter()
            .map(|name| node.snapshot(folder).join(name));
        for path in paths.filter(|path| path.extension().is_some_and(|end| end == "json")) {
            edit_json(&path, |json| {
                json.as_object_mut().unwrap().retain(|key, _| !fields.contains(&key.as_str()));
            });
        }
    }
    for file in ["state/index.json", "state/ledger.json"] {
        fs::remove_file(node.path(file)).ok();
    }
}

fn save_as(node: &Node, etcd: &Etcd, value: &str) -> String {
    etcd.put("/who", value);
    run_job(node)
}

#[test]
fn a_released_series_goes_on_with_new_snapshots_and_ages_out() {
    let etcd = Etcd::start();
    let node = Node::new(etcd.url(), &job("keep = 2"));
    let old = ["a", "b"].map(|value| save_as(&node, &etcd, value));
    as_released(&node);
    assert_eq!(who(&node, "latest"), "b");

    let new = save_as(&node, &etcd, "c");
    assert_eq!(
        (node.files(), who(&node, "latest")),
        (vec![old[1].clone(), new.clone()], "c".into())
    );
    let newer = save_as(&node, &etcd, "d");
    assert_eq!((node.files(), alarms(&node)), (vec![new, newer], vec![]));
    node.ok("status");
}

/// With the last snapshot from before the wipe.
fn saved_around_a_wipe() -> (Etcd, Node, String) {
    let mut etcd = Etcd::start();
    let node = Node::new(etcd.url(), &job("keep = 5"));
    etcd.fill(20, |_| Vec::new());
    let [_, last] = ["a", "b"].map(|value| save_as(&node, &etcd, value));
    wipe(&mut etcd);
    save_as(&node, &etcd, "wiped");
    (etcd, node, last)
}

#[test]
fn a_wipe_between_released_snapshots_is_found_and_pinned() {
    let (etcd, node, last) = saved_around_a_wipe();
    fs::remove_dir_all(node.snapshot(".pins")).unwrap();
    as_released(&node);
    assert_eq!(who(&node, "latest"), "wiped");

    node.configure(&job("keep = 1"));
    let new = save_as(&node, &etcd, "new");
    assert_eq!(
        (node.files(), who(&node, "latest")),
        (vec![last.clone(), new.clone()], "new".into())
    );
    paste(&node, &advised(&alarm_on(&node, &last), "unpin")).exits(0);
    node.ok("prune");
    assert_eq!((node.files(), alarms(&node)), (vec![new], vec![]));
}

#[test]
fn an_alarm_that_the_release_raised_and_an_operator_lifted_stays_lifted() {
    let (etcd, node, last) = saved_around_a_wipe();
    node.ok(&format!("unpin {last}"));
    as_released(&node);

    node.configure(&job("keep = 1"));
    let new = save_as(&node, &etcd, "new");
    assert_eq!((node.files(), alarms(&node)), (vec![new], vec![]));
}

#[test]
fn a_restore_right_after_the_upgrade_pins_the_last_released_snapshot() {
    let mut etcd = Etcd::start();
    let node = Node::new(etcd.url(), &job("keep = 2"));
    let [old, last] = ["a", "b"].map(|value| save_as(&node, &etcd, value));
    as_released(&node);
    restore_in_place(&node, &mut etcd, &old);

    let new = run_job_times(&node, 2);
    alarm_on(&node, &last);
    assert_eq!((node.files(), who(&node, "latest")), ([&[last], &new[..]].concat(), "a".into()));
}

#[test]
fn a_released_log_is_followed_across_a_wipe_and_carried_on() {
    let mut rig = record(Etcd::start(), "cp-1", &job(&format!("keep = 1\n{LOG}")));
    let last = rig.node.files().remove(0);
    rig.etcd.fill(20, |_| Vec::new());
    let old_end = rig.put("/who", "old");
    wipe(&mut rig.etcd);
    rig.daemon().wait_for_log(" saved ", 2);
    rig.put("/who", "wiped");
    let first = rig.put("/who", "released");
    rig.stop();
    as_released(&rig.node);
    assert_eq!(who(&rig.node, "latest --to-revision end"), "released");

    rig.resume();
    rig.put("/who", "upgraded");
    rig.node.ok("save --job main").says("matches etcd's own hash");
    rig.put("/who", "new");
    assert_eq!(
        (who(&rig.node, "latest --to-revision end"), timelines(&rig.node)),
        ("new".into(), 2)
    );
    alarm_on(&rig.node, &last);
    assert_eq!(revision_at(&rig.node, &format!("{last} --to-revision end")), old_end);
    assert_eq!(rig.node.files().len(), 2);
    assert!(segments(&rig.node).iter().all(|(after, end, _)| (after + 1, *end) != (first, first)));
    rig.node.ok("status");
}
