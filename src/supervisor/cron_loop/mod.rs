//! The loop itself. It only decides and waits; the work happens in [`SingleFlight`].

mod reload;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::Context;
use jiff::Timestamp;
use tokio::time::{Instant, timeout};
use tracing::{error, info, warn};

use super::alarm::Alarm;
use super::backoff::Backoff;
use super::changelog::Changelog;
use super::drills::Drills;
use super::exporter::Exporter;
use super::flight::{Landed, Landing, SingleFlight, Task};
use super::signals::{Signal, Signals};
use super::status_line;
use super::systemd::Systemd;
use super::timetable::Timetable;
use crate::backup::Request;
use crate::backup::slot::Slot;
use crate::config::{Config, Document};
use crate::durable::Lock;
use crate::heap;
use crate::index::{Catalog, IndexFile, IndexState};
use crate::metrics::View;
use crate::model::{JobName, Scope, text};
use crate::settings::Settings;

/// How soon the loop notices a clock that was set back, or an index that a command changed.
const HEARTBEAT: Duration = Duration::from_secs(2);
/// A run ends in about this time at worst. What is cut off after it is safe to cut.
const STOP_TIMEOUT: Duration = Duration::from_secs(5);

fn daemon_lock(state_dir: &Path) -> PathBuf {
    state_dir.join("daemon.lock")
}

pub fn is_running(state_dir: &Path) -> io::Result<bool> {
    Lock::is_held(&daemon_lock(state_dir))
}

/// Runs until it is told to stop.
pub async fn supervise(config_path: Option<PathBuf>) -> anyhow::Result<()> {
    // First of all, since an early SIGHUP would otherwise kill the process.
    let mut signals = Signals::register()?;
    // The status line is the first thing that `systemctl status` shows of a failed start.
    let explain = |error: &anyhow::Error| Systemd::new().status(&format!("{error:#}"));
    let config = reload::load(config_path.clone()).await.inspect_err(explain)?;
    let state_dir = config.settings.state_dir.clone();
    let _only_daemon = timeout(Duration::from_secs(1), Lock::poll_for(&daemon_lock(&state_dir)))
        .await
        .ok()
        .with_context(|| {
            format!("another etcd-snapshotd is already running on {}", state_dir.display())
        })??;

    let mut daemon = Daemon::start(config, config_path).await.inspect_err(explain)?;
    loop {
        daemon.step().await?;
        tokio::select! {
            biased;
            signal = signals.next() => match signal {
                Signal::Reload => daemon.reload().await,
                Signal::Stop => break,
            },
            landing = daemon.flight.landed() => daemon.land(landing).await,
            () = daemon.drills.ended() => heap::shed_code(),
            () = daemon.changelog.changed() => daemon.read_index().await,
            () = daemon.alarm.rings() => {}
            () = tokio::time::sleep_until(daemon.next_check) => {}
        }
    }
    daemon.systemd.stopping();
    let all =
        async { tokio::join!(daemon.flight.stop(), daemon.drills.stop(), daemon.changelog.stop()) };
    if timeout(STOP_TIMEOUT, all).await.is_err() {
        warn!("the run did not end in time; the next start will clear what it left");
    }
    info!("stopped");
    Ok(())
}

struct Daemon {
    config_path: Option<PathBuf>,
    document: Document,
    settings: Arc<Settings>,
    timetable: Timetable,
    /// When to try the housekeeping that is left.
    chores: Backoff,
    flight: SingleFlight,
    drills: Drills,
    changelog: Changelog,
    alarm: Alarm,
    systemd: Systemd,
    exporter: Exporter,
    index_state: IndexState,
    next_check: Instant,
    /// The index as it was last read: when it was written, and what it said for the status line.
    index_modified: Option<SystemTime>,
    summary: String,
    has_snapshots: bool,
    refused_reload: Option<String>,
}

impl Daemon {
    async fn start(config: Config, config_path: Option<PathBuf>) -> anyhow::Result<Self> {
        let settings = Arc::new(config.settings);
        let mut daemon = Self {
            settings: Arc::clone(&settings),
            timetable: Timetable::default(),
            chores: Backoff::default(),
            flight: SingleFlight::new(),
            drills: Drills::default(),
            changelog: Changelog::start(Arc::clone(&settings)),
            alarm: Alarm::new().await?,
            systemd: Systemd::new(),
            exporter: Exporter::new(View {
                settings: Arc::clone(&settings),
                index: IndexState::Saved,
            }),
            index_state: IndexState::Saved,
            config_path,
            document: config.document,
            next_check: Instant::now(),
            index_modified: None,
            summary: String::new(),
            has_snapshots: false,
            refused_reload: None,
        };
        info!("etcd-snapshotd {} starts on node {}", env!("CARGO_PKG_VERSION"), settings.node_name);
        daemon.plan(settings).await?;
        daemon.systemd.ready();
        Ok(daemon)
    }

