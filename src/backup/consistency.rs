//! Notes etcd's hash with a snapshot, and checks the change log against it.

use std::time::Duration;

use tracing::{error, info, warn};

use super::Request;
use crate::changelog::LogProgress;
use crate::etcd::Member;
use crate::model::{HashKv, JobName, Record, StoreName};
use crate::repo::Context;
use crate::repo::index::{Event, RecordedError, SkippedCheck};
use crate::restore::{Finder, Inconclusive};
use crate::sys::task::{blocking, within};

/// etcd reads its whole database for it.
const HASH_TIMEOUT: Duration = Duration::from_mins(2);
const POLL: Duration = Duration::from_millis(50);

/// etcd's own hash of its keys, if this job has the change log. A failure here never stops the run.
pub async fn live_hash(
    context: Context<'_>,
    request: &Request,
    member: &Member,
    revision: u64,
) -> Option<HashKv> {
    let (job, _) = context.repo.settings().changelog().filter(|(job, _)| **job == request.job)?;
    let hash = async { anyhow::Ok(within(HASH_TIMEOUT, member.hash_at(revision)).await??) };
    let hash = context.stop.run_until_cancelled(hash).await?;
    if let Err(why) = &hash {
        skip(context, job, &Inconclusive(format!("etcd did not give its HashKV: {why}")).into())
            .await;
    }
    hash.ok()
}

/// Checks the change log against the new snapshot. It runs before retention, which may delete the snapshot
/// that the check starts from.
pub async fn after_run(context: Context<'_>, snapshot: &Record) {
    let (repo, settings) = (context.repo, context.repo.settings());
    let (Some((job, options)), Some(_)) = (settings.changelog(), snapshot.info.hash_kv) else {
        return;
    };
    // The check may take long, and monitoring must see the uploads meanwhile.
    repo.save().await;
    let stop = context.stop.child_token();
    // The replay runs on another thread, which must end when this yields.
    let _stop_with_us = stop.clone().drop_guard();
    let check_consistency = async {
        let keys = settings.keys().await?;
        // Then that is left to the drill.
        if (snapshot.name.is_encrypted() || settings.encryption.is_some()) && keys.is_empty() {
            return Ok(None);
        }
        let limit = options.flush * 2 + Duration::from_secs(1);
        if tokio::time::timeout(limit, recorded(context, snapshot)).await.is_err() {
            anyhow::bail!(Inconclusive("it has not reached the snapshot's revision".to_owned()));
        }
        let finder = Finder { repo, keys: &keys, from: None, progress: context.progress };
        finder.check_consistency(snapshot, &stop).await
    };
    let checked = context.run_lock.unless_preempted(Box::pin(check_consistency));
    match context.stop.run_until_cancelled(checked).await {
        None | Some(Some(Ok(None))) => {}
        Some(None) => {
            skip(context, job, &Inconclusive("another run was waiting".to_owned()).into()).await;
        }
        Some(Some(Err(why))) => skip(context, job, &why).await,
        Some(Some(Ok(Some(log_check)))) => {
            if let Some(failure) = &log_check.failure {
                error!(%job, "job {job}: {failure}; the snapshots are still good, so restore to one of them and not to a point between them");
            } else {
                info!(%job, "job {job}: the change log from revision {} to {} matches etcd's own hash", log_check.from, log_check.to);
            }
            repo.record(Event::LogChecked(log_check)).await;
        }
    }
}

async fn skip(context: Context<'_>, job: &JobName, why: &anyhow::Error) {
    let problem = RecordedError::now(&format!("the change log was not checked: {why:#}"));
    let is_fault = !why.is::<Inconclusive>();
    if is_fault {
        error!(%job, "job {job}: {}", problem.message);
    } else {
        warn!(%job, "job {job}: {}", problem.message);
    }
    context.repo.note(Event::CheckSkipped(SkippedCheck { problem, is_fault })).await;
}

async fn recorded(context: Context<'_>, snapshot: &Record) {
    loop {
        let state_dir = context.repo.settings().state_dir.clone();
        let mut progress = blocking(move || LogProgress::load(&state_dir)).await;
        if progress.of(&StoreName::local()).reached.map(|position| position.revision)
            >= snapshot.info.revision
        {
            return;
        }
        tokio::time::sleep(POLL).await;
    }
}
