//! Which faults each node gets. It follows from the seed alone.

use std::time::Duration;

use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{RngExt, SeedableRng};

use super::config::{BULKY, NODES, SURVIVOR};
use super::trap::{Change, Harm, Point};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Kill,
    FullDisk,
    CutEtcd,
    StallEtcd,
    CutStore,
    StallStore,
    ServerError,
    LeaderChange,
    /// `kill -9` of the node's own etcd member, which is started again once the run has ended.
    KillMember,
    /// etcd is stopped, restored to a recent snapshot, and started again.
    Restore,
    /// A second etcd, restored from a backup, saves into the same bucket.
    Clone,
    /// Something else removes the only copy of a snapshot.
    Loss,
    ClockForward,
    ClockBack,
    Reload,
    BadReload,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    /// etcd is about to give its first answer.
    Snapshot,
    /// Part of the stream has arrived, and the temporary file exists.
    Compress,
    /// The file is published, and the index does not know yet.
    Index,
    Upload,
    /// A multipart upload is open, and one of its parts is on its way.
    Part,
    Retention,
    /// Some time after a run began, to land between the others.
    Anywhere,
}

const ETCD: &[Stage] = &[Stage::Snapshot, Stage::Compress];
const STORE: &[Stage] = &[Stage::Upload, Stage::Retention];
const ANY: &[Stage] = &[Stage::Snapshot, Stage::Compress, Stage::Upload, Stage::Retention];

/// Shuffled and dealt again and again, so that one pass has every kind, and a kill at every stage.
pub const DECK: [(Kind, &[Stage]); 27] = [
    (Kind::Kill, &[Stage::Snapshot]),
    (Kind::Kill, &[Stage::Compress]),
    (Kind::Kill, &[Stage::Index]),
    (Kind::Kill, &[Stage::Upload]),
    (Kind::Kill, &[Stage::Part]),
    (Kind::Kill, &[Stage::Retention]),
    (Kind::Kill, &[Stage::Anywhere]),
    (Kind::Kill, &[Stage::Anywhere]),
    (Kind::FullDisk, ETCD),
    (Kind::FullDisk, &[Stage::Index, Stage::Upload, Stage::Retention]),
    (Kind::CutEtcd, ETCD),
    (Kind::StallEtcd, ETCD),
    (Kind::CutStore, &[Stage::Upload, Stage::Part, Stage::Retention]),
    (Kind::StallStore, &[Stage::Upload, Stage::Part, Stage::Retention]),
    (Kind::ServerError, &[Stage::Upload]),
    (Kind::ServerError, &[Stage::Part]),
    (Kind::ServerError, &[Stage::Retention]),
    (Kind::LeaderChange, ETCD),
    (Kind::KillMember, ETCD),
    (Kind::Restore, &[Stage::Anywhere]),
    (Kind::Clone, &[Stage::Anywhere]),
    (Kind::Loss, &[Stage::Anywhere]),
    (Kind::ClockForward, ANY),
    (Kind::ClockBack, ANY),
    (Kind::Reload, ETCD),
    (Kind::Reload, STORE),
    (Kind::BadReload, ANY),
];

#[derive(Debug, Clone, Copy)]
pub struct Fault {
    pub kind: Kind,
    pub stage: Stage,
    /// Runs to let pass first, so that it is not always the same job that is hit.
    pub after_runs: usize,
    /// An outage until the run ends, not one hiccup; a disk with no byte left, not just too few.
    pub is_severe: bool,
    /// Picks the details.
    dice: u16,
}

impl Fault {
    fn pick<T: Copy, const N: usize>(self, choices: [T; N]) -> T {
        choices[usize::from(self.dice) % N]
    }

    pub fn point(self) -> Option<Point> {
        let is_done = self.dice & 0x100 != 0;
        Some(match self.stage {
            Stage::Snapshot => Point::FirstAnswer,
            Stage::Compress | Stage::Index => Point::MidStream,
            Stage::Upload => {
                let change = self.pick([Change::PutManifest, Change::PutSnapshot]);
                Point::Store { change, is_done }
            }
            Stage::Part => Point::Store { change: Change::PutPart, is_done },
            Stage::Retention => Point::Store { change: Change::DeleteSnapshot, is_done },
            Stage::Anywhere => return None,
        })
    }

    pub fn delay(self) -> Duration {
        Duration::from_millis(u64::from(self.dice % 250))
    }

    pub fn harm(self) -> Option<Harm> {
        match self.kind {
            Kind::CutEtcd | Kind::CutStore => Some(Harm::Cut),
            Kind::StallEtcd | Kind::StallStore => Some(Harm::Stall),
            Kind::ServerError => Some(Harm::Answer(self.pick([500, 502, 503, 504, 507]))),
            _ => None,
        }
    }

    /// In seconds. Forward only a little, since retention spares a snapshot until its time has come.
    pub fn clock_step(self) -> Option<i32> {
        match self.kind {
            Kind::ClockForward => Some(self.pick([2, 5, 9])),
            Kind::ClockBack => Some(-self.pick([1, 4, 60, 600, 200_000])),
            _ => None,
        }
    }
}

pub fn deal(seed: u64, count: usize) -> [Vec<Fault>; NODES.len()] {
    let mut random = StdRng::seed_from_u64(seed);
    let mut hands = NODES.map(|_| Vec::new());
    let mut anyone = (0..NODES.len()).cycle();
    let mut mortals = anyone.clone().filter(|node| *node != SURVIVOR);
    let mut deck = Vec::new();
    for dealt in 0..count {
        if deck.is_empty() {
            deck = DECK.to_vec();
            deck.shuffle(&mut random);
        }
        let (kind, stages) = deck.pop().unwrap();
        let stage = *stages.choose(&mut random).unwrap();
        let node = match (kind, stage) {
            (_, Stage::Part) => Some(BULKY),
            (Kind::Restore | Kind::Clone | Kind::Loss, _) => Some(SURVIVOR),
            (Kind::Kill, _) => mortals.next(),
            _ => anyone.next(),
        };
        hands[node.unwrap()].push(Fault {
            kind,
            stage,
            after_runs: usize::from(random.random_ratio(1, 4)),
            // A short soak must not leave it to luck whether anything fails.
            is_severe: dealt < DECK.len() || random.random_ratio(2, 3),
            dice: random.random(),
        });
    }
    hands
}
