//! Two clusters that write to one folder under one name.

use super::{
    LOG, Offsite, advised, alarms, paste, put_offsite, record, restore_elsewhere, run_job,
    run_job_times, wait_for_metric, who,
};
use crate::lab::node::entries;
use crate::lab::{Etcd, Node};

const SHARED: &str = "several clusters keep their snapshots in one folder";
const FIX: &str = "give each cluster its own cluster_name and folder";

#[track_caller]
fn assert_fails_with_the_fix(node: &Node) {
    for command in ["status", "doctor"] {
        node.run(command).exits(1).says(SHARED).says(FIX);
    }
}

#[track_caller]
fn assert_passes(node: &Node) {
    node.ok("status");
    node.ok("doctor");
}

fn move_out(node: &mut Node, cluster_name: &str, config: &str) {
    node.top = node.top.replace("'prod'", &format!("'{cluster_name}'"));
    node.configure(config);
}

/// What `--cluster-id` takes for each cluster that a refusal names.
fn named_clusters(refusal: &str) -> Vec<&str> {
    let parts: Vec<_> = refusal.split(" (on ").collect();
    parts[..parts.len() - 1].iter().map(|part| part.rsplit(' ').next().unwrap()).collect()
}

#[test]
fn staging_that_was_restored_from_production_is_a_cluster_of_its_own() {
    let offsite = Offsite::new();
    let config = offsite.config(&format!("keep = 2\nscope = 'cluster'\n{LOG}"));
    let prod = record(Etcd::start(), "prod-1", &config);
    put_offsite(&prod, "/who", "prod");
    run_job(&prod.node);
    let of_prod = offsite.snapshots();

    let etcd = restore_elsewhere(&prod.node, "latest");
    let mut staging = record(etcd, "staging-1", &config);
    put_offsite(&staging, "/who", "staging");
    let of_staging = run_job_times(&staging.node, 2);
    put_offsite(&staging, "/who", "staging-end");
    let end = put_offsite(&prod, "/who", "prod-end");
    assert_eq!(offsite.snapshots(), [&of_prod[..], &of_staging].concat());

    // So far only its log shows that production goes on.
    for (node, name) in [(&prod.node, "prod"), (&staging.node, "staging")] {
        assert_eq!(who(node, "latest"), name);
        assert_eq!(who(node, "latest --to-revision end"), format!("{name}-end"));
        assert_fails_with_the_fix(node);
    }
    let newest = prod.node.ok("save --job main --json").says(SHARED).name();
    assert_eq!(offsite.snapshots(), [&of_prod[1..], &of_staging, &[newest]].concat());
    wait_for_metric(&prod.node, "folder_shared", 1);
    wait_for_metric(&prod.node, "healthy", 0);

    let blank = Node::named("spare", "unix://none", &config);
    let refusal = blank.run("keys latest").exits(1).says("pick one with --cluster-id").stderr;
    let pick = |id| who(&blank, &format!("latest --to-revision end --cluster-id {id}"));
    let mut picked: Vec<_> = named_clusters(&refusal).into_iter().map(pick).collect();
    picked.sort();
    assert_eq!(picked, ["prod-end", "staging-end"]);

    staging.stop();
    let delete = advised(&prod.node.run("status").stdout, "delete --cluster-id");
    paste(&staging.node, &delete).exits(1).says("this node's own cluster");
    paste(&prod.node, &delete).exits(0);
    assert_eq!(offsite.snapshots(), prod.node.files());
    let (here, there) = (prod.node.snapshot(".changelog"), offsite.path(".changelog"));
    let theirs = entries(&staging.node.snapshot(".changelog"));
    assert!(entries(&there).iter().all(|name| !theirs.contains(name) || here.join(name).exists()));
    assert_passes(&prod.node);
    assert_eq!(crate::changelog::revision_at(&blank, "latest --to-revision end"), end);
    wait_for_metric(&prod.node, "folder_shared", 0);
    wait_for_metric(&prod.node, "healthy", 1);
}

#[test]
fn without_a_log_a_clone_takes_nothing_from_production_and_the_two_can_part() {
    const KEYS: &str = "keep = 2\nscope = 'cluster'";
    let (etcd, offsite) = (Etcd::start(), Offsite::new());
    let mut prod = Node::named("prod-1", etcd.url(), &offsite.config(KEYS));
    etcd.put("/who", "prod");
    let of_prod = run_job_times(&prod, 2);
    let clone = restore_elsewhere(&prod, "latest");
    let mut staging = Node::named("staging-1", clone.url(), &offsite.config(KEYS));
    clone.put("/who", "staging");
    let of_staging = run_job_times(&staging, 2);

    assert_eq!(offsite.snapshots(), [of_prod, of_staging].concat());
    assert_eq!([who(&prod, "latest"), who(&staging, "latest")], ["prod", "staging"]);
    assert_fails_with_the_fix(&prod);
    run_job(&prod);
    assert_fails_with_the_fix(&staging);
    let mut daemon = staging.daemon();
    daemon.wait_for_log(SHARED, 1);
    daemon.stop();

    let folders = [Offsite::new(), Offsite::new()];
    for ((node, name), folder) in
        [(&mut prod, "production"), (&mut staging, "staging")].into_iter().zip(&folders)
    {
        move_out(node, name, &folder.config(KEYS));
        run_job(node);
        assert_passes(node);
    }
    assert_eq!([who(&prod, "latest"), who(&staging, "latest")], ["prod", "staging"]);
}

