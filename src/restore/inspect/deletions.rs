//! Finds what was deleted in a period, and the last whole state of each key.
//!
//! An object with finalizers is first written with a `deletionTimestamp`. Its deletion begins there,
//! since it would be deleted again at once if that version were put back.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::ops::RangeInclusive;
use std::sync::Arc;

use super::period::{Change, Period};
use super::{Objects, Scope};
use crate::db::Entry;
use crate::sys::durable::blocking;
use crate::sys::{Progress, text};

/// Which deletions are meant.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Which {
    /// Each key's last one.
    Last,
    /// Each that began or ended in the period. Of several of one key, the first.
    All,
}

/// One key's deletion.
#[derive(Debug, Clone)]
pub struct Deletion {
    /// The revision that marked or removed it.
    pub began: u64,
    /// `None` if that is older than the database's history.
    pub whole: Option<Entry>,
}

pub type ByKey = BTreeMap<Vec<u8>, Deletion>;

/// The deletions of a period: those that a scope reaches, and those of what other objects need.
pub struct Deletions {
    /// It holds their values, and the state at the period's end.
    pub objects: Arc<Objects>,
    pub revisions: RangeInclusive<u64>,
    pub by_key: ByKey,
}

/// Whether deleted Kubernetes events are looked for without being asked for. There are very many.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Events {
    LeaveOut,
    Include,
}

/// The keys whose versions must be read.
struct Candidates {
    scope: Scope,
    which: Which,
    events: Events,
    keys: BTreeSet<Vec<u8>>,
}

impl Candidates {
    fn see(&mut self, Change { value, .. }: Change) {
        let (scope, key) = (&self.scope, &value.key);
        let is_wanted = if value.is_deletion() {
            let is_event = || scope.root.parse(key).is_some_and(|key| key.is("events"));
            self.events == Events::Include || !(scope.is_noise(key) && is_event())
        } else {
            self.which == Which::All && !scope.is_noise(key)
        };
        if is_wanted && scope.reaches(key) {
            self.keys.insert(value.key);
        }
    }

    fn has(&self, key: &[u8]) -> bool {
        self.keys.contains(key) || self.scope.root.is_dependency(key) || self.scope.names(key)
    }
}

impl Deletions {
    /// The log is first searched for the keys, so that only their old versions take up space.
    pub async fn find(
        period: &Period,
        scope: &Scope,
        (which, events): (Which, Events),
        progress: &dyn Progress,
    ) -> anyhow::Result<Self> {
        let candidates = Candidates { scope: scope.clone(), which, events, keys: BTreeSet::new() };
        let candidates = period.scan(candidates, Candidates::see, progress).await?;
        let has = Arc::new(move |key: &[u8]| candidates.has(key));
        let objects = period.open(period.until, Some(has.clone()), progress).await?;
        let revisions = period.since + 1..=period.until;
        blocking(move || {
            let by_key = in_database(&objects, &revisions, which, &*has)?;
            Ok(Self { objects, revisions, by_key })
        })
        .await
    }

    /// Whether a longer period would add nothing, if [`Scope::is_all_named`].
    pub fn answers(&self, scope: &Scope) -> bool {
        let is_found = |key: &Vec<u8>| self.by_key.contains_key(key);
        let found = || self.by_key.keys().filter(|key| scope.has(key));
        let mut wanted = scope.objects.iter().flat_map(|objects| &objects.wanted);
        scope.keys.iter().chain(&scope.whole_namespaces()).all(is_found)
            && wanted
                .all(|it| found().filter_map(|key| scope.root.parse(key)).any(|key| it.has(&key)))
            && self.by_key.iter().all(|(key, it)| it.whole.is_some() || !scope.reaches(key))
    }
}

/// The deletions of the `wanted` keys, by the versions that the database holds. It blocks.
pub fn in_database(
    objects: &Objects,
    revisions: &RangeInclusive<u64>,
    which: Which,
    wanted: impl Fn(&[u8]) -> bool,
) -> io::Result<ByKey> {
    let (mut found, mut lives) = (ByKey::new(), BTreeMap::<_, (Option<Entry>, Option<u64>)>::new());
    objects.keyspace.versions(*revisions.end(), wanted, |revision, change, entry| {
        let (whole, marked) = lives.remove(&change.key).unwrap_or_default();
        let is_removed = entry.is_none();
        if !is_removed && !objects.decoder.is_terminating(&change.key, &change.value) {
            lives.insert(change.key, (entry, None));
            return;
        }
        let began = marked.unwrap_or(revision);
        let counts = revisions.contains(&revision) && (is_removed || marked.is_none());
        if counts && (which == Which::Last || !found.contains_key(&change.key)) {
            found.insert(change.key.clone(), Deletion { began, whole: whole.clone() });
        }
        if !is_removed {
            lives.insert(change.key, (whole, Some(began)));
        }
    })?;
    Ok(found)
}

/// The message for a deletion that has no whole version.
pub fn too_old(key: &[u8]) -> String {
    format!(
        "{} was last whole before the oldest revision that was searched; name a point or a snapshot from before then",
        text::escaped(key)
    )
}
