//! What can happen to a cluster, its hosts and its store.

use rand::RngExt;
use rand::rngs::SmallRng;
use rand::seq::{IndexedRandom, IteratorRandom};

use super::World;
use super::host::{Host, Setup};
use super::run::Series;
use super::truth::{Etcd, Truth};
use crate::model::{PinState, Record, Scope};

const NODES: usize = 3;
const YEAR: i64 = 365 * 86_400;
const CLOCK_ERRORS: [i64; 8] = [0, 0, 180, -600, 7200, -7200, YEAR, -YEAR];
const BUMP: u64 = 1_000_000_000;

#[derive(Debug, Clone, Copy)]
pub enum Step {
    Run(Series),
    Record,
    /// By our own command: with a bump, and for several members with a new cluster ID.
    Restore,
    RestoreWithEtcdutl,
    Wipe,
    DeleteMostKeys,
    /// A restore onto other machines, while the original goes on.
    Clone,
    /// A restore onto other machines, and the original is gone.
    Move,
    Rename,
    Rebuild,
    Reboot,
    SetTheClock,
    ToggleTheStore,
    LoseTheIndex,
    Pin(PinState),
}

const WEIGHTS: [(Step, u32); 18] = [
    (Step::Run(Series::Counted), 24),
    (Step::Run(Series::Aged), 12),
    (Step::Run(Series::OnDemand), 3),
    (Step::Record, 10),
    (Step::Restore, 3),
    (Step::RestoreWithEtcdutl, 2),
    (Step::Wipe, 1),
    (Step::DeleteMostKeys, 1),
    (Step::Clone, 2),
    (Step::Move, 1),
    (Step::Rename, 1),
    (Step::Rebuild, 2),
    (Step::Reboot, 1),
    (Step::SetTheClock, 4),
    (Step::ToggleTheStore, 2),
    (Step::LoseTheIndex, 2),
    (Step::Pin(PinState::Pinned), 1),
    (Step::Pin(PinState::Unpinned), 2),
];

impl World {
    pub fn new(mut random: SmallRng) -> Self {
        let (mut truth, now) = (Truth::default(), 60 * YEAR);
        let etcd = truth.begin(0, (random.random(), Some(random.random())), None, 0);
        let scope = if random.random() { Scope::Node } else { Scope::Cluster };
        let (has_log, (hosts, store, story, tally)) = (random.random(), Default::default());
        let clusters = vec![etcd];
        let mut world = Self {
            random,
            truth,
            clusters,
            hosts,
            store,
            is_store_up: true,
            scope,
            has_log,
            now,
            story,
            tally,
        };
        for node in 0..*[1, NODES].choose(&mut world.random).unwrap() {
            world.add_host(0, world.setup(node, 0));
        }
        world
    }

    fn add_host(&mut self, cluster: usize, setup: Setup) {
        self.now += 1;
        self.hosts.push(Host::new(cluster, setup, self.now));
    }

    /// Time passes, etcd is written to, and then one thing happens.
    pub fn step(&mut self) {
        self.now += self.random.random_range(1..3600);
        for etcd in &mut self.clusters {
            let writes = *[0, 1, 7, 40].choose(&mut self.random).unwrap();
            etcd.revision += writes;
            etcd.keys += writes / 2;
            etcd.raft_index += writes + self.random.random_range(0..3);
            etcd.raft_term += u64::from(self.random.random_ratio(1, 10));
        }
        // An outage lasts a few steps.
        self.is_store_up |= self.chance(3);
        let is_possible = |(step, _): &&(Step, u32)| self.has_log || !matches!(step, Step::Record);
        let possible: Vec<_> = WEIGHTS.iter().filter(is_possible).collect();
        let (step, _) =
            **possible.choose_weighted(&mut self.random, |(_, weight)| *weight).unwrap();
        let host = self.random.random_range(0..self.hosts.len());
        self.story.push((step, host));
        self.take(step, host);
    }

    fn take(&mut self, step: Step, host: usize) {
        let (cluster, setup) = (self.hosts[host].cluster, self.hosts[host].setup);
        match step {
            Step::Run(series) => self.run(host, series),
            Step::Record => self.record(host),
            Step::Restore | Step::RestoreWithEtcdutl | Step::Wipe => self.replace(cluster, step),
            Step::DeleteMostKeys => {
                let etcd = &mut self.clusters[cluster];
                (etcd.revision, etcd.raft_index, etcd.keys) =
                    (etcd.revision + 1, etcd.raft_index + 1, etcd.keys / 4);
            }
            Step::Clone if self.clusters.len() == 1 => self.restore_elsewhere(1),
            Step::Move if self.clusters.len() == 1 => self.restore_elsewhere(0),
            Step::Clone | Step::Move => {}
            Step::Rename => {
                let setup = Setup { node: self.unused_node(), ..setup };
                let host = &mut self.hosts[host];
                (host.setup, host.settings, host.recorder) =
                    (setup, setup.settings(), <_>::default());
            }
            Step::Rebuild => self.hosts[host] = Host::new(cluster, setup, self.now),
            Step::Reboot => self.hosts[host].booted_at = self.now,
            Step::SetTheClock => {
                self.hosts[host].clock_error = *CLOCK_ERRORS.choose(&mut self.random).unwrap();
            }
            Step::ToggleTheStore => self.is_store_up = !self.is_store_up,
            Step::LoseTheIndex => self.hosts[host].lose_index(),
            Step::Pin(state) => self.pin(host, state),
        }
    }

    /// No name comes twice in one life.
    fn unused_node(&self) -> usize {
        NODES * self.story.len()
    }

    fn some_snapshot(&mut self, cluster: usize) -> Option<Etcd> {
        let taken = |copy: &Record| self.truth.taken(copy).etcd.clone();
        let own =
            self.store.records().map(taken).filter(|etcd| self.truth.cluster_of(etcd) == cluster);
        own.choose(&mut self.random)
    }

    /// Begins another history on the same machines.
    fn replace(&mut self, cluster: usize, how: Step) {
        let from = self.some_snapshot(cluster).filter(|_| !matches!(how, Step::Wipe));
        let Etcd { cluster_id, peers, .. } = self.clusters[cluster];
        let cluster_id = if self.chance(2) { self.random.random() } else { cluster_id };
        let highest =
            self.truth.snapshots.values().map(|taken| taken.etcd.revision).max().unwrap_or(0);
        let bump = match (how, &from) {
            (Step::Restore, Some(from)) => {
                crate::restore::new_cluster::bump_above(from.revision, highest)
            }
            _ => BUMP * u64::from(self.chance(4)),
        };
        self.clusters[cluster] =
            self.truth.begin(cluster, (cluster_id, peers), from.as_ref(), bump);
    }

    /// The new hosts keep the configuration: under the old names as a second instance, or under others.
    fn restore_elsewhere(&mut self, cluster: usize) {
        let Some(from) = self.some_snapshot(0) else { return };
        let (ids, bump) =
            ((self.random.random(), Some(self.random.random())), BUMP * u64::from(self.chance(2)));
        let etcd = self.truth.begin(cluster, ids, Some(&from), bump);
        let (first, instance) = if self.chance(2) { (0, cluster) } else { (self.unused_node(), 0) };
        let nodes = self.hosts.len();
        self.hosts.retain(|host| host.cluster != cluster);
        self.clusters.truncate(cluster);
        self.clusters.push(etcd);
        (first..first + nodes).for_each(|node| self.add_host(cluster, self.setup(node, instance)));
    }
}
