//! Looks after the log in one store: compares it with this disk's, prunes it, and merges it.
//!
//! It runs beside the uploader and outside the run lock, so that neither an upload nor a snapshot
//! waits for it. It can be dropped at any point.

mod merging;
mod parts;
mod scan;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use self::parts::Parts;
use super::Shared;
use super::sender::{Sender, Sent};
use crate::changelog::{Listing, SegmentName, Timeline, TimelineId};
use crate::model::StoreName;
use crate::store::{self, FaultKind};
use crate::sys::backoff::Delay;
use crate::sys::text;

const JOURNAL: &str = ".changelog-maintenance";
const SCAN_INTERVAL: Duration = Duration::from_mins(15);
/// This catches what no run has pruned.
const PRUNE_INTERVAL: Duration = Duration::from_hours(1);
/// While the uploader waits for the first scan, that is tried as often as an upload would be.
const FIRST_SCAN_DELAY: Delay = Delay::new(Duration::from_millis(250), Duration::from_secs(30));
const RETRY_DELAY: Delay = Delay::new(Duration::from_secs(1), SCAN_INTERVAL);
/// Parts stay from one pass to the next, so that no listing misses both them and their merged segment.
const PASSES_IN_A_PERIOD: u32 = 5;

/// What a store's uploader and its maintenance tell each other.
#[derive(Default)]
pub struct Mailbox {
    /// The store has been compared with this disk.
    pub compared: CancellationToken,
    /// Uploads work again.
    pub recovered: Notify,
    uploads: Mutex<Vec<Sent>>,
}

impl Mailbox {
    pub fn uploaded(&self, sent: Sent) {
        self.uploads.lock().unwrap_or_else(PoisonError::into_inner).push(sent);
    }

    fn take_uploads(&self) -> Vec<Sent> {
        std::mem::take(&mut self.uploads.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

struct Maintenance<'a> {
    sender: Sender<'a>,
    mailbox: &'a Mailbox,
    /// The store's last listing, with what this daemon has written and deleted since.
    there: Option<Listing>,
    /// This node's timelines.
    own: BTreeMap<TimelineId, Timeline>,
    /// The segments that cannot be read, and so are not merged.
    unreadable: BTreeSet<SegmentName>,
    parts: Parts,
}

/// A task that comes round again, and backs off while it fails.
struct Recurring {
    due: Instant,
    interval: Duration,
    delay: Delay,
    error: Option<String>,
}

impl Recurring {
    fn new(first: Duration, interval: Duration, delay: Delay) -> Self {
        Self { due: Instant::now() + first, interval, delay, error: None }
    }

    fn ended(&mut self, result: anyhow::Result<()>) {
        let delay = self.delay.next(self.error.is_none());
        self.error = result.err().map(|error| text::one_line(&format!("{error:#}")));
        self.due = Instant::now() + if self.error.is_some() { delay } else { self.interval };
    }
}

/// Never returns.
pub async fn run(shared: &Shared, name: &StoreName, mailbox: &Mailbox) {
    let mut maintenance = Maintenance {
        sender: Sender::open(shared, name, JOURNAL),
        mailbox,
        there: None,
        own: BTreeMap::new(),
        unreadable: BTreeSet::new(),
        parts: Parts::default(),
    };
    let pause = shared.settings.log.merge / PASSES_IN_A_PERIOD;
    // The disk goes first, so that a store is mostly sent what has been merged here.
    let first_pass = if name.is_local() { pause } else { pause * 3 / 2 };
    let mut pass = Recurring::new(first_pass, pause, Delay::new(pause, SCAN_INTERVAL));
    let waits = !name.is_local() && shared.place(name).sent.is_empty();
    let holds_up_uploads = || waits && !mailbox.compared.is_cancelled();
    let delay = if holds_up_uploads() { FIRST_SCAN_DELAY } else { RETRY_DELAY };
    let mut scan = Recurring::new(Duration::ZERO, SCAN_INTERVAL, delay);
    let (mut prune_at, mut requests) =
        (Instant::now() + PRUNE_INTERVAL, shared.link.prune.subscribe());
    let is_down = || !name.is_local() && shared.place(name).error.is_some();
    loop {
        tokio::select! {
            () = sleep_until(scan.due) => {
                maintenance.sender = Sender::open(shared, name, JOURNAL);
                let must_prune = prune_at <= Instant::now();
                scan.ended(Box::pin(maintenance.scan(must_prune)).await);
                if scan.error.is_none() {
                    scan.delay = RETRY_DELAY;
                    prune_at = if must_prune { Instant::now() + PRUNE_INTERVAL } else { prune_at };
                } else if holds_up_uploads() {
                    shared.report(name, scan.error.clone());
                } else if is_down() {
                    scan.due = Instant::now() + SCAN_INTERVAL;
                }
            }
            () = sleep_until(pass.due) => {
                if pass.error.is_some() {
                    maintenance.sender = Sender::open(shared, name, JOURNAL);
                }
                let merge = Box::pin(maintenance.merge(pause));
                pass.ended(if is_down() { Ok(()) } else { merge.await });
            }
            () = mailbox.recovered.notified() => scan.due = Instant::now(),
            Ok(()) = requests.changed() => {
                prune_at = Instant::now();
                scan.due = if is_down() { scan.due } else { prune_at };
            }
        }
        // A store that is down has an error already.
        if !is_down() {
            report(shared, name, scan.error.as_ref().or(pass.error.as_ref()));
        }
    }
}

/// `None` unless the error is a store's.
fn fault_kind(error: &anyhow::Error) -> Option<FaultKind> {
    error.downcast_ref::<store::Error>().map(|error| error.fault.kind)
}

/// Logs each trouble once, and then its end.
fn report(shared: &Shared, store: &StoreName, error: Option<&String>) {
    if shared.note(|progress| progress.of(store).maintenance_error = error.cloned()) {
        if let Some(error) = error {
            warn!(%store, "change log: its maintenance in store {store} failed, and will be tried again: {error}");
        } else {
            info!(%store, "change log: its maintenance in store {store} works again");
        }
    }
}
