//! Finds out what one store holds.

use std::collections::{BTreeMap, BTreeSet};

use futures::{StreamExt, TryStreamExt};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tracing::debug;

use super::index::pins::Pins;
use super::index::{Index, drills};
use super::pin_files;
use crate::model::{
    Damage, DrillReport, JobName, Manifest, ManifestError, Origin, Record, SnapshotInfo,
    SnapshotName, Status, StoreName,
};
use crate::settings::Settings;
use crate::store::{self, Depth, FaultKind, FileHistory, Object, Store};
use crate::sys::{PROGRAM, text};

const MANIFESTS_AT_ONCE: usize = 16;
const UNREADABLE: &str = "its manifest may not be read with these credentials";
const ARCHIVED: &str = "its manifest is archived";
const NO_MANIFEST: &str = "it has no manifest";
/// A file with one of these suffixes is no snapshot.
const TEXT_SUFFIXES: [&str; 8] = ["txt", "md", "json", "yaml", "yml", "toml", "log", "sha256"];

/// The sizes and times of a snapshot and its manifest.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileFingerprint(String);

impl FileFingerprint {
    pub fn of(file: &Object, manifest: Option<&Object>) -> Self {
        let part = |object: &Object| format!("{}@{}", object.size, object.modified.as_nanosecond());
        Self(format!("{} {}", part(file), manifest.map_or("-".to_owned(), part)))
    }

    /// When the store got the snapshot, by its own clock, if it tells.
    pub(super) fn modified(&self) -> Option<Timestamp> {
        let nanoseconds =
            self.0.split(['@', ' ']).nth(1)?.parse().ok().filter(|since| *since > 0)?;
        Timestamp::from_nanosecond(nanoseconds).ok()
    }
}

/// What each of some stores holds, or why it did not say.
pub type Scans = Vec<(StoreName, Result<Scan, store::Error>)>;

/// What a complete listing found in one store.
#[derive(Default)]
pub struct Scan {
    /// What the index took it to hold as the listing began. Nothing else can have vanished.
    pub expected: BTreeSet<SnapshotName>,
    pub records: Vec<Record>,
    pub fingerprints: BTreeMap<SnapshotName, FileFingerprint>,
    pub pins: Pins,
    pub drills_seen: BTreeSet<String>,
    pub new_drills: Vec<DrillReport>,
    /// What those found damaged, and why, unless it has been written again since.
    pub corrupt: Vec<(SnapshotName, Damage, String)>,
    /// Manifests whose snapshot is not there: a write or a delete stopped half-way, or is under way.
    pub orphans: Vec<SnapshotName>,
    /// Files that are not named like a snapshot, but may be one.
    pub unknown_files: Vec<String>,
}

/// Says so if a store has deleted snapshots that remain as old versions. A store that will not show
/// those has none, as far as anybody can tell.
pub async fn describe_deleted(store: &Store) -> Option<String> {
    let mut times = Vec::new();
    let mut note = |file: FileHistory| {
        times.extend(file.deleted_at().filter(|_| file.name.parse::<SnapshotName>().is_ok()));
    };
    store.histories(Depth::Folder, &mut note).await.inspect_err(|error| debug!("{error}")).ok()?;
    let (last, name) = (text::time(*times.iter().max()?), store.name());
    Some(format!(
        "store {name} still has old versions of {}, the last of which was deleted at {last}; \
         add `--as-of TIME` with a time before the deletions began, or run `{PROGRAM} undelete --store {name} --as-of TIME`",
        text::count(times.len(), "snapshot")
    ))
}

