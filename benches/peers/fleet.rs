//! `fleet` on a bucket with 200 clusters, each of three nodes that have a change log and a drill.

use std::time::Duration;

use crate::lab::{Action, Etcd, Minio, Node, Proxy, Version, wait_until};
use crate::measure::cost_of;
use crate::table::{self, column};

const CLUSTERS: usize = 200;
const LATENCY: Duration = Duration::from_millis(30);

pub fn run(rounds: u8) {
    let minio = Minio::start();
    let files = one_cluster(&minio);
    for number in 1..CLUSTERS {
        for (key, bytes) in &files {
            minio.put(&format!("{number}/{key}"), bytes);
        }
    }
    let proxy = Proxy::to(&minio);
    proxy.rule(|_| Action::Delay(LATENCY));
    let watcher = Node::without_etcd(&proxy.store());
    watcher.ok("fleet").says(&format!("{CLUSTERS} of {CLUSTERS} clusters ok"));
    let requests = proxy.take_requests().len();

    let costs: Vec<_> = (0..rounds).map(|_| cost_of(&watcher.command("fleet"))).collect();
    let title = format!("`fleet` of {CLUSTERS} clusters, {LATENCY:?} away");
    table::heading(&title, &["Wall, s", "CPU, s", "Peak RSS, MiB", "Requests"]);
    table::row(&[
        &column(&costs, |cost| cost.wall),
        &column(&costs, |cost| cost.cpu),
        &column(&costs, |cost| cost.peak),
        &requests,
    ]);
}

/// Backs up to the folder `0`, and returns the files there.
fn one_cluster(minio: &Minio) -> Vec<(String, Vec<u8>)> {
    let etcd = Etcd::start();
    let config =
        format!("[jobs.main]\nchangelog = {{ upload = '1s' }}\n{}folder = '0'", minio.store());
    for name in ["cp-1", "cp-2", "cp-3"] {
        let node = Node::named(name, etcd.url(), &config);
        let mut daemon = node.daemon();
        wait_until("the snapshot", || !node.indexed("offsite", "successful").is_empty());
        node.wait_for_log_in("offsite", etcd.put("/key", name));
        daemon.stop();
        node.ok(&format!("drill --etcd-binary {}", Version::V3_5.binary()));
    }
    let file = |key: String| (key.trim_start_matches("0/").to_owned(), minio.get(&key));
    minio.all_keys().into_iter().map(file).collect()
}
