//! `fleet`, on a bucket that many clusters share.

use std::fs;

use serde_json::Value;

use crate::changelog::{JOB, Recording};
use crate::lab::node::tree;
use crate::lab::{Action, Etcd, Minio, Node, Proxy, Version, wait_until};

fn node_of(cluster: &str, etcd: &Etcd, store: &str) -> Node {
    let mut node = Node::named(&format!("{cluster}-1"), etcd.url(), "");
    node.top = node.top.replace("prod", cluster);
    node.configure(&format!("[jobs.main]\n{store}"));
    node
}

fn states(lines: &Value) -> Vec<String> {
    let text = |line: &Value, name| line[name].as_str().unwrap_or("-").to_owned();
    let line = |line| ["folder", "clusterName", "state"].map(|name| text(line, name)).join(" ");
    lines.as_array().unwrap().iter().map(line).collect()
}

#[test]
fn each_cluster_gets_its_own_line_from_read_only_keys() {
    let minio = Minio::start();
    let (proxy, at) = (Proxy::to(&minio), |it: &str| format!("{}folder = '{it}'\n", minio.store()));
    let mut rig = Recording::start(&at("eu/prod"));
    let end = rig.etcd.put("/key", "logged");
    rig.node.wait_for_log_in("offsite", end);
    wait_until("the snapshot", || !rig.node.indexed("offsite", "successful").is_empty());
    rig.node.ok(&format!("drill --etcd-binary {}", Version::V3_5.binary()));
    rig.stop();

    let etcd = Etcd::start();
    etcd.fill(20, |_| Vec::new());
    let [wiped, cut, denied, neighbour] =
        [("wiped", "eu/wiped"), ("cut", "us"), ("denied", "denied"), ("next", "us")]
            .map(|(name, folder)| node_of(name, &etcd, &at(folder)));
    let secret = format!("[encryption]\nrecipients = ['{}']", neighbour.new_key("key.txt"));
    neighbour.configure(&format!("[jobs.main]\n{}{secret}", at("us")));
    let saved = [&wiped, &cut, &denied, &neighbour].map(|node| node.save("--job main"));
    minio.put(&format!("us/{}", saved[1]), b"short");
    etcd.ctl("del --prefix /");
    wiped.save("--job main");
    proxy.when(|it| it.uri.path().contains("/denied/"), || Action::error(403, "AccessDenied"));

    let watcher = Node::without_etcd(&format!("{}folder = 'eu'", proxy.store()));
    let all = watcher.run("fleet --root / --json").exits(1).json();
    let expected = [
        "denied - unreadable",
        "eu/prod prod ok",
        "eu/wiped wiped alarm",
        "us cut stale",
        "us next ok",
    ];
    assert_eq!(states(&all), expected);
    assert_eq!(all[1]["changelog"]["revision"], end);
    assert_eq!(all[1]["lastDrill"]["result"], "passed");
    watcher.run("fleet --root /").says("is pinned, since etcd's keys fell").says("it has 5 bytes");
    watcher.run("fleet --root denied").exits(3).says("AccessDenied");
    watcher.ok("fleet").says("1 of 2 clusters ok");
    watcher.run("fleet --max-age 1ms").exits(1).says("stale");
    watcher
        .run("fleet --root typo")
        .exits(1)
        .says("found no cluster's backups below s3://backups/typo");
    assert!(proxy.take_requests().iter().all(|request| request.starts_with("GET ")));
    assert!(!watcher.path("state").exists());
}

#[test]
fn a_cluster_costs_a_few_requests_however_many_snapshots_it_has() {
    let (etcd, minio) = (Etcd::start(), Minio::start());
    let (node, proxy) = (node_of("prod", &etcd, ""), Proxy::to(&minio));
    node.plant(&node.save("--job main"), -3..0);
    let folder = node.snapshot("");
    for number in 0..30 {
        for (path, bytes) in tree(&folder) {
            let key = format!("c{number}/{}", path.strip_prefix(&folder).unwrap().display());
            if let Some(bytes) = bytes {
                minio.put(&key, &bytes);
            }
        }
    }
    Node::without_etcd(&proxy.store()).ok("fleet").says("30 of 30 clusters ok");
    assert_eq!(proxy.take_requests().len(), 1 + 30 * 2);
}

