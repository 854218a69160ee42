//! The loop itself. It only decides and waits; the work happens in [`SingleFlight`].
//!
//! It touches no file and takes no lock, so that nothing can keep it from the watchdog or a signal.
//! Tasks do that, and their results come back as the branches of one `select!`.

mod reload;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use jiff::Timestamp;
use tokio::time::{Instant, timeout};
use tracing::{info, warn};

use super::changelog::Changelog;
use super::drills::Drills;
use super::evidence::EvidenceSender;
use super::exporter::Exporter;
use super::index_reader::IndexReader;
use super::job_queue::JobQueue;
use super::loader::{self, Loader, Prepared};
use super::single_flight::{SingleFlight, Task, TaskOutcome, TaskReport};
use super::skips::Skips;
use super::status_line;
use super::systemd::Systemd;
use super::timer::Timer;
use crate::backup::Request;
use crate::backup::slot::Slot;
use crate::config::Document;
use crate::model::Scope;
use crate::monitor::metrics::View;
use crate::repo::IndexState;
use crate::repo::index::Index;
use crate::settings::Settings;
use crate::sys::backoff::Backoff;
use crate::sys::durable::Lock;
use crate::sys::signals::{Signal, Signals};
use crate::sys::{heap, text};

/// How soon the loop notices a clock that was set back, or an index that a command changed.
const HEARTBEAT: Duration = Duration::from_secs(2);
/// A run ends in about this time at worst. What is cut off after it is safe to cut.
const STOP_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a daemon that is just ending gets to let go of its lock.
const HANDOVER: Duration = Duration::from_secs(1);

fn daemon_lock(state_dir: &Path) -> PathBuf {
    state_dir.join("daemon.lock")
}

/// Whether a daemon is running on this `state_dir`.
pub fn is_running(state_dir: &Path) -> io::Result<bool> {
    Lock::is_held(&daemon_lock(state_dir))
}

/// Runs until it is told to stop.
pub async fn supervise(config_path: Option<PathBuf>) -> anyhow::Result<()> {
    // First of all, since an early SIGHUP would otherwise kill the process.
    let mut signals = Signals::register()?;
    let mut wants_reload = false;
    let started = tokio::select! {
        started = Box::pin(Daemon::start(config_path)) => started,
        () = signals.stop(&mut wants_reload) => return Ok(()),
    };
    // The status line is the first thing that `systemctl status` shows of a failed start.
    let mut daemon = started.inspect_err(|error| Systemd::new().status(&format!("{error:#}")))?;
    if wants_reload {
        daemon.reload();
    }
    loop {
        daemon.step().await?;
        tokio::select! {
            biased;
            signal = signals.next() => match signal {
                Signal::Reload => daemon.reload(),
                Signal::Stop => break,
            },
            report = daemon.flight.finished() => daemon.on_task_finished(report),
            loaded = daemon.loader.loaded() => daemon.on_loaded(loaded).await,
            index = daemon.index.next() => if let Some(index) = index {
                daemon.on_index(&index).await;
            },
            () = daemon.skips.written() => {}
            () = daemon.drills.ended() => {}
            () = daemon.changelog.changed() => daemon.index.refresh(&daemon.settings),
            () = daemon.timer.fired() => {}
            () = tokio::time::sleep_until(daemon.next_check) => {}
        }
    }
    daemon.stop().await;
    Ok(())
}

struct Daemon {
    document: Document,
    settings: Arc<Settings>,
    queue: JobQueue,
    /// When to try the housekeeping that is left.
    housekeeping: Backoff,
    flight: SingleFlight,
    drills: Drills,
    changelog: Changelog,
    evidence: EvidenceSender,
    loader: Loader,
    index: IndexReader,
    skips: Skips,
    timer: Timer,
    systemd: Systemd,
    exporter: Exporter,
    index_state: IndexState,
    heartbeat: Duration,
    next_check: Instant,
    /// What the index said for the status line, when it was last read.
    summary: String,
    has_snapshots: bool,
    refused_reload: Option<String>,
    _lock: Lock,
}

