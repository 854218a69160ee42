//! How far before a period the record must be read. No I/O happens here.
//!
//! That is back to a copy that each remote store still had as the period began, and to the saving of
//! each copy that went during it. So a report's figures do not depend on where it starts.

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::{Entry, Fact};
use crate::model::{SnapshotName, StoreName};

/// It is shown the entries from the newest to the oldest.
pub struct Lookback {
    start: Timestamp,
    /// The snapshots of which a remote copy went during the period.
    went_during: BTreeSet<SnapshotName>,
    went_before: BTreeSet<(SnapshotName, StoreName)>,
    /// The stores that get copies, and those of them with one from before the period.
    stores: BTreeSet<StoreName>,
    settled: BTreeSet<StoreName>,
}

impl Lookback {
    pub fn to(start: Timestamp) -> Self {
        let (went_during, went_before, stores, settled) = Default::default();
        Self { start, went_during, went_before, stores, settled }
    }

    /// Whether the entry bears on the period.
    pub fn wants(&mut self, Entry { at, fact, .. }: &Entry) -> bool {
        let is_wanted = *at >= self.start
            || !self.is_settled()
            || fact.copy().is_some_and(|(snapshot, _)| self.went_during.contains(snapshot));
        let Some((snapshot, store)) = fact.copy().filter(|(_, store)| !store.is_local()) else {
            return is_wanted;
        };
        let copy = (snapshot.clone(), store.clone());
        match fact {
            Fact::Saved(saved) if saved.off_node && !saved.suspect => {
                let was_there = *at <= self.start && !self.went_before.contains(&copy);
                self.settled.extend(was_there.then(|| store.clone()));
                self.stores.insert(copy.1);
            }
            _ if !fact.ends_a_copy() => {}
            _ if *at >= self.start => _ = self.went_during.insert(copy.0),
            _ if is_wanted => _ = self.went_before.insert(copy),
            _ => {}
        }
        is_wanted
    }

    /// Whether no entry of this time or before can be wanted any more.
    pub fn is_done_at(&self, time: Timestamp) -> bool {
        let oldest = self.went_during.first().map_or(self.start, SnapshotName::taken);
        self.is_settled() && time < oldest.min(self.start)
    }

    fn is_settled(&self) -> bool {
        !self.stores.is_empty() && self.settled.len() == self.stores.len()
    }
}
