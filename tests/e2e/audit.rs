//! `verify --all`, and `--repair`.

use std::fs;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::lab::{Action, Etcd, Minio, Node, Proxy, Relay};

#[test]
fn bad_copies_are_marked_stop_counting_and_are_repaired_from_good_ones() {
    let (etcd, minio) = (Etcd::start(), Minio::start());
    let node = Node::new(
        etcd.url(),
        &format!("[metrics]\ntextfile = 'metrics.prom'\n[jobs.j]\nkeep = 3\n{}", minio.store()),
    );
    let names = node.save_times(3, "--job j");
    assert_eq!(node.ok("verify --all --json").json().as_array().unwrap().len(), 6);
    minio.damage(&names[1]);
    fs::write(node.snapshot(&names[2]), "cut").unwrap();

    let found = node.run("verify --all --from offsite --json").exits(1).json();
    let results: Vec<_> = found.as_array().unwrap().iter().map(|copy| &copy["result"]).collect();
    assert_eq!(results, ["good", "damaged", "good"]);
    node.save("--job j");
    assert_eq!(minio.snapshots()[..3], names, "the oldest makes up the count");
    assert!(node.metric("damaged{backup_job=\"j\",store=\"offsite\"}") > 0.0);

    node.ok("verify --all --repair")
        .says("replaced from store local")
        .says("replaced from store offsite");
    for name in &names {
        assert_eq!(minio.get(name), fs::read(node.snapshot(name)).unwrap());
    }
    assert!(!node.ok("list").stdout.contains("damaged"));
    node.ok("verify --all");
}

#[test]
fn a_bad_copy_repairs_nothing_and_a_store_that_is_down_condemns_nothing() {
    let (etcd, minio) = (Etcd::start(), Minio::start());
    let proxy = Proxy::to(&minio);
    let node = Node::new(etcd.url(), &proxy.store());
    node.run("verify --all").exits(1).says("found no snapshot");
    let name = node.save("");
    let target = name.clone();
    proxy.when(
        move |request| request.uri.path().ends_with(&target),
        || Action::error(403, "AccessDenied"),
    );
    node.run("verify --all").exits(3).says("unread");
    proxy.heal();
    assert_eq!(node.listed("offsite", "successful"), std::slice::from_ref(&name));

    minio.damage(&name);
    let mut local = fs::read(node.snapshot(&name)).unwrap();
    local[50] ^= 1;
    fs::write(node.snapshot(&name), &local).unwrap();
    let remote = minio.get(&name);
    node.run(&format!("verify {name} --from offsite --repair")).exits(1).says("not repaired");
    assert_eq!(minio.get(&name), remote);
    node.run("verify latest --repair").exits(2).says("--all");
}

#[test]
fn a_bad_manifest_and_a_copy_that_vanished_are_repaired_too() {
    let (etcd, minio) = (Etcd::start(), Minio::start());
    let node = Node::new(etcd.url(), &minio.store());
    let [garbled, gone] = [(); 2].map(|()| node.save(""));
    minio.delete(&gone);
    node.run("verify --all --from offsite").exits(3).says("missing");
    minio.put(&format!(".manifests/{garbled}.json"), b"{");
    minio.damage(&garbled);
    node.ok("verify --all --repair");
    assert_eq!(node.listed("offsite", "successful"), [garbled.clone(), gone]);
    assert_eq!(
        minio.get(&format!(".manifests/{garbled}.json")),
        fs::read(node.manifest(&garbled)).unwrap()
    );
}

#[test]
fn a_bad_structure_is_not_cleared_by_a_check_that_has_no_key() {
    let etcd = Etcd::start();
    let relay = Relay::to(&etcd);
    let node = Node::new(&relay.url, "");
    node.configure(&format!("[encryption]\nrecipients = '{}'", node.new_key("key")));
    relay.tamper(|snapshot| {
        let end = snapshot.len() - 32;
        snapshot[8192..end].fill(0);
        let hash = Sha256::digest(&snapshot[..end]);
        snapshot[end..].copy_from_slice(&hash);
    });
    let name = node.run("save --json").exits(1).name();
    // As if a release with a weaker check had taken it.
    let mut manifest: Value =
        serde_json::from_slice(&fs::read(node.manifest(&name)).unwrap()).unwrap();
    (manifest["status"], manifest["message"]) = (json!("successful"), Value::Null);
    fs::write(node.manifest(&name), manifest.to_string()).unwrap();
    let stays_damaged = || {
        node.run("verify --all").exits(1).says("its structure");
        assert_eq!(node.listed("local", "damaged"), [name.as_str()]);
    };
    let lose_index = || fs::remove_file(node.path("state/index.json")).unwrap();

    node.ok("verify --all");
    node.run("verify --all --identity key").exits(1);
    stays_damaged();
    lose_index();
    node.run(&format!("drill {name} --identity key")).exits(1);
    stays_damaged();
    // Now only the drill's report tells.
    lose_index();
    stays_damaged();
}
