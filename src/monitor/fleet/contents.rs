//! Reads the few files of a folder that show how its clusters are doing.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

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
    /// `entries` are those of the folder, and spare the requests for subfolders that it lacks. `age`
    /// is how old a backup may be, and the time now.
    pub async fn read(
        store: &Store,
        entries: Entries,
        age: (Duration, Timestamp),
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
            if has(DrillReport::FOLDER) { drills(store, &records, age).await? } else { Vec::new() };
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

/// The newest reports: one for each cluster, all that may be about a job's newest snapshot, and the
/// last of each series that a job has added to within `max_age`.
async fn drills(
    store: &Store,
    records: &[Record],
    (max_age, now): (Duration, Timestamp),
) -> Result<Vec<DrillReport>, store::Error> {
    let (mut newest, mut series) = (BTreeMap::new(), BTreeSet::new());
    for copy in records.iter().filter(|copy| is_good(copy) && copy.info.origin != Origin::OnDemand)
    {
        let taken = taken(&copy.name, copy.stored_at);
        let at = newest.entry((&copy.info.cluster_name, &copy.info.job)).or_insert(taken);
        *at = taken.max(*at);
        series.extend((taken + max_age >= now).then(|| copy.name.series()));
    }
    let since = newest.values().min().copied();
    let mut clusters: BTreeSet<_> = records.iter().map(|it| it.info.cluster_name.clone()).collect();
    let (mut reports, mut rounds) = (Vec::new(), Rounds::default());
    let mut reads = 0..MAX_DRILLS * clusters.len();
    for name in repo::index::drills::newest_first(store, now).await? {
        let Some((began, node)) = DrillReport::parse_name(&name) else { continue };
        let is_recent = !clusters.is_empty() || since.is_some_and(|since| began >= since);
        if !is_recent && (series.is_empty() || rounds.complete.contains(node)) {
            continue;
        }
        if reads.next().is_none() {
            break;
        }
        let key = format!("{}/{name}", DrillReport::FOLDER);
        let json = store.read(&key, DrillReport::MAX_SIZE).await?;
        let report = json.and_then(|json| DrillReport::from_json(&json).ok());
        let Some(report) = report.filter(|report| !report.details.imported) else { continue };
        let drilled = report.details.name().map(|it| it.series().to_owned()).unwrap_or_default();
        clusters.remove(&report.details.cluster_name);
        if series.remove(drilled.as_str()) || is_recent {
            reports.push(report);
        }
        rounds.note(node, drilled);
    }
    Ok(reports)
}

/// The series that each node has drilled, going back in time. Some series are never drilled, so the
/// search for their reports has to end somewhere.
#[derive(Default)]
struct Rounds {
    drilled: BTreeSet<(String, String)>,
    /// The nodes that have drilled a series twice, and so probably each of theirs once.
    complete: BTreeSet<String>,
}

impl Rounds {
    fn note(&mut self, node: &str, series: String) {
        if !self.drilled.insert((node.to_owned(), series)) {
            self.complete.insert(node.to_owned());
        }
    }
}
