//! Old segments are merged, and nothing that happens meanwhile costs a revision.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use super::{Recording, export, gaps, restored, revision_at, segments, timelines};
use crate::lab::aged_log::{AgedLog, KeyValue};
use crate::lab::node::{entries, tree};
use crate::lab::proxy::is_upload;
use crate::lab::{Action, Daemon, Etcd, Minio, Node, Proxy, Version, noise, wait_until};

pub const JOB: &str = "[jobs.main]\nschedule = '@yearly'\n\
    changelog = { flush = '50ms', upload = '100ms', merge = '1s' }\n";
const PAUSE: Duration = Duration::from_mins(2);

/// A stopped node whose disk has hours of small segments, as the first release left them.
pub struct Aged {
    pub etcd: Etcd,
    pub node: Node,
    pub log: AgedLog,
    /// Each has one revision. The time is one at which that was the newest.
    pub written: Vec<(PathBuf, u64, jiff::Timestamp)>,
}

impl Aged {
    pub fn new(hours: u32, store: &str) -> Self {
        let etcd = Etcd::start();
        let mut nodes = [Node::new(etcd.url(), JOB)];
        let log = AgedLog::begin(&mut nodes, &etcd, Duration::from_hours(1) * (hours + 1));
        let [node] = nodes;
        // Only now, since a bucket refuses a clock that is hours behind.
        node.configure(&format!("{JOB}{store}"));
        let mut aged = Self { etcd, node, log, written: Vec::new() };
        aged.write(hours * 30);
        aged
    }

    fn write(&mut self, count: u32) {
        for number in 0..count {
            self.log.append([KeyValue::put(&self.etcd, "/key", &number.to_string())], PAUSE);
            self.written.push((self.log.seal(), self.log.revision, self.log.timestamp()));
        }
    }

    /// Returns once the store `offsite` has the snapshot, and the log up to a new revision.
    pub fn start(&self) -> Daemon {
        let daemon = self.node.daemon();
        self.node.wait_for_log_in("offsite", self.etcd.put("/other", "now"));
        wait_until("the snapshot's upload", || {
            !self.node.indexed("offsite", "successful").is_empty()
        });
        daemon
    }

    fn copy_to(&self, minio: &Minio) {
        let folder = self.node.snapshot(".changelog");
        for path in entries(&folder).into_iter().map(|name| folder.join(name)) {
            minio.put(&key_of(&path), &fs::read(path).unwrap());
        }
    }

    /// Each time gives its revision, and the whole log gives etcd's own hash.
    pub fn assert_whole(&self, reader: &Node) {
        for (_, revision, time) in self.written.iter().step_by(23) {
            assert_eq!(revision_at(reader, &format!("latest --to-time {time}")), *revision);
        }
        let arguments = format!("latest --to-revision {} --bump-revision 0", self.log.revision);
        assert_eq!(
            restored(reader, Version::V3_5, &arguments).hash(0),
            self.etcd.hash_at(self.log.revision)
        );
    }
}

fn key_of(segment: &Path) -> String {
    format!(".changelog/{}", segment.file_name().unwrap().display())
}

/// The revisions that each of the bucket's segments follows and ends at, unless it has none.
fn stored(minio: &Minio) -> Vec<(u64, u64)> {
    let revisions = |key: String| {
        let mut numbers = key.strip_prefix(".changelog/")?.split('-').skip(1).map(str::parse);
        Some((numbers.next()?.ok()?, numbers.next()?.ok()?))
    };
    let mut all: Vec<_> = minio.keys().into_iter().filter_map(revisions).collect();
    all.retain(|(after, end)| after < end);
    all.sort_unstable();
    all
}

fn is_one_row(segments: &[(u64, u64)]) -> bool {
    segments.is_sorted_by(|a, b| a.1 == b.0)
}

fn wait_until_merged(minio: &Minio, most: usize) {
    wait_until("the store to be merged", || {
        let segments = stored(minio);
        segments.len() <= most && is_one_row(&segments)
    });
}

pub fn blank(store: &str) -> Node {
    Node::named("spare", "unix://none", store)
}

