//! What became of the copies that a node set out to remove. No I/O happens here.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use jiff::Timestamp;
use serde::Serialize;

use crate::evidence::{Entry, Fact};
use crate::model::{NodeName, SnapshotName, StoreName};

/// How many copies one rule has removed from one store.
#[derive(Debug, Serialize)]
pub struct PrunedByRule {
    pub store: StoreName,
    pub rule: String,
    pub copies: usize,
}

/// Each node has a `local` of its own.
type CopyKey<'a> = (&'a SnapshotName, &'a StoreName, Option<&'a NodeName>);

/// The removals on record. Each is entered before it is tried, and taken back if it is refused.
#[derive(Default)]
pub struct Removals<'a> {
    /// The last one of each copy that was not refused.
    done: BTreeMap<CopyKey<'a>, &'a Entry>,
    refused: BTreeSet<&'a Entry>,
    /// The entries that take back a manual one.
    pub refusals_of_users: BTreeSet<&'a Entry>,
}

impl<'a> Removals<'a> {
    pub fn of(entries: &'a BTreeSet<Entry>) -> Self {
        let mut removals = Self::default();
        for (key, entry) in entries.iter().filter_map(|entry| Some((key(entry)?, entry))) {
            match entry.fact {
                Fact::Pruned { .. } | Fact::Deleted { .. } => {
                    removals.done.insert(key, entry);
                }
                Fact::NotRemoved { .. } => {
                    let refused = removals.done.remove(&key);
                    removals.refused.extend(refused);
                    removals
                        .refusals_of_users
                        .extend(refused.filter(|it| it.is_manual()).and(Some(entry)));
                }
                _ => {}
            }
        }
        removals
    }

    /// The `entries` without the removals that were refused.
    pub fn effective(&self, entries: &'a BTreeSet<Entry>) -> Vec<&'a Entry> {
        entries.iter().filter(|entry| !self.refused.contains(entry)).collect()
    }

    /// Whether some node has removed the copy that `entry` is about.
    pub fn explains(&self, entry: &Entry) -> bool {
        key(entry).is_some_and(|key| self.done.contains_key(&key))
    }

    pub fn by_rule(&self, period: &RangeInclusive<Timestamp>) -> Vec<PrunedByRule> {
        let mut counts = BTreeMap::<_, usize>::new();
        for entry in self.done.values().filter(|entry| period.contains(&entry.at)) {
            if let Fact::Pruned { store, rule, .. } = &entry.fact {
                *counts.entry((store.clone(), rule.clone())).or_default() += 1;
            }
        }
        counts
            .into_iter()
            .map(|((store, rule), copies)| PrunedByRule { store, rule, copies })
            .collect()
    }
}

fn key(entry: &Entry) -> Option<CopyKey<'_>> {
    let (snapshot, store) = entry.fact.copy()?;
    Some((snapshot, store, store.is_local().then_some(&entry.node)))
}
