//! Gathers what `status` shows: it asks the stores and etcd, and has the answers judged.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures::future::join_all;
use jiff::Timestamp;
use serde::Serialize;
use tracing::info;

use super::health::{self, Answers, Logs};
use super::{RecoveryPoint, idle_series, wrong_cluster};
use crate::changelog::{Coverage, Listing, LogRange, TimelineId};
use crate::etcd::Quota;
use crate::model::{Record, Status, StoreName};
use crate::repo::Repository;
use crate::repo::index::{Event, Index};
use crate::settings::Settings;
use crate::store::Store;
use crate::sys::{PROGRAM, text};

/// Monitoring calls this, and must get an answer even from behind a store that hangs.
const STORE_DEADLINE: Duration = Duration::from_secs(8);
/// A change log may have thousands of files.
const LOG_DEADLINE: Duration = Duration::from_secs(10);

/// What to do with the record of lost snapshots.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OnLoss {
    Report,
    Acknowledge,
}

/// The state of the backups, as the stores show it now.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    #[serde(flatten)]
    pub health: health::Report,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub recovery_point: Option<RecoveryPoint>,
    /// Why each store gives none.
    #[serde(skip)]
    pub no_recovery_point: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub timeline: Vec<StoreRange>,
    pub warnings: Vec<String>,
}

/// A range that one store's change log can restore, or a gap in it.
#[derive(Serialize)]
pub struct StoreRange {
    pub store: StoreName,
    #[serde(flatten)]
    pub range: LogRange,
}

pub async fn gather(repo: &Repository, losses: OnLoss) -> Report {
    let settings = repo.settings();
    let stores = settings.store_names();
    let (mut found, quota) = tokio::join!(
        Box::pin(repo.reconcile_within(&stores, Some(STORE_DEADLINE))),
        quota_warning(settings)
    );
    if losses == OnLoss::Acknowledge {
        acknowledge(repo, &mut found.index).await;
    }
    let index = &found.index;
    let mut logs = if index.has_log(settings) { list_logs(repo, index).await } else { Logs::new() };
    let mut warnings = holes(&logs, index, settings);
    warnings.extend(undescribed(&logs, settings));
    warnings.extend(drop_damaged_segments(&mut logs, index));
    let etcd = index.ask_etcd(settings, &logs.values().flatten().collect::<Vec<_>>()).await;
    let (answers, now) = (Answers { logs, etcd }, Timestamp::now());
    let mut health =
        health::Report::with_answers(index, repo.index_state(), settings, &answers, now);
    if let Some(sign) = wrong_cluster::check(settings, index).await {
        health.healthy = false;
        health.errors.push(format!("{sign}; {}", wrong_cluster::fix()));
    }
    let is_judged = |store: &StoreName| {
        health.changelog.iter().flat_map(|log| &log.stores).any(|own| own.name == *store)
    };
    let unlisted = answers
        .logs
        .iter()
        .filter(|(store, _)| !is_judged(store))
        .filter_map(|(_, log)| log.as_ref().err());
    warnings.extend(unlisted.cloned());
    warnings.extend(health.changelog.iter().flat_map(|log| &log.stores).filter_map(|store| {
        let (store, error) = (&store.name, store.maintenance_error.as_ref()?);
        Some(format!(
            "the change log in store {store} is not being merged, pruned or repaired: {error}"
        ))
    }));
    let is_shown = |copy: &Record| settings.jobs.keys().any(|job| settings.is_in_series(copy, job));
    warnings.extend(index.damaged(settings).filter(|copy| !is_shown(copy)).map(|copy| {
        format!("{} in store {} is damaged; see `verify --all --repair`", copy.name, copy.store)
    }));
    warnings.extend(idle_series::warnings(index, settings, now));
    warnings.extend(for_a_blank_host(index, settings).into_iter().chain(quota));
    let on_this_disk = stores_on_this_disk(settings, found.listed()).await;
    let recovery = RecoveryPoint::find(settings, &found, (&answers, &on_this_disk), now);
    Report {
        no_recovery_point: recovery.as_ref().err().cloned().unwrap_or_default(),
        recovery_point: recovery.ok(),
        timeline: ranges(&answers.logs, index, settings),
        health,
        warnings,
    }
}

async fn quota_warning(settings: &Settings) -> Option<String> {
    let quota = Quota::of(settings.etcd.endpoints.first()?, &settings.etcd).await?;
    quota.is_nearly_used().then(|| format!("{}; {}", quota.describe(), Quota::fix()))
}

/// A warning for each store whose log has lost revisions.
fn holes(logs: &Logs, index: &Index, settings: &Settings) -> Vec<String> {
    let warning = |(store, log): (&StoreName, &Result<Listing, String>)| {
        let holes = index.holes_in(settings, (store, log.as_ref().ok()?), Timestamp::now());
        let (after, count) = (holes.first()?.after, text::count(holes.len(), "hole"));
        Some(format!(
            "the change log in store {store} has {count}, starting after {after}; run `{PROGRAM} verify --all --repair`"
        ))
    };
    logs.iter().filter_map(warning).collect()
}

