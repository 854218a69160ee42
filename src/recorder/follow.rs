//! One watch on one member, from where the log ends until something goes wrong.

use std::time::Duration;

use anyhow::anyhow;
use futures::{Stream, StreamExt};
use jiff::{SignedDuration, Timestamp};
use prost::Message;
use tokio::sync::mpsc;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::Shared;
use super::leases::Leases;
use super::pace::Pace;
use super::scribe::Order;
use crate::changelog::{Batch, Cause, Digest, Digester, Flush, Mark, Tip};
use crate::etcd::{Asker, CallError, Member, Watch, WatchError};
use crate::model::{Revision, StoreName, text};

/// Unpacked. A few of these may wait for the disk.
const BATCH_SIZE: usize = 1 << 20;
/// Times never go back within a timeline, so after a larger step they would stand still for too long.
const MAX_CLOCK_STEP: SignedDuration = SignedDuration::from_mins(1);
/// For a watch that owes revisions.
const MAX_SILENCE: Duration = Duration::from_secs(30);
const MAX_DELAY: Duration = Duration::from_secs(1);
const PROBE_INTERVAL: (Duration, Duration) = (Duration::from_millis(100), Duration::from_secs(5));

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
enum Replay {
    Awaited,
    /// etcd has compacted at this very revision, so its deletions may be missing, or all of it.
    Partial,
    Done,
}

pub struct Follower<'a> {
    shared: &'a Shared,
    digester: &'a Digester,
    orders: mpsc::Sender<Order>,
    asker: Asker,
    leases: Leases,
    pace: Pace,
    replay: Replay,
    /// etcd's revision as the watch began, or after a stall. Up to here, nobody knows when anything was written.
    backlog: u64,
    heard: Instant,
    probed: Instant,
    /// What has been received, and what of it has gone to the scribe.
    received: (Mark, Option<Digest>),
    handed_over: (Mark, Option<Digest>),
    batch: Batch,
    batch_size: usize,
}

impl<'a> Follower<'a> {
    pub fn new(
        shared: &'a Shared,
        digester: &'a Digester,
        asker: Asker,
        tip: &Tip,
        orders: mpsc::Sender<Order>,
    ) -> Self {
        Self {
            shared,
            digester,
            orders,
            leases: Leases::new(asker.clone()),
            asker,
            pace: Pace::new(shared.options, Instant::now()),
            replay: Replay::Awaited,
            backlog: 0,
            heard: Instant::now(),
            probed: Instant::now(),
            received: (tip.mark, tip.digest),
            handed_over: (tip.mark, tip.digest),
            batch: Batch::default(),
            batch_size: 0,
        }
    }

    /// Whatever ends it, all that was received goes to the scribe.
    pub async fn run(mut self, member: &Member, stop: &CancellationToken) -> Result<(), Halt> {
        let result = stop.run_until_cancelled(Box::pin(self.follow(member))).await;
        let flushed = self.flush().await;
        result.unwrap_or(flushed)
    }

    async fn follow(&mut self, member: &Member) -> Result<(), Halt> {
        let (Mark { revision, .. }, digest) = self.received;
        self.backlog = self.asker.head().await?;
        if digest.is_none() || self.asker.is_compacted_at(revision).await? {
            self.replay = Replay::Partial;
        }
        let mut watch = Watch::open(member, revision).await?;
        let mut probes = Box::pin(probes(self.asker.clone(), self.probe_interval()));
        loop {
            let due = self.pace.next();
            tokio::select! {
                biased;
                () = tokio::time::sleep_until(due.unwrap_or(self.heard)), if due.is_some() => {
                    self.await_ttls().await;
                    self.flush().await?;
                }
                Some((asked_at, head)) = probes.next() => self.probed(asked_at, head?)?,
                answer = self.leases.answer(), if self.leases.is_waiting() => {
                    self.batch.ttls.extend(answer);
                    self.pace.received(Instant::now());
                }
                revisions = watch.next(), if !self.leases.is_swamped() => match revisions {
                    Ok(revisions) => self.receive(revisions).await?,
                    Err(WatchError::Compacted) => return Err(Halt::Broke(Cause::Compacted)),
                    Err(WatchError::Failed(error)) => return Err(error.into()),
                },
            }
        }
    }

