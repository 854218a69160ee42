//! Tells the deletions of an incident from the everyday ones before it. No I/O happens here.

use std::collections::BTreeSet;

use crate::kubernetes::Relations;

/// One object's last deletion.
pub struct Deleted<'a> {
    pub key: &'a [u8],
    pub created: u64,
    pub began: u64,
    /// When the last deletions of its Namespace and its definition began.
    pub containers: Vec<u64>,
    pub relations: Option<&'a Relations>,
    /// Whether it was asked for by name.
    pub is_named: bool,
}

/// The keys that were gone before their Namespace or definition was deleted, or that were deleted
/// while their controller lived on, as a rollout's old Pods are.
pub fn everyday_deletions(mut all: Vec<Deleted<'_>>) -> BTreeSet<Vec<u8>> {
    // So an owner is decided before its dependents.
    all.sort_by_key(|it| (it.began, it.created));
    let (mut everyday, mut returning) = (BTreeSet::new(), BTreeSet::new());
    for Deleted { key, created, began, containers, relations, is_named } in all {
        let went_with_one = containers.iter().any(|it| (created + 1..=began).contains(it));
        let was_gone_before = containers.iter().any(|container| began < *container);
        let controller = relations.and_then(|it| it.controller.as_ref());
        let was_replaced = controller.is_some_and(|it| !returning.contains(it));
        if is_named || went_with_one || !(was_gone_before || was_replaced) {
            returning.extend(relations.and_then(|it| it.uid.as_ref()));
        } else {
            everyday.insert(key.to_vec());
        }
    }
    everyday
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::kubernetes::{Extent, Object};

    /// Each has its name, its controller, and the revisions of its creation and deletion.
    fn everyday(namespace: Option<u64>, all: &[(&str, &str, u64, u64)]) -> Vec<String> {
        let relations = |(name, owner, ..): &(&str, &str, u64, u64)| {
            let owners = json!([{"uid": owner, "controller": !owner.is_empty()}]);
            let json = json!({"metadata": {"uid": name, "ownerReferences": owners}}).to_string();
            Relations::of(&Object::decode(json.as_bytes(), Extent::Whole).unwrap())
        };
        let relations: Vec<_> = all.iter().map(relations).collect();
        let all =
            all.iter().zip(&relations).map(|(&(name, _, created, began), relations)| Deleted {
                key: name.as_bytes(),
                created,
                began,
                containers: namespace.into_iter().collect(),
                relations: Some(relations),
                is_named: name == "named",
            });
        let keys = everyday_deletions(all.collect()).into_iter();
        keys.map(|key| String::from_utf8(key).unwrap()).collect()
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
