//! Restores every snapshot with the real command, and compares it with the source's `HashKV`.
//!
//! Booting etcd on each would take hours, so [`History`] hashes the restored database, and a real
//! etcd confirms a sample.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::sync::Mutex;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::thread::{self, JoinHandle};

use serde_json::Value;
use sha2::{Digest, Sha256};

use super::config::Key;
use super::foreign;
use super::hash_kv::History;
use super::source::{self, HashKv, Hashes};
use crate::lab::{Etcd, Node, RUNTIME, Version};

const BOOT_EVERY: usize = 200;
/// Beyond this the daemons wait.
const BACKLOG: usize = 200;

/// Copies with the same bytes restore alike, so only one of them is restored.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Identity {
    name: String,
    sha256: String,
}

impl Identity {
    pub fn of(name: &str, bytes: &[u8]) -> Self {
        Self { name: name.to_owned(), sha256: hex::encode(Sha256::digest(bytes)) }
    }
}

type Revisions = BTreeMap<Identity, i64>;
/// `None` ends the work.
type Order = Option<(Identity, Vec<u8>)>;

pub struct Restorer {
    orders: SyncSender<Order>,
    worker: Mutex<Option<JoinHandle<Revisions>>>,
    listed: Mutex<BTreeSet<(Identity, i64)>>,
}

impl Restorer {
    pub fn start(hashes: Hashes, key: Key) -> Self {
        let (orders, inbox) = mpsc::sync_channel(BACKLOG);
        let worker = thread::spawn(move || work(&inbox, &hashes, &key));
        Self { orders, worker: Mutex::new(Some(worker)), listed: Mutex::default() }
    }

    pub fn submit(&self, name: &str, bytes: Vec<u8>) -> Identity {
        let identity = Identity::of(name, &bytes);
        self.orders.send(Some((identity.clone(), bytes))).expect("a restore has failed");
        identity
    }

    /// Takes the records of an index, or of `list`.
    pub fn note_listed(&self, records: &Value) {
        for record in records.as_array().into_iter().flatten() {
            let text = |field: &str| record[field].as_str().unwrap_or_default().to_owned();
            let (name, status) = (text("name"), text("status"));
            // No fault here harms a byte, so these would be the daemon's own doing.
            assert!(status != "suspect" && status != "damaged", "{record}");
            // A listing can race with another node's delete, and then vouches for nothing.
            if status == "successful" && record["origin"] == "job" && !foreign::is_planted(&name) {
                let identity = Identity { name, sha256: text("sha256") };
                self.listed
                    .lock()
                    .unwrap()
                    .insert((identity, record["revision"].as_i64().unwrap()));
            }
        }
    }

    /// Requires that all that was ever listed or `stored` is among the restored, but for what clones
    /// wrote. Returns a summary.
    pub fn finish(&self, stored: &BTreeSet<Identity>, cloned: &BTreeSet<Identity>) -> String {
        self.orders.send(None).ok();
        let worker = self.worker.lock().unwrap().take().unwrap();
        let restored = worker.join().expect("a restore has failed");
        let mut listed = self.listed.lock().unwrap();
        listed.retain(|(identity, _)| !cloned.contains(identity));
        for (identity, revision) in listed.iter() {
            assert_eq!(
                restored.get(identity),
                Some(revision),
                "listed as successful: {identity:?}"
            );
        }
        for identity in stored {
            assert!(restored.contains_key(identity), "only ever in the bucket: {identity:?}");
        }
        let encrypted =
            restored.keys().filter(|it| it.name.rsplit('.').next() == Some("age")).count();
        assert!(encrypted > 0, "nothing was encrypted");
        format!(
            "restored to the source's HashKV: {} snapshots ({} seen listed, {} uploaded, {encrypted} encrypted), {} also on a real etcd",
            restored.len(),
            listed.len(),
            stored.len(),
            restored.len().div_ceil(BOOT_EVERY),
        )
    }
}

fn work(inbox: &Receiver<Order>, hashes: &Hashes, key: &Key) -> Revisions {
    let node = Node::without_etcd("");
    let mut etcd = Etcd::plan(Version::V3_5, 1);
    let data_dir = etcd.members[0].data_dir.clone();
    let mut restored = Revisions::new();
    while let Ok(Some((identity, bytes))) = inbox.recv() {
        fs::write(node.path("snapshot"), bytes).unwrap();
        let flags = format!("--identity {} {}", key.file, etcd.restore_flags(0));
        node.ok(&format!("restore ./snapshot --bump-revision 0 {flags}"));
        let database = fs::read(data_dir.join("member/snap/db")).unwrap();
        let history = History::read(&database);
        let (revision, source) = (history.revision(), hashes.at(history.revision()));
        assert_eq!(history.hash(source.compacted), source.hash, "{identity:?} at {revision}");
        if restored.len().is_multiple_of(BOOT_EVERY) {
            assert_eq!(boot(&mut etcd, source), (revision, source.hash), "booted {identity:?}");
        }
        fs::remove_dir_all(&data_dir).unwrap();
        restored.insert(identity, revision);
    }
    restored
}

/// The revision and the hash that a real etcd serves, under the source's compaction.
fn boot(etcd: &mut Etcd, source: HashKv) -> (i64, u32) {
    etcd.start_all();
    let mut client = source::connect(etcd.url());
    let reply = RUNTIME.block_on(async {
        if client.hash_kv(0).await?.compact_version() < source.compacted {
            client.compact(source.compacted, None).await?;
        }
        client.hash_kv(0).await
    });
    etcd.stop_all();
    let reply = reply.unwrap();
    (reply.header().unwrap().revision(), reply.hash())
}
