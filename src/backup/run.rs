//! One run: snapshot, compress, upload, retention, and then the index, whatever the outcome.

use std::time::Instant;

use tokio_util::sync::CancellationToken;

use super::report::{Outcome, Saved, Stopped};
use super::{Request, Turn, compress, housekeeping, report, retention, snapshot, upload};
use crate::index::Catalog;
use crate::model::Progress;

/// What every stage works with.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub catalog: &'a Catalog,
    /// Proof that nothing else is changing the stores.
    pub turn: &'a Turn,
    pub progress: &'a dyn Progress,
    pub stop: &'a CancellationToken,
}

pub async fn run(context: Context<'_>, request: &Request) -> Outcome {
    // What a killed run left may be what fills the disk.
    housekeeping::sweep_disk(context.catalog).await;
    let started = Instant::now();
    let outcome = report::conclude(context, request, stages(context, request).await, started).await;
    housekeeping::reconcile(context, &request.recipe.stores).await;
    outcome
}

async fn stages(context: Context<'_>, request: &Request) -> Result<Saved, Stopped> {
    let source = snapshot::open(context, request).await?;
    let local = compress::store_locally(context, request, source).await?;
    let uploads = upload::to_each(context, &request.recipe.stores, &local).await?;
    retention::after_run(context, request, &local, &uploads).await;
    Ok(Saved { local, uploads })
}
