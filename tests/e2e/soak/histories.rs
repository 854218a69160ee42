//! The faults that start another history: a restore of the cluster, and a clone of it.
//!
//! Only the survivor's lane has them, so they never overlap. Each ends as an operator would end it.

use std::collections::BTreeSet;
use std::fs;
use std::sync::Arc;

use super::config::{self, BULKY, CLONE, CLONE_NODE, CLUSTER_JOB, LOG_JOB, NODES};
use super::hash_kv::History;
use super::lane::Lane;
use super::reports::{advice, error_with};
use super::source::{self, HashKv};
use super::trap::Trap;
use super::{World, gateway};
use crate::lab::{Etcd, Node, RUNTIME, Version, minio, wait_for, wait_until};

/// From the error of `status` beside a clone.
pub const SHARED_FOLDER: &str = "several clusters keep their snapshots in one folder";
/// Each history has revisions of its own, so a revision tells which one was restored.
const RESTORE_BUMP: i64 = 1_000_000;
const CLONE_BUMP: i64 = 1_000_000_000_000;
/// A command may lose a race with retention, or meet a timeout on a busy machine.
const ATTEMPTS: usize = 5;
const TARGETS: [&str; 2] = ["latest", "latest --to-revision end"];

/// Whose data a restore gave.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Data {
    /// The cluster's, since its last restore.
    Original,
    /// The cluster's, from before that.
    RolledBack,
    Clone,
}

/// A second etcd, restored from a backup, and a node with the same jobs and store.
struct Staging {
    etcd: Etcd,
    node: Node,
    /// Of its only write.
    revision: i64,
}

impl Staging {
    fn start(world: &World, backup: &str) -> Self {
        let mut etcd = Etcd::plan(Version::V3_5, 1);
        let flags = etcd.restore_flags(0);
        world.operator.ok(&format!("restore {backup} --bump-revision {CLONE_BUMP} {flags}"));
        etcd.start_all();
        let revision = etcd.put("/staging", "only here").try_into().unwrap();

        let unarmed = Arc::new(Trap::new(std::sync::mpsc::channel().0));
        let store = gateway::start(CLONE, Arc::clone(&world.bucket), unarmed);
        let config =
            config::text(CLONE, "['true']", &minio::store("offsite", &store), &world.key, 0);
        Self { node: Node::named(CLONE_NODE, etcd.url(), &config), etcd, revision }
    }

    /// Its revision can still rise, when the lease of a slot's claim that was in the backup expires.
    fn hash_at(&self, revision: i64) -> HashKv {
        assert!(revision >= self.revision, "revision {revision} lacks the clone's write");
        RUNTIME.block_on(source::connect(self.etcd.url()).hash_kv(revision)).unwrap().into()
    }

    fn save(&self, job: &str) {
        wait_until("the clone's snapshot", || {
            self.node.run(&format!("save --job {job}")).code == Some(0)
        });
    }
}

