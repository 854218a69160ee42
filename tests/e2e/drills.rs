//! Drills: what they prove, and the evidence that they leave.

use std::fs;

use serde_json::Value;

use crate::lab::node::{entries, tree};
use crate::lab::{Action, Etcd, Minio, Node, Proxy, Version, samples, wait_until};

const OFFSITE: &str = r#"{backup_job="j",store="offsite"}"#;

fn with_etcd(mut node: Node, version: Version) -> Node {
    node.set_env("ETCD_SNAPSHOTD_ETCD_BINARY", version.binary());
    node
}

fn reports(minio: &Minio) -> Vec<Value> {
    let keys = minio.keys().into_iter().filter(|key| key.starts_with(".drills/"));
    keys.map(|key| serde_json::from_slice(&minio.get(&key)).unwrap()).collect()
}

#[test]
fn a_drill_passes_on_each_etcd_with_history_leases_encryption_and_auth() {
    for version in Version::ALL {
        let (mut etcd, minio) = (Etcd::cluster(version, 3), Minio::start());
        etcd.fill(40, |number| vec![b'x'; number * 200]);
        etcd.fill(10, |_| b"again".to_vec());
        etcd.ctl("del --prefix /fill/2");
        etcd.ctl(&format!("compact {}", etcd.revision()));
        etcd.ctl("del /fill/1");
        let lease = etcd.json("lease grant 600")["ID"].as_i64().unwrap();
        etcd.ctl(&format!("put leased yes --lease {lease:x}"));
        let (hash, revision) = (etcd.hash(0), etcd.revision());
        etcd.enable_auth("hunter2");

        let node = with_etcd(Node::new(etcd.url(), ""), version);
        let rest =
            format!("[encryption]\nrecipients = '{}'\n{}", node.new_key("key"), minio.store());
        node.configure(&format!("username = 'root'\npassword = 'hunter2'\n{rest}"));
        let name = node.save("");
        node.configure(&rest);
        let keyless = node.run("drill").exits(3).says("its hash is right;");
        assert!(!keyless.stdout.contains("passed"));

        let report = node.ok("drill --identity key --json").json();
        assert_eq!(
            [&report["result"], &report["level"], &report["store"]],
            ["passed", "booted", "offsite"]
        );
        assert_eq!([&report["revision"], &report["keys"], &report["users"]], [revision, 29, 1]);
        assert_eq!((&report["hashKv"], &report["snapshot"]), (&hash, &name.as_str().into()));
        assert!(report["etcdVersion"].as_str().unwrap().starts_with(version.number()));
        assert!(report["restoreSeconds"].as_f64().unwrap() > 0.0);
        assert_eq!(entries(&node.path("state/scratch")), [""; 0]);
        assert_eq!(etcd.revision(), revision);

        node.new_key("other");
        node.run("drill --identity other").exits(1).says("none of the given private keys matches");
        node.ok(&format!("delete {name}"));
        assert_eq!((reports(&minio).len(), &reports(&minio)[1]), (3, &report));
    }
}

#[test]
fn empty_and_restored_databases_drill_too() {
    for version in Version::ALL {
        let mut etcd = Etcd::cluster(version, 1);
        let node = with_etcd(Node::new(etcd.url(), ""), version);
        node.ok(&format!("drill {}", node.save(""))).says("0 keys");
        fs::write(node.path("3.6.db"), samples::raw()).unwrap();

        // The bump leaves an entry without a key, at the compacted revision.
        etcd.stop(0);
        node.ok(&format!("restore ./3.6.db --replace {}", etcd.restore_flags(0)));
        etcd.start_all();
        node.ok(&format!("drill {}", node.save(""))).says("revision 1000000204");
        etcd.ctl("del --prefix /app");
        etcd.ctl("put last 1");
        etcd.ctl("del last");
        etcd.ctl(&format!("compact --physical {}", etcd.revision()));
        node.ok(&format!("drill {}", node.save("")));
    }
}

#[test]
fn a_copy_that_is_damaged_only_in_the_store_fails_by_name_until_it_is_repaired() {
    let (etcd, minio) = (Etcd::start(), Minio::start());
    let config = format!(
        "[metrics]\ntextfile = 'metrics.prom'\n[jobs.j]\nschedule = '@yearly'\n{}",
        minio.store()
    );
    let node = with_etcd(Node::new(etcd.url(), &config), Version::V3_5);
    let name = node.save_times(2, "--job j").remove(1);
    let _daemon = node.daemon();
    minio.damage(&name);
    for _ in 0..2 {
        node.run("drill").exits(1).says(&format!("drill failed: {name} in store offsite"));
    }
    assert_eq!(reports(&minio)[0]["result"], "failed");
    assert_eq!(node.listed("offsite", "damaged"), std::slice::from_ref(&name));
    node.ok("drill --from local");
    node.run("status").exits(1).says("drill failed");
    wait_until("the metric", || node.metric(&format!("drill_failing{OFFSITE}")) > 0.0);

    node.ok("verify --all --repair");
    node.ok("drill");
    wait_until("the metric", || {
        node.metric(&format!("last_good_drill_timestamp_seconds{OFFSITE}")) > 0.0
    });
    fs::remove_file(node.path("state/index.json")).unwrap();
    node.ok("status").says("last good drill").says(&format!("{name} in store offsite"));
}