    /// Starts whatever is due, and decides when to look again.
    async fn step(&mut self) -> anyhow::Result<()> {
        self.systemd.alive();
        let instant = Instant::now();
        for job in self.timetable.advance(Timestamp::now(), instant) {
            self.flight.cues.due.cancel();
            self.skip(job).await;
        }
        self.drills.step(&self.settings, self.flight.is_idle() && !self.timetable.has_due_jobs());
        self.flight.launch(&self.settings, || {
            if self.changelog.is_starting() {
                return None;
            }
            if let Some(name) = self.timetable.start_next() {
                let job = self.settings.jobs.get(&name)?;
                let all_due = self.timetable.all_due(&name).filter(|_| job.scope == Scope::Cluster);
                let slot = all_due.and_then(|at| Slot::new(&job.schedule, at, Timestamp::now()));
                return Some(Task::Run(Box::new(Request { slot, ..Request::job(&name, job) })));
            }
            if let Some(request) = self.changelog.request(&self.settings, &self.timetable, instant)
            {
                return Some(Task::Run(Box::new(request)));
            }
            self.chores.retry_at.take_if(|at| *at <= instant).map(|_| Task::Housekeeping)
        });

        if self.timetable.has_due_jobs() {
            self.flight.cues.due.cancel();
        }

        if IndexFile::new(&self.settings.state_dir).modified() != self.index_modified {
            self.read_index().await;
        }
        self.systemd.status(&status_line::compose(
            &self.summary,
            &self.timetable,
            self.refused_reload.as_deref(),
        ));

        if self.flight.is_idle() && self.drills.is_idle() {
            heap::trim();
        }
        self.alarm.set(self.timetable.next_run().map(|(_, at)| at)).await?;
        let heartbeat =
            instant + self.systemd.pulse().map_or(HEARTBEAT, |pulse| pulse.min(HEARTBEAT));
        let is_free = self.flight.is_idle() && !self.changelog.is_starting();
        let retries = [self.timetable.next_retry(), self.chores.retry_at.filter(|_| is_free)];
        self.next_check = retries.into_iter().flatten().fold(heartbeat, Instant::min);
        Ok(())
    }

    async fn skip(&self, job: JobName) {
        warn!(%job, "job {job}: skipped a slot, because its last run is still going or waits for its turn");
        match Catalog::open(Arc::clone(&self.settings)).await {
            Ok(catalog) => {
                drop(catalog.update(move |index| index.job_mut(&job).skipped += 1).await);
            }
            Err(error) => error!("{error:#}"),
        }
    }

    async fn land(&mut self, Landing { result, has_chores, index }: Landing) {
        self.index_state = index;
        self.changelog.landed(&result, Instant::now());
        match result {
            Landed::Everywhere => {
                self.timetable.succeeded();
                // Every store works, so there is no reason to wait with the backlog.
                self.chores = Backoff::default();
            }
            Landed::OnDisk | Landed::ByAnotherNode => self.timetable.succeeded(),
            Landed::StandingBy(delay) => {
                self.timetable.stand_by(delay.map(|delay| Instant::now() + delay));
            }
            Landed::NotSaved { took } => {
                let job = self.timetable.running().cloned();
                if let Some((job, delay)) = job.zip(self.timetable.failed(Instant::now(), took)) {
                    let delay = text::duration(Duration::from_secs(delay.as_secs()));
                    info!(%job, "job {job}: trying again in {delay}, or at its next slot");
                }
                if let Err(error) = self.rediscover().await {
                    error!("{error:#}");
                }
            }
            Landed::Tidied if has_chores || self.chores.retry_at.is_some() => {}
            Landed::Tidied => self.chores = Backoff::default(),
            Landed::GaveWay => self.chores.retry_at = Some(Instant::now()),
        }
        self.plan_chores(has_chores);
        self.read_index().await;
        heap::shed_code();
    }

    /// Whoever wrote the index, the status line follows it, and what it says is owed gets done.
    async fn read_index(&mut self) {
        self.index_modified = IndexFile::new(&self.settings.state_dir).modified();
        let index = match Catalog::open(Arc::clone(&self.settings)).await {
            Ok(catalog) => catalog.index().await,
            Err(error) => return error!("{error:#}"),
        };
        self.exporter
            .refresh(View { settings: Arc::clone(&self.settings), index: self.index_state })
            .await;
        self.has_snapshots = index
            .records
            .iter()
            .any(|record| record.status.has_file() && self.settings.owns(&record.facts));
        self.changelog.review(&index, &self.settings);
        self.summary = status_line::summarise(&index, &self.settings, Timestamp::now());
        self.plan_chores(index.has_chores() && self.flight.is_idle());
    }

    fn plan_chores(&mut self, has_chores: bool) {
        if has_chores && self.chores.retry_at.is_none() {
            self.chores.failed(Instant::now(), Duration::ZERO);
        }
    }
}
