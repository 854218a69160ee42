//! Seals the evidence record when it is due, and sends it to the stores, in a task of its own.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout};
use tracing::{info, warn};

use crate::evidence::{Fact, Seal};
use crate::model::{Record, Status};
use crate::repo::index::Index;
use crate::settings::Settings;
use crate::sys::backoff::Delay;

const CHECK_INTERVAL: Duration = Duration::from_mins(1);
const RETRY_DELAY: Delay = Delay::new(CHECK_INTERVAL, Duration::from_mins(15));
const SEND_DEADLINE: Duration = Duration::from_mins(2);
/// For the last file, as the daemon stops. What is left goes after the next start.
const LAST_DEADLINE: Duration = Duration::from_secs(2);

/// The settings, and the age that they allow the newest snapshot.
type Configuration = (Arc<Settings>, Option<Duration>);

/// The supervisor's handle on that task.
pub struct EvidenceSender {
    configuration: watch::Sender<Configuration>,
    task: JoinSet<()>,
}

impl EvidenceSender {
    pub fn start(settings: Arc<Settings>) -> Self {
        let (configuration, mut task) = (watch::Sender::new((settings, None)), JoinSet::new());
        task.spawn(note_each_configuration(configuration.subscribe()));
        task.spawn(keep_sending(configuration.subscribe()));
        Self { configuration, task }
    }

    pub fn adopt(&self, settings: &Arc<Settings>, index: &Index) {
        let good = index.records.iter().filter(|copy| copy.status == Status::Successful);
        let allowed = good.map(Record::started).max().and_then(|at| settings.allowed_age(at));
        self.configuration.send_replace((Arc::clone(settings), allowed));
    }

    /// Sends all that is waiting, since the node may be gone for good.
    pub async fn stop(mut self) {
        self.task.abort_all();
        let evidence = self.configuration.borrow().0.evidence();
        let last = async {
            evidence.add([Fact::DaemonStopped]).await;
            match evidence.seal(Seal::Now).await {
                Ok(()) => evidence.send(LAST_DEADLINE).await.iter().for_each(|why| info!("{why}")),
                Err(error) => warn!("the evidence record waits on this node: {error}"),
            }
        };
        if timeout(LAST_DEADLINE * 2, last).await.is_err() {
            warn!("the disk is too slow to seal the evidence record");
        }
    }
}

/// Another schedule changes what counts as a gap, from now on and not only from the next snapshot.
async fn note_each_configuration(mut configuration: watch::Receiver<Configuration>) {
    let evidence = configuration.borrow().0.evidence();
    evidence.add([Fact::DaemonStarted]).await;
    while configuration.changed().await.is_ok() {
        let (settings, allowed) = configuration.borrow_and_update().clone();
        settings.evidence().add(allowed.map(|age| Fact::Configured { allowed: age.into() })).await;
    }
}

/// Logs each outage of a store once.
async fn keep_sending(configuration: watch::Receiver<Configuration>) {
    let evidence = || configuration.borrow().0.evidence();
    // Until the start is sent, a reader takes the daemon for stopped.
    let mut when = Seal::Now;
    let (mut delay, mut retry_at) = (RETRY_DELAY, None);
    loop {
        tokio::time::sleep(CHECK_INTERVAL).await;
        if retry_at.is_some_and(|at| Instant::now() < at) {
            continue;
        }
        let sealed = evidence().seal(std::mem::replace(&mut when, Seal::IfDue)).await;
        let mut problems = evidence().send(SEND_DEADLINE).await;
        problems
            .extend(sealed.err().map(|error| format!("cannot seal the evidence record: {error}")));
        if retry_at.is_none() {
            for why in &problems {
                warn!("{why}; it will be tried again");
            }
        }
        let wait = delay.next(retry_at.is_none());
        retry_at = (!problems.is_empty()).then(|| Instant::now() + wait);
    }
}
