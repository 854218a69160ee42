//! Sums up a period's changes: by time, by key, and by who writes most.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use jiff::Timestamp;
use serde::Serialize;
use serde_with::skip_serializing_none;

use super::bursts::Removal;
use super::period::{Change, Period};
use super::{Decoder, Scope};
use crate::etcd::KEY_PREFIX;
use crate::kubernetes::{Extent, Resource};
use crate::model::KeyValue;
use crate::sys::Progress;
use crate::sys::task::blocking;

const MAX_ROWS: u64 = 26;
/// The seconds that a row of the histogram may span, below whole days.
const ROW_SECONDS: [u64; 12] = [1, 5, 10, 30, 60, 300, 600, 1800, 3600, 7200, 21_600, 43_200];
const DAY_SECONDS: u64 = 86_400;
/// The group of what has no kind, namespace or manager.
const NONE: &str = "-";

/// What the changes are grouped by.
#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum By {
    Key,
    Kind,
    Namespace,
    Manager,
}

/// Which changes count.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Only {
    Deletions,
    /// Writes too.
    Anything,
}

/// How much was written and deleted.
#[derive(Debug, Clone, Copy, Default, Serialize)]
pub struct Counts {
    pub writes: u64,
    pub deletions: u64,
    /// Of the values that were written.
    pub size: u64,
}

impl Counts {
    fn add(&mut self, change: &KeyValue) {
        *(if change.is_deletion() { &mut self.deletions } else { &mut self.writes }) += 1;
        self.size += change.value.len() as u64;
    }
}

/// A row of the histogram.
#[skip_serializing_none]
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Row {
    #[serde(skip)]
    number: u64,
    /// When its span begins.
    pub time: Option<Timestamp>,
    pub first_revision: u64,
    pub last_revision: u64,
    #[serde(flatten)]
    pub counts: Counts,
}

/// What happened to one key.
#[derive(Default)]
pub struct KeyActivity {
    /// Of its last change.
    pub revision: u64,
    pub at: Option<Timestamp>,
    /// 0 if that deleted it, and 1 if that created it.
    pub version: u64,
    pub counts: Counts,
}

/// The changes of a period that are in a scope.
pub struct Activity {
    pub histogram: Vec<Row>,
    /// Empty if the changes are grouped.
    pub keys: BTreeMap<Vec<u8>, KeyActivity>,
    /// Where each deletion began. For an object with finalizers, that is the write that marked it.
    pub removals: Vec<Removal>,
    pub groups: HashMap<Vec<u8>, Counts>,
    /// How many values did not show their manager or labels.
    pub unreadable: usize,
    scope: Scope,
    only: Only,
    by: Option<By>,
    decoder: Arc<Decoder>,
    /// In seconds, or without times in revisions.
    row_width: u64,
    /// The keys that have the scope's labels now, since a deletion does not show them.
    labelled: BTreeSet<Vec<u8>>,
    terminating: BTreeSet<Vec<u8>>,
}

impl Activity {
    pub async fn of(
        period: &Period,
        scope: Scope,
        (only, by): (Only, Option<By>),
        progress: &dyn Progress,
    ) -> anyhow::Result<Self> {
        let decodes = scope.labels.is_some() || matches!(by, None | Some(By::Manager));
        let (labelled, unreadable) = labelled_at_the_start(period, &scope, progress).await?;
        let activity = Self {
            decoder: if decodes { period.decoder().await? } else { Arc::default() },
            labelled,
            row_width: row_width(period),
            histogram: Vec::new(),
            keys: BTreeMap::new(),
            terminating: BTreeSet::new(),
            removals: Vec::new(),
            groups: HashMap::new(),
            unreadable,
            scope,
            only,
            by,
        };
        period.scan(activity, Self::see, progress).await
    }

    fn see(&mut self, Change { revision, at, value }: Change) {
        if !self.is_in_scope(&value) {
            return;
        }
        if self.by.is_none() && self.begins_a_deletion(&value) {
            self.removals.push(Removal { revision, at, key: value.key.clone() });
        }
        if self.only == Only::Deletions && !value.is_deletion() {
            return;
        }
        if let Some(by) = self.by {
            let group = self.group_of(&value, by);
            return self.groups.entry(group).or_default().add(&value);
        }
        self.row_for(revision, at).counts.add(&value);
        let key = self.keys.entry(value.key.clone()).or_default();
        (key.revision, key.at, key.version) = (revision, at, value.version);
        key.counts.add(&value);
    }

