//! Replays that leave out the old versions of keys, so that their cost follows the live data.

use std::fs;

use etcd_client::{Txn, TxnOp};

use super::{JOB, Recording, export};
use crate::lab::node::Ran;
use crate::lab::{Etcd, Node, RUNTIME, Version};

fn recording() -> Recording {
    let etcd = Etcd::start();
    let mut node = Node::new(etcd.url(), "");
    node.top += "\nscratch_dir = 'scratch'";
    node.configure(JOB);
    fs::create_dir(node.path("scratch")).unwrap();
    Recording::of(etcd, node)
}

/// Writes 30 MB, of which 1 MB stays. It compresses to almost nothing.
fn churn(rig: &Recording) {
    for round in 0..30 {
        let put = |key| TxnOp::put(format!("/churn/{key:02}"), vec![round; 10_000], None);
        let txn = Txn::new().and_then((0..100).map(put).collect::<Vec<_>>());
        RUNTIME.block_on(rig.etcd.client(0).txn(txn)).unwrap();
    }
}

/// Runs the program with a filesystem of `mebibytes` on `folder`.
fn cramped(node: &Node, (folder, mebibytes): (&str, u64), arguments: &str) -> Ran {
    let script = format!(
        "mkdir -p {folder}; mount -t tmpfs -o size={mebibytes}m tmpfs {folder}; \"$0\" {arguments}"
    );
    Ran::from(node.with_own_mounts(&script).output().unwrap())
}

fn database_size(etcd: &Etcd, member: usize) -> u64 {
    etcd.members[member].data_dir.join("member/snap/db").metadata().unwrap().len()
}

#[test]
fn a_bumped_restore_has_the_size_of_the_live_data_and_agrees_with_a_whole_one() {
    let rig = recording();
    // The snapshot has a key that is changed, one that is deleted, and one that is created again.
    for key in ["/deleted", "/again"] {
        rig.put(key, "old");
    }
    rig.node.save("--job main");
    rig.etcd.put("/first", "2");
    rig.etcd.ctl("del /again");
    churn(&rig);
    rig.etcd.put("/again", "new");
    rig.etcd.ctl("del /deleted");
    let end = rig.etcd.revision();
    rig.node.wait_for_log_in("local", end);

    let mut etcd = Etcd::plan(Version::V3_5, 2);
    let flags = |member| format!("--bump-revision 1000 {}", etcd.restore_flags(member));
    let base = rig.node.files().pop().unwrap();
    let restored = rig.node.ok(&format!("restore {base} --to-revision {end} {}", flags(0)));
    assert!(!restored.has("quota"));
    export(&rig.node, "latest --to-revision end").exits(0);
    rig.node.ok(&format!("restore ./exported.db {}", flags(1)));
    let sizes = [0, 1].map(|member| database_size(&etcd, member));
    assert!(sizes[0] < 1_200_000 && sizes[1] > 30_000_000, "{sizes:?}");

    etcd.start_all();
    assert_eq!((etcd.keys(0), etcd.revision()), (rig.etcd.keys(0), end + 1000));
    for key in ["/first", "/again", "/deleted", "/churn/00"] {
        etcd.put(key, "after");
    }
    assert_eq!((etcd.keys(0), etcd.hash(0)), (etcd.keys(1), etcd.hash(1)));
}

#[test]
fn without_a_bump_the_history_stays_and_the_quota_is_mentioned_first() {
    let rig = recording();
    let old = rig.put("/key", "old");
    rig.put("/key", "new");
    rig.put("/other", "");
    let etcd = Etcd::plan(Version::V3_5, 1);
    let restore =
        format!("restore latest --to-revision end --bump-revision 0 {}", etcd.restore_flags(0));
    rig.node.ok(&restore).says("can exceed etcd's quota");
    assert!(etcd.boot().ctl(&format!("get /key --rev {old}")).contains("old"));
}

#[test]
fn a_disk_without_room_for_a_second_database_gets_the_very_same_one() {
    let rig = recording();
    rig.etcd.fill(300, |_| vec![1; 100_000]);
    rig.node.save("--job main");
    rig.put("/first", "2");
    rig.put("/first", "3");
    let restore =
        "restore latest --to-revision end --data-dir data >&2; sha256sum data/member/snap/db";
    let [tight, almost, roomy] =
        [44, 66, 120].map(|size| cramped(&rig.node, ("data", size), restore).exits(0).stdout);
    assert!(tight == roomy && almost == roomy);
}

#[test]
fn the_consistency_check_and_a_look_need_no_space_for_compacted_history() {
    let rig = recording();
    let namespace = "/registry/namespaces/shop";
    let whole = rig.put(namespace, "{}");
    rig.etcd.ctl(&format!("del {namespace}"));
    churn(&rig);
    let compacted = rig.put("/churn/01", "at the compaction");
    rig.etcd.ctl(&format!("compact --physical {compacted}"));
    rig.etcd.ctl("del /churn/02");
    rig.put("/churn/01", "later");
    let in_little_space = |arguments: &str| cramped(&rig.node, ("scratch", 16), arguments);

    in_little_space(&format!("keys latest --to-revision {compacted} --prefix /churn/02"))
        .exits(0)
        .says("/churn/02");
    assert!(!in_little_space("keys latest --to-revision end").exits(0).has("/churn/02"));
    in_little_space("recover --namespace shop --to-revision end")
        .exits(1)
        .says(&format!("last complete at --to-revision {whole}"));
    in_little_space("save --job main").exits(0).says("matches etcd's own hash");
}
