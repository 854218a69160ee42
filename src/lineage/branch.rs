//! Groups snapshots that are known to be of one history.

use std::collections::{BTreeMap, BTreeSet};

use jiff::SignedDuration;

use super::Trace;
use crate::model::{HistoryId, Position, Provenance, Record, Sample};

/// Two nodes' clocks may differ by this much before a lower revision counts as a rollback.
const CLOCK_SKEW: SignedDuration = SignedDuration::from_mins(5);

/// Snapshots that carry one history ID, or that carry none and follow each other without a break.
pub struct Branch<'a> {
    /// Its snapshots, by revision. There is at least one.
    pub snapshots: Vec<&'a Record>,
    pub ids: BTreeSet<HistoryId>,
}

pub fn provenance(copy: &Record) -> Option<&Provenance> {
    copy.info.history.as_ref()
}

pub fn revision(copy: &Record) -> u64 {
    copy.info.revision.unwrap_or(0)
}

/// A snapshot without an ID goes by its checksum, so that later ones can refer to it.
pub fn id_of(copy: &Record) -> HistoryId {
    let checksum = || HistoryId(copy.info.sha256.map_or([0; 8], |sha256| sha256.prefix()));
    provenance(copy).map_or_else(checksum, |history| history.id)
}

pub fn position(copy: &Record) -> Position {
    provenance(copy).map_or_else(|| Position::at(revision(copy)), |history| history.position)
}

/// An adopted file has no cluster ID, and fits any.
pub fn is_same_etcd(a: Option<&str>, b: Option<&str>) -> bool {
    a.zip(b).is_none_or(|(a, b)| a == b)
}

/// Whether two sorted lists of samples give one revision different contents.
pub fn samples_differ(few: &[Sample], many: &[Sample]) -> bool {
    few.iter().any(|Sample(revision, digest)| {
        let found = many.binary_search_by_key(revision, |sample| sample.0);
        found.is_ok_and(|at| many[at].1 != *digest)
    })
}

/// Whether the clocks say that `later` was taken after `earlier`, though its revision is lower.
pub fn went_back(earlier: &Record, later: &Record) -> bool {
    let is_one_clock =
        earlier.info.node_name == later.info.node_name || earlier.name.has_same_series(&later.name);
    let skew = if is_one_clock { SignedDuration::ZERO } else { CLOCK_SKEW };
    revision(later) < revision(earlier)
        && earlier.name.taken().duration_until(later.name.taken()) > skew
        && !earlier.info.taken_after.contains(&later.name.taken())
}

impl<'a> Branch<'a> {
    /// `snapshots` are sorted by name, with one copy of each.
    pub fn group(snapshots: Vec<&'a Record>, traces: &[Trace<'_>]) -> Vec<Self> {
        let (mut named, mut unnamed) = (BTreeMap::<_, Vec<_>>::new(), Vec::<Self>::new());
        for copy in snapshots {
            if let Some(history) = provenance(copy) {
                named.entry(history.id).or_default().push(copy);
                continue;
            }
            let etcd = copy.info.cluster_id.as_deref();
            match unnamed.iter_mut().rfind(|branch| is_same_etcd(branch.cluster_id(), etcd)) {
                Some(branch) if branch.goes_on_with(copy, traces) => branch.insert(copy),
                _ => unnamed.push(Self { snapshots: vec![copy], ids: [id_of(copy)].into() }),
            }
        }
        for branch in &mut unnamed {
            // The first snapshot after an upgrade took the ID of the one before it.
            let later = branch.ids.iter().filter_map(|id| named.remove(id));
            branch.snapshots.extend(later.flatten());
        }
        let named = named.into_iter().map(|(id, snapshots)| Self { snapshots, ids: [id].into() });
        let mut branches: Vec<_> = unnamed.into_iter().chain(named).collect();
        for branch in &mut branches {
            branch.snapshots.sort_by_key(|copy| (revision(copy), copy.sequence(), &copy.name));
        }
        branches
    }

    fn insert(&mut self, copy: &'a Record) {
        let at = self.snapshots.partition_point(|other| revision(other) <= revision(copy));
        self.snapshots.insert(at, copy);
        self.ids.insert(id_of(copy));
    }

    /// For snapshots without an ID, which come in the order of their names.
    fn goes_on_with(&self, next: &Record, traces: &[Trace<'_>]) -> bool {
        let last = self.last();
        let is_restore = |trace: &Trace<'_>| {
            trace.follows_a_restore
                && Some(trace.cluster_id) == next.info.cluster_id.as_deref()
                && trace.admits(next)
                && self.snapshots.iter().all(|copy| copy.started() < trace.began_at)
        };
        let mut higher =
            self.snapshots.iter().rev().take_while(|copy| revision(copy) > revision(next));
        !higher.any(|copy| went_back(copy, next))
            && revision(next).saturating_sub(revision(last)) < Position::BUMP
            && !traces.iter().any(is_restore)
    }

    pub fn last(&self) -> &'a Record {
        self.snapshots[self.snapshots.len() - 1]
    }

    pub fn cluster_id(&self) -> Option<&'a str> {
        self.snapshots.iter().rev().find_map(|copy| copy.info.cluster_id.as_deref())
    }

    /// Whether any of its snapshots says that etcd was not on `other`.
    pub fn saw(&self, other: &Self) -> bool {
        self.sighted_ids().any(|id| other.ids.contains(&id))
    }

    pub fn sighted_ids(&self) -> impl Iterator<Item = HistoryId> {
        let histories = self.snapshots.iter().filter_map(|copy| provenance(copy));
        histories.flat_map(|history| &history.saw).map(|sighting| sighting.id)
    }

    /// How far raft's index was ahead at least, when it was last seen.
    pub fn raft_lead(&self) -> i64 {
        position(self.last()).raft_lead.0
    }
}
