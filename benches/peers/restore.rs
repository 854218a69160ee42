//! `restore` and `verify` beside etcdutl.

use crate::lab::output_of;
use crate::measure::{self, Contender, Cost};
use crate::rig::{Rig, Upload};
use crate::table::{self, ratio};

pub fn run(rig: &Rig) {
    // Both sides read the files that we wrote, from a warm page cache.
    for (compression, file) in [("none", "db"), ("zip", "db.zip"), ("zstd", "db.zst")] {
        let mut save = rig.save(compression, Upload::No);
        save.prepare();
        let saved = output_of(save.steps[0].arg("--json"));
        let saved: serde_json::Value = serde_json::from_slice(&saved).unwrap();
        let path = rig.folder().join("snapshots").join(saved["name"].as_str().unwrap());
        std::fs::copy(path, rig.node.path(file)).unwrap();
    }

    let ours = |file: &str| {
        let flags = rig.etcd.restore_flags(0);
        let (_, member) = flags.split_once(" --name").unwrap();
        rig.ours("", Upload::No, &format!("restore ./{file} --data-dir out/etcd --name{member}"))
    };
    let verify = |file: &str| rig.ours("", Upload::No, &format!("verify ./{file}"));
    let etcdutl = |file: &str| {
        rig.tool("etcd-3.5", &format!("etcdutl snapshot restore {file} --data-dir out/etcd"))
    };
    let unzip = rig.tool("tools", "unzip -q db.zip -d out");
    let entry = String::from_utf8(output_of(&mut rig.tool("tools", "unzip -Z1 db.zip"))).unwrap();
    let unzstd = rig.tool("tools", "zstd -qd db.zst -o out/db");
    let contenders = [
        rig.contender("`etcdutl snapshot restore`", [etcdutl("db")]),
        rig.contender("`restore`, raw", [ours("db")]),
        rig.contender("`unzip`, etcdutl", [unzip, etcdutl(&format!("out/{}", entry.trim()))]),
        rig.contender("`restore`, zip", [ours("db.zip")]),
        rig.contender("`zstd -d`, etcdutl", [unzstd, etcdutl("out/db")]),
        rig.contender("`restore`, zstd", [ours("db.zst")]),
        rig.contender("`verify`, zip", [verify("db.zip")]),
        rig.contender("`verify`, zstd", [verify("db.zst")]),
    ];
    let results = measure::interleave(&contenders, rig.rounds, Contender::run);
    table::costs(&rig.title("Restore"), &contenders, &results);

    let wall = |cost: &Cost| cost.wall;
    table::heading("Restore, as ratios", &["Ratio", "Median"]);
    ratio("raw / etcdutl, wall", &results[1], &results[0], wall);
    ratio("zip / `unzip` and etcdutl, wall", &results[3], &results[2], wall);
    ratio("zstd / `zstd -d` and etcdutl, wall", &results[5], &results[4], wall);
}
