//! Compares past versions of keys with the live cluster.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::{io, iter};

use anyhow::{Context, bail};
use sha2::Digest;

use super::dependencies::{Dependencies, Dependency};
use super::incident;
use super::item::{Action, Item, batches};
use super::limits::Findings;
use super::past::Past;
use crate::etcd::Member;
use crate::kubernetes::{Extent, Relations};
use crate::model::{KeyValue, Sha256};
use crate::restore::inspect::deletions::Which;
use crate::restore::inspect::{Decoder, Objects, Scope};
use crate::sys::task::blocking;

/// Of owners. Kubernetes does not refuse a circle of them.
const LONGEST_CHAIN: usize = 16;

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
    /// Put back keys that had a lease too, and grant each lease that has ended again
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
    /// The revision after which deletions were looked for.
    pub since: Option<u64>,
    pub findings: Findings,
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
        let (own, live_revision) = (scope.clone(), live.freshness.clone().ok());
        let (mut items, mut findings, past) = blocking(move || {
            let mut items = select(items, &past, &own)?;
            let mut findings = inspect(&mut items, &past, &own)?;
            if let Past::Deleted(found, which) = &past {
                findings.add_period((found, *which), (&items, &own), live_revision);
            }
            io::Result::Ok((items, findings, past))
        })
        .await?;
        if items.is_empty() {
            let known = findings.obstacles.into_iter().chain(findings.cautions).take(1);
            let parts: Vec<_> = [past.nothing_found()].into_iter().chain(known).collect();
            bail!("{}", parts.join("; note that "));
        }

        let Dependencies { mut missing, obstacle } =
            Dependencies::of(&items, &past, &scope.root, live).await?;
        findings.obstacles.extend(obstacle);
        if options.with_dependencies {
            items.retain(|item| missing.iter().all(|needed| needed.key != item.key));
            items.extend(missing.drain(..).map(|needed| Item::missing(needed.key, needed.entry)));
        }
        sort_owners_first(&mut items);
        let (since, revision) =
            (past.deletions().map(|it| it.revisions.start() - 1), past.revision());
        Ok(Self { past: objects, revision, items, dependencies: missing, since, findings })
    }

    pub fn count(&self, action: Action) -> usize {
        self.items.iter().filter(|item| item.action == action).count()
    }

    pub(super) fn replaced(&self) -> impl Iterator<Item = (&Item, &KeyValue)> {
        let to_overwrite = self.items.iter().filter(|item| item.action == Action::Overwrite);
        to_overwrite.filter_map(|item| Some((item, item.replaces.as_deref()?)))
    }

    /// Stands for the keys that it writes, with their live values and their new ones.
    pub fn digest(&self) -> Sha256 {
        let mut hasher = sha2::Sha256::new();
        for item in self.items.iter().filter(|item| item.action.is_pending()) {
            let live = item.replaces.as_ref().map_or(&[][..], |live| &live.value);
            for part in [Sha256::of(&item.key), Sha256::of(live), item.entry.digest] {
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
    item.was_deleted =
        live.as_ref().is_none_or(|live| live.create_revision != item.entry.create_revision);
    item.replaces = live.filter(|_| item.action == Action::Overwrite).map(Box::new);
}

/// Sorts by creation. An earlier recovery may have created an owner and its dependents at once.
fn sort_owners_first(items: &mut [Item]) {
    let first_owner = |item: &Item| item.relations.as_ref()?.owners.first().cloned();
    let uid = |item: &Item| item.relations.as_ref()?.uid.clone();
    let owners: BTreeMap<_, _> =
        items.iter().filter_map(|item| uid(item).zip(first_owner(item))).collect();
    items.sort_by_cached_key(|item| {
        let chain = iter::successors(first_owner(item), |uid| owners.get(uid).cloned());
        (item.entry.create_revision, chain.take(LONGEST_CHAIN).count())
    });
}

/// Keeps what the scope holds, and the contents of each Namespace or definition in it that was
/// deleted, even if that has been created anew. It blocks.
fn select(all: Vec<Item>, past: &Past, scope: &Scope) -> io::Result<Vec<Item>> {
    let (mut items, mut others) = (Vec::new(), Vec::new());
    for item in all {
        let is_held = scope.holds(past.objects(), (&item.key, &item.entry))?;
        (if is_held { &mut items } else { &mut others }).push(item);
    }
    let deleted = items.iter().filter(|item| item.was_deleted);
    let deleted: BTreeSet<_> = deleted.map(|item| &item.key).collect();
    others.retain(|item| scope.containers_of(&item.key).any(|key| deleted.contains(&key)));
    items.append(&mut others);
    if let Past::Deleted(found, Which::Last) = past {
        let incident = incident::keys(found, scope)?;
        let pending = items.iter_mut().filter(|item| item.action.is_pending());
        pending
            .filter(|item| !incident.contains(&item.key))
            .for_each(|item| item.action = Action::Unrelated);
    }
    Ok(items)
}

/// Decodes the objects that are to be written, and leaves out those that were terminating. It blocks.
fn inspect(items: &mut [Item], past: &Past, scope: &Scope) -> io::Result<Findings> {
    let mut unreadable = Vec::new();
    for item in items.iter_mut().filter(|item| item.action.is_pending()) {
        let Some(key) = scope.root.parse(&item.key) else { continue };
        let needs_spec = key.is("services") || key.is("persistentvolumeclaims");
        let extent = if needs_spec { Extent::Whole } else { Extent::Metadata };
        match past.objects().read((&item.key, &item.entry), extent)? {
            Ok(object) if object.is_terminating() => item.action = Action::Terminating,
            Ok(object) => item.relations = Some(Relations::of(&object).into()),
            Err(error) if error.is_foreign() => {}
            Err(error) => {
                item.relations = Some(Box::default());
                unreadable.push((&*item, error));
            }
        }
    }
    let mut findings = Findings::default();
    findings.add_unreadable(&unreadable, past.deletions(), scope);
    findings.add_ended_leases(items, past.objects())?;
    if let Past::Point(objects) = past {
        findings.add_terminating_containers(items, objects, scope)?;
    }
    Ok(findings)
}
