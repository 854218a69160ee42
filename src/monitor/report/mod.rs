//! Gathers what `report` shows, from the evidence record.

pub mod exposure;
mod gaps;
mod horizon;
mod listed;
mod removals;
mod summary;
#[cfg(test)]
mod tests;

use jiff::Timestamp;
use serde::{Serialize, Serializer};

pub use self::gaps::Gap;
use self::listed::Listed;
pub use self::summary::Report;
use crate::evidence::{Entry, Millis};
use crate::model::{Owner, Record, StoreName};
use crate::repo::Repository;
use crate::store;

/// A duration that JSON shows in seconds.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Seconds(pub Millis);

impl Serialize for Seconds {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_f64(self.0.duration().as_secs_f64())
    }
}

/// Returns the report, unless no entry is that old, and the errors of the stores that it lacks.
pub async fn gather(
    repo: &Repository,
    from: Option<&StoreName>,
    (since, until): (Timestamp, Option<Timestamp>),
) -> (Option<Report>, Vec<store::Error>) {
    let settings = repo.settings();
    let stores = from.map_or_else(|| settings.store_names(), |store| vec![store.clone()]);
    let found = repo.reconcile_unless_changed(&stores).await;
    // After the listing, which may have added to the record.
    let now = settings.as_of.unwrap_or_else(Timestamp::now);
    let period = since..=until.unwrap_or(now);
    let answering = repo.stores_named(found.listed());
    let remote =
        found.index.records.iter().filter(|it| !it.store.is_local() && it.status.has_file());
    let names = remote.map(|copy| copy.name.clone()).collect();
    let mut excerpt = settings.evidence().read(&answering, period.clone(), names).await;
    let unlisted = found.unlisted.iter().cloned().chain(excerpt.unlisted.drain(..)).collect();
    let Some(begins) = excerpt.entries.iter().map(Entry::since).min() else {
        return (None, unlisted);
    };
    let only = from.filter(|store| !store.is_local());
    if let Some(only) = only {
        let concerns =
            |mut entry: Entry| entry.fact.store_mut().is_none_or(|it| it == only).then_some(entry);
        excerpt.entries = excerpt.entries.into_iter().filter_map(concerns).collect();
    }
    let is_good = |copy: &&Record| {
        copy.is_a_good_run()
            && copy.info.is_of_cluster(settings.cluster_name.as_ref())
            && copy.standing.owner != Owner::OtherCluster
    };
    let (known, mut unrecorded) = (listed::at_the_end(&excerpt.entries), Vec::new());
    for store in found.listed() {
        if settings.is_off_node(store).await {
            let listed =
                Listed { store, copies: found.index.in_store(store).filter(is_good).collect() };
            // A period in the past lacks the entries of later removals.
            excerpt.flaws.extend(listed.lacks_the_newest(&known).filter(|_| *period.end() >= now));
            unrecorded.extend(listed.unrecorded(&known, &excerpt.entries));
        }
    }
    excerpt.entries.extend(unrecorded);
    let report = Report::new(&excerpt, period, begins..=now);
    let (cluster_name, store) = (settings.cluster_name.clone(), only.cloned());
    (Some(Report { cluster_name, store, ..report }), unlisted)
}
