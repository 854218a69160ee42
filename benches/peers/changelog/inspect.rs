//! Looking at objects through a busy day of log, against a restore of the same.

use std::time::Duration;

use super::aged::{LEASES, renew_leases};
use crate::lab::Node;
use crate::lab::aged_log::{AgedLog, KeyValue};
use crate::measure::{self, Contender};
use crate::objects::Generator;
use crate::rig::Rig;
use crate::table;

const HOURS: u32 = 24;
const KEY: &str = "/registry/configmaps/default/settings";
const OBJECT: &str =
    r#"{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "settings"}}"#;

pub fn run(mut rig: Rig, seed: u64) {
    let mut generator = Generator::new(seed);
    rig.put((0..LEASES).map(|_| generator.lease()));
    rig.etcd.put("/registry/configmaps/default/kept", OBJECT);
    rig.etcd.put(KEY, OBJECT);
    let job = "[jobs.bench]\nschedule = '@yearly'\ncompression = 'zstd'\nchangelog = true\n";
    let mut nodes = [Node::new(rig.etcd.url(), job)];
    let mut log = AgedLog::begin(&mut nodes, &rig.etcd, Duration::from_hours(HOURS.into()));
    log.append([KeyValue::deletion(KEY)], Duration::ZERO);
    renew_leases(&mut log, &rig, HOURS, 3600);
    let title = rig.title("Looking through a day of log");
    rig.etcd.stop_all();

    let restore =
        format!("restore latest --to-revision end --data-dir {}/etcd", rig.folder().display());
    let contenders = [
        ("`restore`", restore.as_str()),
        ("`get` of one object", "get cm/kept -o yaml"),
        ("`changes`", "changes"),
        ("`changes --by key`", "changes --by key"),
        ("`get --before-delete`", "get cm/settings --before-delete -o yaml"),
    ];
    let contenders = contenders.map(|(name, line)| rig.contender(name, [nodes[0].command(line)]));
    let results = measure::interleave(&contenders, rig.rounds, Contender::run);
    table::costs(&title, &contenders, &results);
    table::heading("Against the restore", &["Ratio", "Median"]);
    for (contender, costs) in contenders.iter().zip(&results).skip(1) {
        table::ratio(&contender.name, costs, &results[0], |cost| cost.wall);
    }
}
