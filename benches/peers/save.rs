//! `save` beside etcdctl and the usual pipelines.

use std::process::Command;

use crate::measure::{self, Contender, Cost};
use crate::rig::{Rig, Upload};
use crate::table::{self, Sample, ratio};

pub fn run(rig: &Rig) {
    let mut floor = Command::new(std::env::current_exe().unwrap());
    floor.args(["--drain", rig.etcd.url()]);
    let etcdctl = || rig.etcdctl_save("out/db");
    let zstd = || rig.tool("tools", "zstd -q -T0 --rm out/db");
    #[expect(deprecated, reason = "it is the kind of key that age-keygen makes")]
    let recipient = age::x25519::Identity::generate().to_public();
    let encrypted = |compression: &str| {
        let job =
            format!("compression = '{compression}'\n[encryption]\nrecipients = '{recipient}'");
        let save = rig.ours(&job, Upload::No, "save --job bench");
        rig.contender(&format!("`save`, {compression}, encrypted"), [save])
    };
    let contenders = [
        rig.contender("baseline: read the stream and discard it", [floor]),
        rig.etcdctl(),
        rig.save("none", Upload::No),
        rig.save("zstd", Upload::No),
        rig.save("zip", Upload::No),
        rig.contender(
            "etcdctl, `zip -6`",
            [etcdctl(), rig.tool("peers", "zip -q6m out/db out/db")],
        ),
        rig.contender("etcdctl, `zstd -T0`", [etcdctl(), zstd()]),
        rig.contender(
            "etcdctl, `zstd -T0`, `mc cp`",
            [etcdctl(), zstd(), rig.mc_upload("out/db.zst")],
        ),
        rig.save("zstd", Upload::ToMinio),
        encrypted("zstd"),
        encrypted("zip"),
    ];
    let results = measure::interleave(&contenders, rig.rounds, Contender::run);
    table::costs(&rig.title("Save"), &contenders, &results);

    let [floor, etcdctl, none, zstd, zip, stock_zip, _, stock_upload, upload, zstd_age, zip_age] =
        &results[..]
    else {
        unreachable!()
    };
    let wall = |cost: &Cost| cost.wall;
    table::heading("Save, as ratios", &["Ratio", "Median"]);
    ratio("zstd / etcdctl, wall", zstd, etcdctl, wall);
    ratio("zstd / baseline, wall", zstd, floor, wall);
    ratio("zip / etcdctl, wall", zip, etcdctl, wall);
    ratio("zip / etcdctl and `zip -6`, wall", zip, stock_zip, wall);
    ratio("zip / `zip -6`, file", zip, stock_zip, |cost| cost.output);
    ratio("none / etcdctl, wall", none, etcdctl, wall);
    ratio("zstd with upload / etcdctl, zstd and mc, wall", upload, stock_upload, wall);
    ratio("zstd, encrypted / plain, wall", zstd_age, zstd, wall);
    ratio("zip, encrypted / plain, wall", zip_age, zip, wall);
    let written: Sample = zstd.iter().map(|cost| cost.written / cost.output).collect();
    table::row(&[&"zstd, written / file", &written]);
}
