//! Follows every change to the keyspace, a whole revision at a time.
//!
//! The watch does not set etcd's `fragment` flag. With it, etcd measures the response again after each
//! event, so one large delete costs it minutes of CPU time.

use std::collections::VecDeque;

use etcd_client::proto::{PbEvent, PbWatchResponse};
use etcd_client::{Client, EventType, WatchClient, WatchOptions, WatchStream};
use futures::future::{FutureExt, RemoteHandle};
use prost::Message;

use super::Member;
use super::connect::{CallError, call, read_head};
use crate::model::{KeyValue, Revision};
use crate::sys::text;

/// etcd gives a stream that is behind 1,000 revisions, at most ten times a second, which a busy cluster
/// outruns. So further streams start this far apart, and one pass of etcd's serves them all. They
/// overlap by one, since a stream may lack the deletions of its first revision.
const STRIDE: u64 = 999;
/// The most streams that wait their turn. Each is unread, so it holds only its HTTP/2 window.
const MAX_STREAMS_AHEAD: usize = 3;
/// The largest response that is read, in bytes. It bounds the memory: etcd itself limits a response
/// only to 1,000 revisions.
const MAX_RESPONSE: usize = 256 << 20;
/// A stream keeps the buffer of its largest response, so it is replaced after one above this size.
const LARGE_RESPONSE: usize = 4 << 20;

/// A watch on all keys of one member.
pub struct Watch {
    client: WatchClient,
    stream: WatchStream,
    /// The streams opened ahead, each with the revision at which it takes over.
    ahead: VecDeque<(u64, RemoteHandle<Result<WatchStream, CallError>>)>,
    /// The last revision that has come, and etcd's newest.
    reached: u64,
    head: u64,
    has_large_buffer: bool,
}

/// Why a watch cannot go on.
#[derive(Debug, thiserror::Error)]
pub enum WatchError {
    #[error("etcd has compacted the revisions that come next")]
    Compacted,
    #[error("etcd's next response is larger than {}", text::bytes(MAX_RESPONSE as u64))]
    TooLarge,
    #[error(transparent)]
    Failed(#[from] CallError),
}

impl From<etcd_client::Error> for WatchError {
    /// Our client and etcd's server each refuse a large message in their own words.
    fn from(error: etcd_client::Error) -> Self {
        let refusals = ["message length too large", "message larger than max"];
        match CallError::from(error) {
            CallError::Other(cause) if refusals.iter().any(|words| cause.contains(words)) => {
                Self::TooLarge
            }
            error => Self::Failed(error),
        }
    }
}

impl Watch {
    /// Starts to watch at revision `from`, inclusive.
    pub async fn open(member: &Member, from: u64) -> Result<Self, CallError> {
        let client = member.client.watch_client().max_decoding_message_size(MAX_RESPONSE);
        let (stream, ahead) = (stream_from(client.clone(), from).await?, VecDeque::new());
        Ok(Self { client, stream, ahead, reached: from, head: 0, has_large_buffer: false })
    }

    /// The next revisions, without their times: perhaps none, or repeats. It is safe to cancel.
    pub async fn next(&mut self) -> Result<Vec<Revision>, WatchError> {
        self.switch_streams().await?;
        let ended = |why: &str| CallError::Other(format!("etcd ended the watch{why}"));
        let response = self.stream.message().await?.ok_or_else(|| ended(""))?.0;
        let is_large = response.encoded_len() > LARGE_RESPONSE;
        let PbWatchResponse { header, canceled, compact_revision, cancel_reason, events, .. } =
            response;
        if compact_revision.unsigned_abs() > self.reached {
            return Err(WatchError::Compacted);
        }
        if canceled {
            return Err(ended(&format!(": {cancel_reason}")).into());
        }

        self.head = header.map_or(0, |header| header.revision.unsigned_abs());
        let mut revisions = Vec::<Revision>::new();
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
        self.reached = revisions.last().map_or(0, |last| last.number).max(self.reached);
        // The new stream repeats the last revision, so that must be a small one.
        if self.has_large_buffer && !is_large && !revisions.is_empty() && self.ahead.is_empty() {
            self.open_ahead(self.reached);
        }
        self.has_large_buffer |= is_large;
        Ok(revisions)
    }

    /// Hands over to the stream whose turn it is, and opens more while there is a backlog.
    async fn switch_streams(&mut self) -> Result<(), CallError> {
        while let Some((_, next)) = self.ahead.front_mut().filter(|(from, _)| *from <= self.reached)
        {
            let opened = next.await;
            self.ahead.pop_front();
            (self.stream, self.has_large_buffer) = (opened?, false);
        }
        while self.ahead.len() < MAX_STREAMS_AHEAD {
            let from = self.ahead.back().map_or(self.reached, |(from, _)| *from) + STRIDE;
            if from >= self.head {
                break;
            }
            self.open_ahead(from);
        }
        Ok(())
    }

    fn open_ahead(&mut self, from: u64) {
        let (opening, stream) = stream_from(self.client.clone(), from).remote_handle();
        tokio::spawn(opening);
        self.ahead.push_back((from, stream));
    }
}

async fn stream_from(mut client: WatchClient, from: u64) -> Result<WatchStream, CallError> {
    let all = WatchOptions::new().with_all_keys();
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

/// Asks the watched member what a watch does not tell.
#[derive(Clone)]
pub struct StatusClient(Client);

impl StatusClient {
    pub fn new(member: &Member) -> Self {
        Self(member.client.clone())
    }

    /// etcd's newest revision. It fails on a member that is cut off, whose watch is only silent.
    pub async fn head(&self) -> Result<u64, CallError> {
        read_head(&self.0, 0).await
    }

    /// True if etcd has compacted at `revision` or later, so a replay of it may lack its deletions.
    pub async fn is_compacted_at(&self, revision: u64) -> Result<bool, CallError> {
        match read_head(&self.0, revision.saturating_sub(1)).await {
            Err(CallError::Other(cause)) if cause.contains("compacted") => Ok(true),
            read => read.map(|_| false),
        }
    }

    /// The seconds that a lease was granted for, or `None` if it has ended.
    pub async fn ttl(self, lease: i64) -> Result<Option<i64>, CallError> {
        let answer = call(self.0.lease_client().time_to_live(lease, None)).await?;
        Ok(Some(answer.granted_ttl()).filter(|ttl| *ttl > 0))
    }
}

#[cfg(test)]
mod tests {
    use tonic::Status;

    use super::*;

    #[test]
    fn only_a_refusal_of_the_size_counts_as_too_large() {
        let error = |status| WatchError::from(etcd_client::Error::GRpcStatus(status));
        let by_etcd = "trying to send message larger than max (2147483700 vs. 2147483647)";
        assert!(matches!(error(Status::resource_exhausted(by_etcd)), WatchError::TooLarge));
        let busy = Status::resource_exhausted("etcdserver: too many requests");
        assert!(matches!(error(busy), WatchError::Failed(_)));
    }
}