impl Daemon {
    async fn start(config_path: Option<PathBuf>) -> anyhow::Result<Self> {
        let config = loader::load(config_path.clone()).await?;
        let Settings { state_dir, node_name, .. } = &config.settings;
        let lock = Lock::unless_held(&daemon_lock(state_dir), HANDOVER).await?;
        let lock = lock.with_context(|| {
            format!("another etcd-snapshotd is already running on {}", state_dir.display())
        })?;
        info!("etcd-snapshotd {} starts on node {node_name}", env!("CARGO_PKG_VERSION"));

        let Prepared { document, settings, index } = loader::prepare(config).await?;
        let systemd = Systemd::new();
        let heartbeat = systemd.pulse().map_or(HEARTBEAT, |pulse| pulse.min(HEARTBEAT));
        let mut daemon = Self {
            document,
            settings: Arc::clone(&settings),
            queue: JobQueue::default(),
            housekeeping: Backoff::default(),
            flight: SingleFlight::new(),
            drills: Drills::default(),
            changelog: Changelog::start(Arc::clone(&settings)),
            evidence: EvidenceSender::start(Arc::clone(&settings)),
            loader: Loader::new(config_path),
            index: IndexReader::start(Arc::clone(&settings), heartbeat),
            skips: Skips::default(),
            timer: Timer::new().await?,
            systemd,
            exporter: Exporter::new(View {
                is_daemon_running: true,
                settings: Arc::clone(&settings),
                index: IndexState::Saved,
            }),
            index_state: IndexState::Saved,
            heartbeat,
            next_check: Instant::now(),
            summary: String::new(),
            has_snapshots: false,
            refused_reload: None,
            _lock: lock,
        };
        daemon.plan(settings, &index).await;
        daemon.systemd.ready();
        Ok(daemon)
    }

    /// Gives the tasks [`STOP_TIMEOUT`] to end. One that is blocked is left behind.
    async fn stop(mut self) {
        self.systemd.stopping();
        let Self { flight, drills, changelog, skips, settings, .. } = &mut self;
        let all = async {
            tokio::join!(flight.stop(), drills.stop(), changelog.stop(), skips.stop(settings))
        };
        if timeout(STOP_TIMEOUT, all).await.is_err() {
            warn!("the run did not end in time; the next start will clear what it left");
        }
        self.evidence.stop().await;
        info!("stopped");
    }

    /// One pass of the loop: queue what is due, start what can start, and plan the next wake-up.
    async fn step(&mut self) -> anyhow::Result<()> {
        self.systemd.alive();
        let now = Instant::now();
        self.queue_due_jobs(now);
        self.drills.step(&self.settings, self.flight.is_idle() && !self.queue.has_due_jobs());
        self.start_next_task(now);
        self.show_status();
        if self.flight.is_idle() && self.drills.is_idle() {
            heap::trim();
        }
        self.plan_wake_up(now).await
    }

    /// A job that is due while its last run is still going or queued skips that slot.
    fn queue_due_jobs(&mut self, now: Instant) {
        for skipped in self.queue.advance(Timestamp::now(), now) {
            self.flight.preemption.due.cancel();
            self.skips.add(skipped);
        }
        self.skips.write(&self.settings);
    }

    /// Due jobs go first, then a snapshot that the change log needs, and then housekeeping.
    fn start_next_task(&mut self, now: Instant) {
        self.flight.try_spawn(&self.settings, || {
            if self.changelog.is_starting() {
                return None;
            }
            if let Some(name) = self.queue.start_next() {
                let job = self.settings.jobs.get(&name)?;
                let all_due = self.queue.all_due(&name).filter(|_| job.scope == Scope::Cluster);
                let slot = all_due.and_then(|at| Slot::new(&job.schedule, at, Timestamp::now()));
                return Some(Task::Run(Box::new(Request { slot, ..Request::job(&name, job) })));
            }
            // The rest follows from the index, which the last run may have changed.
            if !self.index.is_current() {
                return None;
            }
            if let Some(request) = self.changelog.request(&self.settings, &self.queue, now) {
                return Some(Task::Run(Box::new(request)));
            }
            self.housekeeping.retry_at.take_if(|at| *at <= now).map(|_| Task::Housekeeping)
        });
        // Whatever is under way should yield to the jobs that still wait.
        if self.queue.has_due_jobs() {
            self.flight.preemption.due.cancel();
        }
    }

