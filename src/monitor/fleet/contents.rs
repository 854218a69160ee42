//! Reads the few files of a folder that show how its clusters are doing.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;

use crate::changelog::{self, Listing};
use crate::model::{DrillReport, Origin, Pin, Record, SnapshotName};
use crate::repo::{self, pin_files};
use crate::store::{self, Entries, Object, Store};

const READS_AT_ONCE: usize = 8;
/// How far a series is searched for a good snapshot.
const MAX_TRIES: usize = 5;
/// The most drill reports that are read for each cluster.
const MAX_DRILLS: usize = 20;

pub struct Contents {
    /// Of each series, the newest snapshots down to the first good one.
    pub records: Vec<Record>,
    pub log: Listing,
    pub pins: BTreeMap<SnapshotName, Pin>,
    /// Newest first.
    pub drills: Vec<DrillReport>,
}

impl Contents {
    /// `entries` are those of the folder, and spare the requests for subfolders that it lacks.
    pub async fn read(
        store: &Store,
        entries: Entries,
        now: Timestamp,
    ) -> Result<Self, store::Error> {
        let has = |folder: &str| entries.folders.iter().any(|name| name == folder);
        let log = async {
            if has(changelog::FOLDER) { Listing::list(store).await } else { Ok(Listing::default()) }
        };
        let pins = async {
            if has(Pin::FOLDER) { pin_files::read_all(store).await } else { Ok(BTreeMap::new()) }
        };
        let (records, log, pins) = tokio::try_join!(newest(store, &entries.files), log, pins)?;
        let drills =
            if has(DrillReport::FOLDER) { drills(store, &records, now).await? } else { Vec::new() };
        Ok(Self { records, log, pins, drills })
    }
}

/// Whether a restore can use it, and it shows that the cluster is being backed up.
pub fn is_good(copy: &Record) -> bool {
    copy.is_a_good_run() && !copy.archived
}

/// When it was taken at the latest. A snapshot cannot be younger than its copy.
pub fn taken(name: &SnapshotName, stored_at: Option<Timestamp>) -> Timestamp {
    stored_at.map_or(name.taken(), |stored| stored.min(name.taken()))
}

async fn newest(store: &Store, files: &[Object]) -> Result<Vec<Record>, store::Error> {
    let mut named: Vec<(SnapshotName, _)> =
        files.iter().filter_map(|file| Some((file.name.parse().ok()?, file))).collect();
    named.sort_by_key(|(name, file)| Reverse((taken(name, file.stored_at()), name.taken())));
    let mut series = BTreeMap::<_, Vec<_>>::new();
    for (name, file) in named {
        series.entry(name.series().to_owned()).or_default().push((name, file));
    }
    let reads: Vec<_> =
        series.into_values().map(|files| down_to_a_good_one(store, files)).collect();
    stream::iter(reads).buffered(READS_AT_ONCE).try_concat().await
}

async fn down_to_a_good_one(
    store: &Store,
    newest_first: Vec<(SnapshotName, &Object)>,
) -> Result<Vec<Record>, store::Error> {
    let mut records = Vec::new();
    let mut imported = 0;
    for (tried, (name, file)) in newest_first.into_iter().enumerate() {
        if tried - imported == MAX_TRIES {
            break;
        }
        let manifest = match repo::read_manifest(store, &name).await {
            Err(error) if error.fault.kind == store::FaultKind::Archived => continue,
            Ok(Some(Ok(manifest))) => manifest,
            Ok(_) => continue,
            Err(error) => return Err(error),
        };
        let mut copy = repo::record_of_file(store, manifest, file.size);
        (copy.archived, copy.stored_at) = (file.is_archived, file.stored_at());
        // A job's imports are few, and may all be dated after its own snapshots.
        imported +=
            usize::from(copy.info.imported.is_some() && copy.info.origin != Origin::OnDemand);
        let is_last = is_good(&copy);
        records.push(copy);
        if is_last {
            break;
        }
    }
    Ok(records)
}

/// The newest reports, with none left out in between: one for each cluster, all that may be about a
/// job's newest snapshot, and the last on each series.
async fn drills(
    store: &Store,
    records: &[Record],
    now: Timestamp,
) -> Result<Vec<DrillReport>, store::Error> {
    let mut newest = BTreeMap::new();
    for copy in records.iter().filter(|copy| is_good(copy) && copy.info.origin != Origin::OnDemand)
    {
        let at = newest.entry((&copy.info.cluster_name, &copy.info.job)).or_insert(Timestamp::MIN);
        *at = taken(&copy.name, copy.stored_at).max(*at);
    }
    let since = newest.values().min().copied();
    let mut waiting: BTreeSet<_> = records.iter().map(|it| it.info.cluster_name.clone()).collect();
    let mut names = repo::index::drills::newest_first(store, now).await?;
    names.truncate(MAX_DRILLS * waiting.len());
    let mut reports = Vec::new();
    for (place, name) in names.iter().enumerate() {
        let is_wanted = |(began, node)| {
            since.is_some_and(|since| began >= since) || !has_repeated_a_series(node, &reports)
        };
        let mut unread = names[place..].iter().filter_map(|name| DrillReport::parse_name(name));
        if waiting.is_empty() && !unread.any(is_wanted) {
            break;
        }
        let key = format!("{}/{name}", DrillReport::FOLDER);
        let json = store.read(&key, DrillReport::MAX_SIZE).await?;
        let report = json.and_then(|json| DrillReport::from_json(&json).ok());
        if let Some(report) = report.filter(|report| !report.details.imported) {
            waiting.remove(&report.details.cluster_name);
            reports.push(report);
        }
    }
    Ok(reports)
}

/// Whether the node has drilled some series twice, and so probably each of its series once. A report's
/// name does not give its series, and some series are never drilled.
fn has_repeated_a_series(node: &str, reports: &[DrillReport]) -> bool {
    let own = reports.iter().filter(|report| report.drilled_on.to_string() == node);
    let mut drilled = BTreeSet::new();
    own.filter_map(|report| report.details.name()).any(|it| !drilled.insert(it.series().to_owned()))
}
