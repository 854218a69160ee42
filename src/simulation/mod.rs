//! Seeded lives of a cluster, which drive the real decisions with no I/O against a model that knows
//! the true tree of histories. `tests/simulate` runs more of them, or one by its seed.
//!
//! `truth` is that model, `host` and `folder` are what the product sees, `steps` is what happens,
//! `run` and `record` are what the product does, and `restores` and `promises` are the checks.

mod folder;
mod host;
mod promises;
mod record;
mod report;
mod restores;
mod run;
mod steps;
mod truth;

use std::collections::BTreeMap;
use std::num::NonZero;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use self::folder::Folder;
use self::host::Host;
use self::truth::{Etcd, Truth};
use crate::model::Scope;

const STEPS: usize = 20;
/// For each thread. They are enough to find a short one among them.
const MAX_FAILURES: usize = 200;

/// One life.
struct World {
    random: SmallRng,
    truth: Truth,
    /// The first is the original, and any other its clone.
    clusters: Vec<Etcd>,
    hosts: Vec<Host>,
    store: Folder,
    is_store_up: bool,
    scope: Scope,
    has_log: bool,
    /// True time, in seconds.
    now: i64,
    /// What has happened, for the report of a failure.
    story: Vec<(steps::Step, usize)>,
    tally: Tally,
}

/// How often each thing happened, to show that the checks had something to check.
type Tally = BTreeMap<&'static str, u64>;

impl World {
    fn chance(&mut self, one_in: u32) -> bool {
        self.random.random_ratio(1, one_in)
    }

    fn count(&mut self, what: &'static str) {
        *self.tally.entry(what).or_default() += 1;
    }

    fn live(&mut self) {
        for _ in 0..STEPS {
            self.step();
            if self.truth.has_hidden_restore {
                return self.count("lives cut short by a restore that left no sign");
            }
            self.check_restores();
            self.check_status();
        }
    }
}

/// A life that broke a check.
struct Failure {
    steps: usize,
    /// The check's message.
    what: String,
    report: String,
}

fn simulate(seeds: impl Iterator<Item = u64>) -> (Tally, Vec<Failure>) {
    let (mut total, mut failures) = (Tally::new(), Vec::new());
    for seed in seeds {
        let mut world = World::new(SmallRng::seed_from_u64(seed));
        if let Err(panic) = catch_unwind(AssertUnwindSafe(|| world.live())) {
            let what = panic.downcast_ref::<String>().cloned().unwrap_or_default();
            let report = format!(
                "`tests/simulate --seed {seed} --lives 1` fails: {what}\n{}",
                world.describe()
            );
            failures.push(Failure { steps: world.story.len(), what, report });
        }
        add(&mut total, world.tally);
        if failures.len() == MAX_FAILURES {
            break;
        }
    }
    (total, failures)
}

fn add(total: &mut Tally, more: Tally) {
    for (what, count) in more {
        *total.entry(what).or_default() += count;
    }
}

/// The shortest life that broke each check, whose message starts with its name and a colon.
fn summarise(mut failures: Vec<Failure>) -> String {
    failures.sort_by_key(|failure| failure.steps);
    let mut by_check = BTreeMap::new();
    for Failure { what, report, .. } in &failures {
        by_check.entry(what.split(':').next()).or_insert((0, report)).0 += 1;
    }
    let reports =
        by_check.values().map(|(count, report)| format!("{count} like this one: {report}"));
    reports.collect::<Vec<_>>().join("\n\n")
}

fn seeds() -> Range<u64> {
    let number = |name, default| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let first = number("SIMULATION_SEED", 0);
    first..first + number("SIMULATION_LIVES", 200)
}

#[test]
fn no_life_restores_wrong_data_loses_what_was_promised_or_hides_that() {
    let (seeds, mut total, mut failures) = (seeds(), Tally::new(), Vec::new());
    let threads = std::thread::available_parallelism().map_or(1, NonZero::get);
    std::thread::scope(|scope| {
        let share = |thread| {
            let seeds = seeds.clone().skip(thread).step_by(threads);
            scope.spawn(|| simulate(seeds))
        };
        for thread in (0..threads).map(share).collect::<Vec<_>>() {
            let (tally, failed) = thread.join().unwrap();
            add(&mut total, tally);
            failures.extend(failed);
        }
    });
    assert!(failures.is_empty(), "{}", summarise(failures));
    let lives = seeds.end - seeds.start;
    tracing_subscriber::fmt().with_test_writer().without_time().try_init().ok();
    tracing::info!("{lives} lives: {total:#?}");

    // A product that refused everything, kept everything and was never healthy would pass the rest.
    for what in [
        "latest: given",
        "end: given",
        "revision: given",
        "snapshots pruned",
        "segments pruned",
        "segments merged",
        "status: healthy",
    ] {
        assert!(
            lives < 100 || total.get(what) > Some(&(lives / 4)),
            "too few of {what:?}: {total:#?}"
        );
    }
}
