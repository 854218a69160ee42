//! One watch on one member, from where the log ends until something goes wrong.

use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::anyhow;
use futures::{Stream, StreamExt};
use jiff::{SignedDuration, Timestamp};
use prost::Message;
use tokio::sync::mpsc;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tracing::warn;

use super::flush_timer::FlushTimer;
use super::lag::{Clocks, Lag};
use super::leases::Leases;
use super::writer_task::Order;
use super::{Phase, Shared};
use crate::changelog::{
    BaseNeeded, Batch, Cause, Digest, Digester, Flush, LogHead, LogPosition, TimelineId,
};
use crate::etcd::{CallError, Member, StatusClient, Watch, WatchError};
use crate::model::{Revision, StoreName};
use crate::sys::text;

/// Unpacked. A few of these may wait for the disk.
const BATCH_SIZE: usize = 1 << 20;
/// A batch above this size waits until no other is queued, so that large ones do not add up in memory.
const LARGE_BATCH: usize = 4 * BATCH_SIZE;
/// Times never go back within a timeline, so after a step back they stand still, and no time tells
/// those revisions apart. A larger step begins a new timeline instead.
const MAX_CLOCK_STEP: SignedDuration = SignedDuration::from_secs(10);
/// A watch that is behind etcd and sends nothing for this long is given up.
const MAX_SILENCE: Duration = Duration::from_secs(30);
/// A watch that fails after sending nothing for this long counts as silent too, because an etcd that is
/// busy with a response may also leave a probe unanswered.
const MIN_SILENCE: Duration = Duration::from_secs(5);
/// A revision is late if it may be older than this and one probe interval.
const MAX_DELAY: Duration = Duration::from_secs(1);
const PROBE_INTERVAL: (Duration, Duration) = (Duration::from_millis(100), Duration::from_secs(5));

/// Why a watch ended.
pub enum Halt {
    /// The timeline cannot go on.
    Broke(Cause),
    Failed(anyhow::Error),
}

impl<E: Into<anyhow::Error>> From<E> for Halt {
    fn from(error: E) -> Self {
        Self::Failed(error.into())
    }
}

/// The watch starts at the last recorded revision, whose replay shows whether etcd has the same history.
#[derive(Clone, Copy, PartialEq)]
enum Recheck {
    Awaited,
    /// etcd has compacted at this very revision, so its deletions may be missing, or all of it.
    Partial,
    /// The watch starts after this revision, which may be the very one that ended the timeline before.
    Skipped,
    Done,
}

/// Reads one watch, and hands its revisions to the writer in batches.
pub struct Watcher<'a> {
    shared: &'a Shared,
    digester: &'a Digester,
    orders: mpsc::Sender<Order>,
    status_client: StatusClient,
    leases: Leases,
    flush_timer: FlushTimer,
    lag: Lag,
    timeline: TimelineId,
    recheck: Recheck,
    /// Until it has been announced.
    need: Option<BaseNeeded>,
    /// etcd's revision at the last probe.
    head: Option<u64>,
    /// When the watch last sent something, or was last known to have caught up.
    heard: Instant,
    /// What has been received, and what of it has gone to the writer task.
    received: (LogPosition, Option<Digest>),
    handed_over: (LogPosition, Option<Digest>),
    batch: Batch,
    batch_size: usize,
}

impl<'a> Watcher<'a> {
    pub fn new(
        shared: &'a Shared,
        digester: &'a Digester,
        status_client: StatusClient,
        (log_head, need): (&LogHead, BaseNeeded),
        orders: mpsc::Sender<Order>,
    ) -> Self {
        let follows_a_failed_read =
            matches!(log_head.timeline.cause, Cause::TooLarge | Cause::Silent)
                && log_head.position.revision == log_head.timeline.began.revision;
        Self {
            shared,
            digester,
            orders,
            leases: Leases::new(status_client.clone()),
            status_client,
            flush_timer: FlushTimer::new(shared.settings.log, Instant::now()),
            lag: Lag::new(probe_interval(shared) + MAX_DELAY),
            timeline: log_head.timeline.id,
            recheck: if follows_a_failed_read { Recheck::Skipped } else { Recheck::Awaited },
            need: Some(need),
            head: None,
            heard: Instant::now(),
            received: (log_head.position, log_head.digest),
            handed_over: (log_head.position, log_head.digest),
            batch: Batch::default(),
            batch_size: 0,
        }
    }

    /// Whatever ends it, all that was received goes to the writer task.
    pub async fn run(mut self, member: &Member, stop: &CancellationToken) -> Result<(), Halt> {
        let result = stop.run_until_cancelled(Box::pin(self.follow(member))).await;
        let result = result.map(|ended| ended.map_err(|halt| self.count_silence(halt)));
        let flushed = self.flush().await;
        result.unwrap_or(flushed)
    }

