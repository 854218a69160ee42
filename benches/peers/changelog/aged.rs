//! Three nodes' logs at the end of their window, in a store that takes 30 ms to answer.
//!
//! The segments are made here, since etcd would take weeks. The last twelve hours have 100 lease
//! renewals a second, in the small segments of the first release. Each earlier hour is one merged
//! segment with one write, which keeps the counts true and the disk small.

use std::fs;
use std::time::{Duration, Instant};

use etcd_client::GetOptions;

use crate::lab::aged_log::{AgedLog, KeyValue, set_back};
use crate::lab::{Action, Node, Process, Proxy, RUNTIME};
use crate::measure::{Contender, Cost, mebibytes};
use crate::objects::Generator;
use crate::rig::Rig;
use crate::{idle, table};

const BUSY_HOURS: u32 = 12;
pub const LEASES: usize = 1000;
const WRITES_A_SECOND: u32 = 100;
/// With the default `upload`, a segment is complete after nine seconds.
const FRAMES_IN_A_SEGMENT: u32 = 9;
const HOUR: Duration = Duration::from_hours(1);
const LATENCY: Duration = Duration::from_millis(30);
/// Longer than the pause between two passes of merging.
const QUIET: Duration = Duration::from_secs(95);
/// How many times faster the daemon's clocks run, while its hour is watched.
const SPEED: u32 = 40;
const COLUMNS: [&str; 9] = [
    "Work",
    "CPU, s",
    "Peak RSS, MiB",
    "Written, MiB",
    "Requests",
    "Listings",
    "Segments read",
    "Sent, MiB",
    "Received, MiB",
];

pub fn run(days: u32, prune: bool, seed: u64) {
    let (mut rig, mut generator) = (Rig::start(1), Generator::new(seed));
    rig.put((0..LEASES).map(|_| generator.lease()));
    let job = format!(
        "[jobs.bench]\nschedule = '@yearly'\nkeep = {days}0\nchangelog = {{ window = '{days}d' }}\n"
    );
    let mut nodes = ["cp-1", "cp-2", "cp-3"].map(|name| Node::named(name, rig.etcd.url(), &job));
    let live = write_log(&mut nodes, &rig, days);
    rig.etcd.stop_all();

    let proxy = Proxy::to(&rig.minio);
    proxy.rule(|_| Action::Delay(LATENCY));
    for node in &nodes {
        node.configure(&format!("{job}{}prune = {prune}\n", proxy.store()));
    }
    table::heading(&format!("{days} days of three nodes' logs"), &COLUMNS);
    upload_and_merge(&nodes, &proxy);
    let objects = rig.minio.keys().iter().filter(|key| key.starts_with(".changelog/")).count();

    let command = |name: &str, node: &Node, arguments: &str| {
        let command = node.shell(&format!("\"$0\" {arguments}"));
        let contender: Contender = rig.contender(name, [command]);
        contender.prepare();
        let cost = contender.run();
        row(name, &cost, &proxy);
        cost
    };
    let blank = || Node::named("spare", "unix://none", &proxy.store());
    let restore =
        format!("restore latest --to-revision end --data-dir {}/etcd", rig.folder().display());
    // It fails, since etcd and the daemon are stopped.
    command("`status`", &nodes[0], "status | grep -q 'can restore revision'");
    let restored = command("`restore` through 12 hours, on a blank host", &blank(), &restore);
    command("the same on a node", &nodes[0], &restore);
    command("`history` of one key, on a blank host", &blank(), "history /hourly");

    rig.etcd.restart(0);
    an_hour(&mut nodes[0], &rig, &proxy);
    table::heading(
        "Its size",
        &["Objects for each node", "Live data, MiB", "Restored database, MiB"],
    );
    table::row(&[
        &(objects / nodes.len()),
        &format!("{live:.2}"),
        &format!("{:.2}", restored.output),
    ]);
}

/// The first node takes a snapshot each day. Returns the MiB of live data at the end.
fn write_log(nodes: &mut [Node], rig: &Rig, days: u32) -> f64 {
    let quiet_hours = days * 24 - BUSY_HOURS;
    let mut log = AgedLog::begin(nodes, &rig.etcd, HOUR * days * 24 + Duration::from_mins(1));
    for left in (0..quiet_hours).rev() {
        log.append([KeyValue::put(&rig.etcd, "/hourly", &left.to_string())], HOUR);
        log.seal();
        if left % 24 == 0 {
            set_back(
                &mut nodes[0],
                log.timestamp().duration_until(jiff::Timestamp::now()).unsigned_abs(),
            );
            nodes[0].save("--job bench");
            set_back(&mut nodes[0], Duration::ZERO);
        }
    }
    renew_leases(&mut log, rig, BUSY_HOURS, FRAMES_IN_A_SEGMENT)
}

