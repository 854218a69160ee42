//! What a snapshot does to the writers of the member that it is taken from.

use std::time::{Duration, Instant};

use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::lab::RUNTIME;
use crate::measure::{self, Contender};
use crate::rig::{Rig, Upload};
use crate::table::{self, Sample};

/// 200 puts a second, as on a busy control plane.
const PUT_EVERY: Duration = Duration::from_millis(5);
const VALUE_SIZE: usize = 1024;

pub fn run(rig: &Rig) {
    let contenders = [
        rig.contender("nothing", [rig.node.shell("sleep 3")]),
        rig.etcdctl(),
        rig.save("zip", Upload::No),
        rig.save("zstd", Upload::No),
        rig.save("none", Upload::No),
    ];
    let results = measure::interleave(&contenders, rig.rounds, |during| put_during(rig, during));
    let columns = ["During", "p50, ms", "p99, ms", "Worst, ms", "p99 / etcdctl's"];
    table::heading(&rig.title("etcd's put latency"), &columns);
    let at = |runs: &[Sample], percent| -> Sample {
        runs.iter().map(|run| run.percentile(percent)).collect()
    };
    for (contender, runs) in contenders.iter().zip(&results) {
        let ratio = format!("{:.2}", at(runs, 99).median() / at(&results[1], 99).median());
        table::row(&[&contender.name, &at(runs, 50), &at(runs, 99), &at(runs, 100), &ratio]);
    }
}

/// Puts go out on time whether or not earlier ones have returned, so a stall counts for each.
fn put_during(rig: &Rig, contender: &Contender) -> Sample {
    let (client, done) = (RUNTIME.block_on(rig.client()), CancellationToken::new());
    let stop = done.clone();
    let writer = RUNTIME.spawn(async move {
        let (mut ticks, mut puts) = (tokio::time::interval(PUT_EVERY), JoinSet::new());
        while let Some(due) = stop.run_until_cancelled(ticks.tick()).await {
            let mut client = client.kv_client();
            puts.spawn(async move {
                client.put("/latency", vec![b'x'; VALUE_SIZE], None).await.unwrap();
                Instant::now().duration_since(due.into_std()).as_secs_f64() * 1000.0
            });
        }
        puts.join_all().await
    });
    contender.run();
    done.cancel();
    RUNTIME.block_on(writer).unwrap().into_iter().collect()
}
