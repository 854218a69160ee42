//! The cluster, the writes to it, and its own `HashKV` at every revision.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use etcd_client::{Client, CompactionOptions, Txn, TxnOp};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use super::config::NODES;
use crate::lab::{Etcd, RUNTIME, Version, noise, wait_for, wait_until};

const KEYS: u64 = 40;
const PAUSE: Duration = Duration::from_millis(125);
/// Compactions keep the database small.
const COMPACT_EVERY: i64 = 25;
/// A proposal that a change of leader drops would take 7 s to fail.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Debug, Clone, Copy)]
pub struct HashKv {
    pub hash: u32,
    /// The compaction that the hash was taken under, or -1.
    pub compacted: i64,
}

#[derive(Clone, Default)]
pub struct Hashes(Arc<Mutex<BTreeMap<i64, HashKv>>>);

impl Hashes {
    pub fn at(&self, revision: i64) -> HashKv {
        wait_for("the source's HashKV", || self.0.lock().unwrap().get(&revision).copied())
    }
}

pub struct Source {
    etcd: Etcd,
    clients: Mutex<Vec<Client>>,
    hashes: Hashes,
    writer: JoinHandle<()>,
}

pub fn connect(url: &str) -> Client {
    RUNTIME.block_on(Client::connect([url], None)).unwrap()
}

async fn answer<T>(call: impl Future<Output = Result<T, etcd_client::Error>>) -> Option<T> {
    timeout(ANSWER_TIMEOUT, call).await.ok()?.ok()
}

impl Source {
    pub fn start(seed: u64) -> Self {
        let etcd = Etcd::cluster(Version::V3_5, NODES.len());
        let clients: Vec<_> = etcd.members.iter().map(|member| connect(&member.url)).collect();
        // So that every snapshot is long enough to be stopped in the middle.
        let mut client = clients[0].clone();
        wait_until("etcd to take a write", || {
            RUNTIME.block_on(answer(client.put("/ballast", vec![b'x'; 48 << 10], None))).is_some()
        });
        let hashes = Hashes::default();
        let writer = RUNTIME.spawn(write(client, seed, hashes.clone()));
        Self { etcd, clients: Mutex::new(clients), hashes, writer }
    }

    pub fn url(&self, member: usize) -> &str {
        &self.etcd.members[member].url
    }

    pub fn hashes(&self) -> Hashes {
        self.hashes.clone()
    }

    pub fn change_leader(&self) {
        let mut clients = self.clients.lock().unwrap();
        let mut hand_over = async || {
            let (mut leader, mut follower) = (None, None);
            for (member, client) in clients.iter_mut().enumerate() {
                let status = answer(client.status()).await?;
                match status.header()?.member_id() {
                    id if id == status.leader() => leader = Some(member),
                    // The next in the ring, so that each gets its turn.
                    id if follower.is_none() || leader.is_some_and(|at| at + 1 == member) => {
                        follower = Some(id);
                    }
                    _ => {}
                }
            }
            answer(clients[leader?].move_leader(follower?)).await
        };
        wait_for("another leader", || RUNTIME.block_on(hand_over()));
    }
}

impl Drop for Source {
    fn drop(&mut self) {
        self.writer.abort();
    }
}

/// A snapshot can only be hashed under a compaction that is no older than its own. So a revision is
/// hashed once a later write has followed it, when no further compaction can get into a snapshot of it.
async fn write(mut client: Client, seed: u64, hashes: Hashes) {
    let mut random = StdRng::seed_from_u64(seed);
    let (mut hashed, mut compacted) = (0, 0);
    loop {
        sleep(PAUSE).await;
        if hashed - compacted > COMPACT_EVERY {
            let physical = CompactionOptions::new().with_physical();
            match timeout(ANSWER_TIMEOUT, client.compact(hashed, Some(physical))).await {
                Ok(Ok(_)) => compacted = hashed,
                Ok(Err(error)) if error.to_string().contains("compacted") => compacted = hashed,
                _ => continue,
            }
        }
        // Few keys ever go, or the daemons would rightly take it for a loss of data.
        let put = TxnOp::put(
            format!("/kept/{}", random.random_range(0..KEYS)),
            noise(random.random_range(0..200), random.random()),
            None,
        );
        let key = format!("/passing/{}", random.random_range(0..2));
        let other =
            if random.random() { TxnOp::put(key, "", None) } else { TxnOp::delete(key, None) };
        let written = answer(client.txn(Txn::new().and_then([put, other]))).await;
        let newest = written.and_then(|txn| Some(txn.header()?.revision())).unwrap_or_default();
        while hashed + 1 < newest
            && let Some(reply) = answer(client.hash_kv(hashed + 1)).await
        {
            hashed += 1;
            let hash = HashKv { hash: reply.hash(), compacted: reply.compact_version() };
            hashes.0.lock().unwrap().insert(hashed, hash);
        }
    }
}
