//! Connects again and again, and decides each time whether the timeline goes on or a new one begins.

use std::io;
use std::sync::atomic::Ordering;
use std::time::Duration;

use jiff::Timestamp;
use tokio::sync::{broadcast, mpsc};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use super::watcher::{Halt, Watcher};
use super::writer_task::WriterTask;
use super::{Phase, Shared, rollback};
use crate::archive::Recipients;
use crate::changelog::{
    BaseNeeded, Cause, Digester, Listing, LogHead, SegmentName, Timeline, Writer,
};
use crate::etcd::{self, Freshness, Member, StatusClient};
use crate::evidence::Fact;
use crate::model::{Position, StoreName, TimelineId};
use crate::store::{self, Store};
use crate::sys::backoff::Delay;
use crate::sys::task::blocking;

const ORDERS_QUEUED: usize = 8;
const RETRY_DELAY: Delay = Delay::new(Duration::from_millis(100), Duration::from_secs(5));
/// A watch that lasted this long has worked, so its end is an election or the like, and no error yet.
const WORKED: Duration = Duration::from_secs(2);
/// Without room for this much, catching up would only burden etcd.
const ROOM_TO_START: u64 = 4 << 20;

/// The log on this disk.
struct OnDisk {
    writer_task: WriterTask,
    digester: Digester,
    log_head: Option<LogHead>,
    /// The log has no hole after this revision, and no change of recipients.
    whole_since: u64,
}

/// Records from etcd until `stop`, and connects again after each failure.
pub async fn record_until_stopped(
    shared: &Shared,
    sealed: broadcast::Sender<SegmentName>,
    stop: &CancellationToken,
) {
    let (mut log, mut broke, mut delay) = (None, None, RETRY_DELAY);
    while !stop.is_cancelled() {
        let start = Instant::now();
        let is_first = *shared.link.phase.borrow() == Phase::Starting;
        let (sealed, has_followed) = (&sealed, false);
        let mut session =
            Session { shared, sealed, broke: &mut broke, stop, is_first, has_followed };
        let result = Box::pin(session.run(&mut log)).await;
        let has_worked = session.has_followed && start.elapsed() >= WORKED;
        let is_break = matches!(result, Err(Halt::Broke(_)));
        match result {
            Ok(()) => {}
            Err(Halt::Broke(cause)) => broke = Some(cause),
            Err(Halt::Failed(error)) if has_worked => {
                info!("change log: connecting again: {error:#}");
            }
            Err(Halt::Failed(error)) => {
                shared.report_failure(&StoreName::local(), &error).await;
            }
        }
        // At the start, the first run waits for the timeline that is about to begin.
        if !(is_first && is_break) {
            shared.enter(Phase::Idle);
        }
        stop.run_until_cancelled(tokio::time::sleep(delay.next(has_worked))).await;
    }
}

struct Session<'a> {
    shared: &'a Shared,
    sealed: &'a broadcast::Sender<SegmentName>,
    /// What an earlier session found.
    broke: &'a mut Option<Cause>,
    stop: &'a CancellationToken,
    is_first: bool,
    has_followed: bool,
}

