//! What a new snapshot writes down about its history.

use std::cmp::Reverse;

use super::branch::{Branch, id_of, is_same_etcd, position, provenance, revision, samples_differ};
use super::descent::log_end;
use super::history::{head_of, merge};
use super::{HistoryRef, Lineage, Placement, Trace};
use crate::model::{
    Fingerprint, HistoryId, Position, Provenance, Record, Sample, Sighting, SnapshotInfo,
    TimelineId,
};

/// A manifest keeps this many of its oldest samples, and as many of its newest.
const SAMPLES_AT_EACH_END: usize = 3;
/// Of histories that no listed store holds any more, in case one was only out of reach.
const MAX_UNLISTED_SIGHTINGS: usize = 8;
/// With fewer, a lock or two coming and going would look like a disaster.
const MIN_KEYS: u64 = 5;

/// What a run learnt of etcd. The lineage must have been listed before `position` was read.
pub struct Observation {
    pub position: Position,
    /// Whether a linearizable read gave the position. A stale member proves nothing.
    pub is_current: bool,
    pub peers: Option<Fingerprint>,
    /// All of the snapshot's samples, by revision.
    pub samples: Vec<Sample>,
    /// The timeline that this node began last.
    pub timeline: Option<TimelineId>,
    /// The ID to give a history that is not on record yet.
    pub new_id: HistoryId,
}

pub fn are_most_keys_gone(then: u64, now: u64) -> bool {
    then >= MIN_KEYS && now < then.div_ceil(2)
}

impl Lineage<'_> {
    /// Fills in the history of a new snapshot, whose cluster ID and keys `info` has already.
    pub fn describe(&self, info: &mut SnapshotInfo, live: &Observation) {
        let ends = live.samples.len().saturating_sub(SAMPLES_AT_EACH_END);
        let is_kept = |(number, _): &(usize, _)| *number < SAMPLES_AT_EACH_END || *number >= ends;
        let mut provenance = Provenance {
            id: live.new_id,
            sequence: self.highest_sequence.saturating_add(1),
            instance: self.viewpoint.instance,
            peers: live.peers,
            position: live.position,
            samples: live
                .samples
                .iter()
                .copied()
                .enumerate()
                .filter(is_kept)
                .map(|(_, kept)| kept)
                .collect(),
            timeline: None,
            steady_since: None,
            saw: Vec::new(),
        };
        let etcd = info.cluster_id.clone().unwrap_or_default();
        if !live.is_current {
            provenance.id =
                self.newest_of_etcd(&etcd).map_or(live.new_id, |history| self[history].id());
            info.history = Some(provenance);
            return;
        }
        let witness = Witness { lineage: self, etcd: &etcd, live };
        let own = witness.branch();
        if let Some((history, branch)) = own {
            provenance.id = id_of(branch.last());
            let last =
                if witness.goes_on_from(history) { self[history].last() } else { branch.last() };
            if last
                .info
                .keys
                .zip(info.keys)
                .is_some_and(|(then, now)| !are_most_keys_gone(then, now))
            {
                let before = super::branch::provenance(last).and_then(|last| last.steady_since);
                provenance.steady_since = before.or(last.info.revision);
                info.steady_since = last.info.steady_since.or(Some(last.name.taken()));
            }
        }
        let is_elsewhere = |placement: &Placement| {
            placement.history().is_some_and(|history| Some(history) != own.map(|(own, _)| own))
        };
        provenance.timeline = witness
            .timeline()
            .filter(|(_, placement)| !is_elsewhere(placement))
            .map(|(trace, _)| trace.id);
        info.history = Some(provenance);
        let saw = witness.sightings(own, info);
        info.history.iter_mut().for_each(|history| history.saw.clone_from(&saw));
    }
}

/// Compares the live etcd with what is on record.
struct Witness<'l, 'a> {
    lineage: &'l Lineage<'a>,
    etcd: &'l str,
    live: &'l Observation,
}

impl<'l, 'a> Witness<'l, 'a> {
    fn continues(&self, copy: &Record) -> bool {
        let Observation { position: live, samples, .. } = self.live;
        is_same_etcd(copy.info.cluster_id.as_deref(), Some(self.etcd))
            && live.revision >= revision(copy)
            && live.can_follow(&position(copy))
            && provenance(copy).is_none_or(|history| !samples_differ(&history.samples, samples))
    }

    fn continues_trace(&self, trace: &Trace<'_>) -> bool {
        trace.cluster_id == self.etcd
            && self.live.position.revision >= trace.end
            && self.live.position.can_follow(&trace.began)
    }

