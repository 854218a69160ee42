//! The steps of a drill, from a fetched copy to an etcd that has answered for it.

use std::fs::{File, OpenOptions};
use std::io;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, anyhow, bail, ensure};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::binary::{self, Release};
use super::scratch::Scratch;
use super::server::{self, Server};
use super::{Drill, NotRun};
use crate::changelog::SegmentReader;
use crate::db::data_dir::{DataDir, Replace};
use crate::db::{self, Expected, HashCheck, HashError, Keyspace, Membership, TrailingHash};
use crate::etcd::Trial;
use crate::kubernetes::encryption::AtRestKeys;
use crate::model::{DrillDetails, Level, PeerUrl};
use crate::repo::source::{ReadError, Source};
use crate::restore::{self, BadStructure, OldRevisions, Reading, Restored, new_cluster};
use crate::sys::durable::IoContext;
use crate::sys::signals::fail_if_stopped;
use crate::sys::task::blocking;
use crate::sys::text;

pub enum Ending {
    Booted,
    NotBooted(String),
}

impl Drill<'_> {
    pub(super) async fn rehearse(
        &self,
        (source, hash, at_rest): (Source, HashCheck, AtRestKeys),
        log_reader: Option<Arc<SegmentReader>>,
        details: &mut DrillDetails,
    ) -> anyhow::Result<Ending> {
        let source = match blocking(move || source.check_key().map(|()| source)).await {
            Err(ReadError::Locked(lock)) if lock.hash_is_right => {
                details.level = Some(Level::Hash);
                // A key that does not fit is exactly what a drill is meant to find.
                return if self.keys.is_empty() {
                    Ok(Ending::NotBooted(lock.to_string()))
                } else {
                    Err(lock.into())
                };
            }
            source => source?,
        };
        let folder = self.repo.settings().scratch_dir.clone();
        let scratch = blocking(move || Scratch::new(&folder)).await?;
        let ending = self.in_scratch((source, hash, at_rest), log_reader, &scratch, details).await;
        let removed = blocking(move || scratch.remove()).await;
        ending.and_then(|ending| Ok(removed.map(|()| ending)?))
    }

    async fn in_scratch(
        &self,
        (source, hash, at_rest): (Source, HashCheck, AtRestKeys),
        log_reader: Option<Arc<SegmentReader>>,
        scratch: &Scratch,
        details: &mut DrillDetails,
    ) -> anyhow::Result<Ending> {
        let settings = self.repo.settings();
        // What etcd will write, and the next snapshot, which must not fail for want of this space.
        let spared = server::ROOM.saturating_add(source.size());
        let reserve = settings.min_free_space.plus(scratch.disk()?, spared);
        let (meter, stop) = (source.meter("restore", self.progress), self.stop.clone());
        let history = OldRevisions::DropIfReplayed;
        let reading =
            Reading { log_reader, history, hash, ..Reading::new(source, reserve, meter, stop) };

        let (start, data_dir) = (Instant::now(), scratch.path().join(server::DATA_DIR));
        let target = data_dir.clone();
        let restored = blocking(move || restore_alone(reading, &target)).await;
        if restored.as_ref().is_err_and(anyhow::Error::is::<BadStructure>) {
            details.level = Some(Level::Hash);
        }
        let Restored { checked, .. } = restored?;
        ensure!(checked.hash != TrailingHash::Wrong, HashError::Wrong);
        details.restore_seconds = Some(start.elapsed().as_secs_f64());
        (details.level, details.revision) = (Some(Level::Structure), checked.revision());
        let contents = checked.contents?;
        let database = data_dir.join("member/snap/db");
        let path = database.clone();
        blocking(move || check_secrets(&path, &at_rest)).await?;

        let chosen = self.etcd_binary.as_ref().or(settings.etcd_binary.as_ref()).cloned();
        let needed = contents.cluster_version.as_deref().and_then(Release::of);
        let Some(etcd) = binary::find(settings, chosen, needed).await else {
            return Ok(Ending::NotBooted(binary::NOT_FOUND.to_owned()));
        };
        details.etcd_binary = Some(etcd.display().to_string());
        let found = self.stop.run_until_cancelled(binary::release_of(&etcd)).await;
        if let Some(why) = binary::too_old(&etcd, found.ok_or(NotRun::Interrupted)?, needed) {
            return Ok(Ending::NotBooted(why));
        }
        let stop = self.stop.clone();
        let expected = blocking(move || prepare(&database, &stop)).await?;

        let mut server = Server::start(&etcd, scratch, checked.database_size)?;
        let examine = async {
            let start = Instant::now();
            let trial = Box::pin(server.ready(scratch)).await?;
            details.boot_seconds = Some(start.elapsed().as_secs_f64());
            compare(trial, &expected, contents.leases > 0, details).await
        };
        let examined = self.stop.run_until_cancelled(Box::pin(server::within_time(examine))).await;
        server.stop().await;
        let examined = examined.ok_or(NotRun::Interrupted)?;
        // A wrapper may have kept the version to itself until now.
        let found = details.etcd_version.as_deref().and_then(Release::of);
        if let Some(why) = binary::too_old(&etcd, found, needed) {
            return Ok(Ending::NotBooted(why));
        }
        examined?;
        details.level = Some(Level::Booted);
        Ok(Ending::Booted)
    }
}

