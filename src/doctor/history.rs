//! Who else writes to each folder, and how far back retention reaches. No I/O happens here.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::Check;
use crate::index::{Index, Reconciled};
use crate::model::{JobName, Status, StoreName, text};
use crate::retention::Keep;
use crate::settings::{Job, Settings};

const RANCHER_DIR: &str = "/var/lib/rancher";

pub fn examine(
    settings: &Settings,
    found: &Reconciled,
    cluster_id: Option<&str>,
    now: Timestamp,
) -> Vec<Check> {
    // A store that cannot be listed has failed a check already, and tells nothing more.
    let listed = settings.store_names().into_iter().filter(|store| found.error_of(store).is_none());
    let sharing = listed.map(|store| sharing(settings, &found.index, &store, cluster_id));
    sharing
        .chain(
            settings.jobs.iter().map(|(name, job)| reach(settings, &found.index, name, job, now)),
        )
        .collect()
}

/// Other nodes whose newest snapshot has our `cluster_name`, but came from another etcd.
fn namesakes(
    settings: &Settings,
    index: &Index,
    store: &StoreName,
    cluster_id: Option<&str>,
) -> Vec<String> {
    let of_others =
        index.in_store(store).map(|record| &record.facts).filter(|facts| !settings.owns(facts));
    let newest: BTreeMap<_, _> = of_others
        .filter_map(|facts| Some((facts.node_name.as_ref()?, facts.cluster_id.as_deref()?)))
        .collect();
    newest
        .into_iter()
        .filter(|(_, theirs)| cluster_id.is_some_and(|ours| ours != *theirs))
        .map(|(node, _)| node.to_string())
        .collect()
}

fn sharing(
    settings: &Settings,
    index: &Index,
    store: &StoreName,
    cluster_id: Option<&str>,
) -> Check {
    let namesakes = namesakes(settings, index, store, cluster_id);
    let name = format!("store {store}: sharing");
    let others = index
        .in_store(store)
        .filter_map(|record| record.facts.other_cluster(settings.cluster_name.as_ref()));
    let others: Vec<_> =
        others.map(ToString::to_string).collect::<BTreeSet<_>>().into_iter().collect();
    let foreign = index
        .in_store(store)
        .filter(|record| record.status.has_file() && record.facts.origin.is_none())
        .count();
    // k3s prunes by name alone, so it would count and delete ours.
    let away_from_k3s =
        "use a folder that k3s does not prune, or turn its snapshots off and run `prune --adopt`";

    if !others.is_empty() {
        Check::new(name, format!("it also holds snapshots of cluster {}", others.join(", ")))
            .warning("give each cluster a folder of its own")
    } else if !namesakes.is_empty() {
        Check::new(name, format!("another etcd, or this one before a restore, wrote here under our cluster_name from {}", namesakes.join(", ")))
            .warning("give each cluster a cluster_name and a folder of its own, or `latest` may be the other's")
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
            format!("with {keep} history spans at least {}", text::duration(reach))
        }
    };
    let check = Check::new(format!("job {name}: retention"), format!("{policy}; {oldest}"));
    if job.has_short_history(now) {
        check.warning("raise `keep`, or add a job that runs less often")
    } else {
        check
    }
}
