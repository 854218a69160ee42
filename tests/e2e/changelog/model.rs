//! Random work on a real cluster, with restores to points along the way compared with that cluster.

use std::collections::BTreeMap;

use etcd_client::{
    Client, CompactionOptions, DeleteOptions, GetOptions, LeaseGrantOptions, PutOptions, Txn, TxnOp,
};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::{JOB, Recording, restored, timelines};
use crate::lab::{Etcd, Node, RUNTIME, Version, noise, wait_for};

const STEPS: usize = 300;
const CHECKPOINTS: usize = 5;

type Key = (Vec<u8>, Vec<u8>, [i64; 4]);

/// What an etcd says about one revision.
#[derive(Debug, PartialEq)]
struct State {
    keys: Vec<Key>,
    hash: u32,
    compacted_at: i64,
}

fn keys(client: &mut Client, revision: i64) -> Vec<Key> {
    let all = GetOptions::new().with_all_keys().with_revision(revision);
    let range = RUNTIME
        .block_on(client.kv_client().max_decoding_message_size(usize::MAX).get("", Some(all)))
        .unwrap();
    let key = |kv: &etcd_client::KeyValue| {
        (
            kv.key().to_vec(),
            kv.value().to_vec(),
            [kv.create_revision(), kv.mod_revision(), kv.version(), kv.lease()],
        )
    };
    range.kvs().iter().map(key).collect()
}

fn state(client: &mut Client, revision: i64) -> State {
    let keys = keys(client, revision);
    let hash = RUNTIME.block_on(client.hash_kv(revision)).unwrap();
    State { keys, hash: hash.hash(), compacted_at: hash.compact_version() }
}

fn compact(client: &mut Client, revision: i64) {
    RUNTIME
        .block_on(client.compact(revision, Some(CompactionOptions::new().with_physical())))
        .unwrap();
}

struct Model {
    rig: Recording,
    client: Client,
    random: StdRng,
    /// With their TTLs, which no two share.
    leases: BTreeMap<i64, i64>,
    revoked: Vec<i64>,
}

impl Model {
    /// Writes may be refused during an election.
    fn txn(&mut self, operations: Vec<TxnOp>) -> i64 {
        let txn = Txn::new().and_then(operations);
        let done = wait_for("a write", || RUNTIME.block_on(self.client.txn(txn.clone())).ok());
        done.header().unwrap().revision()
    }

    fn tick(&mut self) -> i64 {
        self.txn(vec![TxnOp::put("/tick", "", None)])
    }

    fn put(&mut self, key: String) -> TxnOp {
        let size = [0, 10, 300, 5000, 200_000][self.random.random_range(0..41) / 10];
        let alive: Vec<_> = self.leases.keys().filter(|id| !self.revoked.contains(id)).collect();
        let lease = alive.get(self.random.random_range(0..12)).map_or(0, |id| **id);
        TxnOp::put(
            key,
            noise(size, self.random.random()),
            Some(PutOptions::new().with_lease(lease)),
        )
    }

    fn write(&mut self) {
        let [folder, name] = [4, 20].map(|count| self.random.random_range(0..count));
        let operations = match self.random.random_range(0..10) {
            0 => {
                vec![TxnOp::delete(format!("/{folder}/"), Some(DeleteOptions::new().with_prefix()))]
            }
            1 => vec![
                TxnOp::delete(format!("/{folder}/{name}"), None),
                self.put(format!("/x/{name}")),
            ],
            // One key twice in a revision.
            2 => vec![
                self.put(format!("~{name}")),
                TxnOp::delete("~", Some(DeleteOptions::new().with_from_key())),
            ],
            3..6 => (0..5).map(|more| self.put(format!("/{folder}/{}", name + more))).collect(),
            _ => vec![self.put(format!("/{folder}/{name}"))],
        };
        self.txn(operations);
    }

    fn catch_up(&mut self) -> i64 {
        if self.rig.daemon.is_none() {
            self.rig.resume();
        }
        let revision = self.tick();
        self.rig.node.wait_for_log_in("local", revision.unsigned_abs());
        revision
    }

    fn grant(&mut self, id: i64, ttl: i64) {
        self.catch_up();
        RUNTIME
            .block_on(self.client.lease_grant(ttl, Some(LeaseGrantOptions::new().with_id(id))))
            .unwrap();
        let put = TxnOp::put(format!("/leased/{id}"), "", Some(PutOptions::new().with_lease(id)));
        // A short one may be over by now.
        RUNTIME.block_on(self.client.txn(Txn::new().and_then([put]))).ok();
        self.catch_up();
    }