impl Session<'_> {
    /// The log is put back unless writing it failed, in which case the next session repairs it.
    async fn run(&mut self, kept: &mut Option<OnDisk>) -> Result<(), Halt> {
        let log = match kept.take() {
            Some(log) => log,
            None => self.open().await?,
        };
        let (log, room) = blocking(move || {
            let room = log.writer_task.writer.admit(ROOM_TO_START, log.writer_task.headroom());
            (log, room)
        })
        .await;
        let connect = async {
            room?;
            let member = etcd::pick(&self.shared.settings.etcd, Freshness::Proven).await?;
            let position = member.position().await?;
            anyhow::Ok((member, position))
        };
        let (member, position) = match self.stop.run_until_cancelled(Box::pin(connect)).await {
            Some(Ok(connected)) => connected,
            other => {
                *kept = Some(log);
                return Ok(other.transpose().map(drop)?);
            }
        };
        self.shared.note(|progress| progress.head = position.revision);
        let (OnDisk { mut writer_task, digester, whole_since, .. }, log_head) =
            self.resume(log, &member, &position).await?;
        let need = BaseNeeded { timeline: log_head.timeline.clone(), revision: whole_since };

        let (orders, queue) = mpsc::channel(ORDERS_QUEUED);
        let status_client = StatusClient::new(&member);
        let watcher =
            Watcher::new(self.shared, &digester, status_client, (&log_head, need), orders);
        let write = blocking(move || {
            writer_task.serve(log_head, queue).map(|log_head| (writer_task, log_head))
        });
        let (followed, written) = tokio::join!(watcher.run(&member, self.stop), write);
        let (writer_task, log_head) = match written {
            Err(error) if error.kind() == io::ErrorKind::FileTooLarge => {
                return Err(Halt::Broke(Cause::TooLarge));
            }
            written => written?,
        };
        self.has_followed = true;
        *kept = Some(OnDisk { writer_task, digester, log_head: Some(log_head), whole_since });
        followed
    }

    async fn open(&self) -> anyhow::Result<OnDisk> {
        let settings = std::sync::Arc::clone(&self.shared.settings);
        let (writer, repaired, digester) = blocking(move || {
            let recipients = settings.recipients.clone();
            let (writer, repaired) =
                Writer::repair(&settings.snapshot_dir, recipients, settings.scratch.reserve)?;
            io::Result::Ok((writer, repaired, Digester::load(&settings.state_dir)?))
        })
        .await?;
        let writer_task =
            WriterTask { shared: self.shared.clone(), writer, sealed: self.sealed.clone() };
        if let Some(name) = repaired {
            writer_task.announce(name);
        }

        let settings = &self.shared.settings;
        let folder = store::Options::Folder(settings.snapshot_dir.clone());
        let local = Store::open(StoreName::local(), &folder, &settings.state_dir);
        let mut listing = Listing::list(&local).await?;
        let newest = listing.newest(&settings.node_name, settings.cluster_name.as_ref()).cloned();
        if let Some(timeline) = newest.as_ref().filter(|_| self.is_first) {
            let fetch = rollback::fetch_last_segment(self.shared, &listing, timeline.id);
            self.stop.run_until_cancelled(Box::pin(fetch)).await;
            listing = Listing::list(&local).await?;
        }
        let open = move || {
            let mut log_head =
                newest.map(|timeline| writer_task.writer.log_head(&listing, &timeline));
            let (shared, mut whole_since) = (&writer_task.shared, 0);
            let recipients =
                shared.settings.recipients.iter().flat_map(Recipients::texts).collect();
            let head = log_head.as_ref().map(|head| (head.timeline.id, head.position.revision));
            shared.note(|progress| progress.encrypt_for(recipients, head));
            if let Some(log_head) = &mut log_head {
                log_head.digest.take_if(|_| digester.is_new);
                writer_task.reached(log_head.position);
                let contiguous = listing.runs_of(log_head.timeline.id);
                whole_since = contiguous.last().map_or(0, |(start, _)| start.revision);
                let other_keys = shared.progress.borrow().other_keys_until(log_head.timeline.id);
                whole_since = whole_since.max(other_keys.unwrap_or(0));
            }
            OnDisk { writer_task, digester, log_head, whole_since }
        };
        Ok(blocking(open).await)
    }

    async fn resume(
        &mut self,
        mut log: OnDisk,
        member: &Member,
        position: &Position,
    ) -> io::Result<(OnDisk, LogHead)> {
        let (old, head) = (log.log_head.take(), position.revision);
        let cause = old.as_ref().and_then(|log_head| self.why_not(log_head, member, position));
        if let (Some(log_head), None) = (&old, cause) {
            info!(
                "change log: following {} from revision {}",
                member.endpoint, log_head.position.revision
            );
            return Ok((log, log_head.clone()));
        }
        let cause = cause.unwrap_or(Cause::First);
        let settings = &self.shared.settings;
        let owner = (settings.node_name.clone(), settings.cluster_name.clone());
        let etcd = (member.cluster_id(), *position);
        let before = (old.as_ref().map(|log_head| &log_head.timeline), cause);
        let timeline =
            Timeline::new(TimelineId(rand::random()), owner, etcd, before, Timestamp::now());
        let (id, begin) = (timeline.id, move || {
            let log_head = log.writer_task.writer.begin(timeline, log.writer_task.headroom())?;
            log.writer_task.reached(log_head.position);
            io::Result::Ok((OnDisk { whole_since: head, ..log }, log_head))
        });
        let begun = blocking(begin).await?;
        *self.broke = None;
        self.shared.is_unconfirmed.store(false, Ordering::Relaxed);
        if let Some(LogHead { position, .. }) = old {
            warn!(
                "change log: it has a gap after {position}, since {cause}; timeline {id} begins at revision {head}, from a new snapshot"
            );
            let fact = Fact::LogBroke { after: position.at, cause: cause.to_string() };
            settings.evidence.add([fact]).await;
        } else {
            info!("change log: timeline {id} begins at revision {head}");
        }
        Ok(begun)
    }

    fn why_not(&self, log_head: &LogHead, member: &Member, position: &Position) -> Option<Cause> {
        let behind = position.revision.saturating_sub(log_head.position.revision);
        if log_head.timeline.is_left_by(log_head.position.revision, &member.cluster_id(), position)
            || *self.broke == Some(Cause::Restored)
        {
            return Some(Cause::Restored);
        }
        let cause = (behind > self.shared.settings.log.max_backlog)
            .then_some(Cause::FarBehind)
            .or(*self.broke)?;
        // Nothing can show any more that etcd was not rolled back with the disk, so assume that it was.
        Some(if self.shared.is_unconfirmed.load(Ordering::Relaxed) {
            Cause::Restored
        } else {
            cause
        })
    }
}
