//! The index just after some stores were listed.

use jiff::Timestamp;

use super::{Event, Index, Inventory};
use crate::model::{Record, SnapshotName, StoreName};
use crate::repo::scan::Scans;
use crate::settings::Settings;
use crate::store;

/// The index just after a listing, and what that listing could not place or reach.
pub struct Reconciled {
    pub index: Index,
    /// Stores that could not be listed. They keep their records.
    pub unlisted: Vec<store::Error>,
    /// Manifests without a snapshot.
    pub orphans: Vec<(StoreName, SnapshotName)>,
    /// Files that are not named like a snapshot, but may be one.
    pub unknown_files: Vec<(StoreName, String)>,
    listed: Vec<StoreName>,
}

impl Reconciled {
    /// `index` must have merged `scans`.
    pub(in crate::repo) fn new(index: Index, scans: &Scans) -> Self {
        let (unlisted, orphans, unknown_files, listed) = Default::default();
        let mut found = Self { index, unlisted, orphans, unknown_files, listed };
        for (store, scan) in scans {
            match scan {
                Ok(scan) => {
                    found
                        .orphans
                        .extend(scan.orphans.iter().map(|name| (store.clone(), name.clone())));
                    found.unknown_files.extend(
                        scan.unknown_files.iter().map(|name| (store.clone(), name.clone())),
                    );
                    found.listed.push(store.clone());
                }
                Err(error) => found.unlisted.push(error.clone()),
            }
        }
        found
    }

    /// What `index` becomes by `scans`.
    pub fn after(mut index: Index, scans: &Scans, settings: &Settings, now: Timestamp) -> Self {
        index.merge_scans(settings, scans, now);
        index.recompute(settings, now);
        Self::new(index, scans)
    }

    /// The stores that gave a complete listing.
    pub fn listed(&self) -> &[StoreName] {
        &self.listed
    }

    /// `None` unless the store gave a complete listing.
    pub fn inventory(&self, store: &StoreName) -> Option<Inventory<'_>> {
        let store = self.listed.iter().find(|listed| *listed == store)?;
        Some(Inventory::new(&self.index, store))
    }

    /// Takes a listed file to have the manifest that `copy` shows.
    pub fn adopt(&mut self, copy: Record, settings: &Settings, now: Timestamp) {
        self.index.apply(Event::Adopted(Box::new(copy)), settings, now);
        self.index.recompute(settings, now);
    }

    /// The listing errors, except of stores whose credentials are put-only and so never can list.
    pub fn failures(&self) -> impl Iterator<Item = &store::Error> {
        self.unlisted.iter().filter(|error| !self.index.expects(error))
    }

    pub fn failure_of(&self, store: &StoreName) -> Option<&store::Error> {
        self.failures().find(|error| error.store == *store)
    }

    pub fn error_of(&self, store: &StoreName) -> Option<&store::Error> {
        self.unlisted.iter().find(|error| error.store == *store)
    }
}
