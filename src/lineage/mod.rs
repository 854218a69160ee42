//! The one account of history: which history each snapshot and timeline is on, and which history
//! followed which. No I/O happens here.
//!
//! A *history* is the life of a keyspace from one restore or wipe to the next. Within it the revision
//! orders everything. Between histories, order comes from what each run wrote down: the other
//! histories that it saw, and how far they had come. Clocks only order the manifests that lack this.
//!
//! `branch` groups the snapshots, `history` joins the groups, `descent` orders the result, `trace`
//! places the timelines, `observe` decides what a new snapshot writes down, and `naming` is for operators.

mod branch;
mod descent;
mod history;
mod naming;
mod observe;
mod trace;

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use self::branch::Branch;
use self::descent::Descent;
pub use self::history::History;
pub use self::observe::{Observation, are_most_keys_gone};
pub use self::trace::{Placement, Trace};
use crate::model::{
    ClusterName, Fingerprint, HistoryId, NodeName, Owner, Position, Record, Sha256, SnapshotName,
    Standing, Status,
};

/// The node that asks.
#[derive(Debug, Clone, Copy)]
pub struct Viewpoint<'a> {
    pub node: &'a NodeName,
    pub cluster: Option<&'a ClusterName>,
    /// See [`crate::model::Provenance::instance`].
    pub instance: Fingerprint,
}

/// What this node's etcd says of itself.
pub struct LiveEtcd {
    pub cluster_id: String,
    pub position: Position,
}

/// Refers to one history of a [`Lineage`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct HistoryRef(usize);

/// The histories of one `cluster_name`.
pub struct Lineage<'a> {
    viewpoint: Viewpoint<'a>,
    histories: Vec<History<'a>>,
    by_file: BTreeMap<(&'a SnapshotName, Option<Sha256>), HistoryRef>,
    traces: Vec<(Trace<'a>, Placement)>,
    descent: Descent,
    /// The newest snapshot that this node took and still has.
    own: Option<&'a Record>,
    current: Option<HistoryRef>,
    /// Whether etcd itself has confirmed which history is current.
    is_current_confirmed: bool,
    highest_sequence: u64,
}

impl Viewpoint<'_> {
    /// Whether this very instance took the snapshot, and has it on its disk.
    fn took(&self, copy: &Record) -> bool {
        copy.store.is_local()
            && copy.is_of_node(self.node)
            && copy.info.history.as_ref().is_none_or(|history| history.instance == self.instance)
    }
}

