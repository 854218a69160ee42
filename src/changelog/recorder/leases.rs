//! A put names only its lease's ID, so the TTL is asked for as soon as the lease is seen.

use std::collections::HashMap;
use std::time::Duration;

use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use tokio::time::Instant;
use tracing::debug;

use crate::etcd::{CallError, StatusClient};

const QUESTIONS_AT_ONCE: usize = 256;
const MAX_KNOWN: usize = 20_000;
/// Once a lease has ended, its ID may be granted again with another TTL.
const MAX_AGE: Duration = Duration::from_mins(1);

type Answer = (i64, Result<Option<i64>, CallError>);

/// The TTLs of the leases that the watch has seen, and the requests for those not yet known.
pub struct Leases {
    status_client: StatusClient,
    /// With when it was asked about. The TTL is missing until the answer comes.
    known: HashMap<i64, (Instant, Option<i64>)>,
    questions: FuturesUnordered<BoxFuture<'static, Answer>>,
}

impl Leases {
    pub fn new(status_client: StatusClient) -> Self {
        Self { status_client, known: HashMap::new(), questions: FuturesUnordered::new() }
    }

    /// The TTL if it is known. Otherwise [`Self::answer`] will give it.
    pub fn ttl(&mut self, id: i64) -> Option<i64> {
        let is_fresh = |(asked, ttl): &&(Instant, Option<i64>)| {
            let life = ttl.map_or(MAX_AGE, |ttl| Duration::from_secs(ttl.unsigned_abs()));
            asked.elapsed() < life.min(MAX_AGE)
        };
        if let Some((_, ttl)) = self.known.get(&id).filter(is_fresh) {
            return *ttl;
        }
        if self.known.len() >= MAX_KNOWN {
            self.known.clear();
        }
        self.known.insert(id, (Instant::now(), None));
        self.questions.push(self.status_client.clone().ttl(id).map(move |ttl| (id, ttl)).boxed());
        None
    }

    pub fn is_backlogged(&self) -> bool {
        self.questions.len() >= QUESTIONS_AT_ONCE
    }

    pub fn is_waiting(&self) -> bool {
        !self.questions.is_empty()
    }

    /// The next one, as a lease and its TTL. Dropping the future loses nothing.
    pub async fn answer(&mut self) -> Option<(i64, i64)> {
        let (id, ttl) = self.questions.next().await?;
        let ttl = ttl.inspect_err(|error| debug!("change log: lease {id:x}: {error}"));
        let Ok(Some(ttl)) = ttl else {
            // Its next put asks again.
            self.known.remove(&id);
            return None;
        };
        self.known.entry(id).and_modify(|(_, known)| *known = Some(ttl));
        Some((id, ttl))
    }
}