    fn begins_a_deletion(&mut self, change: &KeyValue) -> bool {
        if change.is_deletion() {
            return !self.terminating.remove(&change.key);
        }
        self.scope.root.parse(&change.key).is_some()
            && self.decoder.is_terminating(&change.key, &change.value)
            && self.terminating.insert(change.key.clone())
    }

    /// Leases and events count in groups, since they may be what fills etcd.
    fn is_in_scope(&mut self, change: &KeyValue) -> bool {
        let (scope, key) = (&self.scope, &change.key);
        let is_ours = key.starts_with(KEY_PREFIX.as_bytes()) && scope.prefix.is_empty();
        if !scope.has(key) || (self.by.is_none() && (is_ours || scope.is_noise(key))) {
            return false;
        }
        if scope.labels.is_some() {
            let had_them = self.labelled.remove(key);
            let has_them = if change.is_deletion() {
                Some(false)
            } else {
                scope.has_labels(&self.decoder, key, &change.value)
            };
            self.unreadable += usize::from(has_them.is_none() && self.by != Some(By::Manager));
            if has_them != Some(false) {
                self.labelled.insert(key.clone());
            } else if !had_them {
                return false;
            }
        }
        true
    }

    fn row_for(&mut self, revision: u64, at: Option<Timestamp>) -> &mut Row {
        let number = at.map_or(revision, |at| at.as_second().unsigned_abs()) / self.row_width;
        let mut row = self.histogram.pop_if(|row| row.number == number).unwrap_or(Row {
            number,
            time: at.and(Timestamp::from_second((number * self.row_width).cast_signed()).ok()),
            first_revision: revision,
            last_revision: revision,
            counts: Counts::default(),
        });
        row.last_revision = revision;
        self.histogram.push_mut(row)
    }

    fn group_of(&mut self, change: &KeyValue, by: By) -> Vec<u8> {
        let object = || self.scope.root.parse(&change.key);
        let name = match by {
            By::Key => return change.key.clone(),
            By::Kind => object().map(|key| Resource::of(&key).to_string()),
            By::Namespace => object().and_then(|key| key.namespace).map(str::to_owned),
            By::Manager if object().is_none() || change.is_deletion() => None,
            By::Manager => {
                let object = self.decoder.decode(&change.key, &change.value, Extent::Metadata);
                self.unreadable += usize::from(object.as_ref().is_err_and(|it| !it.is_foreign()));
                object.ok().and_then(|object| object.last_manager().map(str::to_owned))
            }
        };
        name.unwrap_or_else(|| NONE.to_owned()).into_bytes()
    }
}

fn row_width(period: &Period) -> u64 {
    let Some(duration) = period.duration else {
        return (period.until - period.since).div_ceil(MAX_ROWS).max(1);
    };
    let least = duration.as_secs().unsigned_abs().div_ceil(MAX_ROWS);
    ROW_SECONDS.into_iter().find(|it| *it >= least).unwrap_or(least.next_multiple_of(DAY_SECONDS))
}

/// The keys that may have the labels, and how many of them could not be read.
async fn labelled_at_the_start(
    period: &Period,
    scope: &Scope,
    progress: &dyn Progress,
) -> anyhow::Result<(BTreeSet<Vec<u8>>, usize)> {
    let (mut keys, mut unreadable) = (BTreeSet::new(), 0);
    if scope.labels.is_none() {
        return Ok((keys, unreadable));
    }
    let (objects, since, scope) =
        (period.open(period.since, None, progress).await?, period.since, scope.clone());
    blocking(move || {
        for (key, entry) in objects.keyspace.entries(since, |key| scope.has(key))? {
            let has_them =
                scope.has_labels(&objects.decoder, &key, &objects.keyspace.value(&entry)?);
            unreadable += usize::from(has_them.is_none());
            if has_them != Some(false) {
                keys.insert(key);
            }
        }
        Ok((keys, unreadable))
    })
    .await
}
