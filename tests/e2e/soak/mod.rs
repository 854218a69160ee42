//! Three daemons on a busy cluster, under seeded faults. `tests/soak` runs the long form.
//!
//! Each daemon's hooks call the test and wait for it. So a [`lane::Lane`] sees every run begin and
//! end, looks at the node while nothing moves, and can aim a fault at one stage of one run. The seed
//! fixes each node's faults and their order, but not how the three nodes interleave.

mod bucket;
mod config;
mod disk;
mod flat;
mod folder;
mod foreign;
mod gateway;
mod hash_kv;
mod histories;
mod hooks;
mod host;
mod inject;
mod lane;
mod link;
mod losses;
mod plan;
mod replay;
mod reports;
mod restorer;
mod source;
mod tally;
mod trap;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::Instant;

use self::bucket::Bucket;
use self::config::{Key, NODES, SURVIVOR};
use self::flat::Samples;
use self::foreign::Foreign;
use self::host::Host;
use self::lane::Lane;
use self::plan::Fault;
use self::restorer::Restorer;
use self::source::Source;
use self::tally::Tally;
use crate::lab::node::entries;
use crate::lab::{Minio, Node, wait_for};

/// What the lanes share.
struct World {
    source: Source,
    bucket: Arc<Bucket>,
    foreign: Foreign,
    /// A machine without etcd, which reads the bucket past the faults.
    operator: Node,
    key: Key,
    restorer: Restorer,
    tally: Tally,
    /// The lanes that still have faults to inject.
    injecting: AtomicUsize,
    /// Those that have yet to get over them.
    recovering: AtomicUsize,
}

fn setting<T: std::str::FromStr>(name: &str, default: T) -> T {
    std::env::var(name).map_or(default, |text| text.parse().ok().expect(name))
}

#[test]
fn three_daemons_keep_their_promises_under_faults() {
    let seed = setting("SOAK_SEED", 1);
    let faults = setting("SOAK_FAULTS", plan::DECK.len());
    let runs = setting("SOAK_RUNS", flat::MIN_RUNS).max(flat::MIN_RUNS);
    println!("soak: seed {seed}, {faults} faults, at least {runs} runs of one daemon");
    let start = Instant::now();

    let (source, minio) = (Source::start(seed), Minio::start());
    let foreign = Foreign::new(source.url(0));
    foreign.plant_in_bucket(&minio);
    let operator = Node::without_etcd(&minio.store());
    let key = Key::new(&operator);
    let world = &World {
        bucket: Arc::new(Bucket::new(&minio, foreign.names())),
        restorer: Restorer::start(source.hashes(), key.clone()),
        key,
        operator,
        source,
        foreign,
        tally: Tally::default(),
        injecting: AtomicUsize::new(NODES.len()),
        recovering: AtomicUsize::new(NODES.len()),
    };
    let (hosts, samples): (Vec<_>, Vec<_>) = thread::scope(|scope| {
        let lanes: Vec<_> = (plan::deal(seed, faults).into_iter().enumerate())
            .map(|(node, faults)| scope.spawn(move || live(world, node, &faults, runs)))
            .collect();
        lanes.into_iter().map(|lane| lane.join().expect("a lane failed")).unzip()
    });

    check_what_is_left(world, &hosts, &minio);
    let restored = world.restorer.finish(&world.bucket.ever_stored(), &world.bucket.ever_cloned());
    println!("{}{restored}\n{}", world.tally, samples[SURVIVOR]);
    println!("uploaded in parts: {}", world.bucket.uploaded_in_parts());
    let pins = |host: &Host| entries(&host.node.snapshot(".pins"));
    let pins: BTreeSet<_> = hosts.iter().flat_map(pins).collect();
    println!("pin files left: {}\ntook {} s", pins.len(), start.elapsed().as_secs());
    for trespass in world.bucket.trespasses() {
        world.tally.note_broken(trespass);
    }
    world.tally.assert_none_broken();
    println!("merged segments written to the bucket: {}", world.bucket.merges());
    assert!(world.bucket.merges() > 0);
    samples[SURVIVOR].assert_flat();
}

/// One node's whole life.
fn live(world: &World, node: usize, faults: &[Fault], runs: usize) -> (Host, Samples) {
    let mut lane = Lane::start(world, node);
    lane.run_until_clear(|_| world.bucket.short_series());
    lane.samples = Samples::default();
    for fault in faults {
        lane.inject(*fault);
        let _waiting = lane.next_run();
        lane.replay("local");
    }
    meet(&mut lane, &world.injecting);
    lane.end_alarms();
    lane.run_until_clear(|lane| lane.aftermath().or_else(|| lane.replay("offsite")));
    // Only its own node removes a stray manifest of the shared series.
    meet(&mut lane, &world.recovering);
    while node == SURVIVOR && lane.samples.len() < runs {
        lane.next_run();
    }
    lane.stop()
}

/// Keeps its daemon going until every lane has come this far.
fn meet(lane: &mut Lane, missing: &AtomicUsize) {
    missing.fetch_sub(1, Ordering::SeqCst);
    while missing.load(Ordering::SeqCst) > 0 {
        lane.next_run();
    }
}

/// The daemons have stopped, and etcd and the store still serve.
fn check_what_is_left(world: &World, hosts: &[Host], minio: &Minio) {
    world.bucket.assert_it_matches(minio);
    world.foreign.assert_untouched_in_bucket(minio);
    for Host { node, .. } in hosts {
        // Exit code 3 is a timeout on a busy machine.
        let listed = wait_for("a whole listing", || {
            Some(node.run("list --json")).filter(|ran| ran.code != Some(3))
        });
        world.restorer.note_listed(&listed.exits(0).json());
    }
}
