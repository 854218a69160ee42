//! Where new segments go in a store that cannot delete them after a merge.
//!
//! Each subfolder has two hours of one timeline. Once merged segments cover that time, nobody lists it.

use std::fmt;
use std::str::FromStr;

use jiff::{SignedDuration, Timestamp};

use super::{FOLDER, LogPosition, SegmentName, Timeline, TimelineId};

/// At the default `upload`, a subfolder's segments fit one page of a listing.
const SECONDS: i64 = 2 * 3600;

/// The first release knows no subfolders, and would take the merged segments for the whole log. It
/// refuses to restore to `end` if it finds a newer timeline that goes further, so this poses as one.
pub const NOTICE: TimelineId = TimelineId([0xff; 8]);

/// `<timeline>-<unix seconds>`: the segments that begin in the two hours from then.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Subfolder {
    start: Timestamp,
    pub timeline: TimelineId,
}

impl Subfolder {
    pub fn of(name: &SegmentName) -> Self {
        let second = name.after.at.as_second();
        let start = Timestamp::from_second(second - second % SECONDS).unwrap_or(name.after.at);
        Self { start, timeline: name.timeline }
    }

    pub fn key(&self) -> String {
        format!("{FOLDER}/{self}")
    }

    /// The key that the segment has in its subfolder.
    pub fn key_of(name: &SegmentName) -> String {
        format!("{}/{name}", Self::of(name).key())
    }

    /// Whether a segment in it may share some time with `name`.
    pub fn touches(&self, name: &SegmentName) -> bool {
        self.timeline == name.timeline && self.start <= name.end.at && name.after.at < self.end()
    }

    /// Whether one of `runs`, of a timeline that `began` then, has all of its time.
    pub(super) fn is_covered_by(
        &self,
        runs: &[(LogPosition, LogPosition)],
        began: Timestamp,
    ) -> bool {
        runs.iter().any(|(start, end)| start.at <= self.start.max(began) && self.end() <= end.at)
    }

    fn end(&self) -> Timestamp {
        self.start.checked_add(SignedDuration::from_secs(SECONDS)).unwrap_or(Timestamp::MAX)
    }
}

/// The keys and contents of the files of [`NOTICE`], in the order to write them.
pub fn notice_files() -> [(String, &'static str); 2] {
    [
        (Timeline::key(NOTICE), "{\"version\": 2}\n"),
        (format!("{FOLDER}/{NOTICE}-0-0-0-200000000000000000.seg"), "See docs/formats.md.\n"),
    ]
}

impl FromStr for Subfolder {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let (timeline, second) = text.split_once('-').ok_or(())?;
        let start = Timestamp::from_second(second.parse().map_err(drop)?).map_err(drop)?;
        let folder = Self { start, timeline: timeline.parse()? };
        (folder.to_string() == text).then_some(folder).ok_or(())
    }
}

impl fmt::Display for Subfolder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.timeline, self.start.as_second())
    }
}
