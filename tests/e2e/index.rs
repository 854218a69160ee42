//! The index is a cache: it follows the stores, and nothing is lost with it.

use std::fs;

use crate::lab::node::Ran;
use crate::lab::{Action, Etcd, Minio, Node, Proxy};

#[test]
fn a_lost_or_damaged_index_is_rebuilt_and_a_blank_machine_lists_the_store() {
    let (etcd, minio) = (Etcd::start(), Minio::start());
    let node = Node::new(
        etcd.url(),
        &format!("[jobs.j]\nmetadata = {{ env = 'prod' }}\n{}", minio.store()),
    );
    let names = node.save_times(2, "--job j");
    let before = node.ok("list --json").json();

    let path = node.path("state/index.json");
    for damage in [&b""[..], b"{\"version\": 1, \"records\": [", b"[]", b"\xff\0"] {
        fs::write(&path, damage).unwrap();
        assert_eq!(node.ok("list --json").says("rebuilding").json(), before);
    }
    fs::remove_file(&path).unwrap();
    assert_eq!(node.ok("list --json").json(), before);
    let job = &node.index()["jobs"]["j"];
    assert_eq!((&job["lastSuccess"], &job["revision"]), (&before[2]["createdAt"], &1.into()));

    let blank = Node::named(
        "laptop",
        "unix://none",
        &format!("ca_file = 'missing.crt'\n{}", minio.store()),
    );
    assert_eq!(blank.listed("offsite", "successful"), names);
    assert_eq!(blank.ok("verify latest --json").name(), names[1]);
}

#[test]
fn an_index_from_a_newer_release_is_refused_and_left_alone() {
    let node = Node::without_etcd("");
    fs::create_dir(node.path("state")).unwrap();
    fs::write(node.path("state/index.json"), r#"{"version": 2}"#).unwrap();
    for command in ["list", "save", "run"] {
        node.run(command).exits(1).says("needs a newer etcd-snapshotd");
    }
    assert_eq!(node.index().to_string(), r#"{"version":2}"#);
}

#[test]
fn files_that_vanish_or_change_are_noticed_but_a_store_that_is_down_keeps_its_records() {
    let (etcd, minio) = (Etcd::start(), Minio::start());
    let proxy = Proxy::to(&minio);
    let node = Node::new(etcd.url(), &proxy.store());
    let names = node.save_times(3, "");
    proxy.take_requests();
    node.ok("list");
    assert_eq!(proxy.take_requests().len(), 4, "a warm index needs only the listings");

    fs::remove_file(node.snapshot(&names[0])).unwrap();
    minio.put(&names[1], b"cut");
    assert_eq!(node.listed("local", "successful"), names[1..]);
    assert_eq!(node.listed("offsite", "damaged"), [names[1].as_str()]);

    proxy.rule(|_| Action::error(503, "Unavailable"));
    node.run("list").exits(3).says("when it was last listed");
    assert_eq!(node.listed("offsite", "successful"), [names[0].as_str(), &names[2]]);
    node.ok("list --store local");
}

#[test]
fn failures_are_recorded_but_bounded_and_never_displace_good_snapshots() {
    let mut etcd = Etcd::start();
    let mut node = Node::new(etcd.url(), "[jobs.j]\nkeep = 3");
    let good = node.save_times(3, "--job j");
    etcd.stop(0);
    // A clock of their own gives each failure another second without the wait.
    node.set_env("LD_PRELOAD", crate::lab::libfaketime().to_str().unwrap());
    node.set_env("DONT_FAKE_MONOTONIC", "1");
    for number in 0..200 {
        Ran::from(
            node.command("save --job j")
                .env("FAKETIME", format!("-{}", 5000 - 5 * number))
                .output()
                .unwrap(),
        )
        .exits(1);
    }
    node.env.clear();
    assert_eq!((node.files(), node.listed("local", "failed").len()), (good.clone(), 10));
    node.ok("list").says("Connection refused");
    node.run("status").exits(1).says("failing").says("Connection refused");

    etcd.restart(0);
    node.save("--job j");
    assert_eq!(node.files()[..2], good[1..]);
    assert!(node.path("state/index.json").metadata().unwrap().len() < 20_000);
    node.ok("status").says("has recovered from its last error");
}

#[test]
fn a_disk_too_full_for_the_index_can_still_be_pruned() {
    let etcd = Etcd::start();
    let node = Node::new(etcd.url(), "");
    let script = r#"mkdir state; mount -t tmpfs -o size=2m tmpfs state
        "$0" save; "$0" save; cat /dev/zero >state/filler || true
        "$0" prune --job on-demand --keep 1; echo files: $(ls state/snapshots | wc -l)"#;
    Ran::from(node.with_own_mounts(script).output().unwrap())
        .exits(0)
        .says("without saving the index")
        .says("files: 1");
}