/// Appends busy hours, with a frame for each second. Returns the MiB that the leases hold.
pub fn renew_leases(log: &mut AgedLog, rig: &Rig, hours: u32, frames_in_a_segment: u32) -> f64 {
    let all = Some(GetOptions::new().with_prefix().with_limit(LEASES.try_into().unwrap()));
    let found = RUNTIME.block_on(rig.etcd.client(0).get("/registry/leases/", all)).unwrap();
    let mut leases: Vec<_> = found.kvs().iter().map(KeyValue::of).collect();
    for second in 1..=hours * 3600 {
        let (revision, time) = (log.revision, log.time);
        let renew = |number: u32| {
            let revision = revision + u64::from(number);
            let lease = &mut leases[usize::try_from(revision).unwrap() % LEASES];
            (lease.mod_revision, lease.version) = (revision, lease.version + 1);
            *lease.value.last_chunk_mut().unwrap() = (time + revision).to_be_bytes();
            lease.clone()
        };
        log.append((1..=WRITES_A_SECOND).map(renew), Duration::from_secs(1) / WRITES_A_SECOND);
        if second % frames_in_a_segment == 0 {
            log.seal();
        }
    }
    mebibytes(leases.iter().map(|lease| (lease.key.len() + lease.value.len()) as u64).sum())
}

fn daemon(node: &Node) -> Process {
    Process::spawn(&mut node.command("run"), node.path("daemon.log"))
}

/// Runs the daemons until they have sent the store nothing for a while.
fn upload_and_merge(nodes: &[Node], proxy: &Proxy) {
    let daemons: Vec<_> = nodes.iter().map(daemon).collect();
    let (mut requests, mut last) = (Vec::new(), Instant::now());
    while last.elapsed() < QUIET {
        std::thread::sleep(Duration::from_secs(1));
        let new = proxy.take_requests();
        last = if new.is_empty() { last } else { Instant::now() };
        requests.extend(new);
    }
    let costs = daemons.iter().map(cost_so_far);
    let all = costs.reduce(|a, b| Cost {
        cpu: a.cpu + b.cpu,
        peak: a.peak.max(b.peak),
        written: a.written + b.written,
        ..a
    });
    row_of("three daemons upload and merge it", &all.unwrap(), &requests, proxy);
}

/// etcd is at its last snapshot, so the daemon begins a new timeline beside the old ones.
fn an_hour(node: &mut Node, rig: &Rig, proxy: &Proxy) {
    // The store would refuse a signature by such a clock.
    rig.minio.open_to_all();
    proxy.rule(|_| Action::Amend(|head, _| drop(head.headers.remove("authorization"))));
    node.set_env("DONT_FAKE_MONOTONIC", "0");
    node.set_env("FAKETIME", format!("+0 x{SPEED}"));
    let daemon = daemon(node);
    let write_for = |time: Duration| {
        let start = Instant::now();
        while start.elapsed() < time / SPEED {
            rig.etcd.put("/hourly", "");
            std::thread::sleep(Duration::from_secs(1) / SPEED);
        }
    };
    write_for(Duration::from_mins(10));
    let (before, _, _) = (cost_so_far(&daemon), proxy.take_requests(), proxy.take_bytes());
    write_for(HOUR);
    let after = cost_so_far(&daemon);
    let cost =
        Cost { cpu: after.cpu - before.cpu, written: after.written - before.written, ..after };
    row("one daemon's hour, with a write a second", &cost, proxy);
}

fn cost_so_far(daemon: &Process) -> Cost {
    let pid = daemon.child.id();
    let field = |file: &str, name: &str| {
        let text = fs::read_to_string(format!("/proc/{pid}/{file}")).unwrap();
        idle::first_number(text.lines().find_map(|line| line.strip_prefix(name)).unwrap()) / 1024.0
    };
    let (peak, written) = (field("status", "VmHWM:"), field("io", "write_bytes:") / 1024.0);
    Cost { cpu: idle::cpu_seconds(pid), peak, written, ..Cost::default() }
}

fn row(name: &str, cost: &Cost, proxy: &Proxy) {
    row_of(name, cost, &proxy.take_requests(), proxy);
}

fn row_of(name: &str, cost: &Cost, requests: &[String], proxy: &Proxy) {
    let gets = |text: &str| {
        requests.iter().filter(|line| line.starts_with("GET") && line.contains(text)).count()
    };
    let [sent, received] = proxy.take_bytes().map(mebibytes);
    let [cpu, peak, written, sent, received] =
        [cost.cpu, cost.peak, cost.written, sent, received].map(|figure| format!("{figure:.1}"));
    let (listings, segments) = (gets("list-type"), gets(".seg"));
    table::row(&[
        &name,
        &cpu,
        &peak,
        &written,
        &requests.len(),
        &listings,
        &segments,
        &sent,
        &received,
    ]);
}
