//! Finds the series that no node adds to any more, and so none prunes. No I/O happens here.
//!
//! A node that was retired leaves one. So does each start of a host whose name keeps changing.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use crate::model::{JobName, NodeName, Origin, Owner, Record, Scope};
use crate::repo::index::Index;
use crate::settings::Settings;
use crate::sys::{PROGRAM, text};

/// A node that has missed this many slots is not merely being restarted.
const SLOTS_MISSED: usize = 3;
const MAX_NAMED: usize = 5;

/// A warning for each job. A node without a newer snapshot gives none, since it may have to restore one.
pub fn warnings(index: &Index, settings: &Settings, now: Timestamp) -> Vec<String> {
    settings.jobs.keys().filter_map(|job| of_job(index, settings, job, now)).collect()
}

fn of_job(index: &Index, settings: &Settings, job: &JobName, now: Timestamp) -> Option<String> {
    let own = index.newest_of_job(settings, job, now)?;
    let is_anothers = |copy: &&Record| {
        copy.status.has_file()
            && !copy.pinned
            && copy.is_of_job(job)
            && (copy.info.origin, copy.info.scope) == (Origin::Job, Scope::Node)
            && copy.info.is_of_cluster(settings.cluster_name.as_ref())
            && copy.standing.owner == Owner::ThisCluster
            && !copy.is_of_node(&settings.node_name)
    };
    let mut series = BTreeMap::<&NodeName, Vec<_>>::new();
    for copy in index.records.iter().filter(is_anothers) {
        series.entry(copy.info.node_name.as_ref()?).or_default().push(copy);
    }
    series.retain(|_, copies| {
        let Some(last) = copies.iter().max_by_key(|copy| copy.name.taken()) else { return false };
        let mut slots = settings.jobs[job].schedule.slots_after(last.name.taken());
        let was_renamed = copies.iter().any(|it| it.store.is_local() && it.is_copy_of(last));
        own.was_taken_after(last)
            && (was_renamed || slots.nth(SLOTS_MISSED).is_some_and(|slot| slot < now))
    });
    let first = series.keys().next()?;
    let snapshots: BTreeSet<_> = series.values().flatten().map(|copy| &copy.name).collect();
    let mut nodes: Vec<_> = series.keys().take(MAX_NAMED).map(ToString::to_string).collect();
    nodes.extend((series.len() > MAX_NAMED).then(|| format!("{} more", series.len() - MAX_NAMED)));
    Some(format!(
        "job {job} is idle on {}, so nothing prunes {} there; if this host's name has changed, set node_name; if a node is gone for good, `{PROGRAM} delete --job {job} --node {first} --all` deletes its series",
        nodes.join(", "),
        text::count(snapshots.len(), "snapshot"),
    ))
}
