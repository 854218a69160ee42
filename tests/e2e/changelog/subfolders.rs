//! The log in stores that cannot delete what has been merged.

use std::fs;

use super::merging::{Aged, JOB, blank};
use super::{Recording, revision_at, timelines};
use crate::lab::minio::LOCK_FOR_A_DAY;
use crate::lab::node::entries;
use crate::lab::subject::Subject;
use crate::lab::{Action, Etcd, Minio, Node, Proxy, wait_until};

fn is_merged(key: &str) -> bool {
    let numbers: Vec<u64> = key.split('-').filter_map(|number| number.parse().ok()).collect();
    !key.contains("0/") && matches!(numbers[..], [after, end, ..] if end >= after + 30)
}

/// Six hours, of which each whole one has been merged.
fn upload_six_hours(store: &str, keys: impl Fn() -> Vec<String>) -> Aged {
    let aged = Aged::new(6, store);
    // Without a pass, so that the store gets the small segments.
    aged.node.configure(&format!("{}{store}", JOB.replace("'1s'", "'1h'")));
    let mut daemon = aged.start();
    aged.node.configure(&format!("{JOB}{store}"));
    daemon.reload();
    wait_until("the merges", || keys().iter().filter(|key| is_merged(key)).count() >= 5);
    daemon.stop();
    aged
}

#[test]
fn nobody_lists_the_parts_that_a_store_keeps_until_a_merged_segment_is_bad() {
    let minio = Minio::start();
    let proxy = Proxy::to(&minio);
    let store = format!("{}prune = false\n", proxy.store());
    let aged = upload_six_hours(&store, || minio.keys());
    assert!(!proxy.take_requests().concat().contains("DELETE"));
    assert!(minio.keys().iter().filter(|key| key.contains("0/")).count() > 180);

    let spare = blank(&store);
    assert_eq!(revision_at(&spare, "latest --to-revision end"), aged.log.revision + 1);
    let requests = proxy.take_requests();
    let count = |text: &str| requests.iter().filter(|request| request.contains(text)).count();
    assert!(count("prefix=.changelog") <= 3 && count(".seg") <= 40, "{requests:#?}");
    aged.assert_whole(&spare);

    minio.damage(minio.keys().iter().filter(|key| is_merged(key)).nth(2).unwrap());
    aged.assert_whole(&spare);

    // Once it may delete, the parts go, but not those of the damaged segment.
    aged.node.configure(&format!("{JOB}{}", proxy.store()));
    let _daemon = aged.node.daemon();
    wait_until("the parts to go", || {
        minio.keys().iter().filter(|key| key.contains("0/")).count() < 5
    });
    aged.node.ok("verify --all");
    aged.assert_whole(&spare);
    assert_eq!(timelines(&aged.node), 1);
}

#[test]
fn subfolders_work_in_every_kind_of_store() {
    for subject in [Subject::azurite, Subject::gcs, Subject::dir] {
        let subject = subject();
        let (etcd, config) = (Etcd::start(), format!("{JOB}{}\nprune = false", subject.table));
        let node = subject.node("cp-1", etcd.url(), &config);
        let rig = Recording::of(etcd, node);
        let end = rig.put("/key", "a");
        rig.node.wait_for_log_in("offsite", end);
        let spare = subject.node("spare", "unix://none", &subject.table);
        assert_eq!(revision_at(&spare, "latest --to-revision end"), end);
    }
}

