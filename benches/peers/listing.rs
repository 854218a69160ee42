//! `list`, `prune` and `save` with a bucket that holds 10,000 snapshots.

use std::fs;

use serde_json::Value;

use crate::lab::{Proxy, node};
use crate::measure::{Cost, cost_of};
use crate::rig::Rig;
use crate::table::{self, Sample, column};

const SNAPSHOTS: i64 = 10_000;
const WRITERS: i64 = 8;

pub fn run(rounds: u8) {
    let rig = Rig::start(rounds);
    let (node, proxy) = (&rig.node, Proxy::to(&rig.minio));
    node.configure(&format!("{}[jobs.bench]\nkeep = {SNAPSHOTS}", proxy.store()));
    fill_bucket(&rig, &node.save("--job bench"));

    let title = format!("{SNAPSHOTS} snapshots in MinIO");
    table::heading(&title, &["Work", "Wall, s", "CPU, s", "Peak RSS, MiB", "Requests"]);
    let measure = |name: &str, arguments: &str, rounds: u8| {
        let once = |_| {
            proxy.take_requests();
            let cost = cost_of(&node.command(arguments));
            (cost, f64::from(u32::try_from(proxy.take_requests().len()).unwrap()))
        };
        let (costs, requests): (Vec<Cost>, Vec<_>) = (0..rounds).map(once).unzip();
        table::row(&[
            &name,
            &column(&costs, |cost| cost.wall),
            &column(&costs, |cost| cost.cpu),
            &column(&costs, |cost| cost.peak),
            &format!("{:.0}", requests.into_iter().collect::<Sample>().median()),
        ]);
    };
    measure("`list`, with no index", "list", 1);
    measure("`list`", "list", rounds);
    measure("`prune`, with nothing to delete", "prune", rounds);
    measure("`save`, which prunes one", "save --job bench", rounds);
    measure("`prune` of all but five", "prune --keep 5", 1);
}

/// Copies one real snapshot under earlier names.
fn fill_bucket(rig: &Rig, name: &str) {
    let minio = &rig.minio;
    let file = fs::read(rig.node.snapshot(name)).unwrap();
    let manifest: Value =
        serde_json::from_slice(&fs::read(rig.node.manifest(name)).unwrap()).unwrap();
    let copy = |hours_before: i64| {
        let name = format!("bench-cp-1-{}.zip", node::seconds(name) - 3600 * hours_before);
        let mut manifest = manifest.clone();
        manifest["name"] = name.as_str().into();
        minio.put(&format!(".manifests/{name}.json"), manifest.to_string().as_bytes());
        minio.put(&name, &file);
    };
    std::thread::scope(|scope| {
        for writer in 0..WRITERS {
            scope.spawn(move || {
                (1..SNAPSHOTS).filter(|hours| hours % WRITERS == writer).for_each(copy);
            });
        }
    });
}
