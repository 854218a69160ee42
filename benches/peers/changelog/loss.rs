//! Kills the daemon under steady writes, and sees which of them can still be restored.

use std::time::{Duration, Instant};

use crate::lab::{Node, RUNTIME};
use crate::rig::Rig;
use crate::table::{self, Sample};

/// The defaults.
const FLUSH: f64 = 1.0;
const UPLOAD: f64 = 10.0;
const PUT_EVERY: Duration = Duration::from_millis(5);

pub fn run(rig: &Rig) {
    let node = super::recorder(rig);
    let mut client = rig.etcd.client(0);
    let (mut on_disk, mut in_store) = (Vec::new(), Vec::new());
    for round in 0..rig.rounds {
        let daemon = node.daemon();
        daemon.wait_for_log("change log: ", 1);
        // Over the rounds, the kills sweep the end of an upload interval, where the loss is greatest.
        let life = UPLOAD * 0.9 + 0.2 - FLUSH * f64::from(round) / f64::from(rig.rounds);
        let (start, mut written) = (Instant::now(), Vec::new());
        while start.elapsed().as_secs_f64() < life {
            let put = RUNTIME.block_on(client.put("/loss", "x", None)).unwrap();
            written.push((put.header().unwrap().revision().unsigned_abs(), Instant::now()));
            std::thread::sleep(PUT_EVERY);
        }
        let killed = Instant::now();
        drop(daemon);
        let lost = |store: &str| {
            let end = end_in(&node, store);
            let first_lost = written.iter().find(|(revision, _)| *revision > end);
            first_lost.map_or(0.0, |(_, at)| killed.duration_since(*at).as_secs_f64())
        };
        on_disk.push(lost("local"));
        in_store.push(lost("offsite"));
    }
    table::heading(
        "The age of the oldest write that a kill loses",
        &["Restored from", "Median, s", "Worst, s", "Worst / the setting"],
    );
    for (name, losses, setting) in
        [("the disk, `flush`", on_disk, FLUSH), ("MinIO, `upload`", in_store, UPLOAD)]
    {
        let losses: Sample = losses.into_iter().collect();
        let worst = losses.percentile(100);
        table::row(&[
            &name,
            &format!("{:.2}", losses.median()),
            &format!("{worst:.2}"),
            &format!("{:.2}", worst / setting),
        ]);
    }
}

fn end_in(node: &Node, store: &str) -> u64 {
    let keys = node.ok(&format!("keys latest --from {store} --to-revision end --json")).json();
    keys[0]["modRevision"].as_u64().unwrap_or(0)
}
