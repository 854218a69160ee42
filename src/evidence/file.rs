//! One file of the record, and its name.

use std::fmt;
use std::str::FromStr;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Entry, FOLDER};
use crate::model::versioned::{self, FormatError};
use crate::model::{ClusterName, Fingerprint, StoreName};

const VERSION: u64 = 1;

/// Some entries of one node.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct File {
    version: u64,
    pub cluster_name: Option<ClusterName>,
    /// What the entries call the store that this copy was sent to.
    pub store: Option<StoreName>,
    pub entries: Vec<Entry>,
}

/// `<unix seconds>-<unix seconds>-<writer>-<number>.json`, so that a listing shows which files a
/// period needs, and whether any is missing.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct FileName {
    /// When it was sealed, or its latest entry if that is later.
    pub until: Timestamp,
    pub since: Timestamp,
    /// Stands for one `state_dir`.
    pub writer: Fingerprint,
    /// Counts the writer's files from 1.
    pub number: u64,
}

impl File {
    pub const MAX_SIZE: usize = 16 << 20;
    /// So many entries stay well below the largest size.
    pub const MAX_ENTRIES: usize = 10_000;

    pub fn new(entries: Vec<Entry>) -> Self {
        Self { version: VERSION, cluster_name: None, store: None, entries }
    }

    /// The copy that goes to `store`.
    pub fn addressed(self, cluster: Option<&ClusterName>, store: &StoreName) -> Self {
        Self { cluster_name: cluster.cloned(), store: Some(store.clone()), ..self }
    }

    pub fn from_json(json: &[u8]) -> Result<Self, FormatError> {
        versioned::read(json, VERSION, Self::MAX_SIZE)
    }

    pub fn to_json(&self) -> Vec<u8> {
        format!("{}\n", serde_json::json!(self)).into_bytes()
    }
}

impl FileName {
    /// The name for `entries`, if the writer's last file was `last`.
    pub(super) fn after(last: Option<Self>, entries: &[Entry], now: Timestamp) -> Self {
        let second = |at: i64| Timestamp::from_second(at.max(0)).unwrap_or(now);
        let until = entries.iter().map(|entry| entry.at).fold(now, Timestamp::max);
        Self {
            until: second(until.as_second() + 1),
            since: second(entries.iter().map(Entry::since).fold(now, Timestamp::min).as_second()),
            writer: last.map_or_else(|| Fingerprint(rand::random()), |last| last.writer),
            number: last.map_or(1, |last| last.number.saturating_add(1)),
        }
    }

    pub fn key(&self) -> String {
        format!("{FOLDER}/{self}")
    }

    fn parse(text: &str) -> Option<Self> {
        let parts: Vec<_> = text.strip_suffix(".json")?.split('-').collect();
        let [since, until, writer, number] = parts[..] else { return None };
        let time = |seconds: &str| Timestamp::from_second(seconds.parse().ok()?).ok();
        let name = Self {
            until: time(until)?,
            since: time(since)?,
            writer: writer.parse().ok()?,
            number: number.parse().ok()?,
        };
        (name.to_string() == text).then_some(name)
    }
}

impl FromStr for FileName {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        Self::parse(text).ok_or(())
    }
}

impl fmt::Display for FileName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { since, until, writer, number } = self;
        write!(f, "{}-{}-{writer}-{number}.json", since.as_second(), until.as_second())
    }
}
