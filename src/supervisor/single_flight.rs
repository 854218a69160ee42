//! Single flight: one task at a time works on the stores, apart from the loop that feeds the watchdog.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tracing::error;

use crate::backup::cluster_scope::{self, Decision};
use crate::backup::{self, Outcome, Request, hooks};
use crate::repo::housekeeping::{self, Ending};
use crate::repo::{Context, IndexState, Preemption, Repository, RunLock};
use crate::settings::Settings;
use crate::sys::Silent;
use crate::sys::task::next_ended;

/// The work that [`SingleFlight`] runs.
pub enum Task {
    Run(Box<Request>),
    Housekeeping,
}

/// What a finished [`Task`] tells the loop.
pub struct TaskReport {
    pub result: TaskOutcome,
    /// Whether an upload or a prune is left to do. It goes by the task's own index, since the file may be
    /// unwritable.
    pub needs_housekeeping: bool,
    /// It has left the pruning of the change log to the recorder.
    pub is_log_unpruned: bool,
    pub index: IndexState,
}

/// How a [`Task`] ended.
pub enum TaskOutcome {
    /// A new snapshot is in every store.
    Everywhere,
    /// A new snapshot is on disk, which fills the slot, but a store lacks it.
    OnDisk,
    NotSaved {
        took: Duration,
    },
    /// In cluster scope: the slot is filled.
    ByAnotherNode,
    /// In cluster scope: another node is at it. Look again after this long.
    StandingBy(Option<Duration>),
    HousekeepingDone,
    /// Housekeeping made room for a run before it was done.
    Yielded,
}

/// Runs one [`Task`] at a time, under a semaphore with one permit.
pub struct SingleFlight {
    semaphore: Arc<Semaphore>,
    tasks: JoinSet<(TaskReport, OwnedSemaphorePermit)>,
    stop: CancellationToken,
    /// How the task that is under way is told to yield.
    pub preemption: Preemption,
}

impl SingleFlight {
    pub fn new() -> Self {
        Self {
            semaphore: Arc::new(Semaphore::new(1)),
            tasks: JoinSet::new(),
            stop: CancellationToken::new(),
            preemption: Preemption::default(),
        }
    }

    /// Starts the task that `next` gives, unless one is under way.
    pub fn try_spawn(&mut self, settings: &Arc<Settings>, next: impl FnOnce() -> Option<Task>) {
        let Ok(permit) = Arc::clone(&self.semaphore).try_acquire_owned() else { return };
        let Some(task) = next() else { return };
        self.preemption = Preemption::default();
        let work = run_task(Arc::clone(settings), task, self.stop.clone(), self.preemption.clone());
        // The permit comes back with the result, so the next task starts only once that is handled.
        self.tasks.spawn(async move { (work.await, permit) });
    }

    pub fn is_idle(&self) -> bool {
        self.tasks.is_empty()
    }

    pub async fn finished(&mut self) -> TaskReport {
        let (report, _permit) = next_ended(&mut self.tasks).await;
        report
    }

    /// Asks the task that is under way to end, and waits for it.
    pub async fn stop(&mut self) {
        self.stop.cancel();
        if !self.is_idle() {
            self.finished().await;
        }
    }
}

async fn run_task(
    settings: Arc<Settings>,
    task: Task,
    stop: CancellationToken,
    preemption: Preemption,
) -> TaskReport {
    let unable = match task {
        Task::Run(_) => TaskOutcome::NotSaved { took: Duration::ZERO },
        Task::Housekeeping => TaskOutcome::HousekeepingDone,
    };
    let prepare = async {
        anyhow::Ok((
            RunLock::wait(&settings.state_dir).await?,
            Repository::open(Arc::clone(&settings)).await?,
        ))
    };
    let prepared = stop.run_until_cancelled(prepare).await;
    let prepared =
        prepared.map(|ready| ready.inspect_err(|error| error!("cannot start a run: {error:#}")));
    let Some(Ok((mut run_lock, repo))) = prepared else {
        return TaskReport {
            result: unable,
            needs_housekeeping: true,
            is_log_unpruned: false,
            index: IndexState::Unwritable,
        };
    };
    run_lock.preemption = preemption;
    let result = match task {
        Task::Run(request) => Box::pin(run(&repo, run_lock, request, &stop)).await,
        Task::Housekeeping => {
            let context =
                Context { repo: &repo, run_lock: &run_lock, progress: &Silent, stop: &stop };
            let ending = housekeeping::catch_up(context, &settings.store_names()).await;
            housekeeping::log_lasting_errors(&repo).await;
            match ending {
                Ending::Finished => TaskOutcome::HousekeepingDone,
                Ending::Yielded => TaskOutcome::Yielded,
            }
        }
    };
    TaskReport {
        result,
        needs_housekeeping: repo.index().await.needs_housekeeping(),
        is_log_unpruned: repo.is_log_unpruned(),
        index: repo.index_state(),
    }
}

async fn run(
    repo: &Repository,
    run_lock: RunLock,
    mut request: Box<Request>,
    stop: &CancellationToken,
) -> TaskOutcome {
    let context = Context { repo, run_lock: &run_lock, progress: &Silent, stop };
    let decision =
        stop.run_until_cancelled(Box::pin(cluster_scope::decide(context, &request))).await;
    let claim = match decision {
        Some(Decision::Unable(refusal)) => {
            request.refusal = Some(refusal);
            None
        }
        Some(Decision::Take(claim)) => claim,
        Some(Decision::Filled(snapshot)) => {
            Box::pin(cluster_scope::see_to_the_log(context, &request, &snapshot)).await;
            return TaskOutcome::ByAnotherNode;
        }
        Some(Decision::StandBy(delay)) => return TaskOutcome::StandingBy(delay),
        None => return TaskOutcome::NotSaved { took: Duration::ZERO },
    };
    let outcome = Box::pin(backup::run(context, &request)).await;
    if let Some(claim) = claim {
        claim.release().await;
    }
    drop(run_lock);
    hooks::after(repo, &request, &outcome, stop).await;
    match outcome {
        Outcome::Saved(saved) if saved.upload_errors().next().is_none() => TaskOutcome::Everywhere,
        Outcome::Saved(_) => TaskOutcome::OnDisk,
        Outcome::Failed { took, .. } => TaskOutcome::NotSaved { took },
        Outcome::Skipped(_) | Outcome::Interrupted => {
            TaskOutcome::NotSaved { took: Duration::ZERO }
        }
    }
}
