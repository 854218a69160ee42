//! A range of a timeline that failed its consistency check. A marker file tells every later restore.

use std::fmt;
use std::str::FromStr;

use super::{FOLDER, SegmentName, TimelineId};
use crate::store::{self, Store};

/// `<timeline>-<revision>-<revision>.wrong`. Both revisions are those of good snapshots.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct FailedRange {
    pub timeline: TimelineId,
    pub from: u64,
    pub to: u64,
}

impl FailedRange {
    pub fn key(&self) -> String {
        format!("{FOLDER}/{}-{}-{}.wrong", self.timeline, self.from, self.to)
    }

    pub async fn write_to(&self, store: &Store) -> Result<(), store::Error> {
        store.write(&self.key(), self.contents()).await
    }

    pub(super) fn contents(&self) -> Vec<u8> {
        format!("{self}\n").into()
    }

    /// Whether replaying the revisions after `from` up to `to` would use any of it.
    pub fn touches(&self, from: u64, to: u64) -> bool {
        self.from < to && from < self.to
    }

    /// Whether the segment holds any of it.
    pub fn concerns(&self, name: &SegmentName) -> bool {
        name.timeline == self.timeline && self.touches(name.after.revision, name.end.revision)
    }
}

impl FromStr for FailedRange {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let parts: Vec<_> = text.strip_suffix(".wrong").ok_or(())?.split('-').collect();
        let [timeline, from, to] = parts[..] else { return Err(()) };
        Ok(Self {
            timeline: timeline.parse()?,
            from: from.parse().map_err(drop)?,
            to: to.parse().map_err(drop)?,
        })
    }
}

impl fmt::Display for FailedRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "the change log from revision {} to {} failed its consistency check",
            self.from, self.to
        )
    }
}
