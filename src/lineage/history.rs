//! Joins the branches that nodes named apart, but that nothing tells apart.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::branch::{self, Branch, id_of, is_same_etcd, position, provenance, revision, went_back};
use crate::model::{Head, HistoryId, NodeName, Position, Record, Sample, Sighting};

/// The life of a keyspace from one restore or wipe to the next, as far as its snapshots show it.
pub struct History<'a> {
    /// One copy of each of its snapshots, oldest first. There is at least one.
    pub snapshots: Vec<&'a Record>,
    pub(super) branches: Vec<Branch<'a>>,
}

impl<'a> History<'a> {
    pub(super) fn join(branches: Vec<Branch<'a>>) -> Vec<Self> {
        let sighted: BTreeSet<_> = branches.iter().flat_map(Branch::sighted_ids).collect();
        let mut branches = branches;
        // Those that are tied to others by a sighting go first. The rest join the one that they
        // fit. One that fits several stays apart, until its node's next snapshot tells.
        branches.sort_by_cached_key(|branch| {
            let seen = branch.sighted_ids().collect::<BTreeSet<_>>().len();
            let is_loose = seen == 0 && branch.ids.is_disjoint(&sighted);
            (is_loose, seen, branch.last().sequence())
        });
        let mut histories = Vec::<Self>::new();
        for branch in branches {
            let mut fitting: Vec<_> =
                histories.iter_mut().filter(|history| history.can_hold(&branch)).collect();
            if let [history] = &mut fitting[..] {
                history.snapshots.extend(&branch.snapshots);
                history.snapshots.sort_by_key(|copy| (revision(copy), copy.sequence(), &copy.name));
                history.branches.push(branch);
            } else {
                histories
                    .push(Self { snapshots: branch.snapshots.clone(), branches: vec![branch] });
            }
        }
        histories
    }

    fn can_hold(&self, branch: &Branch<'_>) -> bool {
        let together = || self.snapshots.iter().chain(&branch.snapshots).copied();
        is_same_etcd(self.cluster_id(), branch.cluster_id())
            && self.branches.iter().all(|own| !own.saw(branch) && !branch.saw(own))
            && rise_together(together().map(position).collect())
            && samples_agree(together())
            && self
                .branches
                .iter()
                .all(|own| !clocks_part(own, branch) && !clocks_part(branch, own))
    }

    /// Whether nothing tells the two apart. They are kept apart if one of them also fits a third.
    pub(super) fn may_be(&self, other: &Self) -> bool {
        other.branches.iter().all(|branch| self.can_hold(branch))
    }