impl<'a> Lineage<'a> {
    /// `records` may hold any store's copies, of any cluster. `traces` may be left out.
    pub fn new(
        records: impl IntoIterator<Item = &'a Record>,
        traces: &[Trace<'a>],
        viewpoint: Viewpoint<'a>,
    ) -> Self {
        let files = records.into_iter().filter(|copy| copy.status.has_file());
        let (mut snapshots, others): (Vec<_>, Vec<_>) =
            files.partition(|copy| copy.info.is_of_cluster(viewpoint.cluster));
        let highest_sequence = snapshots.iter().chain(&others).map(|copy| copy.sequence()).max();
        // A stale member's snapshot may be anywhere in its history, so it proves nothing.
        snapshots.retain(|copy| copy.status != Status::Suspect && copy.info.revision.is_some());
        let own = snapshots.iter().copied().filter(|copy| viewpoint.took(copy));
        let own = own.max_by_key(|copy| (copy.sequence(), &copy.name));
        snapshots.sort_by_key(|copy| (&copy.name, copy.info.sha256, !copy.store.is_local()));
        snapshots.dedup_by(|later, first| later.is_copy_of(first));

        let histories = History::join(Branch::group(snapshots, traces));
        let by_file = histories.iter().enumerate().flat_map(|(number, history)| {
            let key = |copy: &&'a Record| (&copy.name, copy.info.sha256);
            history.snapshots.iter().map(move |copy| (key(copy), HistoryRef(number)))
        });
        let traces = trace::place(traces, &histories);
        let mut lineage = Self {
            by_file: by_file.collect(),
            descent: Descent::new(&histories, &traces, &others),
            viewpoint,
            histories,
            traces,
            own,
            current: None,
            is_current_confirmed: false,
            highest_sequence: highest_sequence.unwrap_or(0),
        };
        lineage.current = lineage.descent.current(own.and_then(|copy| lineage.history_of(copy)));
        lineage
    }

    pub fn all(&self) -> impl Iterator<Item = HistoryRef> + use<> {
        (0..self.histories.len()).map(HistoryRef)
    }

    /// A suspect snapshot counts towards the history that it names, or the newest with its cluster ID.
    pub fn history_of(&self, copy: &Record) -> Option<HistoryRef> {
        if let Some(history) = self.by_file.get(&(&copy.name, copy.info.sha256)) {
            return Some(*history);
        }
        if !copy.info.is_of_cluster(self.viewpoint.cluster) {
            return None;
        }
        let id = copy.info.history.as_ref().map(|history| history.id);
        let named = self.all().find(|history| id.is_some_and(|id| self[*history].is_called(id)));
        named.or_else(|| self.newest_of_etcd(copy.info.cluster_id.as_deref()?))
    }

    fn newest_of_etcd(&self, cluster_id: &str) -> Option<HistoryRef> {
        let same = self.all().filter(|history| self[*history].cluster_id() == Some(cluster_id));
        same.max_by_key(|history| self.rank(*history))
    }

    /// The histories that nothing has followed. Each is a cluster of its own.
    pub fn clusters(&self) -> &[HistoryRef] {
        &self.descent.heads
    }

    /// The current history of this node's cluster. `None` if there is none, or no telling which.
    pub fn current(&self) -> Option<HistoryRef> {
        self.current
    }

    /// The clusters other than this node's, if there are several or its own seems to have been
    /// followed by one on other machines.
    pub fn other_clusters(&self) -> Vec<HistoryRef> {
        self.clusters().iter().copied().filter(|head| Some(*head) != self.current).collect()
    }

    /// Whether a snapshot of this etcd may come after a history on other machines. Only their change
    /// logs show whether that has really ended.
    pub fn may_follow_another(&self, cluster_id: &str) -> bool {
        self.own.is_none_or(|own| own.info.cluster_id.as_deref() != Some(cluster_id))
            || self.has_unconfirmed_end()
    }

    /// Whether the snapshots alone leave it open which history this node's cluster is on.
    pub fn is_contested(&self) -> bool {
        !(self.own.is_some() && self.is_current_clear()) && self.rivals().nth(1).is_some()
    }

    /// Whether `current` is its cluster's current history. One at the same addresses may have come later.
    fn is_current_clear(&self) -> bool {
        self.current.is_some_and(|current| {
            let mut others =
                self.rivals().filter(|other| *other != current && !self.follows(current, *other));
            self.clusters().contains(&current)
                && !others.any(|other| self[other].shares_addresses_with(&self[current]))
        })
    }

    /// The histories that may still go on: no machine was seen to leave them.
    fn rivals(&self) -> impl Iterator<Item = HistoryRef> {
        self.all().filter(|history| self.all().all(|later| !self.replaced(later, *history)))
    }

    /// If the snapshots leave the current history open, picks the one that this node's etcd is on.
    pub fn with_etcd(mut self, live: Option<&LiveEtcd>) -> Self {
        let Some(LiveEtcd { cluster_id, position }) = live.filter(|_| self.is_contested()) else {
            return self;
        };
        let goes_on = |history: &HistoryRef| {
            let own = &self[*history];
            own.cluster_id() == Some(cluster_id)
                && position.revision >= own.head().revision
                && position.can_follow(&branch::position(own.last()))
        };
        if let [only] = self.rivals().filter(goes_on).collect::<Vec<_>>()[..] {
            (self.current, self.is_current_confirmed) = (Some(only), true);
        }
        self
    }

    /// The ID of the history that this node last took a snapshot of.
    pub fn own_id(&self) -> Option<HistoryId> {
        self.own.map(branch::id_of)
    }

    /// Whether `later` came after `earlier`, directly or not.
    pub fn follows(&self, later: HistoryRef, earlier: HistoryRef) -> bool {
        self.descent.ancestors[later.0].contains(&earlier)
    }

    /// Whether the same machines were seen to go from `earlier` to `later`, directly or not.
    pub fn replaced(&self, later: HistoryRef, earlier: HistoryRef) -> bool {
        self.descent.replaced[later.0].contains(&earlier)
    }

    /// The histories that may have come before `later`: those that did, those that ran at the same
    /// addresses while an outage hid each from the other, and whatever came before the latter.
    pub fn possible_ancestors(&self, later: HistoryRef) -> BTreeSet<HistoryRef> {
        let own = &self[later];
        let was_hidden = |other: &HistoryRef| {
            let other = &self[*other];
            own.shares_addresses_with(other) && !own.saw(other) && !other.saw(own)
        };
        let nearest = self.all().filter(was_hidden).chain([later]);
        let with_ancestors = |history: HistoryRef| {
            self.descent.ancestors[history.0].iter().copied().chain([history])
        };
        nearest.flat_map(with_ancestors).filter(|history| *history != later).collect()
    }

    /// The other histories that may be this very one, under another node's name for it.
    pub fn possible_aliases(&self, history: HistoryRef) -> impl Iterator<Item = HistoryRef> {
        self.all().filter(move |other| *other != history && self[history].may_be(&self[*other]))
    }

    /// Whether a history that seemed to follow this one has turned out to be another cluster's.
    pub fn has_outlived_a_clone(&self, history: HistoryRef) -> bool {
        let is_clone =
            |other: HistoryRef| self[other].saw(&self[history]) && self[history].saw(&self[other]);
        self.clusters().contains(&history) && self.other_than(history).any(is_clone)
    }

    fn other_than(&self, history: HistoryRef) -> impl Iterator<Item = HistoryRef> {
        self.all().filter(move |other| *other != history && !self.follows(history, *other))
    }

    /// Whether the snapshot is of `history`, of one before it, or of none that is known.
    pub fn leads_to(&self, copy: &Record, history: Option<HistoryRef>) -> bool {
        let both = self.history_of(copy).zip(history);
        both.is_none_or(|(own, history)| own == history || self.follows(history, own))
    }

    /// The first history that came after this one.
    pub fn successor(&self, earlier: HistoryRef) -> Option<HistoryRef> {
        let later = self.all().filter(|later| self.follows(*later, earlier));
        later.min_by_key(|later| self.rank(*later))
    }

    /// Whether a history seems to have ended, but only because one on other machines has seen it.
    /// Its change log may then show that it goes on.
    pub fn has_unconfirmed_end(&self) -> bool {
        self.descent.ancestors != self.descent.replaced
    }

    /// Higher for a history that followed another, and different for each.
    pub fn rank(&self, history: HistoryRef) -> usize {
        self.descent.ranks[history.0]
    }

    pub fn owner(&self, history: HistoryRef) -> Owner {
        let Some(current) = self.current else { return Owner::OtherCluster };
        let is_shared =
            (self.clusters().iter()).any(|head| *head != current && self.replaced(*head, history));
        match (self.replaced(current, history), is_shared) {
            _ if history == current => Owner::ThisCluster,
            (true, false) => Owner::ThisCluster,
            (true, true) => Owner::Unconfirmed,
            (false, false) if self.follows(current, history) => Owner::Unconfirmed,
            (false, _) => Owner::OtherCluster,
        }
    }

    /// A file that no history holds counts as newest, so that nothing passes over it silently.
    /// An imported one counts as oldest, so that it pushes out no other.
    pub fn standing(&self, copy: &Record) -> Standing {
        match self.history_of(copy) {
            Some(history) => Standing { rank: self.rank(history), owner: self.owner(history) },
            None if copy.info.imported.is_some() => Standing::default(),
            None => Standing {
                rank: self.current.map_or(0, |current| self.rank(current)),
                owner: Owner::ThisCluster,
            },
        }
    }

    /// Each timeline that was given, and where it lies.
    pub fn traces(&self) -> &[(Trace<'a>, Placement)] {
        &self.traces
    }

    /// The timelines that are known to be on `history`.
    pub fn traces_on(&self, history: HistoryRef) -> impl Iterator<Item = &Trace<'a>> {
        trace::on(&self.traces, history)
    }
}

impl<'a> std::ops::Index<HistoryRef> for Lineage<'a> {
    type Output = History<'a>;

    fn index(&self, history: HistoryRef) -> &History<'a> {
        &self.histories[history.0]
    }
}
