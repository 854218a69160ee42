//! Where a restore or an export reads from.

use std::fs;
use std::io::{Cursor, Write};

use crate::lab::node::{entries, tree};
use crate::lab::samples::{gzip, k3s_zip, raw, zstd};
use crate::lab::{Action, Etcd, Minio, Node, Pki, Proxy, Version, output_of};

fn zip_with(entry: &str, contents: &[u8]) -> Vec<u8> {
    let mut zip = zip::ZipWriter::new(Cursor::new(Vec::new()));
    zip.start_file(entry, zip::write::SimpleFileOptions::default()).unwrap();
    zip.write_all(contents).unwrap();
    zip.finish().unwrap().into_inner()
}

#[test]
fn every_wrapping_gives_the_same_member_by_name_and_by_path() {
    let node = Node::without_etcd("");
    fs::create_dir_all(node.snapshot("")).unwrap();
    let mut databases = Vec::new();
    for (number, bytes) in
        [raw(), k3s_zip(), zstd(), gzip(), zip_with("../x", &raw())].into_iter().enumerate()
    {
        let name = format!("k3s-cp-1-{number}");
        fs::write(node.snapshot(&name), &bytes).unwrap();
        fs::write(node.path("copy"), &bytes).unwrap();
        for snapshot in [&name, "copy", node.path("copy").to_str().unwrap()] {
            assert_eq!(
                node.ok(&format!("restore {snapshot} --data-dir etcd/data --json")).json()["revision"],
                1_000_000_204
            );
            assert_eq!(
                (entries(&node.path("etcd")), entries(&node.path("etcd/data"))),
                (vec!["data".into()], vec!["member".into()])
            );
            databases.push(fs::read(node.path("etcd/data/member/snap/db")).unwrap());
            fs::remove_dir_all(node.path("etcd")).unwrap();
        }
        assert!(fs::read(node.path("copy")).unwrap() == bytes);
        node.ok(&format!("export {name} --output plain-{number}"));
        assert!(fs::read(node.path(&format!("plain-{number}"))).unwrap() == raw());
    }
    databases.dedup();
    assert_eq!(databases.len(), 1);
}

#[test]
fn export_neither_overwrites_nor_leaves_a_partial_file() {
    let node = Node::without_etcd("");
    fs::write(node.path("cut"), &zstd()[..2000]).unwrap();
    let before = tree(node.dir.path());
    node.run("export cut --output config.toml").exits(1).says("exists");
    node.run("export cut --output plain").exits(1).says("cut short");
    assert!(tree(node.dir.path()) == before);
}

#[test]
fn a_blank_host_restores_from_a_store_with_a_private_ca() {
    let pki = Pki::new();
    let (etcd, minio) = (Etcd::start(), Minio::with_tls(&pki));
    let store = format!("{}ca_file = '{}'", minio.store(), pki.file("ca.crt"));
    etcd.ctl("put a 1");
    let name = Node::new(etcd.url(), &store).save("");

    let blank =
        Node::named("spare", "unix://none", &format!("ca_file = 'not-yet-there.crt'\n{store}"));
    output_of(&mut blank.shell(
        r#"umask 000; "$0" restore latest --data-dir data; "$0" export latest --output plain"#,
    ));
    let loose = output_of(&mut blank.shell("find data plain state -perm /077"));
    assert_eq!(String::from_utf8(loose).unwrap(), "");
    assert!(entries(&blank.path("state/scratch")).is_empty());
    assert_eq!(
        blank.ok(&format!("restore {name} --data-dir other --json")).json()["snapshotRevision"],
        2
    );
}

#[test]
fn a_local_snapshot_needs_no_store_and_a_short_download_changes_nothing() {
    let (etcd, minio) = (Etcd::start(), Minio::start());
    let proxy = Proxy::to(&minio);
    let node = Node::new(etcd.url(), &proxy.store());
    let name = node.save("");
    proxy.rule(|_| Action::Stall);
    proxy.take_requests();
    node.ok(&format!("restore {name} --data-dir data"));
    node.ok(&format!("restore {} --data-dir data --replace", node.snapshot(&name).display()));
    assert!(proxy.take_requests().iter().all(|request| request.contains(".evidence")));

    // Some stores gzip an answer when they are asked to, and its length is then not the object's.
    proxy.when(
        |request| request.headers.contains_key("accept-encoding"),
        || Action::error(400, "WouldHaveGzipped"),
    );
    let download = format!("restore {name} --from offsite --data-dir data --replace");
    node.ok(&download);
    let before = tree(&node.path("data"));
    proxy.when(
        |request| request.uri.path().ends_with("zip"),
        || {
            Action::Rewrite(|response| {
                response.body_mut().truncate(300);
                response.headers_mut().insert("content-length", 300.into());
            })
        },
    );
    node.run(&download).exits(1).says("store offsite: cannot read").says("300 of its");
    assert!(tree(&node.path("data")) == before);
    assert_eq!(node.indexed("offsite", "successful"), [name]);
}

