//! What a bucket does to the backups by itself: versions, locks, lifecycle rules and archiving.

use std::collections::BTreeMap;

use super::Check;
use crate::changelog::Listings;
use crate::model::StoreName;
use crate::repo::index::Index;
use crate::store::{BucketRules, LifecycleAction, LifecycleRule};
use crate::sys::text;

const UNKNOWN: &str = "the credentials may not read";

/// `is_pruned` is false for a store whose own rules are meant to delete old files.
pub fn examine(store: &StoreName, rules: &BucketRules, is_pruned: bool) -> Vec<Check> {
    let versions = match rules.has_versions {
        Some(true) => "versioning is on".to_owned(),
        Some(false) => "versioning is off, so a deleted file is gone".to_owned(),
        None => format!("{UNKNOWN} whether it keeps versions"),
    };
    let locks = match &rules.retention {
        Some(Some((mode, days))) => {
            format!(
                "new files are locked for {} in {} mode",
                text::count(*days, "day"),
                text::one_line(mode)
            )
        }
        Some(None) => "new files are not locked".to_owned(),
        None => format!("{UNKNOWN} whether it locks files"),
    };
    let mut checks =
        vec![Check::new(format!("store {store}: bucket"), format!("{versions}; {locks}"))];
    let name = format!("store {store}: lifecycle");
    match rules.lifecycle.as_deref() {
        None => checks.push(Check::new(name, format!("{UNKNOWN} its rules"))),
        Some([]) => checks.push(Check::new(name, "no rule archives or expires these files")),
        Some(rules) => checks.extend(rules.iter().map(|rule| grade(&name, rule, is_pruned))),
    }
    checks
}

fn grade(name: &str, rule: &LifecycleRule, is_pruned: bool) -> Check {
    let when = rule.days.map_or("on a fixed date".to_owned(), |count| {
        format!("after {}", text::count(count, "day"))
    });
    let finding = |verb| Check::new(name, format!("the rule {:?} {verb} files {when}", rule.id));
    match rule.action {
        LifecycleAction::Archive => finding("archives").warning(
            "a restore would wait hours for them; use a class that can be read at once, such as GLACIER_IR",
        ),
        LifecycleAction::Expire if is_pruned => finding("deletes").warning(
            "it ignores pins and `keep`, and goes on when backups stop; let it expire only old versions, or set prune = false",
        ),
        LifecycleAction::Expire => finding("deletes"),
    }
}

/// A warning for each store that has files in an archive class already.
pub fn archived(index: &Index, logs: &Listings<'_>) -> Vec<Check> {
    let mut by_store = BTreeMap::<_, Vec<_>>::new();
    for log in logs.logs() {
        let keys = log.listing.archived.iter().map(|name| log.listing.key_of(name));
        by_store.entry(log.store.name()).or_default().extend(keys);
    }
    for copy in index.records.iter().filter(|copy| copy.archived) {
        by_store.entry(&copy.store).or_default().push(copy.name.to_string());
    }
    let warn = |(store, keys): (&StoreName, Vec<String>)| {
        let (count, example) = (text::count(keys.len(), "file"), keys.last()?);
        let finding = format!("it has {count} in an archive class, such as {example}");
        let fix = "retrieve them with the provider's tools before a restore needs them, and change the rule that archives them";
        Some(Check::new(format!("store {store}: archive"), finding).warning(fix))
    };
    by_store.into_iter().filter_map(warn).collect()
}