impl Lane<'_> {
    /// Stops etcd, restores every member to a recent snapshot, and starts it again.
    pub fn restore_the_cluster(&mut self) {
        let world = self.world;
        let (backup, revision) = self.recent_backup(BULKY);
        self.run_until_stored_past(revision);
        world.source.restore(|flags| {
            world.operator.ok(&format!("restore {backup} --bump-revision {RESTORE_BUMP} {flags}"));
        });

        let began = world.source.began();
        self.run_until_clear(|_| world.bucket.series_not_renewed_since(began));
        self.check_the_pin(world.bucket.highest_revision(..began));
        for target in TARGETS {
            self.insist_on(None, target, None, Data::Original);
        }
        self.end_alarms();
    }

    /// Retention has been past the old history, whose last snapshot in the bucket has revision `last`.
    fn check_the_pin(&self, last: i64) {
        let (node, tally) = (&self.host.node, &self.world.tally);
        let pinned = pinned(node);
        let is_last = |(_, store, revision): &&Pinned| store == "offsite" && *revision >= last;
        let began = self.world.source.began();
        let kept: Vec<_> = pinned.iter().filter(is_last).filter(|(.., at)| *at < began).collect();
        if kept.is_empty() {
            return tally.note_broken(format!(
                "the last snapshot before a restore, of revision {last}, is not pinned in the bucket: {pinned:?}"
            ));
        }
        let status = node.status();
        let jobs = status["jobs"].as_array().unwrap();
        let alarms: String = jobs.iter().map(|job| job["alarms"].to_string()).collect();
        if !kept.iter().any(|(name, ..)| alarms.contains(&format!("{name} is pinned"))) {
            tally.note_broken(format!("`status` has no alarm for {kept:?}: {alarms}"));
        }
    }

    /// Has a second etcd, restored from a backup, save into the same bucket for a while.
    pub fn clone_the_cluster(&mut self) {
        let world = self.world;
        let (backup, _) = self.recent_backup(self.host.number);
        let clone = Staging::start(world, &backup);
        let [_, by_clones] = world.bucket.shared_prunes();
        clone.save(LOG_JOB);
        // Each side's retention must get to work in the series that holds the other's snapshots.
        self.run_until_clear(|_| {
            clone.save(CLUSTER_JOB);
            (world.bucket.shared_prunes()[1] == by_clones).then(|| "the clone's prune".to_owned())
        });
        let [by_cluster, _] = world.bucket.shared_prunes();
        self.run_until_clear(|_| {
            let is_done = world.bucket.shared_prunes()[0] > by_cluster;
            (!is_done).then(|| "the cluster's prune beside a clone".to_owned())
        });
        clone.save(LOG_JOB);

        let [own_id, clone_id] = [world.source.url(0), clone.etcd.url()]
            .map(|url| format!("{:x}", source::cluster_id(url)));
        let fix = self.complaint(None, &clone_id);
        self.complaint(Some(&clone.node), &own_id);
        let sides = [(None, Data::Original, own_id), (Some(&clone.node), Data::Clone, clone_id)];
        for (node, data, id) in sides {
            let [latest, end] = TARGETS;
            // Each side gets its own unasked, and the other's by its ID.
            let other = node.xor(Some(&clone.node));
            self.insist_on(node, latest, Some(&clone), data);
            self.insist_on(other, &format!("{latest} --cluster-id {id}"), Some(&clone), data);
            // The clone has no change log, and must not be given the cluster's.
            let [node, other] = [node, other].map(|node| node.unwrap_or(&self.host.node));
            expect_or_refusal(world, node, end, Some(&clone), data);
            expect_or_refusal(
                world,
                other,
                &format!("{end} --cluster-id {id}"),
                Some(&clone),
                data,
            );
        }
        drop(clone);
        self.delete_the_clone(advice(&fix));
        self.end_alarms();
    }

    /// What `status` says on `node`, or else on this one, of the `other` cluster in the folder.
    fn complaint(&self, node: Option<&Node>, other: &str) -> String {
        let node = node.unwrap_or(&self.host.node);
        let error = (0..ATTEMPTS).find_map(|_| error_with(node, SHARED_FOLDER));
        let error = error.unwrap_or_else(|| panic!("`status` on {} misses a clone", node.name));
        assert_eq!(advice(&error), format!("delete --cluster-id {other} --all --yes"), "{error}");
        error
    }

    fn delete_the_clone(&mut self, command: &str) {
        let _waiting = self.next_pause();
        let (node, bucket) = (&self.host.node, &self.world.bucket);
        assert!(!bucket.of_the_clone().is_empty(), "the clone has left nothing to delete");
        let mut refusals = Vec::new();
        while refusals.len() < ATTEMPTS && !bucket.of_the_clone().is_empty() {
            let ran = bucket.condemn_the_clone(|| node.run(command));
            if ran.stderr.contains("is pinned") {
                node.run(advice(&ran.stderr));
            }
            refusals.push(ran.stderr);
        }
        assert_eq!(bucket.of_the_clone(), BTreeSet::new(), "after `{command}`: {refusals:?}");
        assert_eq!(error_with(node, SHARED_FOLDER), None, "after `{command}`");
    }

    /// Restores `target` on `node`, or else on this one. A gap or a race may get it refused, but not
    /// run after run.
    fn insist_on(
        &mut self,
        node: Option<&Node>,
        target: &str,
        clone: Option<&Staging>,
        data: Data,
    ) {
        let attempt = |lane: &Self| {
            expect_or_refusal(lane.world, node.unwrap_or(&lane.host.node), target, clone, data)
        };
        if attempt(self).is_some() {
            self.run_until_clear(attempt);
        }
    }

    /// Unpins what the faults have pinned.
    pub fn end_alarms(&mut self) {
        let _waiting = self.next_pause();
        unpin_all(&self.host.node);
    }

    /// Exports a snapshot that `node` took since the last restore. Returns its path and revision.
    fn recent_backup(&mut self, node: usize) -> (String, i64) {
        let (world, series) = (self.world, format!("{LOG_JOB}-{}", NODES[node]));
        let path = world.operator.path("backup");
        self.run_until_clear(|_| {
            fs::remove_file(&path).ok();
            let Some(name) = world.bucket.stored_since(&series, world.source.began()).pop() else {
                return Some(format!("{series} has no snapshot since the last restore"));
            };
            let ran = world.operator.run(&format!("export {name} -o backup"));
            (ran.code != Some(0)).then_some(ran.stderr)
        });
        (path.display().to_string(), History::read(&fs::read(&path).unwrap()).revision())
    }

    /// So that a restore to `revision` rolls back writes that only a snapshot still holds.
    fn run_until_stored_past(&mut self, revision: i64) {
        self.run_until_clear(|lane| {
            let is_past = lane.world.bucket.highest_revision(..) > revision;
            (!is_past).then(|| format!("no snapshot is past revision {revision}"))
        });
    }
}

