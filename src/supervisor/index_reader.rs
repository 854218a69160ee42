//! Reads the index for the loop: when asked, and whenever anybody has written it.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tracing::error;

use crate::repo::Repository;
use crate::repo::index::{Index, IndexFile};
use crate::settings::Settings;
use crate::sys::task::{blocking, next_ended};

/// The loop's end of the task that reads the index. Dropping it ends the task.
pub struct IndexReader {
    request: watch::Sender<Request>,
    readings: mpsc::Receiver<Reading>,
    /// The number of the last request that was answered.
    answered: u64,
    task: JoinSet<()>,
}

#[derive(Clone)]
struct Request {
    number: u64,
    settings: Arc<Settings>,
}

struct Reading {
    /// The newest request that had been made when it began.
    request: u64,
    index: anyhow::Result<Index>,
}

impl IndexReader {
    /// Starts the task, which looks for a change to the file every `interval`.
    pub fn start(settings: Arc<Settings>, interval: Duration) -> Self {
        let (request, requests) = watch::channel(Request { number: 0, settings });
        let (sender, readings) = mpsc::channel(1);
        let mut task = JoinSet::new();
        task.spawn(keep_reading(requests, sender, interval));
        Self { request, readings, answered: 0, task }
    }

    /// Asks for a reading that begins after now.
    pub fn refresh(&self, settings: &Arc<Settings>) {
        self.request.send_modify(|request| {
            *request = Request { number: request.number + 1, settings: Arc::clone(settings) };
        });
    }

    /// Whether the last [`Self::refresh`] has been answered.
    pub fn is_current(&self) -> bool {
        self.answered == self.request.borrow().number
    }

    /// Waits for the next reading. It is `None` if the index cannot be used, which is logged.
    pub async fn next(&mut self) -> Option<Index> {
        tokio::select! {
            Some(Reading { request, index }) = self.readings.recv() => {
                self.answered = request;
                index.inspect_err(|error| error!("{error:#}")).ok()
            }
            () = next_ended(&mut self.task) => None,
        }
    }
}

async fn keep_reading(
    mut requests: watch::Receiver<Request>,
    readings: mpsc::Sender<Reading>,
    interval: Duration,
) {
    let mut last_read = None;
    while !matches!(tokio::time::timeout(interval, requests.changed()).await, Ok(Err(_closed))) {
        let Request { number, settings } = requests.borrow_and_update().clone();
        let file = IndexFile::new(&settings.state_dir);
        let state = Some((number, blocking(move || file.modified()).await));
        if std::mem::replace(&mut last_read, state) == state {
            continue;
        }
        let index = async { Ok(Repository::open(settings).await?.index().await) }.await;
        if readings.send(Reading { request: number, index }).await.is_err() {
            return;
        }
    }
}
