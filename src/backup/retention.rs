//! Stage 4: delete what the job's policy no longer keeps.

use jiff::Timestamp;
use tracing::warn;

use super::upload::Upload;
use super::{Context, Request, remove};
use crate::index::Trouble;
use crate::model::{JobName, Origin, Record, Status, StoreName};
use crate::{retention, store};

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
        context.stop.run_until_cancelled(apply(context, &request.job, &stores, Some(local))).await;
    }
}

/// A failure is logged and recorded, so that it shows in `status` and is tried again.
pub async fn apply(
    context: Context<'_>,
    name: &JobName,
    stores: &[StoreName],
    just_taken: Option<&Record>,
) {
    let settings = context.catalog.settings();
    let Some(job) = settings.jobs.get(name) else { return };
    let stores: Vec<_> = stores.iter().filter(|store| settings.may_prune(store)).cloned().collect();
    let found = context.catalog.reconcile(&stores).await;
    // A suspect run is a failed one. All that it may replace is the suspect snapshot before it.
    let only_suspect = just_taken.is_some_and(|record| record.status == Status::Suspect);

    for store in context.catalog.stores_named(&stores) {
        let errors = if let Some(unlisted) = found.error_of(store.name()) {
            vec![unlisted.clone()]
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
            let expired: Vec<_> =
                plan.iter().filter(|(_, reason)| !reason.stays()).map(|(copy, _)| *copy).collect();
            let results = remove::copies(context, store, &expired).await;
            results.into_iter().filter_map(Result::err).collect()
        };
        for error in &errors {
            warn!(job = %name, store = %error.store, "job {name}: pruning failed, and will be tried again: {error}");
        }
        record_outcome(context, name, store.name(), errors.first()).await;
    }
}

pub async fn record_outcome(
    context: Context<'_>,
    job: &JobName,
    store: &StoreName,
    error: Option<&store::Error>,
) {
    let (job, store) = (job.clone(), store.clone());
    let trouble = error.map(|error| Trouble::now(&error.to_string()));
    let record = move |index: &mut crate::index::Index| {
        let errors = &mut index.job_mut(&job).prune_errors;
        errors.remove(&store);
        errors.extend(trouble.map(|trouble| (store, trouble)));
    };
    context.catalog.update(record).await;
}
