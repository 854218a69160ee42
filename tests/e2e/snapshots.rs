//! Taking one snapshot: what is stored, and what is refused.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use serde_json::json;
use sha2::{Digest, Sha256};

use crate::lab::node::Ran;
use crate::lab::relay::Tamper;
use crate::lab::{self, Etcd, Minio, Node, Pki, Relay, Version, output_of, program};

#[test]
fn the_daemon_keeps_both_places_pruned_and_stock_tools_restore_its_upload() {
    for version in Version::ALL {
        let pki = Pki::new();
        let (mut etcd, minio) =
            (Etcd::plan(version, 1).with_tls(&pki).boot(), Minio::with_tls(&pki));
        etcd.ctl("put /registry/pods/a running");
        let job = "[jobs.often]\nschedule = '*/2 * * * * *'\nkeep = 2\nremote_keep = 3\n";
        let store =
            format!("{}folder = 'prod/etcd'\nca_file = '{}'", minio.store(), pki.file("ca.crt"));
        let node = Node::new(etcd.url(), &[&pki.client_keys(), job, &store].concat());

        let mut daemon = node.daemon();
        daemon.wait_for_log("from store offsite", 1);
        node.ok("status").says("The daemon is running");
        daemon.stop();
        let name = node.save("--job often");

        assert_eq!((node.files().len(), minio.snapshots().len(), minio.keys().len()), (2, 3, 6));
        let problems = daemon
            .log()
            .lines()
            .filter(|line| line.contains("ERROR") || line.contains("something else"))
            .count();
        assert_eq!(problems, 0, "{}", daemon.log());

        fs::write(node.path("download.zip"), minio.get(&format!("prod/etcd/{name}"))).unwrap();
        output_of(program("tools", "unzip").arg("download.zip").current_dir(node.dir.path()));
        etcd.ctl("del /registry/pods/a");
        etcd.restore_with_etcdutl(0, &node.path(name.trim_end_matches(".zip")), &[]);
        etcd.restart(0);
        assert_eq!(etcd.ctl("get /registry/pods/a --print-value-only"), "running\n");
    }
}

#[test]
fn stock_tools_get_etcds_stream_byte_for_byte_out_of_each_format() {
    let etcd = Etcd::start();
    etcd.fill(200, |number| [lab::noise(number * 40, 1), vec![b'x'; 9000]].concat());
    let relay = Relay::to(&etcd);
    let node = Node::new(
        &relay.url,
        "[jobs.zip]\n[jobs.zstd]\ncompression = 'zstd'\n[jobs.none]\ncompression = 'none'",
    );
    for (job, suffix, tool, flag) in [("zip", "zip", "unzip", "-p"), ("zstd", "zst", "zstd", "-dc")]
    {
        let path = node.snapshot(&node.save(&format!("--job {job}")));
        assert!(output_of(program("tools", tool).arg(flag).arg(&path)) == relay.newest());
        assert_eq!(path.extension().unwrap(), suffix);
        assert!(path.metadata().unwrap().len() < relay.newest().len() as u64 / 2);
    }
    assert!(fs::read(node.snapshot(&node.save("--job none"))).unwrap() == relay.newest());
}

