//! Stage 4: delete what the job's policy no longer keeps.

use jiff::Timestamp;
use tracing::warn;

use super::upload::Upload;
use super::{Context, Request, log_retention, remove};
use crate::index::{Index, Trouble};
use crate::model::{JobName, Origin, Record, Stage, Status, StoreName};
use crate::retention::{self, Keep, Reason};
use crate::store::{self, Store};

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
    // A reload may be an operator's rush to undo a wrong `keep`. The next run prunes by the new one.
    let prune =
        context.turn.cues.reloaded.run_until_cancelled(prune(context, job, stores, just_taken));
    context.stop.run_until_cancelled(Box::pin(prune)).await;
}

async fn prune(
    context: Context<'_>,
    name: &JobName,
    stores: &[StoreName],
    just_taken: Option<&Record>,
) {
    let settings = context.catalog.settings();
    let Some(job) = settings.jobs.get(name) else { return };
    // A store that is not pruned may still hold another node's pin.
    let found = context.catalog.reconcile(stores).await;
    let stores: Vec<_> = stores.iter().filter(|store| settings.may_prune(store)).cloned().collect();
    // A suspect run is a failed one. All that it may replace is the suspect snapshot before it.
    let only_suspect = just_taken.is_some_and(|record| record.status == Status::Suspect);

    for store in context.catalog.stores_named(&stores) {
        let errors = if found.error_of(store.name()).is_some() {
            found.failure_of(store.name()).into_iter().cloned().collect()
        } else {
            let series = found.index.series(settings, name, store.name());
            let series = series.filter(|copy| !only_suspect || copy.status == Status::Suspect);
            let keep = job.keep_in(store.name());
            let plan = retention::plan(
                series,
                keep,
                Timestamp::now(),
                just_taken.map(|record| &record.name),
            );
            let plan = spare_owed(plan, &found.index, name, keep);
            let expired: Vec<_> =
                plan.iter().filter(|(_, reason)| !reason.stays()).map(|(copy, _)| *copy).collect();
            let results = delete(context, store, name, &found.index, &expired).await;
            let log = prune_log(context, name, store).await;
            results
                .into_iter()
                .chain(log)
                .filter_map(Result::err)
                .filter(|error| !remove::is_held(error))
                .collect::<Vec<_>>()
        };
        for error in &errors {
            warn!(job = %name, store = %error.store, "job {name}: pruning failed, and will be tried again: {error}");
        }
        record_outcome(context, name, store.name(), errors.first()).await;
    }
}

/// Thousands of segments take their time, so this gives way, and the next run goes on with it.
async fn prune_log(
    context: Context<'_>,
    job: &JobName,
    store: &Store,
) -> Option<Result<(), store::Error>> {
    let catalog = context.catalog;
    if !log_retention::concerns(catalog.settings(), job) {
        return None;
    }
    let prune =
        async { log_retention::find(catalog, store, &catalog.index().await).await?.delete().await };
    context.turn.unless_in_the_way(Box::pin(prune)).await
}

/// A store that works again gets its backlog before that is pruned, up to `keep` more files. For
/// one that is still down nothing is held, or the outage would fill the disk.
pub(super) fn spare_owed<'a>(
    mut plan: Vec<(&'a Record, Reason)>,
    index: &Index,
    job: &JobName,
    keep: &Keep,
) -> Vec<(&'a Record, Reason)> {
    let mut room = keep.count();
    for (copy, reason) in
        plan.iter_mut().filter(|(copy, reason)| copy.store.is_local() && !reason.stays())
    {
        if room > 0 && owed_to(index, copy).any(|store| !index.is_failing(job, store)) {
            room -= 1;
            *reason = Reason::Owed;
        }
    }
    plan
}

fn owed_to<'a>(index: &'a Index, copy: &Record) -> impl Iterator<Item = &'a StoreName> {
    let is_owed = |record: &&Record| record.status == Status::Pending && record.name == copy.name;
    index.records.iter().filter(is_owed).map(|record| &record.store)
}

/// One result for each of `expired`.
pub(super) async fn delete(
    context: Context<'_>,
    store: &Store,
    job: &JobName,
    index: &Index,
    expired: &[&Record],
) -> Vec<Result<(), store::Error>> {
    for copy in expired.iter().filter(|copy| copy.store.is_local()) {
        for store in owed_to(index, copy) {
            warn!(%job, %store, snapshot = %copy.name, "job {job}: pruning {}, which store {store} never got", copy.name);
        }
    }
    remove::copies(context, store, expired).await
}

pub async fn record_outcome(
    context: Context<'_>,
    job: &JobName,
    store: &StoreName,
    error: Option<&store::Error>,
) {
    let (job, store) = (job.clone(), store.clone());
    let trouble = error.map(|error| Trouble::now(&error.to_string()));
    let record = move |index: &mut Index| {
        if trouble.is_some() {
            index.job_mut(&job).count_failure(Stage::Retention);
        }
        let errors = &mut index.job_mut(&job).prune_errors;
        errors.remove(&store);
        errors.extend(trouble.map(|trouble| (store, trouble)));
    };
    context.catalog.update(record).await;
}
