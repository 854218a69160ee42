//! Compares the record with what the stores have now. No I/O happens here.

use std::collections::BTreeSet;

use super::exposure::Copies;
use super::removals::Removals;
use crate::evidence::{Entry, Fact, SavedCopy};
use crate::model::{Record, StoreName};

/// The good copies that one store off the node has now.
pub struct Listed<'a> {
    pub store: &'a StoreName,
    pub copies: Vec<&'a Record>,
}

impl Listed<'_> {
    /// Entries for the copies that the record does not account for, dated by the store. They are
    /// older than the record, or were put back, or their entries were lost with a node.
    pub fn unrecorded(&self, known: &Copies<'_>, entries: &BTreeSet<Entry>) -> Vec<Entry> {
        let allowed = |entry: &Entry| match &entry.fact {
            Fact::Saved(copy) => Some((entry.at, copy.allowed)),
            _ => None,
        };
        let allowed: Vec<_> = entries.iter().filter_map(allowed).collect();
        let entry = |copy: &&Record| {
            let at = copy.stored_at?.max(copy.started());
            let nearest = allowed.partition_point(|(saved, _)| *saved <= at).saturating_sub(1);
            let saved = SavedCopy::new(copy, true, allowed.get(nearest).and_then(|(_, age)| *age));
            Some(Entry {
                at,
                node: copy.info.node_name.clone()?,
                user: None,
                fact: Fact::Saved(saved),
            })
        };
        self.copies.iter().filter(|it| !known.has(&it.name, self.store)).filter_map(entry).collect()
    }

    /// Warns if the newest copy on record is gone, and nothing newer is there. Older ones may have
    /// been pruned since the record was last sent.
    pub fn lacks_the_newest(&self, known: &Copies<'_>) -> Option<String> {
        let newest = known.newest_first().find(|copy| copy.store == *self.store)?;
        let SavedCopy { snapshot, store, .. } = newest;
        self.copies.iter().all(|copy| copy.name.taken() < snapshot.taken()).then(|| {
            format!("store {store} no longer has a good copy of {snapshot}, but no node has recorded that, so the figures still count it")
        })
    }
}

/// The copies that the record has after its last entry.
pub fn at_the_end(entries: &BTreeSet<Entry>) -> Copies<'_> {
    let mut copies = Copies::default();
    Removals::of(entries).effective(entries).into_iter().for_each(|entry| copies.apply(entry));
    copies
}
