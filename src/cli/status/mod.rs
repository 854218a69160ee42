//! `status`

mod timeline;

use std::collections::BTreeSet;
use std::time::Duration;

use futures::future::join_all;
use jiff::Timestamp;
use serde::Serialize;
use tracing::info;

use super::exit::Exit;
use super::output::{cell, table};
use super::session::Session;
use crate::changelog::Listing;
use crate::model::{DrillResult, Record, StoreName};
use crate::monitor::health::{self, Answers, Logs};
use crate::repo::Repository;
use crate::repo::index::{Event, Index};
use crate::settings::Settings;
use crate::store::Store;
use crate::supervisor;
use crate::sys::text;

/// Monitoring calls this, and must get an answer even from behind a store that hangs.
const STORE_DEADLINE: Duration = Duration::from_secs(8);
/// A change log has thousands of files.
const LOG_DEADLINE: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub struct Args {
    /// Clear the record of lost snapshots, once you have seen it
    #[arg(long)]
    acknowledge: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Report {
    #[serde(flatten)]
    health: health::Report,
    daemon_running: bool,
    /// What the change log can restore, and its gaps.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    timeline: Vec<timeline::Row>,
    warnings: Vec<String>,
}

pub async fn run(args: Args, session: &Session) -> anyhow::Result<Exit> {
    let repo = session.repo().await?;
    let settings = repo.settings();
    let mut index =
        repo.reconcile_within(&settings.store_names(), Some(STORE_DEADLINE)).await.index;
    if args.acknowledge {
        acknowledge(&repo, &mut index).await;
    }
    let logs = if index.has_log(settings) { list_logs(&repo, &index).await } else { Logs::new() };
    let etcd = index.ask_etcd(settings, &logs.values().flatten().collect::<Vec<_>>()).await;
    let (answers, now) = (Answers { logs, etcd }, Timestamp::now());
    let health = health::Report::with_answers(&index, repo.index_state(), settings, &answers, now);
    let logs = answers.logs;
    let timeline = timeline::rows(&logs, &index, settings);
    let is_judged = |store: &StoreName| {
        health.changelog.iter().flat_map(|log| &log.stores).any(|own| own.name == *store)
    };
    let unlisted = logs
        .iter()
        .filter(|(store, _)| !is_judged(store))
        .filter_map(|(_, log)| log.as_ref().err());
    let mut warnings: Vec<_> = unlisted.cloned().collect();
    let is_shown = |copy: &Record| settings.jobs.keys().any(|job| settings.is_in_series(copy, job));
    warnings.extend(index.damaged(settings).filter(|copy| !is_shown(copy)).map(|copy| {
        format!("{} in store {} is damaged; see `verify --all --repair`", copy.name, copy.store)
    }));
    warnings.extend(for_a_blank_host(&index, settings));
    let report = Report {
        health,
        daemon_running: supervisor::is_running(&settings.state_dir)?,
        timeline,
        warnings,
    };
    session.output.print(&report, || report.render(now))?;
    Ok(if report.health.healthy { Exit::Done } else { Exit::Failed })
}

/// The table is of this node's own series, and would make it seem that all backups are gone.
fn for_a_blank_host(index: &Index, settings: &Settings) -> Option<String> {
    let cluster = settings.cluster_name.as_ref();
    let copies = index
        .records
        .iter()
        .filter(|copy| copy.status.has_file() && copy.info.is_of_cluster(cluster));
    let is_own = |copy: &Record| {
        settings.owns(&copy.info)
            || settings.jobs.keys().any(|job| settings.is_in_series(copy, job))
    };
    let names: BTreeSet<_> = copies.clone().map(|copy| &copy.name).collect();
    (!names.is_empty() && !copies.clone().any(is_own)).then(|| {
        format!(
            "this node has no snapshot, but other nodes have {}; `etcd-snapshotd list` shows them",
            names.len()
        )
    })
}

async fn acknowledge(repo: &Repository, index: &mut Index) {
    let names: Vec<_> = std::mem::take(&mut index.losses).into_keys().collect();
    for name in &names {
        info!("acknowledged the loss of {name}");
    }
    repo.record(Event::LossesAcknowledged(names)).await;
}

/// A store that is failing has an error of its own, and is not asked again.
async fn list_logs(repo: &Repository, index: &Index) -> Logs {
    let answers = |store: &&Store| {
        index.stores.get(store.name()).is_none_or(|state| state.error.is_none() && !state.put_only)
    };
    let list = async |store: &Store| {
        let too_slow =
            |_| Err(format!("store {} is too slow to list its change log", store.name()));
        let listing = tokio::time::timeout(LOG_DEADLINE, Listing::list(store)).await;
        (
            store.name().clone(),
            listing.map_or_else(too_slow, |listing| listing.map_err(|error| error.to_string())),
        )
    };
    let listings: Vec<_> = repo.stores().filter(answers).map(list).collect();
    join_all(listings).await.into_iter().collect()
}

impl Report {
    fn render(&self, now: Timestamp) -> String {
        let ago = |at| text::time_and_age(at, now);
        let rows = self.health.stores().map(|(job, store)| {
            let pending_note = if store.pending > 0 {
                format!(", {} pending", store.pending)
            } else {
                String::new()
            };
            [
                job.name.to_string(),
                store.name.to_string(),
                store.state.to_string(),
                store.last_success.map_or("never".to_owned(), ago),
                format!("{} ({}){pending_note}", store.snapshots, store.policy),
                cell(
                    job.next_run
                        .map(|at| format!("{} (in {})", text::time(at), text::between(now, at))),
                ),
            ]
        });
        let mut lines = vec![
            table(["JOB", "STORE", "STATE", "LAST SUCCESS", "SNAPSHOTS", "NEXT RUN"], rows),
            String::new(),
        ];

        lines.extend(timeline::render(&self.timeline, self.health.changelog.as_ref(), now));
        for (job, store) in self.health.stores() {
            let place = format!("job {}, store {}", job.name, store.name);
            lines.extend(store.errors.iter().map(|error| {
                format!("error: job {} at {}: {}", job.name, ago(error.at), error.message)
            }));
            lines.extend(
                store.warnings.iter().map(|warning| format!("warning: {place}: {warning}")),
            );
        }
        for job in &self.health.jobs {
            let is_past = |error: &_| job.stores.iter().all(|store| !store.errors.contains(error));
            if let Some(error) = job.last_error.as_ref().filter(|error| is_past(*error)) {
                lines.push(format!(
                    "job {} has recovered from its last error, at {}: {}",
                    job.name,
                    ago(error.at),
                    error.message
                ));
            }
            lines.extend(
                job.alarms.iter().map(|alarm| format!("warning: job {}: {alarm}", job.name)),
            );
            lines.extend(job.hook_error.iter().map(|error| {
                format!("warning: job {} at {}: {}", job.name, ago(error.at), error.message)
            }));
            let unproven =
                job.last_drill.iter().filter(|report| report.result == DrillResult::NotBooted);
            lines.extend(unproven.map(|report| {
                format!("warning: job {} at {}: {report}", job.name, ago(report.started_at))
            }));
            if job.drill_overdue {
                lines.push(format!("warning: job {}: a good drill is overdue", job.name));
            }
            if job.skipped > 0 {
                lines.push(format!("job {} has skipped slots: {}", job.name, job.skipped));
            }
        }
        let mut drills: Vec<_> =
            self.health.jobs.iter().filter_map(|job| job.last_good_drill.as_ref()).collect();
        drills
            .extend(self.health.last_good_drill.as_ref().filter(|report| !drills.contains(report)));
        lines.extend(
            drills
                .iter()
                .map(|report| format!("last good drill, at {}: {report}", ago(report.started_at))),
        );
        lines.extend(self.health.errors.iter().map(|error| format!("error: {error}")));
        lines.extend(self.warnings.iter().map(|warning| format!("warning: {warning}")));
        lines.push(if self.daemon_running {
            "The daemon is running.".to_owned()
        } else {
            "The daemon is not running, so no scheduled snapshot will be taken.".to_owned()
        });
        lines.join("\n")
    }
}
