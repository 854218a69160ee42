//! What a disk or the store holds.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::truth::HistoryNumber;
use crate::changelog::{Listing, SegmentName};
use crate::model::{Record, SnapshotName, StoreName};
use crate::repo::index::{Index, Pins};
use crate::repo::{FileFingerprint, Scan};
use crate::store::Object;

#[derive(Default)]
pub struct Folder {
    pub files: BTreeMap<SnapshotName, (Record, FileFingerprint)>,
    pub pins: Pins,
    pub log: Listing,
    /// The history that each segment was really recorded from.
    pub recorded_from: BTreeMap<SegmentName, HistoryNumber>,
}

impl Folder {
    /// Returns the copy.
    pub fn put(&mut self, store: &StoreName, of: &Record, modified: Timestamp) -> Record {
        let copy = Record::new(of.name.clone(), store.clone(), of.status, of.info.clone());
        let fingerprint = FileFingerprint::of(&Object::new(String::new(), 1, modified), None);
        self.files.insert(of.name.clone(), (copy.clone(), fingerprint));
        copy
    }

    pub fn put_segment(&mut self, name: SegmentName, history: HistoryNumber) {
        self.log.segments.insert(name, 1);
        self.recorded_from.insert(name, history);
    }

    pub fn records(&self) -> impl Iterator<Item = &Record> + Clone {
        self.files.values().map(|(copy, _)| copy)
    }

    pub fn scan(&self, store: &StoreName, known: &Index) -> Scan {
        Scan {
            expected: known.in_store(store).map(|copy| copy.name.clone()).collect(),
            records: self.records().cloned().collect(),
            fingerprints: self
                .files
                .iter()
                .map(|(name, (_, fingerprint))| (name.clone(), fingerprint.clone()))
                .collect(),
            pins: self.pins.clone(),
            ..Scan::default()
        }
    }
}