#[test]
fn a_released_log_is_merged_in_place_even_where_only_the_store_has_it() {
    let minio = Minio::start();
    let proxy = Proxy::to(&minio);
    let aged = Aged::new(3, &proxy.store());
    aged.copy_to(&minio);
    for (.., path) in &segments(&aged.node)[..40] {
        fs::remove_file(path).unwrap();
    }
    proxy.take_requests();
    let mut daemon = aged.start();
    wait_until_merged(&minio, 5);
    wait_until("the disk to be merged", || {
        segments(&aged.node).iter().filter(|(after, end, _)| after < end).count() <= 5
    });
    assert!(proxy.take_requests().concat().contains("POST /backups?delete"));
    wait_until("both snapshots", || minio.snapshots().len() == 2);
    daemon.wait_until_idle();
    assert!(gaps(&aged.node, "offsite").is_empty() && timelines(&aged.node) == 1);
    daemon.stop();

    let spare = blank(&proxy.store());
    aged.assert_whole(&spare);
    spare.ok("verify --all");
    proxy.take_requests();
    assert_eq!(spare.ok("history /key --json").json().as_array().unwrap().len(), 90);
    assert!(proxy.take_requests().concat().matches(".seg").count() <= 5);
}

#[test]
fn an_encrypted_log_is_merged_without_a_key_while_its_store_is_down() {
    let (etcd, minio) = (Etcd::start(), Minio::start());
    let (proxy, node) = (Proxy::to(&minio), Node::new(etcd.url(), ""));
    let recipient = node.new_key("key.txt");
    node.configure(&format!("{JOB}{}[encryption]\nrecipients = ['{recipient}']", proxy.store()));
    let rig = Recording::of(etcd, node);
    // Large enough to be uploaded in parts, and downloaded to a file.
    let large = (0..6).map(|seed| rig.etcd.put("/large", noise(1 << 20, seed))).max().unwrap();
    rig.node.wait_for_log_in("offsite", large);
    proxy.when(is_upload, || Action::error(403, "AccessDenied"));
    let unsent = rig.put("/key", "unsent");
    wait_until("a merge of what is not sent", || {
        rig.put("/key", "more");
        segments(&rig.node).iter().any(|(after, end, _)| *end > unsent && end - after > 1)
    });
    let end = rig.put("/key", "last");
    proxy.heal();
    rig.node.wait_for_log_in("offsite", end);
    wait_until("one row", || is_one_row(&stored(&minio)));

    rig.node.ok("status");
    assert_eq!(timelines(&rig.node), 1);
    let key = rig.node.path("key.txt");
    let arguments =
        format!("latest --to-revision end --bump-revision 0 --identity {}", key.display());
    assert_eq!(
        restored(&blank(&minio.store()), Version::V3_5, &arguments).hash(0),
        rig.etcd.hash(0)
    );
}

/// Answers the next listing of the log with what the bucket holds now.
fn freeze_listing(minio: &Minio) -> impl Fn(&Proxy) + use<> {
    let target = "/backups?delimiter=%2F&list-type=2&prefix=.changelog%2F";
    let page = String::from_utf8(minio.call("GET", target, &[], Vec::new()).unwrap()).unwrap();
    move |proxy| {
        let (page, is_first) = (page.clone(), AtomicBool::new(true));
        proxy.rule(move |request| {
            let is_listing = request.uri.query().is_some_and(|query| query.contains("changelog"));
            if is_listing && is_first.swap(false, Ordering::SeqCst) {
                Action::Reply(200, page.clone())
            } else {
                Action::Pass
            }
        });
    }
}

#[test]
fn a_command_goes_on_when_its_segments_are_merged_or_pruned_under_it() {
    let minio = Minio::start();
    let (aged, proxy) = (Aged::new(2, &minio.store()), Proxy::to(&minio));
    aged.copy_to(&minio);
    let (before_the_merge, spare) = (freeze_listing(&minio), blank(&proxy.store()));
    let mut daemon = aged.start();
    wait_until_merged(&minio, 4);
    daemon.stop();

    let (_, revision, time) = &aged.written[45];
    for target in [format!("--to-revision {revision}"), format!("--to-time {time}")] {
        before_the_merge(&proxy);
        assert_eq!(revision_at(&spare, &format!("latest {target}")), *revision);
    }
    let changes = || spare.ok("history /key --json").json().as_array().unwrap().len();
    before_the_merge(&proxy);
    assert_eq!(changes(), 60);

    let before_the_prune = freeze_listing(&minio);
    let (after, end) = stored(&minio).into_iter().find(|(_, end)| *end > 10).unwrap();
    let is_pruned = |key: &String| {
        key.split('-').nth(1).is_some_and(|from| from.parse().is_ok_and(|from: u64| from <= after))
    };
    minio
        .keys()
        .iter()
        .filter(|key| key.contains(".seg") && is_pruned(key))
        .for_each(|key| minio.delete(key));
    before_the_prune(&proxy);
    assert_eq!(changes() as u64, aged.log.revision - end);
}