/// A warning for each store that lacks the description of segments that may be this cluster's.
fn undescribed(logs: &Logs, settings: &Settings) -> Vec<String> {
    let may_be_ours = |(id, _): &(TimelineId, String)| {
        Listing::description_in(logs.values().flatten(), *id)
            .is_none_or(|timeline| timeline.is_of_cluster(settings.cluster_name.as_ref()))
    };
    let warning = |(store, log): (&StoreName, &Result<Listing, String>)| {
        let (_, why) = log.as_ref().ok()?.undescribed().into_iter().find(may_be_ours)?;
        Some(format!(
            "the change log in store {store} is incomplete: {why}; run `{PROGRAM} verify --all --repair`"
        ))
    };
    logs.iter().filter_map(warning).collect()
}

/// Takes a segment for missing if it is known to be damaged, or is shorter than another copy.
/// Returns a warning for each store.
fn drop_damaged_segments(logs: &mut Logs, index: &Index) -> Vec<String> {
    let mut full_sizes = BTreeMap::new();
    for (name, size) in logs.values().flatten().flat_map(|listing| &listing.segments) {
        let full = full_sizes.entry(*name).or_insert(1);
        *full = u64::max(*full, *size);
    }
    let drop = |(store, log): (&StoreName, &mut Result<Listing, String>)| {
        let (segments, known) = (&mut log.as_mut().ok()?.segments, index.stores.get(store));
        let is_known =
            |key: String| known.is_some_and(|known| known.damaged_segments.contains(&key));
        let count = segments
            .extract_if(.., |name, size| *size < full_sizes[name] || is_known(name.key()))
            .count();
        (count > 0).then(|| {
            let segments = text::count(count, "damaged segment");
            format!("the change log in store {store} has {segments}; run `{PROGRAM} verify --all --repair`")
        })
    };
    logs.iter_mut().filter_map(drop).collect()
}

/// Those of the `listed` stores that are folders on the root filesystem or on that of `snapshot_dir`.
async fn stores_on_this_disk(settings: &Settings, listed: &[StoreName]) -> Vec<StoreName> {
    let mut found = Vec::new();
    for name in listed {
        if !settings.is_off_node(name).await {
            found.push(name.clone());
        }
    }
    found
}

/// What each store alone can restore.
fn ranges(logs: &Logs, index: &Index, settings: &Settings) -> Vec<StoreRange> {
    let (records, mut rows): (Vec<_>, _) = (index.records.iter().collect(), Vec::new());
    for store in settings.store_names() {
        let Some(Ok(listing)) = logs.get(&store) else { continue };
        let is_base = |copy: &Record| copy.store == store && copy.status == Status::Successful;
        let ranges =
            Coverage::new(&[listing], &records, settings.viewpoint(), is_base).ranges_and_gaps();
        rows.extend(ranges.into_iter().map(|range| StoreRange { store: store.clone(), range }));
    }
    rows
}

/// A hint for a new machine, whose own series are empty although the cluster has backups.
fn for_a_blank_host(index: &Index, settings: &Settings) -> Option<String> {
    let cluster = settings.cluster_name.as_ref();
    let copies = index
        .records
        .iter()
        .filter(|copy| copy.status.has_file() && copy.info.is_of_cluster(cluster));
    let is_own = |copy: &Record| {
        settings.owns(&copy.info)
            || settings.jobs.keys().any(|job| settings.is_in_series(copy, job))
    };
    let names: BTreeSet<_> = copies.clone().map(|copy| &copy.name).collect();
    (!names.is_empty() && !copies.clone().any(is_own)).then(|| {
        format!(
            "this node has no snapshot, but other nodes have {}; `{PROGRAM} list` shows them",
            names.len()
        )
    })
}

async fn acknowledge(repo: &Repository, index: &mut Index) {
    let names: Vec<_> = std::mem::take(&mut index.losses).into_keys().collect();
    for name in &names {
        info!("acknowledged the loss of {name}");
    }
    repo.record(Event::LossesAcknowledged(names)).await;
}

/// A store that is failing has an error of its own, and is not asked again.
async fn list_logs(repo: &Repository, index: &Index) -> Logs {
    let answers = |store: &&Store| {
        index.stores.get(store.name()).is_none_or(|state| state.error.is_none() && !state.put_only)
    };
    let list = async |store: &Store| {
        let too_slow =
            |_| Err(format!("store {} is too slow to list its change log", store.name()));
        let listing = tokio::time::timeout(LOG_DEADLINE, Listing::list(store)).await;
        (
            store.name().clone(),
            listing.map_or_else(too_slow, |listing| listing.map_err(|error| error.to_string())),
        )
    };
    let listings: Vec<_> = repo.stores().filter(answers).map(list).collect();
    join_all(listings).await.into_iter().collect()
}
