//! Single flight: one task at a time works on the stores, apart from the loop that feeds the watchdog.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tracing::error;

use crate::backup::housekeeping::Ending;
use crate::backup::{self, Context, Outcome, Request, Turn, housekeeping};
use crate::index::Catalog;
use crate::model::Silent;
use crate::settings::Settings;

pub enum Task {
    Run(Box<Request>),
    Housekeeping,
}

pub enum Landing {
    /// A new snapshot is in every store.
    Reached,
    /// A new snapshot is on disk, which fills the slot, but a store lacks it.
    Saved,
    NotSaved {
        took: Duration,
    },
    Tidied,
    /// Housekeeping made room for a run before it was done.
    GaveWay,
}

pub struct SingleFlight {
    runway: Arc<Semaphore>,
    tasks: JoinSet<(Landing, OwnedSemaphorePermit)>,
    stop: CancellationToken,
    /// Ends the housekeeping that is under way, if any.
    give_way: CancellationToken,
}

impl SingleFlight {
    pub fn new() -> Self {
        let stop = CancellationToken::new();
        Self {
            runway: Arc::new(Semaphore::new(1)),
            tasks: JoinSet::new(),
            give_way: stop.child_token(),
            stop,
        }
    }

    /// Starts the task that `next` gives, unless one is under way.
    pub fn launch(&mut self, settings: &Arc<Settings>, next: impl FnOnce() -> Option<Task>) {
        let Ok(permit) = Arc::clone(&self.runway).try_acquire_owned() else { return };
        let Some(task) = next() else { return };
        let stop = self.stop.child_token();
        if let Task::Housekeeping = task {
            self.give_way = stop.clone();
        }
        let settings = Arc::clone(settings);
        // The permit comes back with the result, so the next task starts only once that is handled.
        self.tasks.spawn(async move { (fly(settings, task, stop).await, permit) });
    }

    pub fn is_idle(&self) -> bool {
        self.tasks.is_empty()
    }

    pub fn interrupt_housekeeping(&self) {
        self.give_way.cancel();
    }

    pub async fn landed(&mut self) -> Landing {
        match self.tasks.join_next().await {
            Some(Ok((landing, _permit))) => landing,
            // A bug. Ending the process lets systemd start it afresh, and shows in its status.
            Some(Err(error)) => std::panic::resume_unwind(error.into_panic()),
            None => std::future::pending().await,
        }
    }

    /// Asks the task that is under way to end, and waits for it.
    pub async fn stop(&mut self) {
        self.stop.cancel();
        if !self.is_idle() {
            self.landed().await;
        }
    }
}

async fn fly(settings: Arc<Settings>, task: Task, stop: CancellationToken) -> Landing {
    let unable = match task {
        Task::Run(_) => Landing::NotSaved { took: Duration::ZERO },
        Task::Housekeeping => Landing::Tidied,
    };
    let prepare = async {
        anyhow::Ok((
            Turn::wait(&settings.state_dir).await?,
            Catalog::open(Arc::clone(&settings)).await?,
        ))
    };
    let (turn, catalog) = match stop.run_until_cancelled(prepare).await {
        Some(Ok(ready)) => ready,
        Some(Err(error)) => {
            error!("cannot start a run: {error:#}");
            return unable;
        }
        None if matches!(task, Task::Housekeeping) => return Landing::GaveWay,
        None => return unable,
    };
    let context = Context { catalog: &catalog, turn: &turn, progress: &Silent, stop: &stop };
    match task {
        Task::Run(request) => match backup::run(context, &request).await {
            Outcome::Saved(saved) if saved.upload_errors().next().is_none() => Landing::Reached,
            Outcome::Saved(_) => Landing::Saved,
            Outcome::Failed { took, .. } => Landing::NotSaved { took },
            Outcome::Skipped(_) | Outcome::Interrupted => unable,
        },
        Task::Housekeeping => {
            match housekeeping::catch_up(context, &settings.store_names()).await {
                Ending::Finished => Landing::Tidied,
                Ending::GaveWay => Landing::GaveWay,
            }
        }
    }
}
