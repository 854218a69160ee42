//! Stage 4: delete what the job's policy no longer keeps.

use tracing::warn;

use super::prune::{Foreign, Mode, Pruner, Target};
use super::upload::Upload;
use super::{Context, Request};
use crate::model::{JobName, Origin, Record, StoreName};

/// Prunes each place that the new snapshot reached.
pub async fn after_run(
    context: Context<'_>,
    request: &Request,
    local: &Record,
    uploads: &[Upload],
) {
    if request.origin == Origin::Job {
        let reached =
            uploads.iter().filter(|upload| upload.result.is_ok()).map(|upload| &upload.store);
        let stores: Vec<_> = std::iter::once(&local.store).chain(reached).cloned().collect();
        apply(context, &request.job, &stores, Some(local)).await;
    }
}

/// A failure is logged and recorded, so that it shows in `status` and is tried again.
pub async fn apply(
    context: Context<'_>,
    job: &JobName,
    stores: &[StoreName],
    just_taken: Option<&Record>,
) {
    let Context { catalog, progress, .. } = context;
    let Some(configured) = catalog.settings().jobs.get(job) else { return };
    let target = |store: &StoreName| Target {
        job: job.clone(),
        store: store.clone(),
        keep: configured.keep_in(store).clone(),
    };
    let targets: Vec<_> = stores.iter().map(target).collect();
    let pruner =
        Pruner { catalog, progress, foreign: Foreign::Leave, mode: Mode::Run(context, just_taken) };
    // A reload may be an operator's rush to undo a wrong `keep`. The next run prunes by the new one.
    let prune = context.turn.cues.reloaded.run_until_cancelled(pruner.prune(&targets));
    let outcomes = context.stop.run_until_cancelled(Box::pin(prune)).await.flatten();
    for error in outcomes.iter().flatten().flat_map(|outcome| outcome.errors()) {
        warn!(%job, store = %error.store, "job {job}: pruning failed, and will be tried again: {error}");
    }
}
