//! A node with one store, for unit tests of the decisions that are made from the index.

use jiff::Timestamp;

use super::Scan;
use super::index::{Index, Reconciled};
use crate::config::{Config, Document};
use crate::model::{
    Compression, DatedBy, Imported, JobName, Origin, Record, Sha256, SnapshotInfo, SnapshotName,
    Status, StoreName,
};
use crate::settings::Settings;
use crate::store::{self, Fault};

pub fn offsite() -> StoreName {
    "offsite".parse().unwrap()
}

pub fn hour(number: i64) -> Timestamp {
    Timestamp::from_second(1_800_000_000 + number * 3600).unwrap()
}

/// `job` holds the keys of the job `main`.
pub fn settings(job: &str) -> Settings {
    let text = format!(
        "node_name = 'a'\ncluster_name = 'prod'\nstores.offsite = {{ type = 'dir', path = '/offsite' }}\n[jobs.main]\n{job}"
    );
    Document::parse("/config.toml".into(), text).and_then(Config::from_document).unwrap().settings
}

/// A local snapshot of the job `main`, taken at that hour. Its revision rises with the hours.
pub fn snapshot(at: u8) -> Record {
    let (job, node): (JobName, _) = ("main".parse().unwrap(), "a".parse().unwrap());
    let name = SnapshotName::new(&job, &node, hour(at.into()), Compression::Zip);
    let info = SnapshotInfo {
        job: Some(job),
        node_name: Some(node),
        cluster_name: Some("prod".parse().unwrap()),
        origin: Origin::Job,
        sha256: Some(Sha256::of(&[at])),
        revision: Some(u64::from(at) + 10),
        cluster_id: Some("ab".to_owned()),
        ..SnapshotInfo::default()
    };
    Record::new(name, StoreName::local(), Status::Successful, info)
}

/// The same, but imported.
pub fn imported(at: u8) -> Record {
    let mut copy = snapshot(at);
    copy.info.imported = copy.info.revision.take().map(|revision| Imported {
        from: "/old.db".to_owned(),
        dated_by: DatedBy::Name,
        date: None,
        revision,
        contents_sha256: Sha256::of(&[at]),
    });
    copy
}

pub fn with_status(mut record: Record, status: Status) -> Record {
    record.status = status;
    record
}

/// The index after a listing of the disk and of the store, which is down if `stored` is `None`.
pub fn listed(settings: &Settings, local: &[Record], stored: Option<&[Record]>) -> Reconciled {
    let scan = |store: StoreName, records: &[Record]| {
        let copy = |record: &Record| {
            Record::new(record.name.clone(), store.clone(), record.status, record.info.clone())
        };
        Scan { records: records.iter().map(copy).collect(), ..Scan::default() }
    };
    let outage = || store::Error::new(offsite(), "list".to_owned(), Fault::other("it is down"));
    let scans = vec![
        (StoreName::local(), Ok(scan(StoreName::local(), local))),
        (offsite(), stored.map(|records| scan(offsite(), records)).ok_or_else(outage)),
    ];
    let mut index = Index::default();
    index.align(settings);
    Reconciled::after(index, &scans, settings, hour(24))
}