    pub fn first(&self) -> &'a Record {
        self.snapshots[0]
    }

    pub fn last(&self) -> &'a Record {
        self.snapshots[self.snapshots.len() - 1]
    }

    /// One of its IDs.
    pub fn id(&self) -> HistoryId {
        id_of(self.last())
    }

    pub fn is_called(&self, id: HistoryId) -> bool {
        self.branches.iter().any(|branch| branch.ids.contains(&id))
    }

    pub fn cluster_id(&self) -> Option<&'a str> {
        self.branches.iter().find_map(Branch::cluster_id)
    }

    /// The nodes that took its snapshots.
    pub fn nodes(&self) -> BTreeSet<&'a NodeName> {
        self.snapshots.iter().filter_map(|copy| copy.info.node_name.as_ref()).collect()
    }

    pub fn head(&self) -> Head {
        head_of(&self.snapshots)
    }

    /// A bound below which it wrote no revision, since each takes an entry in its own raft log.
    pub fn lowest_revision(&self) -> u64 {
        let known = self.snapshots.iter().filter_map(|copy| provenance(copy));
        let lead =
            known.map(|history| history.position.raft_lead.1).filter(|lead| *lead < i64::MAX);
        let bound = lead.min().map(|lead| lead.min(0).unsigned_abs());
        bound.unwrap_or(u64::MAX).min(revision(self.first()))
    }

    /// The earliest and the latest time on its snapshots.
    pub fn dates(&self) -> (Timestamp, Timestamp) {
        let times = || self.snapshots.iter().map(|copy| copy.started());
        (times().min().unwrap_or_default(), times().max().unwrap_or_default())
    }

    /// Whether none of its manifests says anything about history.
    pub(super) fn is_unnamed(&self) -> bool {
        self.snapshots.iter().all(|copy| provenance(copy).is_none())
    }

    /// All that its snapshots say of each other history.
    pub(super) fn sightings(&self) -> BTreeMap<HistoryId, Sighting> {
        let mut all = BTreeMap::new();
        let histories = self.snapshots.iter().filter_map(|copy| provenance(copy));
        for sighting in histories.flat_map(|history| &history.saw) {
            all.entry(sighting.id)
                .and_modify(|known| *known = merge(*known, sighting))
                .or_insert(*sighting);
        }
        all
    }

    pub(super) fn saw(&self, other: &Self) -> bool {
        self.branches.iter().flat_map(Branch::sighted_ids).any(|id| other.is_called(id))
    }

    pub(super) fn shares_addresses_with(&self, other: &Self) -> bool {
        let peers = |history: &Self| provenance(history.last()).and_then(|last| last.peers);
        peers(self).is_some() && peers(self) == peers(other)
    }

    /// Whether the two ran at the same addresses, so that they cannot both go on.
    pub(super) fn shares_machines_with(&self, info: &crate::model::SnapshotInfo) -> bool {
        let peers = info.history.as_ref().and_then(|history| history.peers);
        self.snapshots.iter().any(|copy| {
            (peers.is_some() && provenance(copy).and_then(|history| history.peers) == peers)
                || (copy.info.node_name == info.node_name
                    && is_same_etcd(copy.info.cluster_id.as_deref(), info.cluster_id.as_deref()))
        })
    }
}

pub(super) fn head_of(snapshots: &[&Record]) -> Head {
    let own = |copy: &&Record| Head { revision: revision(copy), sequence: copy.sequence() };
    snapshots.iter().map(own).fold(Head::default(), Head::max)
}

/// The later of what two sightings of one history say, of which `b` is the newer.
pub(super) fn merge(a: Sighting, b: &Sighting) -> Sighting {
    Sighting {
        id: a.id,
        head: a.head.max(b.head),
        replaced_at: a.replaced_at.into_iter().chain(b.replaced_at).reduce(Head::max),
        log_end: a.log_end.max(b.log_end),
        went_on: b.went_on,
    }
}

/// Whether one history can have been at each of them.
fn rise_together(mut positions: Vec<Position>) -> bool {
    positions.sort_by_key(|at| (at.revision, at.raft_lead.0, at.raft_term.0));
    let mut floor = Position { revision: 0, raft_lead: (i64::MIN, 0), raft_term: (0, 0) };
    positions.iter().all(|at| {
        let follows = at.can_follow(&floor);
        floor.raft_lead.0 = floor.raft_lead.0.max(at.raft_lead.0);
        floor.raft_term.0 = floor.raft_term.0.max(at.raft_term.0);
        follows
    })
}

fn samples_agree<'a>(snapshots: impl Iterator<Item = &'a Record>) -> bool {
    let mut digests = BTreeMap::new();
    let mut samples = snapshots.filter_map(provenance).flat_map(|history| &history.samples);
    samples.all(|Sample(revision, digest)| *digests.entry(revision).or_insert(digest) == digest)
}

/// Snapshots without an ID have only their times to show that a restore lay between two branches.
fn clocks_part(unnamed: &Branch<'_>, other: &Branch<'_>) -> bool {
    let is_unnamed = |branch: &Branch<'_>| branch::provenance(branch.snapshots[0]).is_none();
    let both = is_unnamed(unnamed) && is_unnamed(other);
    let has_fallen =
        |a: &Branch<'_>, b: &Branch<'_>| b.snapshots.iter().any(|copy| went_back(a.last(), copy));
    both || (is_unnamed(unnamed) && (has_fallen(unnamed, other) || has_fallen(other, unnamed)))
}
