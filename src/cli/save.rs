//! `save`

use std::sync::Arc;

use anyhow::{anyhow, bail};
use serde::Serialize;
use serde_with::skip_serializing_none;
use tracing::{error, warn};

use super::exit::{Exit, Usage};
use super::session::{self, Session};
use crate::backup::{self, Outcome, Request, Saved, hooks};
use crate::etcd::Freshness;
use crate::model::{JobName, Record, Status, StoreName, check_metadata};
use crate::monitor::metrics::View;
use crate::repo::{Context, Repository, RunLock};
use crate::settings::Settings;
use crate::supervisor;
use crate::sys::signals;

#[derive(clap::Args, Default)]
pub struct Args {
    /// Run this job from the configuration, retention included
    #[arg(long, conflicts_with = "name")]
    job: Option<JobName>,
    /// The series to save to; it goes to every store and is never pruned unasked [default: on-demand]
    #[arg(long)]
    name: Option<JobName>,
    /// A label to keep with the snapshot; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = key_and_value)]
    metadata: Vec<(String, String)>,
    /// If no member has a quorum, take what one has, and mark it suspect
    #[arg(long)]
    allow_stale: bool,
    /// Exit 4 instead of waiting for a run that is under way
    #[arg(long)]
    no_wait: bool,
}

fn key_and_value(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) =
        text.split_once('=').filter(|(key, _)| !key.is_empty()).ok_or("write it as KEY=VALUE")?;
    Ok((key.to_owned(), value.to_owned()))
}

/// The local copy's record, and how each upload went.
#[derive(Serialize)]
struct Report<'a> {
    #[serde(flatten)]
    local: &'a Record,
    uploads: Vec<Upload<'a>>,
}

#[skip_serializing_none]
#[derive(Serialize)]
struct Upload<'a> {
    store: &'a StoreName,
    status: Status,
    location: Option<&'a str>,
    message: Option<String>,
}

#[derive(Serialize)]
struct Failure<'a> {
    status: Status,
    message: &'a str,
}

pub async fn run(args: Args, session: &Session) -> anyhow::Result<Exit> {
    let report = |outcome: &Outcome, freshness| match outcome {
        Outcome::Saved(saved) => print(saved, session).map(|()| exit(saved, freshness)),
        Outcome::Failed { message, .. } | Outcome::Skipped(message) => fail(message, session),
        Outcome::Interrupted => fail("interrupted", session),
    };
    Ok(save(args, session, report).await?.unwrap_or(Exit::Busy))
}

/// Saves to `series` as a part of another command. Returns the name, once every store has a copy.
pub async fn quietly(series: &str, session: &Session) -> anyhow::Result<String> {
    let report = |outcome: &Outcome, freshness| match outcome {
        Outcome::Saved(saved) if exit(saved, freshness) == Exit::Done => {
            Ok(saved.local.name.to_string())
        }
        Outcome::Saved(saved) => bail!("{} is suspect, or not in every store", saved.local.name),
        Outcome::Failed { message, .. } | Outcome::Skipped(message) => bail!("{message}"),
        Outcome::Interrupted => bail!("interrupted"),
    };
    let args = Args { name: Some(series.parse()?), ..Args::default() };
    Box::pin(save(args, session, report)).await?.ok_or_else(|| anyhow!("another run is under way"))
}

/// Calls `report` as soon as the outcome is known. Returns `None` if it may not wait for another run.
async fn save<T>(
    args: Args,
    session: &Session,
    report: impl FnOnce(&Outcome, Freshness) -> anyhow::Result<T>,
) -> anyhow::Result<Option<T>> {
    let config = session.config()?;
    // A store with a missing key file must not stand in the way of the local snapshot.
    config.check_etcd_files()?;
    let request = args.request(&config.settings)?;
    let settings = Arc::new(config.settings);
    let repo = Repository::open(Arc::clone(&settings)).await?;
    let stop = signals::cancel_on_termination()?;
    let run_lock = if args.no_wait {
        RunLock::unless_busy(&settings.state_dir).await?
    } else {
        Some(RunLock::wait_aloud(&settings.state_dir, &stop).await?)
    };
    let Some(run_lock) = run_lock else {
        error!("busy: another run is under way; try again, or leave out --no-wait");
        return Ok(None);
    };

    let context =
        Context { repo: &repo, run_lock: &run_lock, progress: &session.bars, stop: &stop };
    let outcome = backup::run(context, &request).await;
    let reported = report(&outcome, request.freshness);
    if let Outcome::Saved(saved) = &outcome {
        backup::upload_backlog(context, saved).await;
    }
    drop(run_lock);
    hooks::after(&repo, &request, &outcome, &stop).await;
    // Without a daemon, nobody else would write it.
    let write = async {
        let is_daemon_running = supervisor::is_running(&settings.state_dir)?;
        let view = View { settings, index: repo.index_state(), is_daemon_running };
        view.write_textfile(Some(&repo)).await
    };
    if let Err(error) = write.await {
        warn!("{error:#}");
    }
    reported.map(Some)
}

fn fail(message: &str, session: &Session) -> anyhow::Result<Exit> {
    session.output.print(&Failure { status: Status::Failed, message }, String::new)?;
    Ok(Exit::Failed)
}

impl Args {
    fn request(&self, settings: &Settings) -> Result<Request, Usage> {
        let mut request = if let Some(name) = &self.job {
            Request::job(
                name,
                session::configured_job(settings, name, "For a series of its own, use --name.")?,
            )
        } else {
            let series = self.name.clone().unwrap_or_else(JobName::on_demand);
            if settings.jobs.contains_key(&series) {
                return Err(Usage(format!(
                    "{series} is a job's name; run it with --job {series}, or pick another --name"
                )));
            }
            Request::on_demand(series, settings)
        };
        request.metadata = self.metadata.iter().cloned().collect();
        check_metadata(&request.metadata).map_err(Usage)?;
        if self.allow_stale {
            request.freshness = Freshness::AllowStale;
        }
        Ok(request)
    }
}

fn exit(saved: &Saved, freshness: Freshness) -> Exit {
    // A revision shows that the structure check passed, so only the quorum was missing.
    let as_asked = freshness == Freshness::AllowStale && saved.local.info.revision.is_some();
    if saved.local.status == Status::Suspect && !as_asked {
        return Exit::Failed;
    }
    Exit::after_problem_in(
        saved.uploads.iter().filter(|upload| upload.result.is_err()).map(|upload| &upload.store),
    )
}

fn print(saved: &Saved, session: &Session) -> anyhow::Result<()> {
    let uploads = saved.uploads.iter().map(|upload| Upload {
        store: &upload.store,
        status: upload.result.as_ref().map_or(Status::Pending, |copy| copy.status),
        location: upload.result.as_ref().ok().and_then(|copy| copy.location.as_deref()),
        message: upload.result.as_ref().err().map(ToString::to_string),
    });
    let report = Report { local: &saved.local, uploads: uploads.collect() };
    session.output.print(&report, || {
        saved.copies().filter_map(|copy| copy.location.clone()).collect::<Vec<_>>().join("\n")
    })
}