#[test]
fn a_record_says_what_was_saved() {
    let etcd = Etcd::start();
    etcd.ctl("put a 1");
    let node = Node::new(
        etcd.url(),
        "[jobs.j]\nmetadata = { env = 'prod', over = 'job' }\nmetadata_file = 'labels.json'",
    );
    fs::write(node.path("labels.json"), r#"{"from": "fïle\n\"x\"", "over": "file"}"#).unwrap();
    let name = node.save("--job j --metadata over=a=b");

    let file = fs::read(node.snapshot(&name)).unwrap();
    let record = node.ok("list --json").json()[0].clone();
    let created = jiff::Timestamp::from_second(lab::node::seconds(&name)).unwrap();
    let expected = json!({
        "name": format!("j-cp-1-{}.zip", created.as_second()), "store": "local", "job": "j", "nodeName": "cp-1",
        "location": format!("file://{}", node.snapshot(&name).display()), "createdAt": created.to_string(),
        "status": "successful", "size": file.len(), "compressed": true, "revision": 2,
        "sha256": hex::encode(Sha256::digest(&file)),
        "metadata": {"env": "prod", "from": "fïle\n\"x\"", "over": "a=b"},
    });
    for (field, value) in expected.as_object().unwrap() {
        assert_eq!(&record[field], value, "{field}");
    }
    assert!(record["etcdVersion"].as_str().unwrap().starts_with("3.5."));

    fs::write(node.path("labels.json"), "password = hunter2").unwrap();
    node.ok("save --job j").says("its metadata_file is left out");
    fs::write(node.path("labels.json"), r#"{"build": 7, "team": "db", "gone": null}"#).unwrap();
    let saved = node.ok("save --job j --json").says(r#"without "build", "gone":"#);
    assert_eq!(saved.json()["metadata"], json!({"env": "prod", "over": "job", "team": "db"}));
}

#[test]
fn the_revision_is_right_after_compaction_and_with_every_kind_of_record() {
    for version in Version::ALL {
        let mut etcd = Etcd::cluster(version, 1);
        let node = Node::new(etcd.url(), "username = 'root'\npassword = 'hunter2'");
        let saved_revision = || node.ok("save --json").json()["revision"].as_u64().unwrap();
        assert_eq!(saved_revision(), 1);

        etcd.fill(1500, |number| {
            lab::noise(if number % 500 == 0 { 1_400_000 } else { number % 300 }, 7)
        });
        let lease = etcd.json("lease grant 600")["ID"].as_i64().unwrap();
        etcd.ctl(&format!("put --lease={lease:x} {} long-key", "k".repeat(40_000)));
        etcd.enable_auth("hunter2");
        etcd.ctl("del --prefix /fill/1");
        etcd.ctl(&format!("compact --physical {}", etcd.revision()));
        assert_eq!(saved_revision(), etcd.revision());
        etcd.ctl("defrag");
        assert_eq!(saved_revision(), etcd.revision());
    }
}

#[test]
fn a_stream_that_is_cut_or_changed_publishes_and_prunes_nothing() {
    let (etcd, minio) = (Etcd::start(), Minio::start());
    let relay = Relay::to(&etcd);
    let node = Node::new(&relay.url, &format!("[jobs.j]\nkeep = 1\n{}", minio.store()));
    let good = [node.save("--job j")];
    let faults: [(Tamper, &str); 4] = [
        (|snapshot| snapshot.truncate(snapshot.len() / 2), "the stream ended after"),
        (|snapshot| snapshot.truncate(snapshot.len() - 32), "the stream ended after"),
        (|snapshot| snapshot[9000] ^= 1, "does not match"),
        (|snapshot| snapshot.extend([0; 512]), "more than"),
    ];
    for (fault, cause) in faults {
        relay.tamper(fault);
        node.run("save --job j").exits(1).says(cause);
        assert_eq!((node.files(), minio.snapshots()), (good.to_vec(), good.to_vec()));
        assert!(node.leftovers().is_empty());
    }
    node.run("status").exits(1).says("more than");
    assert_eq!(node.health_in("local")["state"], "failing");
}

#[test]
fn a_right_hash_over_a_bad_structure_fails_the_run_but_is_kept() {
    let (etcd, minio) = (Etcd::start(), Minio::start());
    let relay = Relay::to(&etcd);
    let node = Node::new(&relay.url, &format!("[jobs.j]\nkeep = 2\n{}", minio.store()));
    let mut kept = node.save_times(2, "--job j");
    node.configure(&format!("[jobs.j]\nkeep = 1\n{}", minio.store()));
    relay.tamper(|snapshot| {
        let end = snapshot.len() - 32;
        snapshot[8192..end].fill(0);
        let hash = Sha256::digest(&snapshot[..end]);
        snapshot[end..].copy_from_slice(&hash);
    });
    let [_, newest] = [(); 2]
        .map(|()| node.run("save --job j --json").exits(1).says("structure check failed").name());

    assert_eq!(node.listed("offsite", "suspect"), [newest.as_str()]);
    node.run(&format!("verify {newest}"))
        .exits(1)
        .says("its hash is right, but its structure is not");
    assert_eq!(node.ok("verify latest --json").says("`latest` skips").name(), kept[1]);
    kept.push(newest);
    assert_eq!((node.files(), minio.snapshots()), (kept.clone(), kept));
    node.run("status").exits(1).says("structure check failed");
}

#[test]
fn a_stream_that_stalls_ends_at_the_timeout_or_after_30s_without_data() {
    let etcd = Etcd::start();
    let relay = Relay::to(&etcd);
    relay.hold();
    let node = Node::new(&relay.url, "[jobs.hasty]\ntimeout = '1s'\n[jobs.patient]");
    node.run("save --job hasty").exits(1).says("timeout of 1s");
    node.run("save --job patient").exits(1).says("sent nothing for 30s");
    assert!(node.files().is_empty() && node.leftovers().is_empty());
}

#[test]
fn a_snapshot_is_abandoned_before_the_reserve_is_touched() {
    let etcd = Etcd::start();
    let mut node = Node::new(etcd.url(), "");
    node.top = "min_free_space = '50%'".to_owned();
    node.configure("[jobs.zip]\nkeep = 1\n[jobs.none]\ncompression = 'none'");
    etcd.fill_with_noise(3);
    // Room for one snapshot above the reserve, and for two if the reserve were ignored.
    let script = r#"mkdir state; mount -t tmpfs -o size=10m tmpfs state
        "$0" save --job zip; "$0" save --job zip || echo "zip: $?"; "$0" save --job none || echo "none: $?"
        "$0" verify latest; echo files: $(ls -A -I .evidence state/snapshots | wc -l)"#;
    let ran = Ran::from(node.with_own_mounts(script).output().unwrap()).exits(0);
    ran.says("zip: 1").says("none: 1").says("min_free_space keeps 5.0 MiB").says("files: 2");
    etcd.ctl("put still writable");
}

#[test]
fn everything_is_private_whatever_the_umask() {
    fn assert_private(path: &Path) -> usize {
        let mode = path.metadata().unwrap().permissions().mode() & 0o777;
        assert_eq!(mode, if path.is_dir() { 0o700 } else { 0o600 }, "{}", path.display());
        1 + lab::node::entries(path)
            .iter()
            .map(|name| assert_private(&path.join(name)))
            .sum::<usize>()
    }
    let (etcd, minio) = (Etcd::start(), Minio::start());
    etcd.fill_with_noise(6);
    let node = Node::new(etcd.url(), &minio.store());
    output_of(&mut node.shell(r#"umask 000; "$0" save; "$0" verify latest --from offsite"#));
    assert!(node.path("state/scratch").is_dir() && assert_private(&node.path("state")) > 8);
}
