//! Runs the recorder beside the loop, and asks for a snapshot when a timeline has none to start from.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tracing::info;

use super::job_queue::JobQueue;
use super::single_flight::TaskOutcome;
use crate::backup::Request;
use crate::backup::slot::Slot;
use crate::changelog::BaseNeeded;
use crate::changelog::recorder::{self, Destination, Link, Phase};
use crate::model::{Record, Scope, StoreName};
use crate::repo::index::Index;
use crate::repo::prune::LogExpiry;
use crate::settings::{Remote, Settings};
use crate::sys::backoff::{Backoff, Delay};
use crate::sys::task::next_ended;

/// The first run waits this long for the timeline to begin, so that its snapshot is a base too.
const HEAD_START: Duration = Duration::from_secs(3);
/// The longest rest between the snapshots of a log that keeps breaking, each of which burdens etcd.
const MAX_REST: Duration = Duration::from_hours(1);

/// The supervisor's handle on the recorder, which also asks for the snapshots that the log needs.
pub struct Changelog {
    link: Arc<Link>,
    phase: watch::Receiver<Phase>,
    settings: watch::Sender<Arc<Settings>>,
    task: JoinSet<()>,
    stop: CancellationToken,
    started: Instant,
    /// The base that the log needs, and has no snapshot for.
    unmet: Option<BaseNeeded>,
    /// What the running or the last snapshot was taken for.
    taken_for: Option<BaseNeeded>,
    is_taking: bool,
    retry: Backoff,
    rest: Delay,
    rests_until: Instant,
}

impl Changelog {
    pub fn start(settings: Arc<Settings>) -> Self {
        let phase = if settings.changelog().is_some() { Phase::Starting } else { Phase::Idle };
        let (phase, prune) = (watch::Sender::new(phase), watch::Sender::new(()));
        let link = Arc::new(Link { phase, headroom: AtomicU64::new(0), prune });
        let (settings, stop) = (watch::Sender::new(settings), CancellationToken::new());
        let mut task = JoinSet::new();
        task.spawn(record(settings.subscribe(), Arc::clone(&link), stop.clone()));
        Self {
            phase: link.phase.subscribe(),
            link,
            settings,
            task,
            stop,
            started: Instant::now(),
            unmet: None,
            taken_for: None,
            is_taking: false,
            retry: Backoff::default(),
            rest: Delay::new(Duration::from_secs(2), MAX_REST),
            rests_until: Instant::now(),
        }
    }

    /// The recorder starts anew, and loses nothing by it.
    pub fn adopt(&self, settings: &Arc<Settings>) {
        self.settings.send_if_modified(|old| {
            !Arc::ptr_eq(&std::mem::replace(old, Arc::clone(settings)), settings)
        });
    }

    /// Has the log pruned in each store, apart from any run.
    pub fn prune(&self) {
        self.link.prune.send_replace(());
    }

    pub fn is_starting(&self) -> bool {
        *self.phase.borrow() == Phase::Starting && self.started.elapsed() < HEAD_START
    }

    /// Resolves when [`Self::review`] should be called.
    pub async fn changed(&mut self) {
        tokio::select! {
            _ = self.phase.changed() => {}
            () = next_ended(&mut self.task) => {}
        }
    }

    /// Works out whether the log lacks a snapshot to start from, and how much disk to leave free.
    pub fn review(&mut self, index: &Index, settings: &Settings) {
        let own = || index.records.iter().filter(|copy| settings.owns(&copy.info));
        let size = own().filter_map(|copy| copy.info.size).next_back().unwrap_or(0);
        self.link.headroom.store(size.saturating_mul(2), Ordering::Relaxed);

        let (Phase::Recording(need), Some((job, _))) =
            (self.phase.borrow().clone(), settings.changelog())
        else {
            self.unmet = None;
            return;
        };
        let meets = |copy: &Record| settings.is_base_for(&need, copy, job, jiff::Timestamp::now());
        let is_met = index.records.iter().any(meets);
        self.taken_for.take_if(|_| is_met && !self.is_taking);
        self.unmet = (!is_met).then_some(*need);
    }

    /// A run that gives the log a snapshot to start from, once for each need. A failing job retries itself.
    pub fn request(
        &mut self,
        settings: &Settings,
        queue: &JobQueue,
        now: Instant,
    ) -> Option<Request> {
        let (name, _) = settings.changelog()?;
        let need = self.unmet.clone().filter(|need| Some(need) != self.taken_for.as_ref())?;
        let not_before =
            self.retry.retry_at.map_or(self.rests_until, |at| at.max(self.rests_until));
        if now < not_before || queue.is_retrying(name) {
            return None;
        }
        let job = settings.jobs.get(name)?;
        if self.retry.retry_at.is_none() {
            info!(job = %name, "job {name}: the change log needs a snapshot to start from");
        }
        (self.taken_for, self.is_taking) = (Some(need.clone()), true);
        let slot = (job.scope == Scope::Cluster).then(Slot::at_once);
        Some(Request { slot, base_for: Some(need), ..Request::job(name, job) })
    }

    pub fn finished(&mut self, result: &TaskOutcome, now: Instant) {
        if !std::mem::take(&mut self.is_taking) {
            return;
        }
        match result {
            TaskOutcome::NotSaved { took } => {
                self.taken_for = None;
                self.retry.failed(now, *took);
            }
            TaskOutcome::StandingBy(delay) => {
                (self.taken_for, self.retry.retry_at) =
                    (None, Some(now + delay.unwrap_or_default()));
            }
            _ => {
                let rest = self.rest.next(now > self.rests_until + MAX_REST);
                (self.retry, self.rests_until) = (Backoff::default(), now + rest);
            }
        }
    }

    /// Waits until all that was received is on disk, and a moment for the stores.
    pub async fn stop(&mut self) {
        self.stop.cancel();
        next_ended(&mut self.task).await;
    }
}

async fn record(
    mut settings: watch::Receiver<Arc<Settings>>,
    link: Arc<Link>,
    stop: CancellationToken,
) {
    while !stop.is_cancelled() {
        let (current, pause) = (Arc::clone(&settings.borrow_and_update()), stop.child_token());
        let reloaded = async {
            stop.run_until_cancelled(settings.changed()).await;
            pause.cancel();
        };
        if let Some(options) = recorder_options(&current) {
            tokio::join!(Box::pin(recorder::record(options, Arc::clone(&link), &pause)), reloaded);
        } else {
            link.phase.send_replace(Phase::Idle);
            reloaded.await;
        }
    }
}

/// `None` unless a job has a change log.
fn recorder_options(settings: &Arc<Settings>) -> Option<recorder::Options> {
    let (job, log) = settings.changelog()?;
    let destination = |name: StoreName| {
        let Remote { options, prune, upload_limit } = settings.stores.get(&name)?;
        let (options, is_pruned, upload_limit) = (options.clone(), *prune, *upload_limit);
        Some((name, Destination { options, is_pruned, upload_limit }))
    };
    Some(recorder::Options {
        node_name: settings.node_name.clone(),
        cluster_name: settings.cluster_name.clone(),
        state_dir: settings.state_dir.clone(),
        snapshot_dir: settings.snapshot_dir.clone(),
        scratch: settings.scratch(),
        etcd: settings.etcd.clone(),
        recipients: settings.recipients().cloned(),
        log,
        stores: settings.stores_of(job).into_iter().filter_map(destination).collect(),
        evidence: settings.evidence(),
        expiry: Box::new(LogExpiry(Arc::clone(settings))),
    })
}
