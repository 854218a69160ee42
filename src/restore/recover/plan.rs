//! Compares past versions of keys with the live cluster.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;

use anyhow::{Context, ensure};
use sha2::Digest;

use super::dependencies::{Dependencies, Dependency};
use super::incident::{self, Deleted};
use super::item::{Action, Item, batches};
use super::past::{self, Past};
use crate::etcd::Member;
use crate::model::{KeyValue, Sha256};
use crate::restore::inspect::deletions::{ByKey, Which};
use crate::restore::inspect::{Decoder, Objects, Scope};
use crate::sys::durable::blocking;

/// What a plan may do beside creating the selected keys.
#[derive(Clone, Copy, clap::Args)]
#[group(skip)]
pub struct Options {
    /// Also replace values that differ; the live ones are saved first
    #[arg(long)]
    pub overwrite: bool,
    /// Also create the Namespaces, definitions and volumes that the objects need
    #[arg(long)]
    pub with_dependencies: bool,
    /// Put back keys that had a lease too, and start their leases anew
    #[arg(long)]
    pub leased: bool,
}

/// The selected keys of the past, each compared with the live cluster.
pub struct Plan {
    pub(super) past: Arc<Objects>,
    pub revision: u64,
    /// The keys in their order of creation, so that owners come before their dependents.
    pub items: Vec<Item>,
    /// What the items need, and the plan leaves out.
    pub dependencies: Vec<Dependency>,
    /// How many deletions were left out as no part of the incident.
    pub everyday: usize,
    /// Why it must not be applied now.
    pub obstacle: Option<String>,
}

impl Plan {
    pub async fn new(
        mut past: Past,
        scope: &Scope,
        options: Options,
        live: &Member,
    ) -> anyhow::Result<Self> {
        let (objects, mut items) = (Arc::clone(past.objects()), past.items(scope, live).await?);
        for batch in batches(&mut items.iter_mut().collect::<Vec<_>>()) {
            let keys: Vec<_> = batch.iter().map(|item| item.key.as_slice()).collect();
            let found = live.read(&keys).await.context("cannot read the live cluster")?;
            for (item, found) in batch.iter_mut().zip(found) {
                compare(item, found, options, &objects.decoder);
            }
        }
        let (own_objects, own_scope) = (Arc::clone(&objects), scope.clone());
        let mut items = blocking(move || select(items, &own_objects, &own_scope)).await?;
        ensure!(!items.is_empty(), past.nothing_found());
        let everyday = match &past {
            Past::Deleted(found, Which::Last) => drop_everyday(&mut items, &found.by_key, scope),
            _ => 0,
        };

        let Dependencies { mut missing, obstacle } =
            Dependencies::of(&items, &past, &scope.root, live).await?;
        if options.with_dependencies {
            items.retain(|item| missing.iter().all(|needed| needed.key != item.key));
            items.extend(missing.drain(..).map(|needed| Item::missing(needed.key, needed.entry)));
        }
        items.sort_by_key(|item| item.entry.create_revision);
        let revision = past.revision();
        Ok(Self { past: objects, revision, items, dependencies: missing, everyday, obstacle })
    }

    pub fn count(&self, action: Action) -> usize {
        self.items.iter().filter(|item| item.action == action).count()
    }

    pub(super) fn replaced(&self) -> impl Iterator<Item = (&Item, &KeyValue)> {
        let to_overwrite = self.items.iter().filter(|item| item.action == Action::Overwrite);
        to_overwrite.filter_map(|item| Some((item, item.replaces.as_deref()?)))
    }

    /// Stands for the keys that it overwrites, with their live values and their new ones.
    pub fn digest(&self) -> Sha256 {
        let mut hasher = sha2::Sha256::new();
        for (item, live) in self.replaced() {
            for part in [Sha256::of(&item.key), Sha256::of(&live.value), item.entry.digest] {
                hasher.update(part.bytes());
            }
        }
        hasher.into()
    }
}

fn compare(item: &mut Item, live: Option<KeyValue>, options: Options, decoder: &Decoder) {
    item.action = match &live {
        Some(live) if Sha256::of(&live.value) == item.entry.digest => Action::Same,
        Some(_) if !options.overwrite => Action::Differs,
        Some(live) if decoder.is_terminating(&live.key, &live.value) => Action::Terminating,
        // A lease's holder may well be alive, and rely on the key being its own.
        Some(live) if live.lease != 0 && !options.leased => Action::Leased,
        _ if item.entry.lease != 0 && !options.leased => Action::Leased,
        Some(_) => Action::Overwrite,
        None => Action::Create,
    };
    item.replaces = live.filter(|_| item.action == Action::Overwrite).map(Box::new);
}

/// Keeps what the scope holds, and what lies in a Namespace or definition that it brings back.
fn select(all: Vec<Item>, objects: &Objects, scope: &Scope) -> io::Result<Vec<Item>> {
    let (mut items, mut others) = (Vec::new(), Vec::new());
    for item in all {
        let is_held = scope.holds(objects, (&item.key, &item.entry))?;
        (if is_held { &mut items } else { &mut others }).push(item);
    }
    past::inspect(&mut items, objects, scope)?;
    let created = items.iter().filter(|item| item.action == Action::Create);
    let created: BTreeSet<_> = created.map(|item| &item.key).collect();
    others.retain(|item| scope.containers_of(&item.key).any(|key| created.contains(&key)));
    past::inspect(&mut others, objects, scope)?;
    items.append(&mut others);
    Ok(items)
}

/// Returns how many it dropped.
fn drop_everyday(items: &mut Vec<Item>, deletions: &ByKey, scope: &Scope) -> usize {
    let began = |key: &Vec<u8>| deletions.get(key).map(|deletion| deletion.began);
    // The deletion of one that is selected is the incident, whatever became of the other.
    let containers = |key: &[u8]| {
        let selected: Vec<_> = scope.containers_of(key).filter_map(|key| began(&key)).collect();
        let all = scope.root.containers_of(key).filter_map(|key| began(&key));
        if selected.is_empty() { all.collect() } else { selected }
    };
    let pending = items.iter().filter(|item| item.action.is_pending());
    let deleted = pending.filter_map(|item| {
        Some(Deleted {
            key: &item.key,
            created: item.entry.create_revision,
            began: began(&item.key)?,
            containers: containers(&item.key),
            relations: item.relations.as_deref(),
            is_named: scope.names(&item.key),
        })
    });
    let everyday = incident::everyday_deletions(deleted.collect());
    items.retain(|item| !everyday.contains(&item.key));
    everyday.len()
}
