//! Every change of history pins the last snapshot before it.

use super::{
    LOG, Offsite, advised, alarm_on, alarms, job, paste, put_offsite, record, restore_elsewhere,
    restore_in_place, run_job, run_job_times, who, wipe,
};
use crate::changelog::{revision_at, segments};
use crate::lab::{Etcd, Node, wait_until};

/// `next` takes the first snapshot of the empty etcd.
fn an_empty_etcd_is_raised_after(next: impl FnOnce(&Node, &Etcd, &str)) {
    let (mut etcd, offsite) = (Etcd::start(), Offsite::new());
    let config = offsite.config("keep = 1");
    let node = Node::new(etcd.url(), &config);
    etcd.fill(20, |_| Vec::new());
    let last = run_job(&node);
    wipe(&mut etcd);
    next(&node, &etcd, &config);

    assert!(offsite.has(&format!(".pins/{last}.json")));
    alarm_on(&node, &last);
    let blank = Node::named("spare", "unix://none", &config);
    blank.ok("verify latest").says(&format!("`latest` may lack data: {last} is pinned"));
    run_job(&node);
    assert!(offsite.has(&last) && node.files().contains(&last));
}

#[test]
fn a_plain_save_of_an_empty_etcd_pins_the_last_snapshot_of_the_job() {
    an_empty_etcd_is_raised_after(|node, _, _| {
        node.ok("save").says("is pinned, since etcd's revision went back from 21 to 1");
    });
}

#[test]
fn a_new_hosts_snapshot_of_an_empty_etcd_pins_the_old_hosts_last() {
    an_empty_etcd_is_raised_after(|_, etcd, config| {
        Node::named("cp-2", etcd.url(), config)
            .ok("save --job main")
            .says("is pinned, since etcd's revision went back from 21 to 1");
    });
}

#[test]
fn a_restore_of_too_old_a_snapshot_pins_the_only_one_with_the_later_keys() {
    let mut etcd = Etcd::start();
    let node = Node::new(etcd.url(), &job("keep = 2"));
    etcd.fill(20, |_| Vec::new());
    let old = run_job(&node);
    etcd.put("/who", "rolled-back");
    let last = run_job(&node);
    restore_in_place(&node, &mut etcd, &old);

    let later = run_job_times(&node, 2);
    assert_eq!(node.files(), [std::slice::from_ref(&last), &later].concat());
    assert_eq!(who(&node, &last), "rolled-back");

    paste(&node, &advised(&alarm_on(&node, &last), "pin")).exits(0);
    node.ok("prune --keep 1");
    assert_eq!((alarms(&node), node.files()), (vec![], vec![last, later[1].clone()]));
}

#[test]
fn a_standing_alarm_holds_its_log_beyond_the_window() {
    let offsite = Offsite::new();
    let keys = format!("keep = 1\n{}", LOG.replace(" }", ", window = '1s' }"));
    let mut rig = record(Etcd::start(), "cp-1", &offsite.config(&keys));
    let last = rig.node.files().remove(0);
    let end = ["a", "b", "c"].map(|value| put_offsite(&rig, "/who", value))[2];
    let held: Vec<_> = segments(&rig.node).into_iter().map(|(.., path)| path).collect();
    wipe(&mut rig.etcd);
    let wiped = jiff::Timestamp::now().as_second();
    rig.daemon().wait_for_log(" saved ", 2);

    wait_until("two windows", || jiff::Timestamp::now().as_second() > wiped + 2);
    rig.put("/who", "new");
    run_job(&rig.node);
    for store in ["local", "offsite"] {
        assert_eq!(
            revision_at(&rig.node, &format!("{last} --to-revision end --from {store}")),
            end
        );
    }

    paste(&rig.node, &advised(&alarm_on(&rig.node, &last), "unpin")).exits(0);
    rig.node.ok("prune");
    assert!(!offsite.has(&last) && held.iter().all(|segment| !segment.exists()));
}

/// Returns what is left in the store once the alarm is ended with `command`, the old cluster's last
/// snapshot, and the new one's.
fn move_to_new_machines(command: &str) -> (Vec<String>, String, String) {
    let (old, offsite) = (Etcd::start(), Offsite::new());
    let config = offsite.config("keep = 2\nscope = 'cluster'");
    let gone = Node::named("old-1", old.url(), &config);
    old.put("/who", "old");
    let before = run_job_times(&gone, 2);
    let etcd = restore_elsewhere(&gone, "latest");
    drop((old, gone));

    let node = Node::named("new-1", etcd.url(), &config);
    etcd.put("/who", "new");
    let after = run_job_times(&node, 2);
    assert_eq!(offsite.snapshots(), [&before[..], &after].concat());
    assert_eq!(who(&Node::named("spare", "unix://none", &config), "latest"), "new");
    node.ok("status").says("retention holds");

    paste(&node, &advised(&alarm_on(&node, &before[1]), command)).exits(0);
    node.ok("prune --keep 1");
    assert!(!node.ok("status").stdout.contains("warning"));
    (offsite.snapshots(), before[1].clone(), after[1].clone())
}

#[test]
fn a_cluster_on_new_machines_carries_on_its_series_once_the_alarm_is_unpinned() {
    let (left, _, newest) = move_to_new_machines("unpin");
    assert_eq!(left, [newest]);
}

#[test]
fn a_cluster_on_new_machines_carries_on_its_series_once_the_alarm_is_pinned() {
    let (left, pinned, newest) = move_to_new_machines("pin");
    assert_eq!(left, [pinned, newest]);
}

#[test]
fn a_restore_of_one_member_takes_the_bump_that_its_plan_names() {
    let mut etcd = Etcd::start();
    let node = Node::new(etcd.url(), "");
    etcd.put("/key", "");
    let name = node.save("");
    // No snapshot knows that the cluster is past the default bump.
    restore_in_place(&node, &mut etcd, &name);
    let remembered = etcd.put("/key", "");
    etcd.stop(0);

    let restore = format!("restore {name} --replace --json {}", etcd.restore_flags(0));
    let plan = node.ok(&format!("{restore} --dry-run")).json();
    let planned = plan["revision"].as_u64().unwrap() + plan["bumpRevision"].as_u64().unwrap();
    assert_eq!(node.ok(&restore).json()["revision"], planned);
    assert!(planned > remembered);
}

#[test]
fn each_store_keeps_its_own_last_snapshot_from_before_a_loss() {
    let delete_all = |etcd: &mut Etcd| drop(etcd.ctl("del / --prefix"));
    for lose in [wipe, delete_all] {
        let (mut etcd, near, far) = (Etcd::start(), Offsite::new(), Offsite::new());
        let config = format!(
            "{}[jobs.rare]\nschedule = '@yearly'\nkeep = 1\nstores = ['far']\n{}",
            near.config("keep = 1\nstores = ['offsite']"),
            format_args!("[stores.far]\ntype = 'dir'\npath = '{}'\n", far.path("").display())
        );
        let node = Node::new(etcd.url(), &config);
        etcd.fill(20, |_| Vec::new());
        let in_far = node.save("--job rare");
        etcd.put("/key", "");
        let in_near = run_job(&node);
        lose(&mut etcd);
        run_job(&node);
        node.save_times(2, "--job rare");
        assert!(near.has(&in_near) && far.has(&in_far));
    }
}
