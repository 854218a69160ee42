//! A point in a cluster's history, as people name it.

use std::fmt;

use jiff::Timestamp;

use crate::sys::text;

/// The point to restore to: a revision, a time, or the end of the change log.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Target {
    Revision(u64),
    Time(Timestamp),
    /// The newest revision on record.
    End,
}

impl Target {
    pub fn revision(text: &str) -> Result<Self, String> {
        match text.trim().parse() {
            _ if text.trim().eq_ignore_ascii_case("end") => Ok(Self::End),
            Ok(revision @ 1..) => Ok(Self::Revision(revision)),
            _ => Err(format!("{text:?} is neither a revision, such as 48213, nor \"end\"")),
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Revision(revision) => write!(f, "revision {revision}"),
            Self::Time(at) => write!(f, "{}", text::time(*at)),
            Self::End => write!(f, "the end of the change log"),
        }
    }
}