    fn disturb(&mut self, kind: usize) {
        match kind % 8 {
            0 | 4 => {
                let ttl = 1000 + i64::try_from(self.leases.len()).unwrap();
                let id = self.random.random();
                self.grant(id, ttl);
                self.leases.insert(id, ttl);
            }
            1 => self.rig.daemon = None,
            2 => {
                // At the very revision that the log ends at, whose deletions old versions then lose.
                self.txn(vec![TxnOp::put("/doomed", "", None)]);
                self.catch_up();
                let last =
                    self.txn(vec![TxnOp::delete("/doomed", None), TxnOp::put("/tick", "", None)]);
                self.rig.node.wait_for_log_in("local", last.unsigned_abs());
                self.rig.daemon = None;
                compact(&mut self.client, last);
            }
            3 => {
                let id = self.random.random();
                self.grant(id, 2);
                self.rig.node.save("--job main");
            }
            5 => self.change_leader(),
            6 => {
                let id = *self.leases.keys().find(|id| !self.revoked.contains(id)).unwrap();
                RUNTIME.block_on(self.client.lease_revoke(id)).unwrap();
                self.revoked.push(id);
            }
            _ => {
                // The member that the daemon prefers. It goes on with another.
                self.catch_up();
                self.rig.etcd.stop(0);
                self.write();
                self.catch_up();
                self.rig.etcd.restart(0);
            }
        }
    }

    fn change_leader(&mut self) {
        let etcd = &self.rig.etcd;
        let status = |member| RUNTIME.block_on(etcd.client(member).status()).unwrap();
        let id = |member| status(member).header().unwrap().member_id();
        wait_for("the leader to change", || {
            let leader = (0..3).find(|member| status(*member).leader() == id(*member))?;
            RUNTIME.block_on(etcd.client(leader).move_leader(id((leader + 1) % 3))).ok()
        });
    }
}

fn restores_match_the_cluster(version: Version) {
    let seed = std::env::var("MODEL_SEED").map_or(1, |seed| seed.parse().unwrap());
    let etcd = Etcd::cluster(version, 3);
    let share = tempfile::tempdir().unwrap();
    let config =
        format!("{JOB}keep = 0\n[stores.nas]\ntype = 'dir'\npath = '{}'", share.path().display());
    let mut node = Node::new("", "");
    node.endpoints = etcd.members.iter().map(|member| member.url.clone()).collect();
    node.configure(&config);
    let (client, random) = (etcd.client(2), StdRng::seed_from_u64(seed));
    let mut model = Model {
        rig: Recording::of(etcd, node),
        client,
        random,
        leases: BTreeMap::new(),
        revoked: Vec::new(),
    };

    let mut points = Vec::new();
    for step in 1..=STEPS {
        model.write();
        if step % 20 == 0 {
            model.disturb(step / 20 - 1);
        }
        if model.random.random_range(0..=STEPS - step) < CHECKPOINTS - points.len() {
            let revision = model.tick();
            points.push((revision, state(&mut model.client, revision)));
        }
    }
    let end = model.catch_up();
    let Model { rig: Recording { node, etcd, daemon }, leases, revoked, .. } = model;
    node.wait_for_log_in("nas", end.unsigned_abs());
    assert_eq!((timelines(&node), points.len()), (1, CHECKPOINTS));
    let proof = &node.index()["proof"];
    assert!(proof["to"].is_u64() && proof["failure"].is_null(), "{proof}");
    drop((daemon, etcd, node));

    let blank = Node::named("spare", "unix://none", &config);
    for (revision, expected) in points {
        let etcd = restored(
            &blank,
            version,
            &format!("latest --to-revision {revision} --bump-revision 0"),
        );
        let mut client = etcd.client(0);
        if expected.compacted_at > state(&mut client, revision).compacted_at {
            compact(&mut client, expected.compacted_at);
        }
        assert!(state(&mut client, revision) == expected, "revision {revision} of seed {seed}");
        for (id, ttl) in
            leases.iter().filter(|(id, _)| expected.keys.iter().any(|key| key.2[3] == **id))
        {
            let found =
                RUNTIME.block_on(client.lease_time_to_live(*id, None)).unwrap().granted_ttl();
            assert!(found == *ttl || (found == 60 && revoked.contains(id)), "lease {id}: {found}");
        }
        // A tree that we built wrongly would show in a compaction.
        compact(&mut client, etcd.put("/after", "1").cast_signed());
        etcd.ctl("defrag");
        drop(etcd);
        a_bumped_restore_matches(&blank, version, revision, &expected);
    }
}

/// It writes only the last version of each key, from which etcd must go on counting.
fn a_bumped_restore_matches(node: &Node, version: Version, revision: i64, expected: &State) {
    let etcd =
        restored(node, version, &format!("latest --to-revision {revision} --bump-revision 9"));
    let mut client = etcd.client(0);
    let mut keys_at = |revision| keys(&mut client, revision);
    assert!(keys_at(revision + 9) == expected.keys, "revision {revision}");
    let lasting = || expected.keys.iter().filter(|key| key.2[3] == 0);
    let puts: Vec<_> = lasting().map(|key| TxnOp::put(key.0.clone(), "", None)).collect();
    let written = RUNTIME.block_on(etcd.client(0).txn(Txn::new().and_then(puts))).unwrap();
    let after = keys_at(written.header().unwrap().revision());
    let counts = |key: &Key, more| (key.0.clone(), key.2[0], key.2[2] + more);
    assert_eq!(
        after.iter().filter(|key| key.2[3] == 0).map(|key| counts(key, 0)).collect::<Vec<_>>(),
        lasting().map(|key| counts(key, 1)).collect::<Vec<_>>()
    );
}

#[test]
fn restores_match_the_cluster_on_3_4() {
    restores_match_the_cluster(Version::V3_4);
}

#[test]
fn restores_match_the_cluster_on_3_5() {
    restores_match_the_cluster(Version::V3_5);
}
