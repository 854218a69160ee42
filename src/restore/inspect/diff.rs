//! What differs between the keys of two points.

use serde::Serialize;

use crate::db::{Entries, Entry};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Added,
    Changed,
    Deleted,
}

/// One key that differs between two points.
pub struct Difference<'a> {
    pub key: &'a [u8],
    pub kind: Kind,
    pub before: Option<&'a Entry>,
    pub after: Option<&'a Entry>,
}

/// The keys that differ, in order. One that was written again with the same value and lease does not.
pub fn between<'a>(before: &'a Entries, after: &'a Entries) -> Vec<Difference<'a>> {
    let added = after.keys().filter(|key| !before.contains_key(*key));
    let differ = |key: &'a Vec<u8>| {
        let (before, after) = (before.get(key), after.get(key));
        let kind = match (before, after) {
            (Some(old), Some(new)) if (old.digest, old.lease) == (new.digest, new.lease) => {
                return None;
            }
            (Some(_), Some(_)) => Kind::Changed,
            (Some(_), None) => Kind::Deleted,
            (None, _) => Kind::Added,
        };
        Some(Difference { key, kind, before, after })
    };
    let mut differences: Vec<_> = before.keys().chain(added).filter_map(differ).collect();
    differences.sort_by_key(|difference| difference.key);
    differences
}
