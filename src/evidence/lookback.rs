//! How far before a period the record must be read, so that no figure depends on where the period
//! starts. No I/O happens here.
//!
//! All entries are needed back to the data that each store had as the period began. Before that, only
//! those on the snapshots that the recovery point may fall back to, or that went during the period.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::{Entry, Fact};
use crate::model::{SnapshotName, StoreName};

/// It is shown the entries from the newest to the oldest.
pub struct Lookback {
    start: Timestamp,
    /// The snapshots that the remote stores have now.
    listed: BTreeSet<SnapshotName>,
    went_during: BTreeSet<SnapshotName>,
    went_before: BTreeSet<(SnapshotName, StoreName)>,
    stores: BTreeMap<StoreName, Newest>,
}

/// The times of one store's newest data from before the period, as far as that has been seen.
#[derive(Default)]
struct Newest {
    at_the_start: Option<Timestamp>,
    /// Nothing older than this ever was the recovery point.
    throughout: Option<Timestamp>,
}

impl Lookback {
    pub fn to(start: Timestamp, listed: BTreeSet<SnapshotName>) -> Self {
        let (went_during, went_before, stores) = Default::default();
        Self { start, listed, went_during, went_before, stores }
    }

    /// Whether the entry bears on the period.
    pub fn wants(&mut self, Entry { at, fact, .. }: &Entry) -> bool {
        let is_recent = *at >= self.oldest(|store| store.at_the_start);
        let Some((snapshot, store)) = fact.copy().filter(|(_, store)| !store.is_local()) else {
            return is_recent;
        };
        if !(is_recent || self.went_during.contains(snapshot) || self.listed.contains(snapshot)) {
            return false;
        }
        let copy = (snapshot.clone(), store.clone());
        match fact {
            Fact::Saved(saved) if saved.off_node && !saved.suspect => {
                let was_there = *at <= self.start && !self.went_before.contains(&copy);
                let (newest, taken) =
                    (self.stores.entry(copy.1).or_default(), was_there.then_some(saved.taken_at));
                newest.at_the_start = newest.at_the_start.max(taken);
                if !self.went_during.contains(snapshot) {
                    newest.throughout = newest.throughout.max(taken);
                }
            }
            _ if !fact.ends_a_copy() => {}
            _ if *at >= self.start => _ = self.went_during.insert(copy.0),
            _ => _ = self.went_before.insert(copy),
        }
        true
    }

    /// Whether no entry of this time or before can be wanted any more.
    pub fn is_done_at(&self, time: Timestamp) -> bool {
        let [went, listed] = [&self.went_during, &self.listed]
            .map(|names| names.first().map_or(self.start, SnapshotName::taken));
        let fallback = listed.max(self.oldest(|store| store.throughout));
        time < self.oldest(|store| store.at_the_start).min(went).min(fallback)
    }

    /// The oldest of the stores' times, or the beginning of time while one is not known.
    fn oldest(&self, of: fn(&Newest) -> Option<Timestamp>) -> Timestamp {
        self.stores.values().map(of).min().flatten().unwrap_or(Timestamp::MIN).min(self.start)
    }
}