/// Lists one store, and reads the manifests that have changed since the `known` index.
pub async fn scan(store: &Store, settings: &Settings, known: &Index) -> Result<Scan, store::Error> {
    // Manifests are written first, so listing them last finds one for every file of ours.
    let files = store.list("").await?;
    let mut manifests: BTreeMap<_, _> = (store.list(Manifest::FOLDER).await?.into_iter())
        .filter_map(|object| Some((Manifest::subject(&object.name)?, object)))
        .collect();

    let old_fingerprints = known.stores.get(store.name()).map(|state| &state.fingerprints);
    let old_records: BTreeMap<_, _> = (known.in_store(store.name()))
        .filter(|record| record.status.has_file())
        .map(|record| (&record.name, record))
        .collect();

    let (mut records, mut fingerprints, mut changed) = (Vec::new(), BTreeMap::new(), Vec::new());
    let mut archived = BTreeSet::new();
    for file in &files {
        let Ok(name) = file.name.parse::<SnapshotName>() else { continue };
        let manifest = manifests.remove(&name);
        if manifest.iter().chain([file]).any(|object| object.is_archived) {
            archived.insert(name.clone());
        }
        let fingerprint = FileFingerprint::of(file, manifest.as_ref());
        let is_unchanged =
            old_fingerprints.and_then(|fingerprints| fingerprints.get(&name)) == Some(&fingerprint);
        match old_records.get(&name) {
            // A file that no manifest vouches for gets another look, in case that was a matter of rights.
            Some(&record) if is_unchanged && record.info.origin != Origin::NoManifest => {
                records.push(record.clone());
            }
            _ if manifest.is_some() => {
                changed.push(describe(store, settings, name.clone(), file.size));
            }
            _ => records.push(foreign(store, settings, name.clone(), file.size, NO_MANIFEST)),
        }
        fingerprints.insert(name, fingerprint);
    }
    let described = futures::stream::iter(changed).buffer_unordered(MANIFESTS_AT_ONCE);
    let described = described.boxed().try_collect::<Vec<_>>().await?;
    check_rights(store, settings, &described, &records).await?;
    for (record, unread) in described {
        if unread.is_some_and(|error| error.fault.kind == FaultKind::Archived) {
            archived.insert(record.name.clone());
        }
        records.push(record);
    }
    for record in &mut records {
        record.archived = archived.contains(&record.name);
        record.location = Some(store.location(&record.name.to_string()));
    }
    let seen = known.stores.get(store.name()).map(|state| &state.drills_seen);
    let (drills_seen, new_drills) = drills::read_new(store, seen).await?;
    let mark_corrupt = |report: &DrillReport| {
        let (name, damage) = report.details.name().zip(report.details.damage())?;
        // The disk has the reports on every store's copies.
        let is_of_this_store =
            !store.name().is_local() || report.details.store.as_ref() == Some(store.name());
        let is_same =
            |file: &Object| file.name == name.to_string() && file.modified <= report.started_at;
        (is_of_this_store && !known.drills.contains(report) && files.iter().any(is_same))
            .then(|| (name, damage, report.details.message.clone().unwrap_or_default()))
    };
    Ok(Scan {
        expected: old_records.into_keys().cloned().collect(),
        unknown_files: files
            .iter()
            .filter(|file| is_unknown(file))
            .map(|file| file.name.clone())
            .collect(),
        corrupt: new_drills.iter().filter_map(mark_corrupt).collect(),
        records,
        fingerprints,
        pins: pin_files::read_all(store).await?,
        drills_seen,
        new_drills,
        orphans: manifests.into_keys().collect(),
    })
}

fn is_unknown(Object { name, size, .. }: &Object) -> bool {
    let is_text = name.rsplit_once('.').is_some_and(|(_, suffix)| TEXT_SUFFIXES.contains(&suffix));
    *size > 0 && !name.starts_with('.') && !is_text && name.parse::<SnapshotName>().is_err()
}

pub async fn read_manifest(
    store: &Store,
    name: &SnapshotName,
) -> Result<Option<Result<Manifest, ManifestError>>, store::Error> {
    let json = store.read(&Manifest::key(name), Manifest::MAX_SIZE).await?;
    Ok(json.map(|json| Manifest::from_json(&json, name)))
}

