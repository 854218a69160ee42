//! A stretch of a timeline that failed its proof. A file's name records that, for every later restore.

use std::fmt;
use std::str::FromStr;

use super::{FOLDER, TimelineId};

/// `<timeline>-<revision>-<revision>.wrong`. Both revisions are those of good snapshots.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Doubt {
    pub timeline: TimelineId,
    pub from: u64,
    pub to: u64,
}

impl Doubt {
    pub fn key(&self) -> String {
        format!("{FOLDER}/{}-{}-{}.wrong", self.timeline, self.from, self.to)
    }

    /// Whether folding the revisions after `from` up to `to` would use any of it.
    pub fn touches(&self, from: u64, to: u64) -> bool {
        self.from < to && from < self.to
    }
}

impl FromStr for Doubt {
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

impl fmt::Display for Doubt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the change log from revision {} to {} failed its proof", self.from, self.to)
    }
}
