//! Which history followed which.
//!
//! A history *replaced* another if the same machines were seen to go from one to the other. One on
//! other machines *follows* for as long as the earlier one stays silent: a restore onto new hosts and
//! a clone look the same, until the original goes on.

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::history::merge;
use super::{History, HistoryRef, Placement, Trace, trace};
use crate::model::{Record, Sighting};

type Ancestors = Vec<BTreeSet<HistoryRef>>;

/// The order of the histories, each by its index.
pub struct Descent {
    /// For each history, those that it replaced, directly or not.
    pub replaced: Ancestors,
    /// The same, and those that it only seems to follow.
    pub ancestors: Ancestors,
    pub heads: Vec<HistoryRef>,
    pub ranks: Vec<usize>,
}

impl Descent {
    /// `others` are the snapshots under other cluster names.
    pub fn new(
        histories: &[History<'_>],
        traces: &[(Trace<'_>, Placement)],
        others: &[&Record],
    ) -> Self {
        let all = || (0..histories.len()).map(HistoryRef);
        let seen: Vec<_> = histories.iter().map(|own| sightings(own, histories)).collect();
        let saw = |later: HistoryRef, earlier: HistoryRef| seen[later.0][earlier.0];
        let left_last = |later: HistoryRef, earlier: HistoryRef| {
            let at = saw(later, earlier).and_then(|sighting| sighting.replaced_at);
            at.map(|at| at.covers(histories[earlier.0].head()))
        };
        // When each has seen the other, a restore was undone, or both go on.
        let replaced = closure(histories.len(), |later, earlier| match saw(earlier, later) {
            None => left_last(later, earlier).is_some(),
            Some(_) => {
                left_last(later, earlier) == Some(true) && left_last(earlier, later) != Some(true)
            }
        });
        let is_silent = |sighting: Sighting, earlier: HistoryRef| {
            !sighting.went_on
                && sighting.head.covers(histories[earlier.0].head())
                && sighting.log_end.is_none_or(|then| log_end(traces, earlier) <= Some(then))
        };
        let ancestors = closure(histories.len(), |later, earlier| {
            let mut only_ours = replaced[later.0].difference(&replaced[earlier.0]).chain([&later]);
            replaced[later.0].contains(&earlier)
                || (saw(later, earlier).is_some_and(|sighting| is_silent(sighting, earlier))
                    && only_ours.all(|ours| saw(earlier, *ours).is_none()))
        });

        let mut heads: Vec<_> =
            all().filter(|history| ancestors.iter().all(|set| !set.contains(history))).collect();
        let stays = |head: &HistoryRef| !is_renamed(&histories[head.0], others);
        if heads.iter().any(stays) {
            heads.retain(stays);
        }
        let mut order: Vec<_> = all().collect();
        order.sort_by_key(|history| {
            (ancestors[history.0].len(), histories[history.0].head().sequence)
        });
        let ranks =
            all().map(|history| order.iter().take_while(|other| **other != history).count());
        Self { ranks: ranks.collect(), replaced, ancestors, heads }
    }

    /// The current history of the machines that were last seen on `own`, or else the only one.
    pub fn current(&self, own: Option<HistoryRef>) -> Option<HistoryRef> {
        let mut last: Vec<_> = match own {
            None => self.heads.clone(),
            Some(own) => (0..self.replaced.len())
                .map(HistoryRef)
                .filter(|history| *history == own || self.replaced[history.0].contains(&own))
                .filter(|history| self.replaced.iter().all(|set| !set.contains(history)))
                .collect(),
        };
        if last.len() > 1 {
            last.retain(|history| self.heads.contains(history));
        }
        if let [only] = last[..] { Some(only) } else { None }
    }
}

/// Where the change log of a history ends, by its own nodes' clocks.
pub(super) fn log_end(traces: &[(Trace<'_>, Placement)], history: HistoryRef) -> Option<Timestamp> {
    trace::on(traces, history).map(|trace| trace.ended_at).max()
}

/// What `own` says of each of `histories`. Where nothing was written down, the clocks stand in.
fn sightings(own: &History<'_>, histories: &[History<'_>]) -> Vec<Option<Sighting>> {
    let of = |history: &History<'_>, other: &History<'_>| {
        let written = history.sightings().into_values().filter(|seen| other.is_called(seen.id));
        written.reduce(|a, b| merge(a, &b))
    };
    let by_the_clocks = |other: &History<'_>| {
        let is_later = other.dates().1 <= own.dates().0 && other.dates() != own.dates();
        let is_one_cluster =
            own.cluster_id() == other.cluster_id() || !own.nodes().is_disjoint(&other.nodes());
        ((own.is_unnamed() || other.is_unnamed()) && is_later && of(other, own).is_none()).then(
            || {
                let (id, head) = (other.id(), other.head());
                Sighting {
                    id,
                    head,
                    replaced_at: is_one_cluster.then_some(head),
                    log_end: None,
                    went_on: false,
                }
            },
        )
    };
    let one = |other: &History<'_>| {
        (!std::ptr::eq(own, other)).then(|| of(own, other).or_else(|| by_the_clocks(other)))?
    };
    histories.iter().map(one).collect()
}

/// For each history, all that `is_parent` leads to. Histories in a circle follow none of each other.
fn closure(count: usize, is_parent: impl Fn(HistoryRef, HistoryRef) -> bool) -> Ancestors {
    let all = || (0..count).map(HistoryRef);
    let parents =
        |child| all().filter(|parent| *parent != child && is_parent(child, *parent)).collect();
    let mut sets: Ancestors = all().map(parents).collect();
    for middle in all() {
        let inherited = sets[middle.0].clone();
        for set in sets.iter_mut().filter(|set| set.contains(&middle)) {
            set.extend(&inherited);
        }
    }
    let strict = |child: HistoryRef| {
        sets[child.0].iter().copied().filter(|parent| !sets[parent.0].contains(&child)).collect()
    };
    all().map(strict).collect()
}

/// Whether that etcd's later snapshots have another `cluster_name`, which is how two clusters part.
fn is_renamed(history: &History<'_>, others: &[&Record]) -> bool {
    let (nodes, sequence) = (history.nodes(), history.head().sequence);
    others.iter().any(|copy| {
        copy.sequence() > sequence
            && copy.info.cluster_id.as_deref() == history.cluster_id()
            && copy.info.node_name.as_ref().is_some_and(|node| nodes.contains(node))
    })
}