#[test]
fn latest_never_falls_back_silently() {
    let (etcd, minio) = (Etcd::start(), Minio::start());
    let node = Node::new(etcd.url(), &minio.store());
    let names = node.save_times(2, "");
    let mut bytes = fs::read(node.snapshot(&names[1])).unwrap();
    bytes[200] ^= 1;
    fs::write(node.snapshot(&names[1]), &bytes).unwrap();

    node.run("restore latest --data-dir data").exits(1).says("try --from offsite");
    assert!(!node.path("data").exists());
    node.ok("restore latest --data-dir data")
        .says(&format!("Restored {} in store offsite", names[1]));
    node.ok("restore latest --from local --data-dir other")
        .says(&format!("`latest` skips {}", names[1]));
}

#[test]
fn an_archive_that_expands_too_far_is_refused_early() {
    let etcd = Etcd::start();
    let node = Node::new(etcd.url(), "");
    let name = node.save("");
    fs::write(node.snapshot(&name), k3s_zip()).unwrap();
    node.run(&format!("restore {name} --data-dir data")).exits(1).says("that its manifest gives");

    // zstd frames may follow one another: a real start, then a tebibyte of zeros.
    let zeros = zstd::encode_all(&vec![0; 64 << 20][..], 1).unwrap().repeat(16 << 10);
    for (bomb, cause) in [
        ([zstd(), zeros.clone()].concat(), "that its database could fill"),
        (zeros, "not an etcd snapshot"),
    ] {
        fs::write(node.path("bomb"), bomb).unwrap();
        node.run("restore bomb --data-dir data").exits(1).says(cause);
    }
    assert!(!node.path("data").exists());
}

#[test]
fn if_empty_restores_only_into_nothing_and_only_from_a_complete_listing() {
    let (etcd, minio) = (Etcd::start(), Minio::start());
    let proxy = Proxy::to(&minio);
    let node = Node::new(etcd.url(), &proxy.store());
    let restore = "restore latest --data-dir data --if-empty";
    node.ok(restore).says("no snapshot yet");
    proxy.rule(|_| Action::error(503, "Unavailable"));
    node.run(restore).exits(1).says("cannot tell");
    proxy.heal();
    minio.put("etcd-snapshot-cp-1-5.zip", &k3s_zip());
    node.run(restore).exits(1).says("name it: etcd-snapshot-cp-1-5.zip");
    assert!(!node.path("data").exists());

    node.save("");
    node.run(&format!("{restore} --job typo")).exits(1).says("none that --job");
    assert_eq!(node.ok(&format!("{restore} --json")).json()["restored"], true);
    let restored = tree(&node.path("data"));
    node.write_config("it is not even read");
    node.ok(restore).says("holds a member");
    assert!(tree(&node.path("data")) == restored);
}

#[test]
fn if_empty_points_members_of_larger_clusters_to_join() {
    let etcd = Etcd::cluster(crate::lab::Version::V3_5, 3);
    let node = Node::new(etcd.url(), "");
    node.save("");
    node.run(&format!("restore latest --if-empty {}", etcd.restore_flags(0)))
        .exits(2)
        .says("cluster join");
    node.run("restore latest --if-empty --data-dir data").exits(1).says("cluster join");
    assert!(!node.path("data").exists());
}

#[test]
fn a_leaf_of_four_huge_values_is_restored_replayed_compacted_listed_and_drilled() {
    let mut etcd = Etcd::plan(Version::V3_5, 1);
    etcd.members[0].flags.push("--max-request-bytes=33554432".to_owned());
    let mut etcd = etcd.boot();
    let value = |number: usize| format!("{number} of many ").repeat((17 << 20) / 10).into_bytes();
    etcd.fill(4, value);
    let at_snapshot = etcd.hash(0);
    let job = "[jobs.j]\nschedule = '@yearly'\ncompression = 'none'\nchangelog = {}";
    let node = Node::new(etcd.url(), job);
    let mut daemon = node.daemon();
    daemon.wait_for_log(": saved ", 1);
    let name = node.files().remove(0);
    etcd.put("/fill/0", value(4));
    node.wait_for_log_in("local", etcd.put("/small", "last"));
    daemon.stop();
    let at_end = etcd.hash(0);

    node.ok(&format!("verify {name}"));
    node.ok(&format!("keys {name}")).says("/fill/3");
    let drill = format!("drill {name} --to-revision end --etcd-binary {}", Version::V3_5.binary());
    node.ok(&drill).says("5 keys");
    let mut restore = |flags: &str| {
        etcd.stop_all();
        fs::remove_dir_all(&etcd.members[0].data_dir).unwrap();
        node.ok(&format!("restore {name} {flags} {}", etcd.restore_flags(0)));
        etcd.start_all();
        let first = output_of(etcd.etcdctl(0).args(["get", "/fill/0", "--print-value-only"]));
        (etcd.hash(0), first[..first.len() - 1].to_vec())
    };
    assert!(restore("--bump-revision 0") == (at_snapshot, value(0)));
    assert!(restore("--bump-revision 0 --to-revision end") == (at_end, value(4)));
    assert!(restore("--bump-revision 1000").1 == value(0));
    assert!(restore("--compact --to-revision end").1 == value(4));
}