/// Fails if the manifest of `name` is from a newer release, which alone may change the copy.
pub async fn refuse_newer_manifest(store: &Store, name: &SnapshotName) -> anyhow::Result<()> {
    match read_manifest(store, name).await? {
        Some(Err(error)) if error.has_newer_format() => Err(error.into()),
        _ => Ok(()),
    }
}

/// A copy's record, and the refusal if the store would not show its manifest.
type Described = (Record, Option<store::Error>);

/// One manifest that is denied spoils only itself. But if that is one of ours, and no other can be
/// read either, then the credentials are at fault.
async fn check_rights(
    store: &Store,
    settings: &Settings,
    described: &[Described],
    cached: &[Record],
) -> Result<(), store::Error> {
    let own = described.iter().filter(|(record, _)| settings.may_have_named(&record.name));
    let mut refusals = own.filter_map(|(_, unread)| unread.as_ref());
    let Some(denied) = refusals.find(|error| error.fault.kind == FaultKind::Denied) else {
        return Ok(());
    };
    if described.iter().any(|(_, unread)| unread.is_none()) {
        return Ok(());
    }
    match cached.iter().rfind(|record| record.info.origin != Origin::NoManifest) {
        Some(other) if read_manifest(store, &other.name).await.is_ok() => Ok(()),
        _ => Err(denied.clone()),
    }
}

async fn describe(
    store: &Store,
    settings: &Settings,
    name: SnapshotName,
    size: u64,
) -> Result<Described, store::Error> {
    match read_manifest(store, &name).await {
        Err(error) if error.fault.kind.is_unreadable() => {
            let why = if error.fault.kind == FaultKind::Archived { ARCHIVED } else { UNREADABLE };
            let mut record = foreign(store, settings, name, size, why);
            record.unreadable = Some(error.fault.detail.clone());
            Ok((record, Some(error)))
        }
        manifest => Ok((record_of(store, settings, name, size, manifest?), None)),
    }
}

fn record_of(
    store: &Store,
    settings: &Settings,
    name: SnapshotName,
    size: u64,
    manifest: Option<Result<Manifest, ManifestError>>,
) -> Record {
    match manifest {
        Some(Ok(manifest)) => record_of_file(store, manifest, size),
        Some(Err(error)) => foreign(store, settings, name, size, &error.to_string()),
        None => foreign(store, settings, name, size, NO_MANIFEST),
    }
}

/// The record of a listed file, which is damaged unless it has the size that its manifest gives.
pub fn record_of_file(store: &Store, manifest: Manifest, size: u64) -> Record {
    let location = store.location(&manifest.name.to_string());
    let mut record = Record::from_manifest(manifest, store.name().clone(), location);
    if let Some(written) = record.info.size.filter(|written| *written != size) {
        record.status = Status::Damaged;
        record.message = Some(format!("it has {size} bytes, but was written with {written}"));
    }
    record
}

/// A file that is named like a snapshot, such as k3s's, but that no manifest vouches for.
fn foreign(store: &Store, settings: &Settings, name: SnapshotName, size: u64, why: &str) -> Record {
    let usual = [JobName::default_job(), JobName::on_demand()];
    let ours =
        name.job_if_node_is(&settings.node_name).map(|job| (job, settings.node_name.clone()));
    // In reverse order a longer job's name is tried before one that it starts with.
    let mut jobs = settings.jobs.keys().rev().chain(&usual);
    let guess =
        ours.or_else(|| jobs.find_map(|job| Some((job.clone(), name.node_if_job_is(job)?))));
    let (job, node_name) = guess.unzip();

    let info = SnapshotInfo { job, node_name, size: Some(size), ..SnapshotInfo::default() };
    let (status, message) = match size {
        0 => (Status::Damaged, "the file is empty".to_owned()),
        _ => (
            Status::Successful,
            format!("{why}, so it is unchecked and never pruned; see `prune --adopt`"),
        ),
    };
    Record::new(name, store.name().clone(), status, info).with_message(message)
}