#[test]
fn a_locked_bucket_and_a_program_get_their_new_segments_in_subfolders() {
    let share = tempfile::tempdir().unwrap();
    let root = share.path().display();
    let minio = Minio::start();
    minio
        .call("PUT", "/locked", &[("x-amz-bucket-object-lock-enabled", "true")], Vec::new())
        .unwrap();
    minio.put_xml("/locked?object-lock=", LOCK_FOR_A_DAY);
    let program = format!(
        "[stores.program]\ntype = 'command'\nprune = false\n\
         put = ['install', '-D', '/dev/stdin', '{root}/{{key}}']\nget = ['cat', '{root}/{{key}}']\n\
         list = ['find', '{root}', '-type', 'f', '-printf', '%s %P\\n']\ndelete = ['false', '{{key}}']\n"
    );
    let (etcd, stores) = (Etcd::start(), program + &minio.store().replace("backups", "locked"));
    let node = Node::new(etcd.url(), &format!("{JOB}{stores}"));
    let rig = Recording::of(etcd, node);
    wait_until("a segment in a subfolder", || {
        rig.put("/key", "more");
        let listing = minio.call("GET", "/locked?versions=", &[], Vec::new()).unwrap();
        let listing = String::from_utf8(listing).unwrap();
        assert!(!listing.contains("DeleteMarker"), "{listing}");
        listing.contains("00/")
    });
    let end = rig.put("/key", "last");
    for store in ["offsite", "program"] {
        rig.node.wait_for_log_in(store, end);
        assert_eq!(
            revision_at(&blank(&stores), &format!("latest --to-revision end --from {store}")),
            end
        );
    }
    // The program's `put` is not atomic, so a listing may fail once. The lock must not keep a warning up.
    wait_until("a status without warnings", || !rig.node.ok("status").has("warning"));

    let folder = share.path().join(".changelog");
    let is_subfolder = |name: &String| fs::metadata(folder.join(name)).unwrap().is_dir();
    assert!(entries(&folder).iter().any(is_subfolder));
}

#[test]
fn put_only_keys_are_enough_to_merge() {
    let minio = Minio::start();
    let proxy = Proxy::to(&minio);
    let reads_the_log = |request: &http::request::Parts| {
        request.method != "PUT" && request.uri.to_string().contains("changelog")
    };
    proxy.when(reads_the_log, || Action::error(403, "AccessDenied"));
    let aged = Aged::new(4, &format!("{}prune = false\n", proxy.store()));
    let _daemon = aged.start();
    wait_until("the merges", || minio.keys().iter().filter(|key| is_merged(key)).count() >= 3);
    aged.assert_whole(&blank(&minio.store()));
}

#[test]
fn a_folder_that_may_delete_again_loses_its_subfolders_and_the_notice() {
    let share = tempfile::tempdir().unwrap();
    let store = format!("[stores.offsite]\ntype = 'dir'\npath = '{}'\n", share.path().display());
    let names = || entries(&share.path().join(".changelog"));
    let aged = upload_six_hours(&format!("{store}prune = false\n"), || {
        names().iter().map(|name| format!(".changelog/{name}")).collect()
    });
    assert_eq!(names().iter().filter(|name| name.starts_with("ffffffffffffffff")).count(), 2);
    aged.node.configure(&format!("{JOB}{store}"));
    let daemon = aged.node.daemon();
    wait_until("the subfolders to go", || names().iter().all(|name| name.contains('.')));
    daemon.reload();
    wait_until("the notice to go", || {
        !names().iter().any(|name| name.starts_with("ffffffffffffffff"))
    });
    aged.assert_whole(&blank(&store));
}

#[test]
fn prune_deletes_the_parts_with_their_merged_segment_and_counts_only_what_went() {
    let minio = Minio::start();
    let proxy = Proxy::to(&minio);
    let aged = upload_six_hours(&format!("{}prune = false\n", proxy.store()), || minio.keys());
    let job = JOB.replace("'@yearly'", "'@yearly'\nkeep = 1");
    aged.node.configure(&format!("{job}{}", proxy.store()));
    let deletes_the_log = |request: &http::request::Parts| {
        request.uri.query() == Some("delete")
            || (request.method == "DELETE" && request.uri.path().contains("changelog"))
    };
    proxy.when(deletes_the_log, || Action::error(400, "RetentionPolicyNotMet"));
    aged.node.save("--job main");
    let segments = || minio.keys().iter().filter(|key| key.contains(".seg")).count();
    let before = segments();
    assert!(!aged.node.ok("prune").has("segments") && segments() == before);

    proxy.heal();
    aged.node.ok("prune").says("segments");
    assert!(before > 180 && segments() < 40, "{:#?}", minio.keys());
}
