//! Follows every change to the keyspace, a whole revision at a time.

use std::collections::VecDeque;
use std::ops::RangeInclusive;

use etcd_client::proto::{PbEvent, PbWatchResponse};
use etcd_client::{Client, EventType, GetOptions, WatchClient, WatchOptions, WatchStream};
use futures::future::{FutureExt, RemoteHandle};

use super::Member;
use super::connect::{CallError, call};
use crate::model::{KeyValue, Revision};

/// etcd gives a stream that is behind 1,000 revisions, at most ten times a second, which a busy cluster
/// outruns. So further streams start this far apart, and one pass of etcd's serves them all. They
/// overlap by one, since a stream may lack the deletions of its first revision.
const STRIDE: u64 = 999;
const MAX_STREAMS_AHEAD: usize = 3;

pub struct Watch {
    client: WatchClient,
    stream: WatchStream,
    /// Each takes over at its first revision.
    ahead: VecDeque<(u64, RemoteHandle<Result<WatchStream, CallError>>)>,
    /// The last revision that has come whole, and etcd's newest.
    reached: u64,
    head: u64,
    /// A fragment may end inside a revision.
    unfinished: Option<Revision>,
}

#[derive(Debug, thiserror::Error)]
pub enum WatchError {
    #[error("etcd has compacted the revisions that come next")]
    Compacted,
    #[error(transparent)]
    Failed(#[from] CallError),
}

impl Watch {
    /// It starts with revision `from` itself.
    pub async fn open(member: &Member, from: u64) -> Result<Self, CallError> {
        // What etcd had queued before it confirmed the watch is not cut into fragments.
        let client = member.client.watch_client().max_decoding_message_size(usize::MAX);
        let stream = stream_from(client.clone(), from).await?;
        Ok(Self {
            client,
            stream,
            ahead: VecDeque::new(),
            reached: from,
            head: 0,
            unfinished: None,
        })
    }

    /// Perhaps none or repeated ones, and without their times. Dropping the future loses nothing.
    pub async fn next(&mut self) -> Result<Vec<Revision>, WatchError> {
        self.relay().await?;
        let ended = |why: &str| CallError::Other(format!("etcd ended the watch{why}"));
        let response = self.stream.message().await.map_err(CallError::from)?;
        let PbWatchResponse {
            header,
            canceled,
            compact_revision,
            cancel_reason,
            fragment,
            events,
            ..
        } = response.ok_or_else(|| ended(""))?.0;
        if compact_revision.unsigned_abs() > self.reached {
            return Err(WatchError::Compacted);
        }
        if canceled {
            return Err(ended(&format!(": {cancel_reason}")).into());
        }

        self.head = header.map_or(0, |header| header.revision.unsigned_abs());
        let mut revisions = Vec::from_iter(self.unfinished.take());
        for (number, change) in events.into_iter().filter_map(change_of) {
            match revisions.last_mut() {
                Some(last) if last.number == number => last.changes.push(change),
                _ => revisions.push(Revision {
                    number,
                    is_late: number < self.head,
                    changes: vec![change],
                    received: 0,
                }),
            }
        }
        self.unfinished = revisions.pop_if(|_| fragment);
        self.reached = revisions.last().map_or(0, |last| last.number).max(self.reached);
        Ok(revisions)
    }

    /// Hands over to the stream whose turn it is, and opens more while there is a backlog.
    async fn relay(&mut self) -> Result<(), CallError> {
        while let Some((_, next)) = self.ahead.front_mut().filter(|(from, _)| *from <= self.reached)
        {
            let opened = next.await;
            self.ahead.pop_front();
            (self.stream, self.unfinished) = (opened?, None);
        }
        while self.ahead.len() < MAX_STREAMS_AHEAD {
            let from = self.ahead.back().map_or(self.reached, |(from, _)| *from) + STRIDE;
            if from >= self.head {
                break;
            }
            let (opening, stream) = stream_from(self.client.clone(), from).remote_handle();
            tokio::spawn(opening);
            self.ahead.push_back((from, stream));
        }
        Ok(())
    }
}

async fn stream_from(mut client: WatchClient, from: u64) -> Result<WatchStream, CallError> {
    let all = WatchOptions::new().with_all_keys().with_fragment();
    call(client.watch("", Some(all.with_start_revision(from.cast_signed())))).await
}

fn change_of(event: PbEvent) -> Option<(u64, KeyValue)> {
    let (is_deletion, kv) = (event.r#type == EventType::Delete as i32, event.kv?);
    let mod_revision = kv.mod_revision.unsigned_abs();
    let change = if is_deletion {
        KeyValue::deletion(kv.key)
    } else {
        KeyValue {
            key: kv.key,
            create_revision: kv.create_revision.unsigned_abs(),
            mod_revision,
            version: kv.version.unsigned_abs(),
            value: kv.value,
            lease: kv.lease,
        }
    };
    Some((mod_revision, change))
}

pub struct Position {
    pub head: u64,
    /// How far raft's index is ahead of the revision, at least and at most. Each revision takes an
    /// entry, so only a restore, which starts raft's log anew, can lower this.
    pub raft_lead: RangeInclusive<i64>,
}

/// Asks the watched member what a watch does not tell.
#[derive(Clone)]
pub struct Asker(Client);

impl Asker {
    pub fn new(member: &Member) -> Self {
        Self(member.client.clone())
    }

    /// By a linearizable read, which also fails on a member that is cut off and whose watch is silent.
    pub async fn head(&self) -> Result<u64, CallError> {
        self.read(0).await
    }

    pub async fn position(&self) -> Result<Position, CallError> {
        let status = async || call(self.0.maintenance_client().status()).await;
        let (before, head, after) = (status().await?, self.head().await?, status().await?);
        let lead = |index: u64| index.wrapping_sub(head).cast_signed();
        Ok(Position {
            head,
            raft_lead: lead(before.raft_applied_index())..=lead(after.raft_index()),
        })
    }

    /// Then a replay of `revision` may lack its deletions.
    pub async fn is_compacted_at(&self, revision: u64) -> Result<bool, CallError> {
        match self.read(revision.saturating_sub(1)).await {
            Err(CallError::Other(cause)) if cause.contains("compacted") => Ok(true),
            read => read.map(|_| false),
        }
    }

    /// In seconds, as it was granted. `None` if the lease has ended.
    pub async fn ttl(self, lease: i64) -> Result<Option<i64>, CallError> {
        let answer = call(self.0.lease_client().time_to_live(lease, None)).await?;
        Ok(Some(answer.granted_ttl()).filter(|ttl| *ttl > 0))
    }

    async fn read(&self, revision: u64) -> Result<u64, CallError> {
        let options = GetOptions::new().with_count_only().with_revision(revision.cast_signed());
        let read = call(self.0.kv_client().get("health", Some(options))).await?;
        Ok(read.header().map_or(0, |header| header.revision().unsigned_abs()))
    }
}