/// Restores `target` on `node`, which must give the `intended` data. Returns a refusal's message.
fn expect_or_refusal(
    world: &World,
    node: &Node,
    target: &str,
    clone: Option<&Staging>,
    intended: Data,
) -> Option<String> {
    let flags = format!("--data-dir chosen --bump-revision 0 --identity {}", world.key.file);
    let ran = node.run(&format!("restore {target} {flags}"));
    world.tally.count_choice(if ran.code == Some(0) { "restored" } else { "refused" });
    if ran.code != Some(0) {
        println!("`restore {target}` on {}: {}", node.name, ran.stderr.trim_end());
        return Some(ran.stderr);
    }
    let database = fs::read(node.path("chosen/member/snap/db")).unwrap();
    fs::remove_dir_all(node.path("chosen")).unwrap();
    let history = History::read(&database);
    let (data, hash) = match history.revision() {
        at @ CLONE_BUMP.. => {
            (Data::Clone, clone.expect("a deleted clone was restored").hash_at(at))
        }
        old if old < world.source.began() => (Data::RolledBack, world.source.hashes().at(old)),
        current => (Data::Original, world.source.hashes().at(current)),
    };
    assert_eq!(history.hash(hash.compacted), hash.hash, "{hash:?}: {}", ran.stdout);
    if data != intended {
        let on = &node.name;
        world
            .tally
            .note_broken(format!("`restore {target}` on {on} gave {data:?} for {intended:?}"));
    }
    None
}

/// A pinned copy's name, store and revision.
type Pinned = (String, String, i64);

fn pinned(node: &Node) -> Vec<Pinned> {
    let listed = wait_for("a whole listing", || {
        Some(node.run("list --json")).filter(|ran| ran.code == Some(0))
    });
    let records = listed.json();
    let records = records.as_array().unwrap().iter().filter(|record| record["pinned"] == true);
    let copy = |record: &serde_json::Value| {
        let [name, store] =
            ["name", "store"].map(|field| record[field].as_str().unwrap().to_owned());
        (name, store, record["revision"].as_i64().unwrap_or_default())
    };
    records.map(copy).collect()
}

fn unpin_all(node: &Node) {
    wait_until("every pin to be lifted", || {
        let names: BTreeSet<_> = pinned(node).into_iter().map(|(name, ..)| name).collect();
        for name in &names {
            node.run(&format!("unpin {name}"));
        }
        names.is_empty()
    });
}
