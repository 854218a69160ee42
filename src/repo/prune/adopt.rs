//! Takes over a file that has a series' name but no manifest, such as one that k3s wrote.

use super::Pruner;
use crate::model::{JobName, Manifest, Origin, Record, SnapshotInfo};
use crate::repo;
use crate::repo::index::Event;
use crate::repo::source::Source;
use crate::store::Store;

/// The file is checked first: from now on it counts, and a bad one would push out a good one.
pub async fn adopt(
    pruner: &Pruner<'_>,
    store: &Store,
    job: &JobName,
    file: &Record,
) -> anyhow::Result<Record> {
    repo::refuse_newer_manifest(store, &file.name).await?;
    let source = Source::fetch(pruner.repo, file, pruner.progress).await?;
    let settings = pruner.repo.settings();
    let keys = settings.keys().await?;
    let verified = source.with_keys(&keys).verify(pruner.progress).await?;
    let info = SnapshotInfo {
        size: Some(verified.size),
        sha256: Some(verified.sha256),
        database_size: Some(verified.checked.database_size),
        revision: Some(verified.checked.contents?.revision),
        ..settings.info_for(job, Origin::Adopted)
    };
    let manifest = Manifest::new(file.name.clone(), info, None);
    let record = Record::from_manifest(
        manifest.clone(),
        store.name().clone(),
        store.location(&file.name.to_string()),
    );
    if pruner.mode.context().is_some() {
        store.write(&Manifest::key(&file.name), manifest.to_json()?).await?;
        pruner.repo.note(Event::Adopted(Box::new(record.clone()))).await;
    }
    Ok(record)
}