/// A real restore, of a cluster whose one member knows no other.
fn restore_alone(reading: Reading, data_dir: &Path) -> anyhow::Result<Restored> {
    let peer = (server::NAME.to_owned(), PeerUrl::trusted(server::PEER_URL.to_owned()));
    let membership =
        Membership::new([peer], &new_cluster::fresh_token()).map_err(|problem| anyhow!(problem))?;
    let request = restore::Request {
        target: DataDir::new(data_dir, None)?,
        replace: Replace::Never,
        member: membership.members().first().context("it has no member")?.clone(),
        membership,
        // So that the revision and the hash are the snapshot's own.
        bump: new_cluster::Bump::Exactly(0),
        unattended: false,
    };
    restore::restore(reading, &request)
}

/// Fails if keys for encryption at rest were included, and do not open all that is encrypted.
fn check_secrets(database: &Path, keys: &AtRestKeys) -> anyhow::Result<()> {
    if keys.is_empty() {
        return Ok(());
    }
    let unopened = keys.unopened(&Keyspace(File::open(database).cannot("open", database)?))?;
    let Some((key, why)) = unopened.first_key_value() else { return Ok(()) };
    bail!(
        "its included EncryptionConfiguration cannot open {}, such as {}: {why}; include the file that the API servers use, and save a new snapshot",
        text::count(unopened.len(), "object"),
        text::escaped(key)
    )
}

fn prepare(path: &Path, stop: &CancellationToken) -> io::Result<Expected> {
    let file = OpenOptions::new().read(true).write(true).open(path).cannot("open", path)?;
    let expected = Expected::of(&file, None, || fail_if_stopped(stop)).cannot("read", path)?;
    db::switch_off_auth(&file).cannot("write", path)?;
    Ok(expected)
}

async fn compare(
    mut etcd: Trial,
    expected: &Expected,
    has_leases: bool,
    details: &mut DrillDetails,
) -> anyhow::Result<()> {
    details.etcd_version = Some(etcd.version.clone());
    let revision = expected.revision;
    ensure!(
        etcd.revision == revision || (has_leases && etcd.revision > revision),
        "etcd started at revision {}, but the snapshot holds {revision}",
        etcd.revision
    );
    let found = etcd.ask(revision).await.context("etcd started, but does not answer")?;
    (details.keys, details.hash_kv, details.users) =
        (Some(found.keys), Some(found.hash.hash), Some(found.users));
    ensure!(
        found.keys == expected.keys,
        "etcd serves {} keys, but the snapshot holds {}",
        found.keys,
        expected.keys
    );
    ensure!(
        expected.allows(found.hash),
        "etcd's HashKV of {} is not that of the snapshot's contents",
        found.hash.hash
    );
    ensure!(
        (found.users, found.roles) == (expected.users, expected.roles),
        "etcd has {} users and {} roles, but the snapshot holds {} and {}",
        found.users,
        found.roles,
        expected.users,
        expected.roles
    );
    etcd.write().await.context("etcd started, but refuses writes")
}