    async fn receive(&mut self, revisions: Vec<Revision>) -> Result<(), Halt> {
        let now = self.clock(Timestamp::now())?;
        let has_stalled = self.has_stalled();
        self.heard = Instant::now();
        for mut revision in revisions {
            let last = self.received.0.revision;
            if revision.number == last && self.replay != Replay::Done {
                self.compare(&revision)?;
            }
            // Some versions repeat themselves after a partition.
            if revision.number <= last {
                continue;
            }
            if self.replay == Replay::Awaited || revision.number != last + 1 {
                return Err(anyhow!("etcd's watch left out what follows revision {last}").into());
            }
            // A compaction leaves the puts of its own revision.
            let had_puts = |recorded: Digest| recorded.puts != self.digester.digest(&[]).puts;
            if self.replay == Replay::Partial && self.received.1.is_some_and(had_puts) {
                return Err(Halt::Broke(Cause::Restored));
            }
            (revision.received, self.replay) = (now.as_microsecond(), Replay::Done);
            revision.is_late |= revision.number <= self.backlog || has_stalled;
            for lease in revision.changes.iter().map(|change| change.lease).filter(|id| *id != 0) {
                self.batch.ttls.extend(self.leases.ttl(lease).map(|ttl| (lease, ttl)));
            }
            self.received.0 = Mark::new(revision.number, now);
            self.batch_size += revision.encoded_len();
            self.batch.revisions.push(revision);
            self.pace.received(self.heard);
            if self.batch_size >= BATCH_SIZE {
                self.flush().await?;
            }
        }
        Ok(())
    }

    fn compare(&mut self, replayed: &Revision) -> Result<(), Halt> {
        let found = self.digester.digest(&replayed.changes);
        match (self.received.1, std::mem::replace(&mut self.replay, Replay::Done)) {
            // A new timeline learns here how it begins.
            (None, _) => {
                self.received.1 = Some(found);
                self.pace.received(self.heard);
            }
            (Some(recorded), _) if recorded.whole == found.whole => {}
            // A compaction drops deletions, so only the puts count if either side may lack them.
            (Some(recorded), replay)
                if recorded.puts == found.puts
                    && (replay == Replay::Partial || recorded.whole == recorded.puts) => {}
            (Some(_), _) => return Err(Halt::Broke(Cause::Restored)),
        }
        Ok(())
    }

    /// etcd was at `head` at some time after `asked_at`.
    fn probed(&mut self, asked_at: Timestamp, head: u64) -> Result<(), Halt> {
        self.shared.note(|progress| progress.head = head);
        if self.has_stalled() {
            self.backlog = head;
        }
        self.probed = Instant::now();
        let (now, behind) = (Instant::now(), head.saturating_sub(self.received.0.revision));
        if behind > self.shared.options.max_backlog {
            return Err(Halt::Broke(Cause::FarBehind));
        }
        if behind == 0 && self.replay != Replay::Awaited {
            (self.received.0, self.heard) =
                (Mark::new(self.received.0.revision, self.clock(asked_at)?), now);
            self.pace.idle(now);
        } else if now > self.heard + MAX_SILENCE {
            return Err(
                anyhow!("etcd's watch sent nothing for {}", text::duration(MAX_SILENCE)).into()
            );
        }
        if behind == 0 || self.replay == Replay::Done {
            self.shared.report(&StoreName::local(), None);
        }
        Ok(())
    }

    fn probe_interval(&self) -> Duration {
        self.shared.options.flush.clamp(PROBE_INTERVAL.0, PROBE_INTERVAL.1)
    }

    /// As when the machine was paused: what arrives now has been waiting.
    fn has_stalled(&self) -> bool {
        self.probed.elapsed() > self.probe_interval() + MAX_DELAY
    }

    fn clock(&self, now: Timestamp) -> Result<Timestamp, Halt> {
        let latest = self.received.0.at;
        if now.duration_until(latest) > MAX_CLOCK_STEP {
            return Err(Halt::Broke(Cause::ClockSetBack));
        }
        Ok(now.max(latest))
    }

    /// For a moment, so that a TTL is nearly always in the same frame as its first key.
    async fn await_ttls(&mut self) {
        let deadline = Instant::now() + self.shared.options.flush / 20;
        while self.leases.is_waiting()
            && let Ok(answer) = tokio::time::timeout_at(deadline, self.leases.answer()).await
        {
            self.batch.ttls.extend(answer);
        }
    }

    /// Nothing leaves the batch before there is room for it, so dropping the future loses nothing.
    async fn flush(&mut self) -> Result<(), Halt> {
        let Ok(mut room) = self.orders.reserve_many(2).await else {
            return Err(anyhow!("the writer has stopped").into());
        };
        if let Some(last) = self.batch.revisions.last() {
            self.received.1 = Some(self.digester.digest(&last.changes));
        }
        let is_news = !self.batch.is_empty() || self.received != self.handed_over;
        let (end, digest) = self.received;
        let append = is_news
            .then(|| Order::Append(Flush { batch: std::mem::take(&mut self.batch), end, digest }));
        let seal = self.pace.flushed(Instant::now()).then_some(Order::Seal);
        (self.handed_over, self.batch_size) = (self.received, 0);
        for (order, permit) in append.into_iter().chain(seal).zip(&mut room) {
            permit.send(order);
        }
        Ok(())
    }
}

/// etcd's revision, again and again, each with when it was asked for.
fn probes(
    asker: Asker,
    interval: Duration,
) -> impl Stream<Item = (Timestamp, Result<u64, CallError>)> {
    futures::stream::unfold(asker, move |asker| async move {
        tokio::time::sleep(interval).await;
        Some(((Timestamp::now(), asker.head().await), asker))
    })
}
