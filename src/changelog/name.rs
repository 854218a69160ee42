//! A file of whole frames. Its name says what it covers, so that a listing is enough to plan with.

use std::fmt;
use std::str::FromStr;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::frame::{Frame, FrameError};
use super::{FOLDER, TimelineId};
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

    pub(super) fn is_in_order(&self) -> bool {
        self.after.revision <= self.end.revision && self.after.at <= self.end.at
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
        let mark = |revision: &str, at: &str| {
            let at = Timestamp::from_microsecond(at.parse().ok()?).ok()?;
            Some(LogPosition { revision: revision.parse::<i64>().ok()?.unsigned_abs(), at })
        };
        let name = Self {
            timeline: timeline.parse().ok()?,
            after: mark(after, from)?,
            end: mark(end, until)?,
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

/// A segment whose checksums are right, and whose frames cover just what its name says.
pub struct Segment {
    pub name: SegmentName,
    bytes: Vec<u8>,
}

impl Segment {
    /// A few MiB are usual, but a revision is never split.
    pub const MAX_SIZE: usize = super::batch::MAX_SIZE + (64 << 20);

    pub fn check(name: SegmentName, bytes: Vec<u8>) -> Result<Self, String> {
        match scan(&bytes) {
            Scan { error: Some(error), .. } => Err(error.to_string()),
            Scan { covers, .. } if covers == Some(name) => Ok(Self { name, bytes }),
            _ => Err("it does not hold what its name says".to_owned()),
        }
    }

    pub fn into_bytes(self) -> Vec<u8> {
        self.bytes
    }

    pub(super) fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub(super) fn frames(&self) -> impl Iterator<Item = Frame<'_>> {
        let mut rest = self.bytes.as_slice();
        std::iter::from_fn(move || {
            Frame::parse_unchecked(rest).ok().inspect(|frame| rest = &rest[frame.size()..])
        })
    }
}

/// How far a file is good.
pub(super) struct Scan {
    pub covers: Option<SegmentName>,
    pub size: usize,
    /// About what follows.
    pub error: Option<FrameError>,
}

pub(super) fn scan(bytes: &[u8]) -> Scan {
    let mut scan = Scan { covers: None, size: 0, error: None };
    while scan.size < bytes.len() && scan.error.is_none() {
        let next = Frame::parse(&bytes[scan.size..]).and_then(|frame| {
            let covers =
                scan.covers.map_or(Some(frame.covers), |so_far| so_far.join(&frame.covers));
            Ok((covers.ok_or(FrameError::OutOfOrder)?, frame.size()))
        });
        match next {
            Ok((covers, size)) => (scan.covers, scan.size) = (Some(covers), scan.size + size),
            Err(error) => scan.error = Some(error),
        }
    }
    scan
}
