//! How long etcd's read transaction stays open while other work wants every core.
//!
//! etcd, the other work and the contender are each a scheduling group of their own, as they are
//! under systemd. Sessions stand in for cgroups, since they need no privileges.

use std::fs;
use std::process::Command;

use object_store::client::HttpRequestBody;

use crate::lab::{self, Process};
use crate::measure::{self, Contender, Cost, wrap};
use crate::rig::{Rig, Upload};
use crate::table::{self, Sample, column};

const DEFAULT_WEIGHT: f64 = 100.0;
/// Each step of niceness divides a group's weight by this.
const NICE_STEP: f64 = 1.25;

pub fn run(rig: &Rig) {
    if !sessions_are_groups() {
        return println!(
            "\nNot measured on busy cores: that needs autogroup, and the root cgroup."
        );
    }
    let weight = unit_weight();
    let at = |weight: f64, mut contender: Contender| {
        contender.steps = vec![wrap(in_group(rig, weight), &contender.steps[0])];
        contender
    };
    let contenders = [
        at(DEFAULT_WEIGHT, rig.etcdctl()),
        at(weight, rig.save("zip", Upload::No)),
        at(weight, rig.save("zstd", Upload::No)),
        at(weight, rig.save("none", Upload::No)),
    ];
    // The loops end when their shell does.
    let cores = std::thread::available_parallelism().unwrap();
    let script =
        format!("for _ in $(seq {cores}); do while [ -d /proc/$$ ]; do :; done & done; wait");
    let mut spin = wrap(in_group(rig, DEFAULT_WEIGHT), &rig.node.shell(&script));
    let _spinning = Process::spawn(&mut spin, rig.node.path("spin.log"));

    let results = measure::interleave(&contenders, rig.rounds, |contender| {
        let before = seconds_streamed(rig);
        let cost = contender.run();
        Cost { wall: seconds_streamed(rig) - before, ..cost }
    });
    let title = rig.title(&format!("On busy cores, at CPUWeight={weight}"));
    table::heading(&title, &["Work", "Stream open, s", "/ etcdctl's", "File, MiB"]);
    for (contender, runs) in contenders.iter().zip(&results) {
        let ratios: Sample =
            runs.iter().zip(&results[0]).map(|(ours, its)| ours.wall / its.wall).collect();
        table::row(&[
            &contender.name,
            &column(runs, |cost| cost.wall),
            &ratios,
            &column(runs, |cost| cost.output),
        ]);
    }
}

fn sessions_are_groups() -> bool {
    let read = |path| fs::read_to_string(path).unwrap_or_default();
    let cgroups = read("/proc/self/cgroup");
    let of_cpu = |line: &&str| line.split([':', ',']).any(|word| word == "cpu");
    let cgroup = cgroups.lines().find(of_cpu).or(cgroups.lines().last());
    read("/proc/sys/kernel/sched_autogroup_enabled").trim() == "1"
        && cgroup.is_some_and(|line| line.ends_with(":/"))
}

fn unit_weight() -> f64 {
    let unit = fs::read_to_string(lab::repository("systemd/etcd-snapshotd.service")).unwrap();
    let weight = unit.lines().find_map(|line| line.strip_prefix("CPUWeight="));
    weight.map_or(DEFAULT_WEIGHT, |weight| weight.parse().unwrap())
}

/// Runs its further arguments in a session of their own.
fn in_group(rig: &Rig, weight: f64) -> Command {
    let nice = (DEFAULT_WEIGHT / weight).log(NICE_STEP).round();
    let script = format!("echo {nice} >/proc/self/autogroup; exec \"$@\"");
    let mut command = rig.node.environment("setsid");
    command.args(["--wait", "sh", "-ec", &script, "sh"]);
    command
}

/// By etcd's own account.
fn seconds_streamed(rig: &Rig) -> f64 {
    let request = http::Request::get(format!("{}/metrics", rig.etcd.url()));
    let metrics = lab::http::send(request.body(HttpRequestBody::empty()).unwrap(), None).unwrap();
    let metrics = String::from_utf8(metrics).unwrap();
    let name = "etcd_disk_backend_snapshot_duration_seconds_sum ";
    metrics.lines().find_map(|line| line.strip_prefix(name)).unwrap().parse().unwrap()
}
