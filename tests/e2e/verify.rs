//! `verify`, on good files from elsewhere and on bad ones.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::sync::Mutex;

use serde_json::json;
use sha2::{Digest, Sha256};

use crate::lab::samples::{gzip, k3s_zip, raw, zstd};
use crate::lab::{self, Action, Etcd, Minio, Node, Proxy};

#[test]
fn the_etcd_3_6_sample_is_read_in_every_wrapping_and_left_unchanged() {
    let node = Node::without_etcd("");
    node.write_config("a path needs no configuration");
    for (format, bytes) in [("raw", raw()), ("zip", k3s_zip()), ("zstd", zstd()), ("gzip", gzip())]
    {
        let path = node.path(&format!("{format}.misnamed"));
        fs::write(&path, &bytes).unwrap();
        fs::set_permissions(&path, fs::Permissions::from_mode(0o400)).unwrap();
        let expected = json!({
            "level": "structure", "format": format, "revision": 204, "size": bytes.len(), "databaseSize": 49_152,
            "sha256": hex::encode(Sha256::digest(&bytes)),
        });
        assert_eq!(node.ok(&format!("verify {format}.misnamed --json")).json(), expected);
        assert!(fs::read(&path).unwrap() == bytes);
    }
    assert!(!node.path("state").exists());
}

#[test]
fn a_damaged_cut_or_foreign_file_gets_a_clear_error() {
    let flipped = |mut bytes: Vec<u8>, at: usize| {
        bytes[at] ^= 0x10;
        bytes
    };
    let mut two_files = zip::ZipWriter::new(std::io::Cursor::new(Vec::new()));
    for name in ["a", "b"] {
        two_files.start_file(name, zip::write::SimpleFileOptions::default()).unwrap();
    }
    let node = Node::without_etcd("");
    for (bytes, cause) in [
        (Vec::new(), "it is empty"),
        (b"<html>403 Forbidden</html>".to_vec(), "not an etcd snapshot"),
        (lab::noise(512 * 9 + 32, 1), "not an etcd snapshot"),
        (raw()[..20_000].to_vec(), "ends after 20000 of its 49152 bytes"),
        (raw()[..49_152].to_vec(), "no SHA-256 at its end"),
        (flipped(raw(), 30_000), "does not match its contents"),
        (k3s_zip()[..3000].to_vec(), "zip data is damaged or cut short"),
        (flipped(k3s_zip(), 2000), "zip data is damaged"),
        (two_files.finish().unwrap().into_inner(), "the zip holds no etcd snapshot"),
        (zstd()[..1000].to_vec(), "zstd data is damaged or cut short"),
        (gzip()[..1000].to_vec(), "gzip data is damaged or cut short"),
    ] {
        fs::write(node.path("bad"), bytes).unwrap();
        assert_eq!(
            node.run("verify bad").exits(1).says("bad failed its check").says(cause).stdout,
            ""
        );
    }
    node.run("verify missing.db").exits(1).says("cannot open missing.db");
    node.run("verify .").exits(1).says("is not a file");
    node.run("verify a-b-1.zip").exits(1).says("found no snapshot or file called a-b-1.zip");
    node.run("verify latest").exits(1).says("found no successful snapshot");
    node.run("verify latest --from ofsite").exits(2).says("no store is called ofsite");
}

#[test]
fn a_copy_that_has_changed_is_marked_and_stops_counting() {
    let (etcd, minio) = (Etcd::start(), Minio::start());
    let node = Node::new(etcd.url(), &format!("[jobs.j]\nkeep = 2\n{}", minio.store()));
    let names = node.save_times(2, "--job j");
    // The zip's own checks do not cover this byte, its entry's time.
    let mut bytes = minio.get(&names[1]);
    bytes[10] ^= 1;
    minio.put(&names[1], &bytes);

    node.ok("verify latest");
    node.run("verify latest --from offsite")
        .exits(1)
        .says("in store offsite")
        .says("SHA-256 in its manifest");
    node.run("status").exits(1).says("is damaged");
    assert_eq!(
        node.ok("verify latest --from offsite --json").says("`latest` skips").name(),
        names[0]
    );
    node.save("--job j");
    assert_eq!((node.files().len(), minio.snapshots().len()), (2, 3));
}

#[test]
fn latest_spans_nodes_and_jobs_but_never_clusters() {
    let (etcd, minio) = (Etcd::start(), Minio::start());
    let [one, two, mut stranger] =
        ["cp-1", "cp-2", "cp-3"].map(|name| Node::named(name, etcd.url(), &minio.store()));
    stranger.top = "cluster_name = 'staging'\nmin_free_space = 0".to_owned();
    stranger.configure(&minio.store());
    let first = one.save("--name first");
    let second = two.save_times(2, "").remove(1);
    stranger.save_times(2, "");

    assert_eq!(one.ok("verify latest --json").name(), second);
    assert_eq!(two.ok("verify latest --json --node cp-1").name(), first);
    assert_eq!(two.ok("verify latest --json --job first").name(), first);
    one.ok("list").says("it belongs to cluster staging");

    drop(minio);
    one.run("verify latest").exits(1).says("cannot tell which snapshot is the latest");
    assert_eq!(one.ok(&format!("verify {first}")).stderr, "");
}

#[test]
fn damage_found_during_a_run_still_protects_the_good_snapshot_before_it() {
    let (etcd, minio) = (Etcd::start(), Minio::start());
    let proxy = Proxy::to(&minio);
    let node = Node::new(etcd.url(), &format!("[jobs.j]\nkeep = 2\n{}", proxy.store()));
    let names = node.save_times(2, "--job j");
    let mut bytes = fs::read(node.snapshot(&names[1])).unwrap();
    bytes[200] ^= 1;
    fs::write(node.snapshot(&names[1]), bytes).unwrap();

    // By its path, while the run's retention waits for the store's listing.
    let verify =
        Mutex::new(Some(node.command(&format!("verify {}", node.snapshot(&names[1]).display()))));
    proxy.rule(move |request| {
        if let Some(mut verify) = verify.lock().unwrap().take_if(|_| request.uri.query().is_some())
        {
            verify.output().unwrap();
        }
        Action::Pass
    });
    node.save("--job j");
    assert_eq!(
        (node.files()[0].clone(), node.listed("local", "damaged")),
        (names[0].clone(), vec![names[1].clone()])
    );
}
