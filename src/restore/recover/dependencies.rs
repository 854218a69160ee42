//! What the objects of a plan need, and the cluster lacks: a Namespace, a definition or a volume.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::Context;

use super::item::{Action, Item};
use super::past::Past;
use crate::db::{Entries, Entry};
use crate::etcd::Member;
use crate::kubernetes::Root;
use crate::sys::task::blocking;
use crate::sys::text;

/// An object that is neither in the cluster nor in the plan, although the backup has it.
pub struct Dependency {
    pub key: Vec<u8>,
    /// How many of the plan's objects need it.
    pub needed_by: usize,
    /// Its last whole version.
    pub(super) entry: Entry,
}

/// The state of what a plan's objects need.
pub(super) struct Dependencies {
    pub missing: Vec<Dependency>,
    /// Names one that is still terminating.
    pub obstacle: Option<String>,
}

impl Dependencies {
    pub async fn of(
        items: &[Item],
        past: &Past,
        root: &Root,
        live: &Member,
    ) -> anyhow::Result<Self> {
        let mut needed = needed_by(items, root);
        let keys: Vec<_> = needed.keys().map(Vec::as_slice).collect();
        let mut obstacle = None;
        for found in
            live.read(&keys).await.context("cannot read the live cluster")?.iter().flatten()
        {
            needed.remove(&found.key);
            if past.objects().decoder.is_terminating(&found.key, &found.value) {
                obstacle = Some(format!(
                    "{} is still terminating, so what is put back would be deleted again; wait until it is gone",
                    text::escaped(&found.key)
                ));
            }
        }
        let mut missing = Vec::new();
        if !needed.is_empty() {
            for (key, entry) in last_whole(past, needed.keys().cloned().collect()).await? {
                missing.push(Dependency { needed_by: needed[&key], key, entry });
            }
        }
        Ok(Self { missing, obstacle })
    }
}

/// The keys that the items need and do not create themselves, and how many need each.
fn needed_by(items: &[Item], root: &Root) -> BTreeMap<Vec<u8>, usize> {
    let (created, mut needed) =
        (|| items.iter().filter(|it| it.action == Action::Create), BTreeMap::new());
    for item in created() {
        let volume = item.relations.as_ref().and_then(|it| it.volume.as_ref());
        for key in root.containers_of(&item.key).chain(volume.map(|name| root.volume_key(name))) {
            *needed.entry(key).or_default() += 1;
        }
    }
    for item in created() {
        needed.remove(&item.key);
    }
    needed
}

async fn last_whole(past: &Past, keys: BTreeSet<Vec<u8>>) -> std::io::Result<Entries> {
    let (objects, revision) = (Arc::clone(past.objects()), past.revision());
    blocking(move || {
        let mut entries = Entries::new();
        objects.keyspace.versions(
            revision,
            |key| keys.contains(key),
            |_, change, entry| {
                let whole =
                    entry.filter(|_| !objects.decoder.is_terminating(&change.key, &change.value));
                entries.extend(whole.map(|entry| (change.key, entry)));
            },
        )?;
        Ok(entries)
    })
    .await
}
