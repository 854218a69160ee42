//! Finds what was deleted in a period, and the last whole state of each key.
//!
//! An object with finalizers is first written with a `deletionTimestamp`. Its deletion begins there,
//! since it would be deleted again at once if that version were put back.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::ops::RangeInclusive;
use std::sync::Arc;

use super::period::{Change, Limits, Period};
use super::{Objects, Scope};
use crate::db::Entry;
use crate::sys::task::blocking;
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
    /// The deletion before it, if a recovery had put that very value back since.
    pub undone: Option<Box<Self>>,
    is_undone: bool,
}

impl Deletion {
    /// The deletion that follows `previous` for one key.
    pub fn after(previous: Option<Self>, began: u64, whole: Option<Entry>) -> Self {
        let undone = previous.and_then(|previous| match previous {
            Self { undone, .. } if previous.began == began => undone,
            Self { is_undone: false, .. } => None,
            Self { undone: Some(first), .. } => Some(first),
            first => Some(first.into()),
        });
        Self { began, whole, undone, is_undone: false }
    }
}

pub type ByKey = BTreeMap<Vec<u8>, Deletion>;

/// The deletions of a period: those that a scope reaches, and those of what other objects need.
pub struct Deletions {
    /// It holds their values, and the state at the period's end.
    pub objects: Arc<Objects>,
    pub revisions: RangeInclusive<u64>,
    pub by_key: ByKey,
    pub limits: Limits,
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
        let (revisions, limits) = (period.since + 1..=period.until, period.limits.clone());
        blocking(move || {
            let by_key = in_database(&objects, &revisions, which, &*has)?;
            Ok(Self { objects, revisions, by_key, limits })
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
            && self.by_key.keys().all(|key| !scope.reaches(key) || self.is_covered(key))
    }

    /// Whether all of the key's deletion, if it has one, lies in the period.
    pub fn is_covered(&self, key: &[u8]) -> bool {
        self.by_key
            .get(key)
            .is_none_or(|it| it.whole.is_some() && it.began >= *self.revisions.start())
    }

    /// The period, for a message.
    pub fn describe(&self) -> String {
        format!("after revision {} and up to {}", self.revisions.start() - 1, self.revisions.end())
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
    let note = |found: &mut ByKey, key: &Vec<u8>, began, whole: &Option<Entry>| {
        if which == Which::Last || !found.contains_key(key) {
            let deletion = Deletion::after(found.remove(key), began, whole.clone());
            found.insert(key.clone(), deletion);
        }
    };
    objects.keyspace.versions(*revisions.end(), wanted, |revision, change, entry| {
        let (whole, marked) = lives.remove(&change.key).unwrap_or_default();
        let is_removed = entry.is_none();
        if let Some(entry) = entry
            && !objects.decoder.is_terminating(&change.key, &change.value)
        {
            if let Some(last) = found.get_mut(&change.key).filter(|_| entry.version == 1) {
                last.is_undone = last.whole.as_ref().is_some_and(|it| it.digest == entry.digest);
            }
            lives.insert(change.key, (Some(entry), None));
            return;
        }
        let began = marked.unwrap_or(revision);
        if revisions.contains(&revision) && (is_removed || marked.is_none()) {
            note(&mut found, &change.key, began, &whole);
        }
        if !is_removed {
            lives.insert(change.key, (whole, Some(began)));
        }
    })?;
    // What is still terminating at the end counts, however long ago that began.
    for (key, (whole, marked)) in lives.iter().filter(|_| which == Which::Last) {
        if let Some(began) = marked {
            note(&mut found, key, *began, whole);
        }
    }
    Ok(found)
}

/// The message for a deletion that has no whole version.
pub fn too_old(key: &[u8]) -> String {
    format!(
        "{} was last whole before the oldest revision that was searched; name a point or a snapshot from before then",
        text::escaped(key)
    )
}