    /// Turns the failure of a silent watch into the end of the timeline, if that keeps happening.
    fn count_silence(&self, halt: Halt) -> Halt {
        let expected =
            self.head.filter(|_| self.is_behind() && self.heard.elapsed() >= MIN_SILENCE);
        match (halt, expected) {
            (Halt::Failed(error), Some(expected))
                if self.shared.silences().count(self.timeline, expected) =>
            {
                warn!("change log: {error:#}");
                Halt::Broke(Cause::Silent)
            }
            (halt, _) => halt,
        }
    }

    /// Whether the watch has yet to send a revision that etcd is known to have.
    fn is_behind(&self) -> bool {
        self.recheck == Recheck::Awaited || self.head > Some(self.received.0.revision)
    }

    async fn open(&mut self, member: &Member) -> Result<Watch, Halt> {
        let (LogPosition { revision, .. }, digest) = self.received;
        let (asked, head) = (Clocks::now(), self.status_client.head().await?);
        self.head = Some(head);
        self.lag.probed(head, asked);
        if self.recheck == Recheck::Skipped {
            // A watch that starts at a compacted revision may lack its deletions.
            if self.status_client.is_compacted_at(revision + 1).await? {
                return Err(Halt::Broke(Cause::Compacted));
            }
            return Ok(Watch::open(member, revision + 1).await?);
        }
        if digest.is_none() || self.status_client.is_compacted_at(revision).await? {
            // After a rollback, only the whole revision shows that etcd is still on this timeline.
            if self.shared.is_unconfirmed.load(Ordering::Relaxed) {
                return Err(Halt::Broke(Cause::Restored));
            }
            self.recheck = Recheck::Partial;
        }
        Ok(Watch::open(member, revision).await?)
    }

    async fn follow(&mut self, member: &Member) -> Result<(), Halt> {
        let mut watch = self.open(member).await?;
        let mut probes = Box::pin(probes(self.status_client.clone(), probe_interval(self.shared)));
        loop {
            // Not before etcd is known to be on this timeline, or a snapshot would be tied to it.
            if let Some(need) = self.need.take_if(|_| self.recheck != Recheck::Awaited) {
                self.shared.enter(Phase::Recording(Box::new(need)));
            }
            let (due, is_backlogged) = (self.flush_timer.next(), self.leases.is_backlogged());
            tokio::select! {
                biased;
                () = tokio::time::sleep_until(due.unwrap_or(self.heard)), if due.is_some() => {
                    self.await_ttls().await;
                    self.flush().await?;
                }
                Some((asked, head)) = probes.next() => self.probed(asked, head?)?,
                answer = self.leases.answer(), if self.leases.is_waiting() => {
                    // The watch was not read meanwhile, so it was not silent.
                    if is_backlogged {
                        self.heard = Instant::now();
                    }
                    self.batch.ttls.extend(answer);
                    self.flush_timer.received(Instant::now());
                }
                revisions = watch.next(), if !is_backlogged => match revisions {
                    Ok(revisions) => self.receive(revisions).await?,
                    Err(WatchError::Compacted) => return Err(Halt::Broke(Cause::Compacted)),
                    Err(error @ WatchError::TooLarge) => {
                        warn!("change log: {error}");
                        return Err(Halt::Broke(Cause::TooLarge));
                    }
                    Err(WatchError::Failed(error)) => return Err(error.into()),
                },
            }
        }
    }

    async fn receive(&mut self, revisions: Vec<Revision>) -> Result<(), Halt> {
        let arrived = Clocks::now();
        let now = self.clock(arrived.wall)?;
        self.heard = arrived.monotonic;
        for mut revision in revisions {
            let last = self.received.0.revision;
            if revision.number == last && self.recheck != Recheck::Done {
                self.compare(&revision)?;
            }
            // Some versions repeat themselves after a partition.
            if revision.number <= last {
                continue;
            }
            if self.recheck == Recheck::Awaited || revision.number != last + 1 {
                return Err(anyhow!("etcd's watch left out what follows revision {last}").into());
            }
            // A compaction leaves the puts of its own revision.
            let had_puts = |recorded: Digest| recorded.puts != self.digester.digest(&[]).puts;
            if self.recheck == Recheck::Partial && self.received.1.is_some_and(had_puts) {
                return Err(Halt::Broke(Cause::Restored));
            }
            (revision.received, self.recheck) = (now.as_microsecond(), Recheck::Done);
            revision.is_late |= self.lag.is_late(revision.number, arrived);
            for lease in revision.changes.iter().map(|change| change.lease).filter(|id| *id != 0) {
                self.batch.ttls.extend(self.leases.ttl(lease).map(|ttl| (lease, ttl)));
            }
            self.received.0 = LogPosition::new(revision.number, now);
            self.batch_size += revision.encoded_len();
            self.batch.revisions.push(revision);
            self.flush_timer.received(self.heard);
            if self.batch_size >= BATCH_SIZE {
                self.flush().await?;
            }
        }
        // Waiting for the disk is not the watch's silence.
        self.heard = Instant::now();
        Ok(())
    }