#[test]
fn parts_stay_until_the_store_has_a_good_merged_segment() {
    let minio = Minio::start();
    let proxy = Proxy::to(&minio);
    let aged = Aged::new(2, &format!("{}[metrics]\ntextfile = 'metrics.prom'", proxy.store()));
    let alarm = || {
        aged.node.metric(r#"changelog_maintenance_failing{backup_job="main",store="offsite"}"#)
            > 0.0
    };
    aged.copy_to(&minio);
    let deletes = |request: &http::request::Parts| {
        request.method == "DELETE" || request.uri.query() == Some("delete")
    };
    proxy.when(deletes, || Action::error(400, "InvalidRequest"));
    let daemon = aged.start();
    daemon.wait_for_log("its maintenance in store offsite failed", 1);
    wait_until("a warning", || aged.node.run("status").has("is not being merged"));
    aged.node.save("");
    assert!(alarm());
    drop(daemon);

    // The kill left one merged segment damaged, and another with only some of its parts.
    let merged: Vec<_> =
        stored(&minio).into_iter().filter(|(after, end)| end - after > 5).collect();
    let key = |(after, end): (u64, u64)| {
        minio.keys().into_iter().find(|key| key.contains(&format!("-{after}-{end}-"))).unwrap()
    };
    minio.damage(&key(merged[0]));
    minio.delete(&key((merged[1].0 + 2, merged[1].0 + 3)));
    aged.assert_whole(&blank(&minio.store()));

    proxy.heal();
    let _daemon = aged.node.daemon();
    wait_until_merged(&minio, 4);
    aged.node.ok("verify --all");
    aged.assert_whole(&blank(&minio.store()));
    assert!(!aged.node.ok("status").has("is not being merged") && timelines(&aged.node) == 1);
    wait_until("the metric to clear", || !alarm());
}

#[test]
fn a_repaired_part_is_merged_after_the_next_listing() {
    let minio = Minio::start();
    let proxy = Proxy::to(&minio);
    let aged = Aged::new(2, &proxy.store());
    let (rotten, ..) = &aged.written[30];
    let intact = fs::read(rotten).unwrap();
    fs::write(rotten, vec![0; intact.len()]).unwrap();
    aged.copy_to(&minio);
    let daemon = aged.start();
    daemon.wait_for_log("so it is not merged", 2);
    minio.put(&key_of(rotten), &intact);

    // The daemon lists a store whose uploads work again.
    proxy.when(is_upload, || Action::error(403, "AccessDenied"));
    aged.etcd.put("/other", "refused");
    wait_until("an upload to fail", || aged.node.run("status").has("AccessDenied"));
    proxy.heal();
    wait_until("the part to be merged", || !minio.keys().contains(&key_of(rotten)));
    aged.assert_whole(&blank(&minio.store()));
}

#[test]
fn a_damaged_part_is_left_out_and_a_damaged_merged_segment_is_repaired() {
    let minio = Minio::start();
    let aged = Aged::new(2, &minio.store());
    aged.copy_to(&minio);
    let (rotten, ..) = &aged.written[30];
    fs::write(rotten, vec![0; fs::read(rotten).unwrap().len()]).unwrap();
    let mut daemon = aged.start();
    daemon.wait_for_log("so it is not merged", 1);
    wait_until_merged(&minio, 4);
    wait_until("the rest to be merged", || {
        segments(&aged.node).iter().filter(|(after, end, _)| after < end).count() <= 6
    });
    daemon.stop();
    assert!(rotten.exists());

    // Each is built from the other store's frames, although that is merged differently.
    aged.node.ok("verify --all --repair").says("repaired");
    let (after, end) = stored(&minio).into_iter().max_by_key(|(after, end)| end - after).unwrap();
    minio
        .damage(minio.keys().iter().find(|key| key.contains(&format!("-{after}-{end}-"))).unwrap());
    // Until then, it costs only the revisions from the damaged frame on.
    let spare = blank(&minio.store());
    let refusal = export(&spare, "latest --to-revision end").exits(1).says("is damaged");
    let nearest =
        (after + 1..end).find(|good| refusal.has(&format!("reached is revision {good}:"))).unwrap();
    let (.., time) = aged.written.iter().find(|(_, revision, _)| *revision == nearest - 1).unwrap();
    assert_eq!(revision_at(&spare, &format!("latest --to-time {time}")), nearest - 1);
    aged.node.ok("verify --all --repair").says("repaired");
    aged.assert_whole(&blank(&minio.store()));
}

#[test]
fn a_lost_or_shortened_segment_is_noticed_and_repaired() {
    let minio = Minio::start();
    let aged = Aged::new(1, &minio.store());
    aged.copy_to(&minio);
    let [lost, cut] = [10, 20].map(|number| &aged.written[number]);
    aged.node.ok("save --job main");
    minio.delete(&key_of(&lost.0));
    minio.put(&key_of(&cut.0), &fs::read(&cut.0).unwrap()[..60]);
    let status = aged.node.run("status --wide");
    status.says("store offsite has 1 hole").says("store offsite has 1 damaged segment");

    let (spare, missing) = (blank(&minio.store()), format!("{0} to {0} are missing", lost.1));
    spare.run("verify --all").exits(1).says(&missing);
    let recipient = aged.node.new_key("key.txt");
    aged.node
        .configure(&format!("{JOB}{}[encryption]\nrecipients = ['{recipient}']", minio.store()));
    aged.node.run("verify --all --repair").exits(1).says("they are not encrypted");
    assert!(!minio.keys().contains(&key_of(&lost.0)));
    aged.node.configure(&format!("{JOB}{}", minio.store()));
    aged.node.ok("verify --all --repair").says("repaired");
    spare.ok("verify --all");
    assert!(!aged.node.run("status --wide").has("--repair"));
    assert_eq!(revision_at(&spare, &format!("latest --to-time {}", lost.2)), lost.1);
}

#[test]
fn another_record_is_not_taken_for_a_part_of_a_merged_segment() {
    let share = tempfile::tempdir().unwrap();
    let store = format!("[stores.nas]\ntype = 'dir'\npath = '{}'\n", share.path().display());
    let mut aged = Aged::new(1, &store);
    // What the store got before the disk and etcd were rolled back.
    let mut abandoned = aged.log.clone();
    let mut change = KeyValue::put(&aged.etcd, "/key", "after the rollback");
    aged.log.append([change.clone()], Duration::from_secs(2));
    aged.log.append([KeyValue::put(&aged.etcd, "/key", "later")], Duration::from_secs(2));
    aged.log.seal();
    change.value = b"before the rollback".into();
    abandoned.append([change], Duration::from_secs(1));
    let local = abandoned.seal();
    let other = share.path().join(key_of(&local));
    fs::create_dir(other.parent().unwrap()).unwrap();
    fs::copy(&local, &other).and_then(|_| fs::remove_file(&local)).unwrap();
    let is_sent = |name: &String| share.path().join(".changelog").join(name).exists();

    let daemon = aged.node.daemon();
    daemon.wait_for_log("the node's disk was rolled back", 1);
    wait_until("the merges", || {
        !aged
            .written
            .iter()
            .skip(1)
            .step_by(9)
            .all(|(path, ..)| share.path().join(key_of(path)).exists())
            && entries(&aged.node.snapshot(".changelog"))
                .iter()
                .filter(|name| name.contains(".json"))
                .all(is_sent)
            && entries(&share.path().join(".changelog")).len() < 14
    });
    assert!(other.exists());
    let first = aged.node.files().remove(0);
    export(&blank(&store), &format!("{first} --to-revision {}", abandoned.revision))
        .exits(1)
        .says("is ambiguous");
}

#[test]
fn a_store_that_fell_behind_needs_no_key_to_compare_and_no_scratch_space_to_catch_up() {
    let (etcd, minio) = (Etcd::start(), Minio::start());
    let (proxy, node) = (Proxy::to(&minio), Node::new(etcd.url(), ""));
    let [old, new] = ["old.txt", "new.txt"].map(|file| {
        let job = JOB.replace("'1s'", "'2s'");
        format!("{job}{}[encryption]\nrecipients = ['{}']", proxy.store(), node.new_key(file))
    });
    node.configure(&old);
    let mut rig = Recording::of(etcd, node);
    wait_until("the store to end inside a merged segment", || {
        proxy.heal();
        rig.node.wait_for_log_in("offsite", rig.put("/key", "sent"));
        proxy.when(
            |request| is_upload(request) && request.uri.path().contains(".seg"),
            || Action::error(400, "Full"),
        );
        let unsent = rig.put("/key", "unsent");
        let is_merged = |(after, end, _): &(u64, u64, _)| *after > unsent && end - after > 1;
        wait_until("a later merge", || {
            rig.put("/key", "more") > 0 && segments(&rig.node).iter().any(is_merged)
        });
        segments(&rig.node).iter().any(|(after, end, _)| *after < unsent - 1 && unsent <= *end)
    });
    rig.node.configure(&new);
    rig.daemon().reload();
    rig.daemon().wait_for_log(" saved ", 2);
    let end = rig.put("/key", "for the new key");
    assert_eq!(revision_at(&rig.node, "latest --to-revision end --identity new.txt"), end);

    rig.stop();
    rig.node.top = rig.node.top.replace("1MiB", "1000TB");
    rig.node.configure(&new);
    proxy.heal();
    rig.resume();
    rig.node.wait_for_log_in("offsite", end);
}

#[test]
fn a_hole_on_the_disk_is_no_rollback() {
    let minio = Minio::start();
    let aged = Aged::new(2, &minio.store());
    aged.copy_to(&minio);
    fs::remove_file(&aged.written[30].0).unwrap();
    // The disk then stays in small segments, while the store is merged across the hole.
    let small = tree(&aged.node.snapshot(".changelog"));
    let mut daemon = aged.start();
    wait_until_merged(&minio, 4);
    daemon.stop();
    for (.., path) in segments(&aged.node).iter().filter(|(after, end, _)| end - after > 1) {
        fs::remove_file(path).unwrap();
    }
    for (path, bytes) in small.iter().filter_map(|(path, bytes)| Some((path, bytes.as_ref()?))) {
        fs::write(path, bytes).unwrap();
    }

    // The scan that would see a rollback also sends this again.
    let last = minio
        .keys()
        .into_iter()
        .filter(|key| key.contains(".seg"))
        .max_by_key(|key| key.rsplit('-').next().map(str::to_owned))
        .unwrap();
    minio.delete(&last);
    let daemon = aged.node.daemon();
    daemon.wait_for_log("and has it now", 1);
    for _ in 0..10 {
        aged.node.wait_for_log_in("offsite", aged.etcd.put("/key", "more"));
    }
    assert_eq!(timelines(&aged.node), 1);
}

#[test]
fn what_is_not_encrypted_is_merged_only_on_the_disk_once_encryption_is_on() {
    let minio = Minio::start();
    let aged = Aged::new(2, "");
    aged.node.configure(&format!("{}{}", JOB.replace("'1s'", "'1h'"), minio.store()));
    aged.start().stop();
    let (before, recipient) = (stored(&minio), aged.node.new_key("key.txt"));
    aged.node
        .configure(&format!("{JOB}{}[encryption]\nrecipients = ['{recipient}']", minio.store()));
    let _daemon = aged.start();
    wait_until("a merge of what is encrypted", || {
        aged.etcd.put("/key", "more");
        let mut new = stored(&minio);
        new.retain(|(after, _)| *after > aged.log.revision);
        !is_one_row(&new)
            && segments(&aged.node)
                .iter()
                .any(|(after, end, _)| *end <= aged.log.revision && end - after > 5)
    });
    assert_eq!(stored(&minio)[..before.len()], before);
}

#[test]
fn damage_in_an_overlap_is_refused_only_if_it_may_hide_a_second_record() {
    let mut aged = Aged::new(0, "");
    let put = |key: &str| KeyValue::put(&aged.etcd, key, "1");
    let changes = ["/a", "/b", "/c"].map(put);
    let write = |mut log: AgedLog, changes: &[KeyValue], pause: u64| {
        for change in changes {
            log.append([change.clone()], Duration::from_secs(pause));
        }
        log.seal()
    };
    let damage_first_frame = |path: &Path| {
        let mut bytes = fs::read(path).unwrap();
        bytes[80] ^= 1;
        fs::write(path, bytes).unwrap();
    };
    let whole = write(aged.log.clone(), &changes, 2);

    // As a store that fell behind has them: the first parts of a merged segment.
    let first = write(aged.log.clone(), &changes[..1], 2);
    let start = aged.log.clone();
    aged.log.append([changes[0].clone()], Duration::from_secs(2));
    aged.log.seal();
    let second = write(aged.log.clone(), &changes[1..2], 2);
    damage_first_frame(&second);
    assert_eq!(revision_at(&aged.node, "latest --to-revision end"), start.revision + 3);

    // What a rollback undid starts at the same point, and fits the later frames.
    [first, second].iter().try_for_each(fs::remove_file).unwrap();
    let mut undone = changes[0].clone();
    undone.key = b"/undone".into();
    write(start, &[undone], 1);
    damage_first_frame(&whole);
    export(&aged.node, "latest --to-revision end").exits(1).says("cannot be compared");
}