    fn show_status(&mut self) {
        let line = status_line::compose(&self.summary, &self.queue, self.refused_reload.as_deref());
        self.systemd.status(&line);
    }

    /// Sets the timer to the next slot, and `next_check` to the next retry or heartbeat.
    async fn plan_wake_up(&mut self, now: Instant) -> anyhow::Result<()> {
        self.timer.set(self.queue.next_run().map(|(_, at)| at)).await?;
        let is_free =
            self.flight.is_idle() && self.index.is_current() && !self.changelog.is_starting();
        let retries = [self.queue.next_retry(), self.housekeeping.retry_at.filter(|_| is_free)];
        self.next_check = retries.into_iter().flatten().fold(now + self.heartbeat, Instant::min);
        Ok(())
    }

    fn on_task_finished(&mut self, report: TaskReport) {
        let TaskReport { result, needs_housekeeping, is_log_unpruned, index } = report;
        if is_log_unpruned {
            self.changelog.prune();
        }
        // The next run may start at once, so that the daemon is never idle.
        heap::trim();
        self.index_state = index;
        self.changelog.finished(&result, Instant::now());
        match result {
            TaskOutcome::Everywhere => {
                self.queue.succeeded();
                // Every store works, so there is no reason to wait with the backlog.
                self.housekeeping = Backoff::default();
            }
            TaskOutcome::OnDisk | TaskOutcome::ByAnotherNode => self.queue.succeeded(),
            TaskOutcome::StandingBy(delay) => {
                self.queue.stand_by(delay.map(|delay| Instant::now() + delay));
            }
            TaskOutcome::NotSaved { took } => {
                let job = self.queue.running().cloned();
                if let Some((job, delay)) = job.zip(self.queue.failed(Instant::now(), took)) {
                    let delay = text::duration(Duration::from_secs(delay.as_secs()));
                    info!(%job, "job {job}: trying again in {delay}, or at its next slot");
                }
                self.loader.rediscover(&self.document, &self.settings, self.has_snapshots);
            }
            TaskOutcome::HousekeepingDone
                if needs_housekeeping || self.housekeeping.retry_at.is_some() => {}
            TaskOutcome::HousekeepingDone => self.housekeeping = Backoff::default(),
            TaskOutcome::Yielded => self.housekeeping.retry_at = Some(Instant::now()),
        }
        self.plan_housekeeping(needs_housekeeping);
        self.index.refresh(&self.settings);
    }

    /// Whoever wrote the index, the status line follows it, and the work that it shows as pending gets done.
    async fn on_index(&mut self, index: &Index) {
        self.exporter
            .refresh(View {
                settings: Arc::clone(&self.settings),
                index: self.index_state,
                is_daemon_running: true,
            })
            .await;
        self.has_snapshots = index
            .records
            .iter()
            .any(|record| record.status.has_file() && self.settings.owns(&record.info));
        self.changelog.review(index, &self.settings);
        self.summary = status_line::summarise(index, &self.settings, Timestamp::now());
        // Otherwise it may show a run halfway, and another reading follows.
        if self.flight.is_idle() && self.index.is_current() {
            self.plan_housekeeping(index.needs_housekeeping());
        }
    }

    fn plan_housekeeping(&mut self, needs_housekeeping: bool) {
        if needs_housekeeping && self.housekeeping.retry_at.is_none() {
            self.housekeeping.failed(Instant::now(), Duration::ZERO);
        }
    }
}