#[test]
fn a_clock_that_was_ahead_does_not_keep_a_dead_cluster_fresh() {
    let (etcd, share) = (Etcd::start(), tempfile::tempdir().unwrap());
    let store = format!("[stores.nas]\ntype = 'dir'\npath = '{}'\n", share.path().display());
    let node = Node::new(etcd.url(), &format!("{JOB}{store}folder = 'prod'")).with_a_clock();
    node.set_clock(3 * 86_400);
    let mut rig = Recording::of(etcd, node);
    rig.node.wait_for_log_in("nas", rig.etcd.put("/key", ""));
    rig.daemon().wait_until_idle();
    rig.stop();
    let (name, watcher) = (rig.node.files().remove(0), Node::without_etcd(&store).with_a_clock());
    watcher.ok("fleet");
    watcher.set_clock(3 * 86_400 + 3600);
    assert_eq!(states(&watcher.run("fleet --json").exits(1).json()), ["prod prod stale"]);

    fs::remove_file(share.path().join("prod").join(name)).unwrap();
    assert_eq!(states(&watcher.run("fleet --json").exits(1).json()), ["prod - stale"]);
}

#[test]
fn neither_imports_nor_other_drills_hide_how_a_job_is_doing() {
    let (etcd, minio) = (Etcd::start(), Minio::start());
    let node = node_of("prod", &etcd, &minio.store()).with_a_clock();
    node.set_clock(-120);
    let own = node.save("--job main");
    node.set_clock(0);
    for number in 0..6 {
        etcd.put("/key", number.to_string());
        etcd.ctl(&format!("snapshot save {}", node.path("cron.db").display()));
        node.ok("import cron.db --job main");
    }
    assert_eq!(node.ok("fleet --json").json()[0]["snapshot"]["name"], own);

    minio.damage(&own);
    let drill =
        |what: &str| node.run(&format!("drill {what} --etcd-binary {}", Version::V3_5.binary()));
    drill(&format!("{own} --from offsite")).exits(1);
    node.ok("import cron.db");
    drill("--job imported --from offsite").exits(0);
    let line = node.run("fleet --json").exits(1).json()[0].take();
    assert_eq!(line["lastDrill"]["snapshot"], own);
    assert!(node.status()["lastGoodDrill"].is_null());

    let other = node.save("");
    drill(&format!("{other} --from offsite")).exits(0);
    assert_eq!(states(&node.ok("fleet --json").json()), [" prod alarm"]);
}

#[test]
fn an_import_does_not_hide_an_on_demand_snapshot() {
    let (etcd, minio) = (Etcd::start(), Minio::start());
    let node = node_of("prod", &etcd, &minio.store()).with_a_clock();
    node.set_clock(-120);
    let own = node.save("");
    node.set_clock(0);
    etcd.ctl(&format!("snapshot save {}", node.path("cron.db").display()));
    node.ok("import cron.db --job on-demand");
    assert_eq!(node.ok("fleet --json").json()[0]["snapshot"]["name"], own);
}

#[test]
fn a_failed_drill_outlasts_other_nodes_drills_and_later_snapshots() {
    let (etcd, minio) = (Etcd::start(), Minio::start());
    let (proxy, jobs) =
        (Proxy::to(&minio), format!("[jobs.main]\n[jobs.other]\n{}", minio.store()));
    let [bad, good] =
        ["cp-1", "cp-2"].map(|name| Node::named(name, etcd.url(), &jobs).with_a_clock());
    let drill = |node: &Node, name: &str| node.run(&format!("drill {name} --from offsite"));
    for node in [&bad, &good] {
        node.set_clock(-120);
    }
    let (damaged, whole) = (bad.save("--job main"), good.save("--job main"));
    for _ in 0..4 {
        drill(&good, &whole);
    }
    minio.damage(&damaged);
    drill(&bad, &damaged).exits(1);
    good.set_clock(-60);
    drill(&good, &whole);
    for node in [&bad, &good] {
        node.set_clock(0);
        node.save("--job main");
    }
    good.save("--job other");

    let watcher = Node::without_etcd(&proxy.store());
    watcher.ok("fleet").says("alarm").says(&damaged);
    // The job that is never drilled does not make it read every report.
    let requests = proxy.take_requests();
    assert_eq!(requests.iter().filter(|it| it.contains("-cp-2.json")).count(), 2, "{requests:?}");

    // Another node makes up for it, and then goes on with its own series.
    drill(&good, &bad.save("--job main"));
    for _ in 0..2 {
        drill(&good, &whole);
    }
    for node in [&bad, &good] {
        node.set_clock(60);
        node.save("--job main");
    }
    good.save("--job other");
    watcher.ok("fleet").says("1 of 1 cluster ok");
}
