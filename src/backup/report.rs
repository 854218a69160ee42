//! How a run ended: one line in the log, and a record if it failed.

use std::time::Duration;

use tracing::{error, info, warn};

use super::Request;
use super::stage_timer::StageTimer;
use crate::model::{Record, Stage, Status, StoreName};
use crate::repo::Context;
use crate::repo::index::Event;
use crate::repo::upload::{Upload, UploadError};
use crate::sys::text;

/// How a run ended.
pub enum Outcome {
    /// A local file was published, which fills the slot. It may be suspect, or not yet in a store.
    Saved(Box<Saved>),
    Failed {
        message: String,
        took: Duration,
    },
    Skipped(String),
    Interrupted,
}

/// A run's snapshot on this disk, and the result of each of its uploads.
pub struct Saved {
    pub local: Record,
    pub uploads: Vec<Upload>,
}

/// Why a run gave no file.
pub enum Stopped {
    Failed(anyhow::Error),
    Skipped(String),
    Interrupted,
}

impl From<anyhow::Error> for Stopped {
    fn from(error: anyhow::Error) -> Self {
        Self::Failed(error)
    }
}

impl Saved {
    pub fn upload_errors(&self) -> impl Iterator<Item = &UploadError> {
        self.uploads.iter().filter_map(|upload| upload.result.as_ref().err())
    }

    /// What keeps it from being a full success.
    pub fn shortfall(&self) -> Option<String> {
        let suspect_reason = self
            .local
            .message
            .iter()
            .map(|suspect_reason| format!("the snapshot is suspect: {suspect_reason}"));
        let problems: Vec<_> =
            suspect_reason.chain(self.upload_errors().map(ToString::to_string)).collect();
        (!problems.is_empty()).then(|| problems.join("; "))
    }

    /// The local copy, and each one that a store confirmed.
    pub fn copies(&self) -> impl Iterator<Item = &Record> {
        std::iter::once(&self.local)
            .chain(self.uploads.iter().filter_map(|upload| upload.result.as_ref().ok()))
    }
}

/// Logs how the run ended, and records that in the index.
pub async fn conclude(
    context: Context<'_>,
    request: &Request,
    result: Result<Saved, Stopped>,
    timer: StageTimer,
) -> Outcome {
    let (job, took) = (request.job.clone(), timer.total());
    let failed_at = match &result {
        Ok(saved) => (saved.local.status == Status::Suspect).then_some(Stage::Compress),
        Err(Stopped::Failed(_)) => timer.0.last().map(|(stage, _)| *stage),
        Err(Stopped::Skipped(_) | Stopped::Interrupted) => None,
    };
    context
        .repo
        .note(Event::StagesTimed { job: job.clone(), stage_times: timer.0, failed_at })
        .await;
    match result {
        Ok(saved) => {
            log_saved(request, &saved, took);
            Outcome::Saved(Box::new(saved))
        }
        Err(Stopped::Interrupted) => {
            info!(%job, "job {job}: stopped before its snapshot was complete; nothing was saved");
            Outcome::Interrupted
        }
        Err(Stopped::Skipped(why)) => {
            warn!(%job, "job {job}: skipped: {why}");
            context.repo.record(Event::SlotsSkipped(job, 1)).await;
            Outcome::Skipped(why)
        }
        Err(Stopped::Failed(error)) => {
            let message = text::one_line(&format!("{error:#}"));
            error!(%job, "job {job}: no snapshot was saved: {message}");
            record_failure(context, request, &message).await;
            Outcome::Failed { message, took }
        }
    }
}

async fn record_failure(context: Context<'_>, request: &Request, message: &str) {
    let job = request.job.clone();
    // Failures within one second share a name and a record, but never take a real snapshot's.
    let name = request.fresh_name(context.repo, |record| record.status != Status::Failed).await;
    let info = request.info(context.repo.settings());
    let record = name.map(|name| {
        Record::new(name, StoreName::local(), Status::Failed, info).with_message(message)
    });
    let event = match record {
        Ok(record) => Event::RunEnded(job, Box::new(record)),
        // The job still shows the failure, which is what counts.
        Err(_) => Event::RunFailed(job, message.to_owned()),
    };
    context.repo.record(event).await;
}

fn log_saved(request: &Request, saved: &Saved, took: Duration) {
    let Record { name: snapshot, info, message, .. } = &saved.local;
    let (job, size) = (&request.job, info.size.unwrap_or_default());
    for error in saved.upload_errors() {
        match error {
            UploadError::Interrupted(store) => {
                info!(%job, %snapshot, %store, "job {job}: {error}; {snapshot} will be uploaded later");
            }
            UploadError::Store(cause) => {
                error!(%job, %snapshot, store = %cause.store, "job {job}: {error}");
            }
        }
    }
    let stores = saved.copies().map(|copy| copy.store.to_string()).collect::<Vec<_>>().join(", ");
    let summary = format!(
        "{snapshot}: revision {}, {}, {:.1}s, in {stores}",
        info.revision.map_or("unknown".to_owned(), |revision| revision.to_string()),
        text::bytes(size),
        took.as_secs_f32(),
    );
    let revision = info.revision;
    match message {
        Some(suspect_reason) => {
            error!(%job, %snapshot, revision, size, "job {job}: kept as suspect {summary}: {suspect_reason}");
        }
        None if saved.upload_errors().next().is_some() => {
            warn!(%job, %snapshot, revision, size, "job {job}: only partly saved {summary}");
        }
        None => info!(%job, %snapshot, revision, size, "job {job}: saved {summary}"),
    }
}