    /// The timeline that this node began last, if etcd may still be on it.
    fn timeline(&self) -> Option<&'l (Trace<'a>, Placement)> {
        let mut traces = self.lineage.traces.iter();
        traces
            .find(|(trace, _)| Some(trace.id) == self.live.timeline && self.continues_trace(trace))
    }

    /// Whether the change log shows that etcd has left the history.
    fn log_has_left(&self, history: HistoryRef) -> bool {
        let own = Placement::On(history);
        let restored =
            self.timeline().filter(|(now, placement)| now.follows_a_restore && *placement != own);
        let before = restored.and_then(|(now, _)| now.previous);
        self.lineage
            .traces_on(history)
            .any(|trace| !self.continues_trace(trace) || Some(trace.id) == before)
    }

    fn goes_on_from_branch(&self, history: HistoryRef, branch: &Branch<'_>) -> bool {
        !self.log_has_left(history) && branch.snapshots.iter().all(|copy| self.continues(copy))
    }

    fn goes_on_from(&self, history: HistoryRef) -> bool {
        self.lineage[history]
            .branches
            .iter()
            .all(|branch| self.goes_on_from_branch(history, branch))
    }

    fn branches(&self) -> impl Iterator<Item = (HistoryRef, &'l Branch<'a>)> + use<'l, 'a> {
        let lineage = self.lineage;
        lineage.all().flat_map(move |history| {
            lineage[history].branches.iter().map(move |branch| (history, branch))
        })
    }

    fn is_own(&self, branch: &Branch<'_>) -> bool {
        self.lineage.own.is_some_and(|own| branch.ids.contains(&id_of(own)))
    }

    /// The branch that etcd is on. One that was joined to a history that etcd has left must be this
    /// node's own: it was named while that history was out of sight.
    fn branch(&self) -> Option<(HistoryRef, &'l Branch<'a>)> {
        let passing =
            self.branches().filter(|(history, branch)| self.goes_on_from_branch(*history, branch));
        let passing =
            passing.filter(|(history, branch)| self.goes_on_from(*history) || self.is_own(branch));
        // An original can seem to go on from its clone, but is nearer to its own history.
        passing.max_by_key(|(history, branch)| {
            let lead = self.lineage[*history].branches.iter().map(Branch::raft_lead).max();
            let rank = self.lineage.rank(*history);
            (self.goes_on_from(*history), lead, rank, head_of(&branch.snapshots).sequence)
        })
    }

    fn sightings(
        &self,
        own: Option<(HistoryRef, &Branch<'_>)>,
        info: &SnapshotInfo,
    ) -> Vec<Sighting> {
        let lineage = self.lineage;
        let whole = own.map(|(history, _)| history).filter(|history| self.goes_on_from(*history));
        let mut earlier = whole.map(|history| lineage[history].sightings()).unwrap_or_default();
        let just_left = |history: HistoryRef| {
            lineage[history].branches.iter().any(|branch| self.is_own(branch))
                || lineage.viewpoint.took(lineage[history].last())
        };
        let is_same_place =
            |history: HistoryRef| just_left(history) || lineage[history].shares_machines_with(info);
        let is_replaced = |history: HistoryRef| {
            let mut left =
                lineage.all().filter(|other| Some(*other) != whole && is_same_place(*other));
            left.any(|other| other == history || lineage.replaced(other, history))
        };

        let mut saw = Vec::new();
        for (history, branch) in self.branches() {
            // It may be another node's name for the very history that etcd is on.
            let is_undecided =
                !self.goes_on_from(history) && self.goes_on_from_branch(history, branch);
            if Some(history) == whole || is_undecided {
                continue;
            }
            let known =
                branch.ids.iter().filter_map(|id| earlier.remove(id)).reduce(|a, b| merge(a, &b));
            let (id, head) = (id_of(branch.last()), head_of(&branch.snapshots));
            // It stays as it was, so that a history that goes on regardless is seen to.
            let replaced_at = match known.and_then(|known| known.replaced_at) {
                Some(then) if !just_left(history) => Some(then),
                _ => is_replaced(history).then_some(head),
            };
            let log_end = log_end(&lineage.traces, history);
            let went_on = known.is_some_and(|known| {
                !known.head.covers(head) || known.log_end.is_some_and(|then| Some(then) < log_end)
            });
            let now = Sighting { id, head, replaced_at, log_end, went_on };
            saw.push(known.map_or(now, |known| merge(known, &now)));
        }
        let mut unlisted: Vec<_> = earlier.into_values().collect();
        unlisted.sort_by_key(|sighting| Reverse(sighting.head.sequence));
        saw.extend(unlisted.into_iter().take(MAX_UNLISTED_SIGHTINGS));
        saw
    }
}
