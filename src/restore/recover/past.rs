//! The past versions that a recovery chooses from.

use std::sync::Arc;

use anyhow::{Context, bail};

use super::item::Item;
use crate::db::Entries;
use crate::etcd::Member;
use crate::restore::inspect::deletions::{self, ByKey, Deletion, Deletions, Which};
use crate::restore::inspect::{Objects, Scope};
use crate::sys::task::blocking;

const KEYS_AT_ONCE: usize = 100;

/// What to go back to.
pub enum Past {
    /// The keys as they were at one point.
    Point(Arc<Objects>),
    /// The keys that were deleted in a period, each as it last was whole.
    Deleted(Deletions, Which),
}

impl Past {
    pub fn objects(&self) -> &Arc<Objects> {
        match self {
            Self::Point(objects) | Self::Deleted(Deletions { objects, .. }, _) => objects,
        }
    }

    pub(super) fn deletions(&self) -> Option<&Deletions> {
        if let Self::Deleted(deletions, _) = self { Some(deletions) } else { None }
    }

    /// The point, or the end of the period.
    pub fn revision(&self) -> u64 {
        match self {
            Self::Point(objects) => objects.revision,
            Self::Deleted(deletions, _) => *deletions.revisions.end(),
        }
    }

    /// The versions that the scope reaches, as if all were missing.
    pub(super) async fn items(
        &mut self,
        scope: &Scope,
        live: &Member,
    ) -> anyhow::Result<Vec<Item>> {
        let (objects, own) = (Arc::clone(self.objects()), scope.clone());
        let entries = match self {
            Self::Point(_) => blocking(move || objects.entries(|key| own.reaches(key))).await?,
            Self::Deleted(deletions, which) => {
                if *which == Which::Last {
                    add_unrecorded(deletions, scope, live).await?;
                }
                whole_versions(&deletions.by_key, scope)
            }
        };
        Ok(entries.into_iter().map(|(key, entry)| Item::missing(key, entry)).collect())
    }

    /// Says that the scope has nothing, and what to try.
    pub(super) fn nothing_found(&self) -> String {
        let revision = self.revision();
        match self {
            Self::Point(_) => format!(
                "at revision {revision}, no key began with that prefix or was of that selection; `keys` and `diff` show what there was"
            ),
            Self::Deleted(deletions, _) => format!(
                "found nothing of that selection to undo {}; check -n, or for an older deletion, name a point before it with --to-time or --snapshot",
                deletions.describe()
            ),
        }
    }
}

fn whole_versions(deletions: &ByKey, scope: &Scope) -> Entries {
    let reached = deletions.iter().filter(|(key, _)| scope.reaches(key));
    reached.filter_map(|(key, deletion)| Some((key.clone(), deletion.whole.clone()?))).collect()
}

/// Adds the keys that the backup has at its end, but the cluster lacks. They were deleted since.
async fn add_unrecorded(
    deletions: &mut Deletions,
    scope: &Scope,
    live: &Member,
) -> anyhow::Result<()> {
    let (objects, scope) = (Arc::clone(&deletions.objects), scope.clone());
    let end = *deletions.revisions.end();
    let is_wanted = move |key: &[u8]| scope.reaches(key) || scope.root.is_dependency(key);
    let last: Vec<_> =
        blocking(move || objects.keyspace.entries(end, is_wanted)).await?.into_iter().collect();
    for some in last.chunks(KEYS_AT_ONCE) {
        let keys: Vec<_> = some.iter().map(|(key, _)| key.as_slice()).collect();
        let found = live.read(&keys).await.context("cannot read the live cluster")?;
        for ((key, entry), _) in some.iter().zip(found).filter(|(_, found)| found.is_none()) {
            let has_begun = |deletion: &Deletion| deletion.began >= entry.create_revision;
            if !deletions.by_key.get(key).is_some_and(has_begun) {
                let deletion =
                    Deletion::after(deletions.by_key.remove(key), end + 1, Some(entry.clone()));
                deletions.by_key.insert(key.clone(), deletion);
            }
        }
    }
    Ok(())
}

/// Refuses a point at which a selected namespace was incomplete. If the scope has only Namespaces,
/// definitions and volumes that were terminating, returns the last revision before that. It blocks.
pub fn last_whole_revision(objects: &Objects, scope: &Scope) -> anyhow::Result<Option<u64>> {
    let (revision, namespaces) = (objects.revision, scope.whole_namespaces());
    let is_wanted = |key: &[u8]| scope.root.is_dependency(key) && scope.has(key);
    let deletions = deletions::in_database(objects, &(0..=revision), Which::Last, is_wanted)?;
    if deletions.is_empty() && namespaces.is_empty() {
        return Ok(None);
    }
    let entries = objects.entries(|key| scope.has(key))?;
    let terminating = |key: &Vec<u8>| {
        deletions
            .get(key)
            .filter(|it| entries.get(key).is_some_and(|now| it.began >= now.create_revision))
    };
    let whole_until = |deletion: &Deletion| deletion.whole.as_ref().map(|_| deletion.began - 1);
    for key in namespaces.iter().filter(|key| scope.has(key)) {
        let state = match (entries.contains_key(key), terminating(key)) {
            (true, None) => continue,
            (true, Some(_)) => "was already terminating",
            (false, _) => "did not exist",
        };
        let advice = deletions.get(key).and_then(whole_until).map_or_else(
            || "name an earlier point or snapshot, or try --before-delete".to_owned(),
            |at| format!("it was last complete at --to-revision {at}, or use --before-delete"),
        );
        let name = scope.root.parse(key).map_or("", |key| key.name);
        bail!("namespace {name} {state} at revision {revision}; {advice}");
    }
    let ends: Option<Vec<_>> = entries.keys().map(|key| whole_until(terminating(key)?)).collect();
    Ok(ends.and_then(|ends| ends.into_iter().min()))
}
