//! Scheduled drills. They have a queue and a task of their own, so a snapshot never waits for one.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::task::JoinSet;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tracing::{debug, error, info, warn};

use super::job_queue::{self, JobQueue};
use crate::drill::{Drill, NotRun, Subject};
use crate::model::{DrillResult, JobName};
use crate::repo::Repository;
use crate::repo::index::Index;
use crate::settings::Settings;
use crate::sys::Silent;
use crate::sys::task::next_ended;

/// The queue of scheduled drills, and the one that is running.
#[derive(Default)]
pub struct Drills {
    queue: JobQueue,
    task: JoinSet<Ended>,
    stop: CancellationToken,
}

enum Ended {
    /// Whatever its result. A failure is not tried again before the next slot.
    Reported,
    TooEarly,
}

impl Drills {
    /// Takes on the jobs that have a `drill_schedule`.
    pub fn plan(&mut self, settings: &Settings, index: &Index) {
        let jobs = settings.jobs.iter().filter_map(|(name, job)| {
            let newest = index.drills_of(name).next().map(|report| report.started_at);
            Some(job_queue::Job {
                name: name.clone(),
                schedule: job.drill_schedule.clone()?,
                newest,
            })
        });
        self.queue.set_jobs(jobs.collect(), Timestamp::now());
    }

    /// Starts a drill that is due, unless a snapshot is using the machine.
    pub fn step(&mut self, settings: &Arc<Settings>, may_start: bool) {
        for job in self.queue.advance(Timestamp::now(), Instant::now()) {
            debug!(%job, "job {job}: skipped a drill, because the previous one has not finished");
        }
        if may_start
            && self.task.is_empty()
            && let Some(job) = self.queue.start_next()
        {
            self.task.spawn(run(Arc::clone(settings), job, self.stop.clone()));
        }
    }

    pub async fn ended(&mut self) {
        match next_ended(&mut self.task).await {
            Ended::Reported => self.queue.succeeded(),
            Ended::TooEarly => drop(self.queue.failed(Instant::now(), Duration::ZERO)),
        }
    }

    pub fn is_idle(&self) -> bool {
        self.task.is_empty()
    }

    /// Waits until its plaintext is gone.
    pub async fn stop(&mut self) {
        self.stop.cancel();
        if !self.is_idle() {
            self.ended().await;
        }
    }
}

async fn run(settings: Arc<Settings>, job: JobName, stop: CancellationToken) -> Ended {
    let prepare = async { anyhow::Ok((settings.keys().await?, Repository::open(settings).await?)) };
    let (keys, repo) = match prepare.await {
        Ok(ready) => ready,
        Err(error) => {
            error!(%job, "job {job}: cannot start a drill: {error:#}");
            return Ended::TooEarly;
        }
    };
    let drill = Drill { repo: &repo, keys, etcd_binary: None, progress: &Silent, stop: &stop };
    match drill.run(&Subject::scheduled(job.clone())).await {
        Ok(report) if report.result == DrillResult::Passed => info!(%job, "job {job}: {report}"),
        Ok(report) if report.result == DrillResult::NotBooted => warn!(%job, "job {job}: {report}"),
        Ok(report) => error!(%job, "job {job}: {report}"),
        Err(NotRun::Interrupted) => {}
        Err(NotRun::Nothing(_)) => {
            info!(%job, "job {job}: the drill waits for a snapshot to reach its store");
            return Ended::TooEarly;
        }
    }
    Ended::Reported
}