    fn compare(&mut self, replayed: &Revision) -> Result<(), Halt> {
        let found = self.digester.digest(&replayed.changes);
        match (self.received.1, std::mem::replace(&mut self.recheck, Recheck::Done)) {
            // A new timeline learns here how it begins.
            (None, _) => {
                self.received.1 = Some(found);
                self.flush_timer.received(self.heard);
            }
            (Some(recorded), _) if recorded.whole == found.whole => {}
            // A compaction drops deletions, so only the puts count if either side may lack them.
            (Some(recorded), recheck)
                if recorded.puts == found.puts
                    && (recheck == Recheck::Partial || recorded.whole == recorded.puts) => {}
            (Some(_), _) => return Err(Halt::Broke(Cause::Restored)),
        }
        self.shared.is_unconfirmed.store(false, Ordering::Relaxed);
        Ok(())
    }

    /// etcd was at `head` at some time after `asked`.
    fn probed(&mut self, asked: Clocks, head: u64) -> Result<(), Halt> {
        self.shared.note(|progress| progress.head = head);
        self.head = Some(head);
        self.lag.probed(head, asked);
        if self.recheck != Recheck::Awaited {
            self.shared.silences().reached(self.received.0.revision);
        }
        let (rollback, known) = (*self.shared.rollback.borrow(), self.received.0.revision);
        if let Some(cause) = rollback.and_then(|found| found.ends(self.timeline, head.max(known))) {
            return Err(Halt::Broke(cause));
        }
        let (now, behind) = (Instant::now(), head.saturating_sub(self.received.0.revision));
        if behind > self.shared.settings.log.max_backlog {
            return Err(Halt::Broke(Cause::FarBehind));
        }
        if !self.is_behind() {
            // The clock may have stepped either way since `asked`, so only the present reading is checked.
            let at = asked.wall.clamp(self.received.0.at, self.clock(Timestamp::now())?);
            (self.received.0, self.heard) = (LogPosition::new(self.received.0.revision, at), now);
            self.flush_timer.idle(now);
        } else if now > self.heard + MAX_SILENCE {
            return Err(
                anyhow!("etcd's watch sent nothing for {}", text::duration(MAX_SILENCE)).into()
            );
        }
        if behind == 0 || self.recheck == Recheck::Done {
            self.shared.report(&StoreName::local(), None);
        }
        Ok(())
    }

    /// The time to record for the clock's present reading, which is never before the last one recorded.
    fn clock(&self, now: Timestamp) -> Result<Timestamp, Halt> {
        let latest = self.received.0.at;
        if now.duration_until(latest) > MAX_CLOCK_STEP {
            return Err(Halt::Broke(Cause::ClockSetBack));
        }
        Ok(now.max(latest))
    }

    /// For a moment, so that a TTL is nearly always in the same frame as its first key.
    async fn await_ttls(&mut self) {
        let deadline = Instant::now() + self.shared.settings.log.flush / 20;
        while self.leases.is_waiting()
            && let Ok(answer) = tokio::time::timeout_at(deadline, self.leases.answer()).await
        {
            self.batch.ttls.extend(answer);
        }
    }

    /// Nothing leaves the batch before there is room for it, so dropping the future loses nothing.
    async fn flush(&mut self) -> Result<(), Halt> {
        let places = if self.batch_size > LARGE_BATCH { self.orders.max_capacity() } else { 2 };
        let Ok(mut room) = self.orders.reserve_many(places).await else {
            return Err(anyhow!("the writer has stopped").into());
        };
        if let Some(last) = self.batch.revisions.last() {
            self.received.1 = Some(self.digester.digest(&last.changes));
        }
        let is_news = !self.batch.is_empty() || self.received != self.handed_over;
        let (end, digest) = self.received;
        let append = is_news
            .then(|| Order::Append(Flush { batch: std::mem::take(&mut self.batch), end, digest }));
        let seal = self.flush_timer.flushed(Instant::now()).then_some(Order::Seal);
        (self.handed_over, self.batch_size) = (self.received, 0);
        for (order, permit) in append.into_iter().chain(seal).zip(&mut room) {
            permit.send(order);
        }
        Ok(())
    }
}

fn probe_interval(shared: &Shared) -> Duration {
    shared.settings.log.flush.clamp(PROBE_INTERVAL.0, PROBE_INTERVAL.1)
}

/// etcd's revision, again and again, each with when it was asked for.
fn probes(
    status_client: StatusClient,
    interval: Duration,
) -> impl Stream<Item = (Clocks, Result<u64, CallError>)> {
    futures::stream::unfold(status_client, move |status_client| async move {
        tokio::time::sleep(interval).await;
        Some(((Clocks::now(), status_client.head().await), status_client))
    })
}
