//! Who else writes to each folder, and how far back retention reaches. No I/O happens here.

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::Check;
use crate::lineage::Lineage;
use crate::model::{JobName, Origin, Status, StoreName};
use crate::policy::retention::Keep;
use crate::repo::index::{Index, Reconciled};
use crate::settings::{Job, Settings};
use crate::sys::text;

const RANCHER_DIR: &str = "/var/lib/rancher";

pub fn examine(
    settings: &Settings,
    found: &Reconciled,
    lineage: &Lineage<'_>,
    cluster_id: Option<&str>,
    now: Timestamp,
) -> Vec<Check> {
    // A store that cannot be listed has failed a check already, and tells nothing more.
    let listed = settings.store_names().into_iter().filter(|store| found.error_of(store).is_none());
    let sharing = listed.map(|store| sharing(settings, &found.index, &store));
    sharing
        .chain([clusters(lineage, cluster_id)])
        .chain(
            settings.jobs.iter().map(|(name, job)| reach(settings, &found.index, name, job, now)),
        )
        .collect()
}

/// Whether the snapshots under this `cluster_name` are all of one cluster.
fn clusters(lineage: &Lineage<'_>, live: Option<&str>) -> Check {
    const NAME: &str = "histories";
    if let Some((what, fix)) = lineage.conflict() {
        return Check::new(NAME, what).failed(fix);
    }
    let Some(current) = lineage.current() else {
        return Check::new(NAME, "there is no snapshot yet");
    };
    let described = lineage.describe_history(current);
    match live.filter(|live| lineage[current].cluster_id().is_some_and(|known| known != *live)) {
        Some(live) => Check::new(NAME, format!("etcd has cluster ID {live}, but the newest snapshots are of {described}"))
            .warning("after a restore, take a snapshot; if that is another cluster, give this one its own cluster_name and folder"),
        None => Check::new(NAME, format!("the current one is {described}")),
    }
}

fn sharing(settings: &Settings, index: &Index, store: &StoreName) -> Check {
    let name = format!("store {store}: sharing");
    let others = index
        .in_store(store)
        .filter_map(|record| record.info.other_cluster(settings.cluster_name.as_ref()));
    let others: Vec<_> =
        others.map(ToString::to_string).collect::<BTreeSet<_>>().into_iter().collect();
    let foreign = index
        .in_store(store)
        .filter(|record| record.status.has_file() && record.info.origin == Origin::NoManifest)
        .count();
    // k3s prunes by name alone, so it would count and delete ours.
    let away_from_k3s =
        "use a folder that k3s does not prune, or turn its snapshots off and run `prune --adopt`";

    if !others.is_empty() {
        Check::new(name, format!("it also holds snapshots of cluster {}", others.join(", ")))
            .warning("give each cluster a folder of its own")
    } else if foreign > 0 {
        Check::new(name, format!("files without a manifest, as k3s writes them: {foreign}"))
            .warning(away_from_k3s)
    } else if store.is_local() && settings.snapshot_dir.starts_with(RANCHER_DIR) {
        Check::new(name, "snapshot_dir is inside k3s's or RKE2's own folder").warning(away_from_k3s)
    } else {
        Check::new(name, "no other cluster's or tool's snapshots")
    }
}

fn reach(settings: &Settings, index: &Index, name: &JobName, job: &Job, now: Timestamp) -> Check {
    let is_good = |record: &&crate::model::Record| {
        record.status == Status::Successful && settings.is_in_series(record, name)
    };
    let oldest = match index.records.iter().find(is_good) {
        Some(oldest) => {
            format!("the oldest snapshot is {} old", text::between(oldest.name.taken(), now))
        }
        None => "there is no snapshot yet".to_owned(),
    };
    let policy = match (job.deepest_keep(), job.reach(now)) {
        (Keep::All, _) => "nothing is ever pruned".to_owned(),
        (keep, None) => format!("the policy is {keep}"),
        (keep, Some(reach)) => {
            format!("with {keep}, snapshots reach back at least {}", text::duration(reach))
        }
    };
    let check = Check::new(format!("job {name}: retention"), format!("{policy}; {oldest}"));
    if job.has_short_history(now) {
        check.warning("raise `keep`, or add a job that runs less often")
    } else {
        check
    }
}