#[test]
fn a_host_with_read_only_keys_and_no_etcd_of_its_own_drills_on_a_schedule() {
    let (etcd, minio) = (Etcd::start(), Minio::start());
    let proxy = Proxy::to(&minio);
    proxy.when(|request| !request.method.is_safe(), || Action::error(403, "AccessDenied"));
    let config =
        format!("[jobs.j]\nschedule = 'manual'\ndrill_schedule = '@weekly'\n{}", proxy.store());
    let host = with_etcd(Node::named("auditor", "unix://none", &config), Version::V3_5);
    let mut daemon = host.daemon();
    daemon.wait_for_log("the drill waits for a snapshot", 1);
    host.ok("status").says("a good drill is overdue");

    let name = Node::new(etcd.url(), &format!("[jobs.j]\n{}", minio.store())).save("--job j");
    daemon.wait_for_log(&format!("drill passed: {name} in store offsite"), 1);
    daemon.stop();
    assert_eq!((reports(&minio).len(), entries(&host.snapshot(".drills")).len()), (0, 1));
    assert_eq!(host.ok("status --json").json()["jobs"][0]["lastGoodDrill"]["snapshot"], name);

    let daemon = host.daemon();
    daemon.wait_until_idle();
    assert_eq!(daemon.count("drill"), 0);
}

#[test]
fn a_drill_stays_above_the_reserve_and_a_bad_structure_reaches_only_the_hash() {
    let mut node = with_etcd(Node::without_etcd(""), Version::V3_5);
    let mut database = samples::raw()[..49_152].to_vec();
    database[2 * 4096..].fill(0);
    let hash = <sha2::Sha256 as sha2::Digest>::digest(&database);
    fs::write(node.path("bad.db"), [&database[..], &hash].concat()).unwrap();
    node.run("drill ./bad.db").exits(1).says("its hash is right;");

    fs::write(node.path("good.db"), samples::raw()).unwrap();
    node.set_env("ETCD_SNAPSHOTD_MIN_FREE_SPACE", "1000TB");
    node.run("drill ./good.db").exits(1).says("min_free_space");
    assert_eq!(tree(&node.path("state/scratch")).len(), 1);
    node.run("drill ./absent.db").exits(1).says("cannot open");
}

#[test]
fn a_node_heeds_another_hosts_finding_and_only_its_own_series_makes_up_for_it() {
    let (etcd, minio) = (Etcd::start(), Minio::start());
    let config = format!("[jobs.j]\nschedule = 'manual'\nkeep = 2\n{}", minio.store());
    let [node, other, host] = ["a", "b", "host"]
        .map(|name| with_etcd(Node::named(name, etcd.url(), &config), Version::V3_5));
    let [good, bad] = [(); 2].map(|()| node.save("--job j"));
    minio.damage(&bad);
    host.run("drill").exits(1);
    host.run("status").exits(1).says(&format!("{bad} in store offsite is damaged"));

    let others = other.save("--job j");
    node.ok(&format!("drill {others}"));
    node.ok(&format!("drill {good}"));
    node.run("drill").exits(1).says(&bad);
    fs::remove_file(node.path("state/index.json")).unwrap();
    fs::remove_dir_all(node.snapshot(".drills")).unwrap();
    node.save("--job j");
    assert!(minio.snapshots().contains(&good));
    node.run("status").exits(1).says("drill failed");
    node.ok("drill");
    node.ok("status");
}

#[test]
fn a_drill_that_gets_no_further_clears_nothing_and_lost_included_files_fail_it() {
    let etcd = Etcd::start();
    let node = with_etcd(Node::new(etcd.url(), ""), Version::V3_5);
    node.configure(&format!(
        "[encryption]\nrecipients = '{}'\ninclude = 'config.toml'",
        node.new_key("key")
    ));
    let name = node.save("--job etcd-snapshot");
    node.new_key("wrong");
    node.run("verify --all --identity wrong").exits(1).says("locked");
    node.run("drill --identity wrong").exits(1);
    node.run("drill").exits(3);
    node.run("status").exits(1).says("none of the given private keys matches");
    node.ok("drill --identity key");
    node.ok("status");
    fs::remove_file(node.snapshot(&format!(".included/{name}.tar.age"))).unwrap();
    node.run("drill --identity key").exits(1).says("included files are missing");
}
