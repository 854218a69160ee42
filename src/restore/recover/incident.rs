//! Tells the deletions of an incident from the everyday ones before it.

use std::collections::BTreeSet;
use std::io;

use crate::kubernetes::{Extent, Relations, Resource};
use crate::restore::inspect::Scope;
use crate::restore::inspect::deletions::Deletions;

/// One deletion of an object.
struct Deleted<'a> {
    key: &'a [u8],
    created: u64,
    began: u64,
    /// When the last deletions of its Namespace and its definition began.
    containers: Vec<u64>,
    relations: Relations,
    /// Whether it was asked for by name.
    is_named: bool,
}

/// The deleted keys that are a part of the incident. It blocks.
pub fn keys(deletions: &Deletions, scope: &Scope) -> io::Result<BTreeSet<Vec<u8>>> {
    let began = |key: Vec<u8>| deletions.by_key.get(&key).map(|deletion| deletion.began);
    let (selected, mut all) = (resources_in(deletions, scope)?, Vec::new());
    for (key, last) in deletions.by_key.iter().filter(|(key, _)| scope.reaches(key)) {
        // The deletion of one that is selected is the incident, whatever became of the other.
        let mut containers: Vec<_> = scope.containers_of(key).filter_map(began).collect();
        if containers.is_empty() {
            containers.extend(scope.root.containers_of(key).filter_map(began));
        }
        // What was recovered and then deleted again is still a part of its first incident.
        for deletion in last.undone.as_deref().into_iter().chain([last]) {
            let Some(entry) = &deletion.whole else { continue };
            let object = deletions.objects.read((key, entry), Extent::Metadata)?;
            let mut relations = object.as_ref().map(Relations::of).unwrap_or_default();
            // The fate of a controller that is not selected is unknown.
            relations.controller.take_if(|it| !selected.contains(&it.resource));
            let (created, began, containers) =
                (entry.create_revision, deletion.began, containers.clone());
            all.push(Deleted {
                key,
                created,
                began,
                containers,
                relations,
                is_named: scope.names(key),
            });
        }
    }
    Ok(choose(all))
}

/// The resources of which the scope has objects, live or deleted. One namespace has none of a
/// resource that is cluster-scoped.
fn resources_in(deletions: &Deletions, scope: &Scope) -> io::Result<BTreeSet<String>> {
    let live =
        deletions.objects.keyspace.entries(*deletions.revisions.end(), |key| scope.has(key))?;
    let keys = live.keys().chain(deletions.by_key.keys().filter(|key| scope.has(key)));
    let plurals =
        keys.filter_map(|key| Some(Resource::of(&scope.root.parse(key)?).plural().to_owned()));
    Ok(plurals.filter(|plural| scope.has_resource(plural)).collect())
}

/// Leaves out what was gone before its Namespace or definition was deleted, and what was deleted
/// while its controller lived on, as a rollout's old Pods are.
fn choose(mut all: Vec<Deleted<'_>>) -> BTreeSet<Vec<u8>> {
    // So an owner is decided before its dependents.
    all.sort_by_key(|it| (it.began, it.created));
    let (mut keys, mut uids) = (BTreeSet::new(), BTreeSet::new());
    for Deleted { key, created, began, containers, relations, is_named } in all {
        let went_with_one = containers.iter().any(|it| (created + 1..=began).contains(it));
        let was_gone_before = containers.iter().any(|container| began < *container);
        let was_replaced = relations.controller.is_some_and(|it| !uids.contains(&it.uid));
        if is_named || went_with_one || !(was_gone_before || was_replaced) {
            keys.insert(key.to_vec());
            uids.extend(relations.uid);
        }
    }
    keys
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::kubernetes::Object;

    /// Each has its name, its controller, and the revisions of its creation and deletion.
    fn everyday(
        namespace: Option<u64>,
        all: &[(&'static str, &str, u64, u64)],
    ) -> Vec<&'static str> {
        let relations = |(name, owner, ..): &(&str, &str, u64, u64)| {
            let owners = json!([{"uid": owner, "controller": !owner.is_empty()}]);
            let json = json!({"metadata": {"uid": name, "ownerReferences": owners}}).to_string();
            Relations::of(&Object::decode(json.as_bytes(), Extent::Whole).unwrap())
        };
        let deleted = |row @ &(name, _, created, began): &(&'static str, &str, u64, u64)| Deleted {
            key: name.as_bytes(),
            created,
            began,
            containers: namespace.into_iter().collect(),
            relations: relations(row),
            is_named: name == "named",
        };
        let chosen = choose(all.iter().map(deleted).collect());
        let names: BTreeSet<_> = all.iter().map(|row| row.0).collect();
        names.into_iter().filter(|name| !chosen.contains(name.as_bytes())).collect()
    }

    #[test]
    fn a_namespace_takes_back_what_it_had_as_its_deletion_began() {
        let all = [
            ("pod", "set", 3, 51),
            ("set", "", 2, 52),
            ("retired", "", 1, 49),
            ("named", "", 1, 9),
            ("pod of its successor", "new set", 70, 71),
        ];
        assert_eq!(everyday(Some(50), &all), ["pod of its successor", "retired"]);
    }

    #[test]
    fn a_dependent_returns_only_with_the_controller_that_took_it_along() {
        let all = [
            ("pod", "set", 6, 52),
            ("set", "deployment", 5, 51),
            ("deployment", "", 1, 50),
            ("old pod", "set", 5, 20),
            ("old set", "deployment", 2, 30),
            ("pod of old set", "old set", 3, 31),
            ("settings", "", 1, 9),
        ];
        assert_eq!(everyday(None, &all), ["old pod", "old set", "pod of old set"]);
    }
}
