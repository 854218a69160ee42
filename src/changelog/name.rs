//! A segment's name says what it covers, so that a listing is enough to plan with.

use std::fmt;
use std::str::FromStr;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{FOLDER, TimelineId};
use crate::evidence::Fact;
use crate::model::StoreName;
use crate::sys::text;

/// A point in the change log: a time, and the newest revision that was recorded by then.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct LogPosition {
    pub revision: u64,
    pub at: Timestamp,
}

impl LogPosition {
    /// Rounds the time to the microsecond, as it will be stored.
    pub fn new(revision: u64, at: Timestamp) -> Self {
        Self { revision, at: Timestamp::from_microsecond(at.as_microsecond().max(0)).unwrap_or(at) }
    }
}

impl fmt::Display for LogPosition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "revision {} ({})", self.revision, text::time(self.at))
    }
}

/// `<timeline>-<revision>-<revision>-<microseconds>-<microseconds>.seg[.enc]`. A frame's header says
/// the same of that frame.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct SegmentName {
    pub timeline: TimelineId,
    /// Where the one before it ended.
    pub after: LogPosition,
    pub end: LogPosition,
    pub is_encrypted: bool,
}

impl SegmentName {
    pub fn key(&self) -> String {
        format!("{FOLDER}/{self}")
    }

    /// The evidence record's entry for these segments being damaged or missing, if there are any.
    pub fn evidence_of_damage(names: &[Self], store: &StoreName) -> Option<Fact> {
        let until = names.iter().map(|name| name.end.at).max()?;
        Some(Fact::LogDamaged { store: store.clone(), segments: names.len(), until })
    }

    pub(super) fn is_in_order(&self) -> bool {
        self.after.revision <= self.end.revision && self.after.at <= self.end.at
    }

    /// Whether it spans all of `other`'s revisions and time. After a rollback, `other` may still be
    /// another record of them.
    pub fn spans(&self, other: &Self) -> bool {
        let before = Self { end: other.after, ..*self };
        let beyond = Self { after: other.end, ..*self };
        (self.timeline, self.is_encrypted) == (other.timeline, other.is_encrypted)
            && before.is_in_order()
            && beyond.is_in_order()
    }

    /// This one with `next` appended, if that goes on where it ends.
    pub(super) fn join(self, next: &Self) -> Option<Self> {
        let follows = (next.timeline, next.after, next.is_encrypted)
            == (self.timeline, self.end, self.is_encrypted);
        follows.then_some(Self { end: next.end, ..self })
    }

    fn parse(text: &str) -> Option<Self> {
        let (stem, suffix) = text.split_once('.')?;
        let [timeline, after, end, from, until] = stem.split('-').collect::<Vec<_>>()[..] else {
            return None;
        };
        let position = |revision: &str, at: &str| {
            let at = Timestamp::from_microsecond(at.parse().ok()?).ok()?;
            Some(LogPosition { revision: revision.parse::<i64>().ok()?.unsigned_abs(), at })
        };
        let name = Self {
            timeline: timeline.parse().ok()?,
            after: position(after, from)?,
            end: position(end, until)?,
            is_encrypted: suffix == "seg.enc",
        };
        (name.is_in_order() && name.to_string() == text).then_some(name)
    }
}

impl FromStr for SegmentName {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        Self::parse(text).ok_or(())
    }
}

impl fmt::Display for SegmentName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { timeline, after, end, is_encrypted } = self;
        let (from, until) = (after.at.as_microsecond(), end.at.as_microsecond());
        let suffix = if *is_encrypted { "seg.enc" } else { "seg" };
        write!(f, "{timeline}-{}-{}-{from}-{until}.{suffix}", after.revision, end.revision)
    }
}
