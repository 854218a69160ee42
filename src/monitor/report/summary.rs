//! Sums up the entries of a period. No I/O happens here.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use jiff::Timestamp;
use serde::Serialize;

use super::exposure::{self, Piece};
use super::horizon::Horizon;
use super::removals::{PrunedByRule, Removals};
use super::{Gap, Seconds, gaps};
use crate::evidence::{Entry, Excerpt, Fact};
use crate::model::{ClusterName, SnapshotName, StoreName};
use crate::sys::text;

/// What happened to the backups in a period.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    pub cluster_name: Option<ClusterName>,
    /// Set if the report is on that store alone.
    pub store: Option<StoreName>,
    pub since: Timestamp,
    pub until: Timestamp,
    /// `None` if the record shows nothing off the node in that time.
    pub recovery_point: Option<RecoveryPoints>,
    pub gaps: Vec<Gap>,
    pub snapshots_saved: usize,
    pub runs_failed: usize,
    pub uploads_failed: usize,
    pub pruned: Vec<PrunedByRule>,
    pub drills: Vec<Entry>,
    pub manual_acts: Vec<Entry>,
    /// Damage, losses, alarms, and breaks of the change log.
    pub problems: Vec<Entry>,
    /// Where the record falls short.
    pub warnings: Vec<String>,
}

/// How old the newest data off the node was.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RecoveryPoints {
    /// The part of the period that the record covers.
    pub from: Timestamp,
    pub until: Timestamp,
    /// The median over that time. Both figures are `None` if no backup existed.
    pub usual_seconds: Option<Seconds>,
    pub worst_seconds: Option<Seconds>,
    pub worst_at: Timestamp,
    #[serde(skip)]
    pub pieces: Vec<Piece>,
}

impl Report {
    /// `on_record` is from the first entry until the present.
    pub fn new(
        excerpt: &Excerpt,
        period: RangeInclusive<Timestamp>,
        on_record: RangeInclusive<Timestamp>,
    ) -> Self {
        let (since, until, entries) = (*period.start(), *period.end(), &excerpt.entries);
        let (horizon, removals) = (Horizon::of(excerpt, *on_record.end()), Removals::of(entries));
        let (effective, complete) = (removals.effective(entries), horizon.complete().min(until));
        let pieces = exposure::pieces(&effective, since.max(*on_record.start())..complete);
        let gaps = gaps::find(&pieces, &effective);
        let mut warnings = [excerpt.flaws.clone(), horizon.warnings(until, &gaps)].concat();
        let recovery_point = RecoveryPoints::new(pieces);
        if let Some(points) = recovery_point.as_ref().filter(|points| points.from > since) {
            let from = text::time(points.from);
            warnings.push(format!("the record shows no recovery point off the node before {from}"));
        }

        let within: Vec<_> = entries.iter().filter(|entry| period.contains(&entry.at)).collect();
        warnings.extend(two_clusters(&within));
        let all = |is_wanted: &dyn Fn(&Entry) -> bool| -> Vec<Entry> {
            within.iter().copied().filter(|entry| is_wanted(entry)).cloned().collect()
        };
        let count = |is: fn(&Fact) -> bool| within.iter().filter(|entry| is(&entry.fact)).count();
        let is_drill = |entry: &Entry| matches!(entry.fact, Fact::Drilled(_));
        Self {
            snapshots_saved: saved(entries, &period).len(),
            runs_failed: count(|fact| matches!(fact, Fact::RunFailed { .. })),
            uploads_failed: count(|fact| matches!(fact, Fact::UploadFailed { .. })),
            pruned: removals.by_rule(&period),
            drills: all(&is_drill),
            manual_acts: all(&|entry| {
                (entry.is_manual() && !is_drill(entry))
                    || removals.refusals_of_users.contains(entry)
            }),
            problems: all(&|entry| is_problem(entry, &removals, complete)),
            cluster_name: None,
            store: None,
            since,
            until,
            recovery_point,
            gaps,
            warnings,
        }
    }
}

impl RecoveryPoints {
    fn new(pieces: Vec<Piece>) -> Option<Self> {
        let peak = pieces.iter().max_by_key(|piece| (piece.worst().is_none(), piece.worst()))?;
        Some(Self {
            from: pieces.first()?.time.start,
            until: pieces.last()?.time.end,
            usual_seconds: exposure::median(&pieces).map(Seconds),
            worst_seconds: peak.worst().map(Seconds),
            worst_at: if peak.worst().is_some() { peak.time.end } else { peak.time.start },
            pieces,
        })
    }
}

/// The good snapshots that were taken in the period, however many copies each has.
fn saved<'a>(
    entries: &'a BTreeSet<Entry>,
    period: &RangeInclusive<Timestamp>,
) -> BTreeSet<&'a SnapshotName> {
    let name = |entry: &'a Entry| match &entry.fact {
        Fact::Saved(copy) if !copy.suspect && period.contains(&copy.taken_at) => {
            Some(&copy.snapshot)
        }
        _ => None,
    };
    entries.iter().filter_map(name).collect()
}

/// Warns if saves go back to an earlier etcd cluster, which a restore alone never does.
fn two_clusters(entries: &[&Entry]) -> Option<String> {
    let copies = entries.iter().filter_map(|entry| match &entry.fact {
        Fact::Saved(copy) => Some((copy.taken_at, copy.cluster_id.as_ref()?)),
        _ => None,
    });
    let mut ids: Vec<_> = copies.collect::<BTreeSet<_>>().into_iter().map(|(_, id)| id).collect();
    ids.dedup();
    let again = ids.iter().enumerate().find(|(at, id)| ids[..*at].contains(id))?.1;
    Some(format!(
        "snapshots of etcd cluster {again} alternate with another cluster's, and the figures count both; unless a restore was undone, give each cluster its own `folder`"
    ))
}

/// The record is `complete` up to that time.
fn is_problem(entry: &Entry, removals: &Removals<'_>, complete: Timestamp) -> bool {
    match &entry.fact {
        // In cluster scope another node may have pruned it, and not have said so yet.
        Fact::Vanished { snapshot, .. } => {
            !removals.explains(entry)
                && (entry.at <= complete || snapshot.job_if_node_is(&entry.node).is_some())
        }
        Fact::Saved(copy) => copy.suspect && copy.store.is_local(),
        Fact::Damaged { .. }
        | Fact::Alarm { .. }
        | Fact::LogBroke { .. }
        | Fact::LogDamaged { .. }
        | Fact::LogCheckFailed { .. } => true,
        _ => false,
    }
}
