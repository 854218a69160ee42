//! Gives a finished file its manifest and its name, in the order that a crash cannot harm.

use anyhow::Context as _;

use super::{Request, consistency};
use crate::db::Checked;
use crate::etcd::Member;
use crate::model::{Included, Manifest, Record, SnapshotInfo, SnapshotName};
use crate::repo::index::Event;
use crate::repo::{Context, included};
use crate::sys::durable::{self, Staged};
use crate::sys::space;
use crate::sys::task::blocking;

/// A whole snapshot, still under its temporary name.
pub struct Written {
    pub name: SnapshotName,
    pub info: SnapshotInfo,
    pub member: Member,
    pub file: Staged,
    pub checked: Checked,
}

pub async fn publish(
    context: Context<'_>,
    request: &Request,
    written: Written,
) -> anyhow::Result<Record> {
    let Written { name, info, member, file, checked } = written;
    let (settings, local) = (context.repo.settings(), context.repo.local());
    let (encryption, job) = (settings.encryption.clone(), request.job.clone());
    let pack_included =
        move || encryption.map_or(Ok(None), |encryption| included::pack(&encryption, &job));
    let (tar, included) =
        blocking(pack_included).await.context("cannot pack the included files")?.unzip();
    let hash_kv = match checked.revision() {
        Some(revision) => consistency::live_hash(context, request, &member, revision).await,
        None => None,
    };
    let info = SnapshotInfo {
        included,
        hash_kv,
        database_size: Some(checked.database_size),
        revision: checked.revision(),
        ..info
    };
    let manifest = Manifest::new(name.clone(), info, suspect_reason(&checked, &member));
    let json = manifest.to_json().context("cannot write the manifest")?;
    let [manifest_path, tar_path, path] =
        [Manifest::key(&name), Included::key(&name), name.to_string()]
            .map(|key| settings.snapshot_dir.join(key));
    let write = move || {
        durable::write(&manifest_path, &json)?;
        tar.map_or(Ok(()), |tar| durable::write(&tar_path, &tar))?;
        file.publish().map(|()| space::evict(&path))
    };
    blocking(write).await?;

    let record =
        Record::from_manifest(manifest, local.name().clone(), local.location(&name.to_string()));
    context.repo.note(Event::RunEnded(request.job.clone(), Box::new(record.clone()))).await;
    Ok(record)
}

/// Why a snapshot with the right hash is suspect. It is kept all the same: it may be all there is.
fn suspect_reason(checked: &Checked, member: &Member) -> Option<String> {
    match (checked.contents.as_ref().map(|contents| &contents.revision), &member.freshness) {
        (Err(error), _) => {
            Some(format!("its hash is right, but its structure check failed: {error}"))
        }
        (_, Err(cause)) => {
            Some(format!("it may be stale, since {} had no quorum: {cause}", member.endpoint))
        }
        (Ok(revision), Ok(proven)) => (revision < proven).then(|| {
            format!("it is at revision {revision}, but etcd had already reached {proven}")
        }),
    }
}