#[test]
fn a_second_etcd_on_one_host_is_a_cluster_of_its_own() {
    let (etcds, offsite) = ([Etcd::start(), Etcd::start()], Offsite::new());
    let config = offsite.config("keep = 2");
    let [first, mut second] = etcds.each_ref().map(|etcd| Node::new(etcd.url(), &config));
    etcds[0].put("/who", "first");
    etcds[1].fill(3, |_| Vec::new());
    etcds[1].put("/who", "second");
    let mut of_first = vec![run_job(&first)];
    let of_second = run_job_times(&second, 3).split_off(1);

    assert_eq!(offsite.snapshots(), [&of_first[..], &of_second].concat());
    assert_eq!([who(&first, "latest"), who(&second, "latest")], ["first", "second"]);
    assert_fails_with_the_fix(&first);
    of_first.push(run_job(&first));
    assert_eq!(offsite.snapshots().len(), 4);
    assert_eq!([who(&first, "latest"), who(&second, "latest")], ["first", "second"]);
    assert_fails_with_the_fix(&first);
    assert_fails_with_the_fix(&second);
    let status = first.run("status --json").json();
    assert_eq!(status["jobs"][0]["stores"][1]["snapshots"], 2);

    let elsewhere = Offsite::new();
    move_out(&mut second, "events", &elsewhere.config("keep = 2"));
    run_job(&second);
    paste(&first, &advised(&first.run("status").stdout, "delete --cluster-id")).exits(0);
    assert_eq!(offsite.snapshots(), of_first);
    assert_passes(&first);
    assert_passes(&second);
}

#[test]
fn a_cluster_that_goes_on_beside_another_is_not_told_to_restore() {
    let (etcds, offsite) = ([Etcd::start(), Etcd::start()], Offsite::new());
    let [first, second] = etcds.each_ref().map(|etcd| Node::new(etcd.url(), &offsite.config("")));
    run_job(&first);
    run_job(&second);
    etcds[0].put("/who", "first");
    run_job(&first);

    assert_fails_with_the_fix(&first);
    assert_eq!(alarms(&first), [""; 0]);
    assert!(!first.ok("verify latest").stderr.contains("may lack data"));
}

#[test]
fn a_run_of_a_clone_reports_the_original_whose_log_goes_on() {
    let offsite = Offsite::new();
    let prod = record(Etcd::start(), "prod-1", &offsite.config(LOG));
    put_offsite(&prod, "/who", "both");
    let staging =
        record(restore_elsewhere(&prod.node, "latest"), "staging-1", &offsite.config(LOG));
    put_offsite(&prod, "/who", "prod");
    staging.node.run("status").exits(1).says(SHARED);

    let in_store = |name: &String| offsite.path(".changelog").join(name).exists();
    let mut of_prod = entries(&prod.node.snapshot(".changelog"));
    of_prod.retain(in_store);
    let run = staging.node.ok("save --job main");
    assert!(of_prod.len() > 1 && of_prod.iter().all(in_store), "{of_prod:?}");
    run.says(SHARED);
    wait_for_metric(&staging.node, "folder_shared", 1);
    wait_for_metric(&staging.node, "healthy", 0);
}

#[test]
fn a_second_instance_leaves_the_manifest_of_an_upload_that_is_under_way() {
    let (etcds, offsite) = ([Etcd::start(), Etcd::start()], Offsite::new());
    let [first, second] = etcds.each_ref().map(|etcd| Node::new(etcd.url(), &offsite.config("")));
    let name = run_job(&first);
    std::fs::remove_file(offsite.path(&name)).unwrap();
    super::wait_for_the_second_after(&name);
    run_job(&second);
    assert!(offsite.has(&format!(".manifests/{name}.json")));
}

#[test]
fn a_pin_by_hand_outlasts_the_alarm_that_a_clone_raises_on_it() {
    let (etcd, offsite) = (Etcd::start(), Offsite::new());
    let config = offsite.config("keep = 1");
    let prod = Node::named("prod-1", etcd.url(), &config);
    let pinned = run_job(&prod);
    prod.ok(&format!("pin {pinned}"));
    let clone = restore_elsewhere(&prod, "latest");
    let staging = Node::named("staging-1", clone.url(), &config);
    staging.ok("save --job main").says("it had been pinned by hand before");

    etcd.put("/who", "prod");
    run_job_times(&prod, 3);
    assert!(offsite.has(&pinned) && prod.files().contains(&pinned));
    assert_eq!(alarms(&prod), [""; 0]);
}
