//! The cluster, the writes to it, and its own `HashKV` at every revision.

use std::collections::BTreeMap;
use std::fs;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use etcd_client::{Client, CompactionOptions, DeleteOptions, HashKvResponse, Txn, TxnOp};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::config::{BULKY, NODES};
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

impl From<HashKvResponse> for HashKv {
    fn from(reply: HashKvResponse) -> Self {
        Self { hash: reply.hash(), compacted: reply.compact_version() }
    }
}

#[derive(Clone, Default)]
pub struct Hashes(Arc<Mutex<BTreeMap<i64, HashKv>>>);

impl Hashes {
    fn insert(&self, revision: i64, reply: HashKvResponse) {
        self.0.lock().unwrap().insert(revision, reply.into());
    }

    pub fn at(&self, revision: i64) -> HashKv {
        wait_for("the source's HashKV", || self.0.lock().unwrap().get(&revision).copied())
    }
}

pub struct Source {
    /// Locked while a member is down, so that the quorum holds.
    etcd: Mutex<Etcd>,
    urls: Vec<String>,
    clients: Mutex<Vec<Client>>,
    hashes: Hashes,
    seed: u64,
    writer: Mutex<Writer>,
}

/// The task that writes to one history of the cluster.
struct Writer {
    /// The compacted revision at which that history began.
    began: i64,
    stop: CancellationToken,
    task: JoinHandle<()>,
}

impl Writer {
    fn start(client: Client, seed: u64, began: i64, hashes: Hashes) -> Self {
        let stop = CancellationToken::new();
        Self { began, task: RUNTIME.spawn(write(client, seed, began, hashes, stop.clone())), stop }
    }
}

/// The ID of the cluster that answers at `url`.
pub fn cluster_id(url: &str) -> u64 {
    let mut client = connect(url);
    insist(async || client.status().await).header().unwrap().cluster_id()
}

pub fn connect(url: &str) -> Client {
    RUNTIME.block_on(Client::connect([url], None)).unwrap()
}

async fn answer<T>(call: impl Future<Output = Result<T, etcd_client::Error>>) -> Option<T> {
    timeout(ANSWER_TIMEOUT, call).await.ok()?.ok()
}

/// Repeats a call until etcd answers it.
fn insist<T>(mut call: impl AsyncFnMut() -> Result<T, etcd_client::Error>) -> T {
    wait_for("etcd to answer", || RUNTIME.block_on(answer(call())))
}

/// Leaves over 5 MiB of free pages in the database of [`BULKY`]. A snapshot holds those too, so only
/// that node pays for multipart uploads. Returns the revision that was compacted.
fn bloat_one_member(clients: &[Client]) -> i64 {
    let mut client = clients[BULKY].clone();
    for number in 0..6 {
        insist(async || client.put(format!("/bulk/{number}"), vec![0; 900 << 10], None).await);
    }
    insist(async || client.defragment().await);
    let all = DeleteOptions::new().with_prefix();
    insist(async || client.delete("/bulk/", Some(all.clone())).await);
    let written = insist(async || client.put("/ballast", "", None).await);
    let revision = written.header().unwrap().revision();
    wait_until("a compaction", || RUNTIME.block_on(compact(&mut client, revision)));
    shrink_the_others(clients);
    revision
}

fn shrink_the_others(clients: &[Client]) {
    for member in (0..NODES.len()).filter(|member| *member != BULKY) {
        let mut client = clients[member].clone();
        wait_until("a small database", || {
            insist(async || client.defragment().await);
            insist(async || client.status().await).db_size() < 1 << 20
        });
    }
}

/// Whether etcd has compacted that far.
async fn compact(client: &mut Client, revision: i64) -> bool {
    let physical = CompactionOptions::new().with_physical();
    match timeout(ANSWER_TIMEOUT, client.compact(revision, Some(physical))).await {
        Ok(Ok(_)) => true,
        Ok(Err(error)) => error.to_string().contains("compacted"),
        Err(_) => false,
    }
}

impl Source {
    pub fn start(seed: u64) -> Self {
        let etcd = Etcd::cluster(Version::V3_5, NODES.len());
        let urls: Vec<_> = etcd.members.iter().map(|member| member.url.clone()).collect();
        let clients: Vec<_> = urls.iter().map(|url| connect(url)).collect();
        let compacted = bloat_one_member(&clients);
        // So that every snapshot is long enough to be stopped in the middle.
        let mut client = clients[0].clone();
        insist(async || client.put("/ballast", vec![b'x'; 48 << 10], None).await);
        let hashes = Hashes::default();
        let writer = Mutex::new(Writer::start(client, seed, compacted, hashes.clone()));
        Self { etcd: Mutex::new(etcd), urls, clients: Mutex::new(clients), hashes, seed, writer }
    }

    pub fn url(&self, member: usize) -> &str {
        &self.urls[member]
    }

    pub fn hashes(&self) -> Hashes {
        self.hashes.clone()
    }

    /// Kills a member, and starts it again after `meanwhile`, whose result is kept until it serves.
    pub fn without_member<T>(&self, member: usize, meanwhile: impl FnOnce() -> T) -> T {
        let mut etcd = self.etcd.lock().unwrap();
        etcd.stop(member);
        let result = meanwhile();
        etcd.restart(member);
        result
    }

    /// The revision at which the cluster was last restored, or else began.
    pub fn began(&self) -> i64 {
        self.writer.lock().unwrap().began
    }

    /// Stops every member, has `restore` write each one's data by these flags, and starts them again.
    /// It must bump the revision past all that there have been.
    pub fn restore(&self, restore: impl Fn(&str)) {
        let (mut etcd, mut writer) = (self.etcd.lock().unwrap(), self.writer.lock().unwrap());
        writer.stop.cancel();
        wait_until("the last hashes", || writer.task.is_finished());
        etcd.stop_all();
        for member in 0..NODES.len() {
            fs::remove_dir_all(&etcd.members[member].data_dir).unwrap();
            restore(&etcd.restore_flags(member));
        }
        etcd.start_all();

        let clients: Vec<_> = self.urls.iter().map(|url| connect(url)).collect();
        shrink_the_others(&clients);
        let mut client = clients[0].clone();
        let first = insist(async || client.hash_kv(0).await);
        let began = first.header().unwrap().revision();
        self.hashes.insert(began, first);
        let seed = self.seed ^ began.unsigned_abs();
        *writer = Writer::start(client, seed, began, self.hashes());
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
        self.writer.get_mut().unwrap_or_else(PoisonError::into_inner).task.abort();
    }
}

/// A snapshot can only be hashed under a compaction that is no older than its own. So a revision is
/// hashed once a later write has followed it, when no further compaction can get into a snapshot of it.
async fn write(
    mut client: Client,
    seed: u64,
    mut compacted: i64,
    hashes: Hashes,
    stop: CancellationToken,
) {
    let mut random = StdRng::seed_from_u64(seed);
    let mut hashed = compacted;
    while !stop.is_cancelled() {
        sleep(PAUSE).await;
        if hashed - compacted > COMPACT_EVERY {
            if !compact(&mut client, hashed).await {
                continue;
            }
            compacted = hashed;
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
            hashes.insert(hashed, reply);
        }
    }
    // No compaction follows, so the last revisions can be hashed too.
    let revision = |read: etcd_client::GetResponse| read.header().unwrap().revision();
    while answer(client.get("/ballast", None)).await.map(revision) != Some(hashed) {
        if let Some(reply) = answer(client.hash_kv(hashed + 1)).await {
            hashed += 1;
            hashes.insert(hashed, reply);
        }
    }
}
