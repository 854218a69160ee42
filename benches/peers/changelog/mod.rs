//! The change log: keeping up with etcd, restoring through it, and what a crash loses.

pub mod aged;
mod check;
pub mod inspect;
mod loss;

use std::fs;
use std::time::Instant;

use futures::{StreamExt, TryStreamExt};

use crate::idle::first_number;
use crate::lab::{Daemon, Node, Process, RUNTIME, output_of};
use crate::measure::{self, Contender};
use crate::objects::Generator;
use crate::rig::Rig;
use crate::table::{self, ratio};

const REVISIONS: usize = 100_000;
const VALUE_SIZE: usize = 4096;
const KEYS: usize = 10_000;
/// Enough to keep etcd busy all the time.
const PUTS_AT_ONCE: usize = 256;

pub fn run(mut rig: Rig, seed: u64) {
    let node = recorder(&rig);
    let daemon = node.daemon();
    daemon.wait_for_log(": saved ", 1);
    daemon.wait_until_idle();
    let mut generator = Generator::new(seed);
    let objects = std::iter::repeat_with(|| generator.workload()).flatten();
    let text: Vec<u8> = objects.flat_map(|(_, value)| value).take(KEYS * VALUE_SIZE).collect();

    let columns = [
        "Values",
        "Puts a second",
        "Against `etcdctl watch`",
        "Most revisions behind",
        "Peak RSS, MiB",
    ];
    let title = rig.title("Recording at etcd's full write rate");
    let large = record(&rig, &node, &daemon, &text, VALUE_SIZE);
    let target = rig.etcd.revision();
    let small = record(&rig, &node, &daemon, &text, 64);
    assert_eq!(daemon.count("it has a gap"), 0);
    drop(daemon);
    check::run(&rig, &node);
    table::heading(&title, &columns);
    for (size, (rate, behind, peak)) in [(VALUE_SIZE, large), (64, small)] {
        let mut watch = rig.etcd.etcdctl(0);
        let _peer = Process::spawn(watch.args(["watch", "", "--prefix"]), "/dev/null".into());
        let against = rate / flood(&rig, &text, size, || {});
        table::row(&[
            &format!("{size} bytes"),
            &format!("{rate:.0}"),
            &format!("{against:.2}"),
            &behind,
            &format!("{peak:.0}"),
        ]);
    }

    rig.etcd.stop_all();
    restore(&rig, &node, target);
    loss::run(&Rig::start(rig.rounds));
}

fn recorder(rig: &Rig) -> Node {
    let job = "[jobs.bench]\nschedule = '@yearly'\nchangelog = true\n";
    Node::new(rig.etcd.url(), &format!("{job}{}", rig.minio.store()))
}

/// Returns the puts a second.
#[expect(clippy::cast_precision_loss, reason = "it is a small number")]
fn flood(rig: &Rig, text: &[u8], size: usize, mut sample: impl FnMut()) -> f64 {
    let (client, start) = (rig.etcd.client(0), Instant::now());
    let put = |number: usize| {
        if number.is_multiple_of(1000) {
            sample();
        }
        let (mut client, key) = (client.kv_client(), number % KEYS);
        async move {
            client.put(format!("/flood/{key}"), &text[key * size..][..size], None).await.map(drop)
        }
    };
    let puts = futures::stream::iter(0..REVISIONS).map(put).buffer_unordered(PUTS_AT_ONCE);
    RUNTIME.block_on(puts.try_collect::<()>()).unwrap();
    REVISIONS as f64 / start.elapsed().as_secs_f64()
}

/// The rate, how far the synced log was behind at worst, and the daemon's peak memory meanwhile.
fn record(rig: &Rig, node: &Node, daemon: &Daemon, text: &[u8], size: usize) -> (f64, u64, f64) {
    let process = format!("/proc/{}", daemon.process.child.id());
    // Forgets the peak of the first snapshot.
    fs::write(format!("{process}/clear_refs"), "5").unwrap();
    let (mut sent, mut behind) = (rig.etcd.revision(), 0);
    let rate = flood(rig, text, size, || {
        behind =
            behind.max(sent.saturating_sub(node.logged("local")["revision"].as_u64().unwrap()));
        sent += 1000;
    });
    node.wait_for_log_in("offsite", rig.etcd.revision());
    let status = fs::read_to_string(format!("{process}/status")).unwrap();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    (rate, behind, first_number(peak) / 1024.0)
}

fn restore(rig: &Rig, node: &Node, target: u64) {
    let (base, data_dir) = (rig.node.path("base.db"), rig.folder().join("etcd"));
    output_of(node.command(&format!("export {} --output", node.files()[0])).arg(base));
    let ours = |name: &str, flags: &str| {
        let mut restore = node
            .command(&format!("restore latest --to-revision {target} --name m {flags}--data-dir"));
        restore.arg(&data_dir).args(["--initial-cluster", "m=http://127.0.0.1:1"]);
        rig.contender(name, [restore])
    };
    let etcdutl = rig.tool("etcd-3.5", "etcdutl snapshot restore base.db --data-dir out/etcd");
    let contenders = [
        rig.contender("`etcdutl snapshot restore`, the plain base alone", [etcdutl]),
        ours("`restore --to-revision`, zip", ""),
        ours("the same from MinIO", "--from offsite "),
        ours("the same from disk, with `--compact`", "--compact "),
    ];
    let results = measure::interleave(&contenders, rig.rounds, Contender::run);
    table::costs(
        &format!("Restore through {REVISIONS} revisions of {VALUE_SIZE} bytes"),
        &contenders,
        &results,
    );
    table::heading("That, as ratios to etcdutl's wall time", &["Work", "Median"]);
    for (contender, costs) in contenders.iter().zip(&results).skip(1) {
        ratio(&contender.name, costs, &results[0], |cost| cost.wall);
    }
}
