//! `import` copies old snapshots into a series, and they never pass for the cluster's present.

use std::fs::{self, File};
use std::time::{Duration, UNIX_EPOCH};

use serde_json::Value;

use crate::changelog::revision_at;
use crate::lab::node::tree;
use crate::lab::samples::{NEWER, gzip, raw};
use crate::lab::{Action, Etcd, Minio, Node, Proxy};

fn field<'a>(lines: &'a Value, name: &str) -> Vec<&'a str> {
    lines.as_array().unwrap().iter().map(|line| line[name].as_str().unwrap_or("-")).collect()
}

fn write(node: &Node, name: &str, bytes: &[u8], modified: Option<u64>) {
    fs::create_dir_all(node.path("old")).unwrap();
    let path = node.path("old").join(name);
    fs::write(&path, bytes).unwrap();
    if let Some(seconds) = modified {
        File::open(path).unwrap().set_modified(UNIX_EPOCH + Duration::from_secs(seconds)).unwrap();
    }
}

#[test]
fn files_are_checked_dated_encrypted_and_uploaded_once() {
    let minio = Minio::start();
    let (proxy, node) = (Proxy::to(&minio), Node::without_etcd(""));
    let recipient = node.new_key("key.txt");
    node.configure(&format!("{}[encryption]\nrecipients = ['{recipient}']", proxy.store()));
    write(&node, "a-20231114-221320.db.gz", &gzip(), None);
    write(&node, "b.db", b"<html>403</html>", None);
    write(&node, "c.db", &NEWER[1].bytes(), Some(1_700_000_000));
    write(&node, "d.db", &raw(), None);
    let before = tree(&node.path("old"));
    let import = |flags: &str| {
        let ran = node.shell(&format!("\"$0\" import --json {flags}")).output().unwrap();
        crate::lab::node::Ran::from(ran)
    };
    let [first, second] = [0, 1].map(|step| format!("imported-cp-1-170000000{step}.zip.age"));

    let plan =
        import("old/* --dry-run").exits(1).says("cannot import old/b.db: it is not an").json();
    assert_eq!(field(&plan, "name"), [&second, "-", &first, &second]);
    assert_eq!(field(&plan, "datedBy"), ["name", "-", "file-time", "-"]);
    assert!(node.files().is_empty() && minio.all_keys().is_empty());

    proxy.when(|request| request.method == "PUT", || Action::error(403, "AccessDenied"));
    let done = import("old/[acd]*").exits(3).json();
    assert_eq!(field(&done, "result"), ["imported", "imported", "already-imported"]);
    proxy.heal();
    assert_eq!(field(&import("old/[acd]*").exits(0).json(), "result"), ["already-imported"; 3]);
    assert_eq!([node.files(), minio.snapshots()], [[&*first, &*second]; 2]);
    assert!(tree(&node.path("old")) == before);

    let spare = Node::named("spare", "unix://none", &minio.store());
    let key = node.path("key.txt");
    spare.ok(&format!("export {second} -i {} --output a.db", key.display()));
    assert!(fs::read(spare.path("a.db")).unwrap() == raw());
    spare.ok(&format!("verify --all -i {}", key.display()));
    spare.ok("list --wide").says(" 204 ");
    node.run("report --since 2026-01-01 --wide").says(&format!("imported {first}"));
    node.ok("prune --job imported --keep 1");
    assert_eq!(minio.snapshots(), [second]);
}

#[test]
fn an_import_with_a_higher_revision_and_todays_date_is_neither_latest_nor_a_success() {
    let (etcd, minio) = (Etcd::start(), Minio::start());
    let node = Node::new(etcd.url(), &format!("[jobs.main]\nkeep = 2\n{}", minio.store()));
    write(&node, "a.db", &raw(), None);
    write(&node, "b.db", &NEWER[1].bytes(), None);
    let imported = node.ok("import old/a.db --job main --json").says("prunes these too").json();
    assert_eq!(node.health_in("offsite")["state"], "overdue");
    assert!(node.status()["recoveryPoint"].is_null());
    assert_eq!(node.run("fleet --json").exits(1).json()[0]["state"], "stale");
    node.ok("verify latest").says("was imported");

    let own = (etcd.put("/key", "now"), node.save("--job main"));
    node.ok("import old/b.db");
    let spare = Node::named("spare", "unix://none", &minio.store());
    assert_eq!([&node, &spare].map(|node| revision_at(node, "latest")), [own.0; 2]);
    assert_eq!(revision_at(&node, "latest --job imported"), NEWER[1].revision);
    assert!(!node.ok("status").has("pinned"));

    // It is the first of its job's series to go.
    node.save("--job main");
    assert!(node.files().contains(&own.1) && node.files().len() == 3);
    assert!(!minio.snapshots().iter().any(|name| name == field(&imported, "name")[0]));
}

#[test]
fn already_imported_means_that_a_good_copy_is_on_its_way() {
    let (minio, node) = (Minio::start(), Node::without_etcd(""));
    write(&node, "a.db", &raw(), Some(1_700_000_000));
    let import = || node.ok("import old/a.db --json").json()[0].take();
    let damaged = node.snapshot(import()["name"].as_str().unwrap());
    let mut bytes = fs::read(&damaged).unwrap();
    bytes[200] ^= 1;
    fs::write(&damaged, bytes).unwrap();
    let again = import();
    assert_eq!(again["result"], "imported");
    node.ok(&format!("verify {}", again["name"].as_str().unwrap()));

    let recipient = node.new_key("key.txt");
    node.configure(&format!("{}[encryption]\nrecipients = ['{recipient}']", minio.store()));
    let encrypted = import();
    assert_eq!(minio.snapshots(), [encrypted["name"].as_str().unwrap()]);
    assert_eq!(import()["result"], "already-imported");

    let recipient = node.new_key("new.txt");
    node.configure(&format!("{}[encryption]\nrecipients = ['{recipient}']", minio.store()));
    let encrypted = import();
    let name = encrypted["name"].as_str().unwrap();
    node.ok(&format!("export {name} -i new.txt --output a.db"));

    node.ok(&format!("delete {name} --store local"));
    minio.damage(name);
    let last = import();
    assert_eq!(last["result"], "imported");

    // A copy that cannot be read is no proof.
    node.ok(&format!("delete {} --store local", last["name"].as_str().unwrap()));
    drop(minio);
    assert_eq!(node.run("import old/a.db --json").json()[0]["result"], "imported");
}

#[test]
fn revisions_order_files_of_one_time_and_question_the_dates() {
    let node = Node::without_etcd("");
    write(&node, "etcd.db", &raw(), Some(1_700_000_000));
    write(&node, "etcd.db.1", &NEWER[1].bytes(), Some(1_700_000_000));
    assert!(!node.ok("import old/etcd.db old/etcd.db.1").has("lower revision"));
    assert_eq!(revision_at(&node, "latest"), NEWER[0].revision);

    write(&node, "etcd.db.1", &NEWER[1].bytes(), Some(1_700_000_005));
    node.ok("import old/etcd.db old/etcd.db.1 --dry-run").says("old/etcd.db.1 has a later date");
    node.ok("import old/etcd.db.1 --dry-run").says("old/etcd.db.1 has a later date");

    // The lower revision comes second, and so gets the later name.
    write(&node, "etcd.db.1", &NEWER[1].bytes(), Some(1_700_000_000));
    for file in ["etcd.db", "etcd.db.1"] {
        assert!(!node.ok(&format!("import old/{file} --job apart")).has("lower revision"));
    }
    assert_eq!(revision_at(&node, "latest --job apart"), NEWER[0].revision);
    node.ok("prune --job apart --keep 1");
    assert_eq!(revision_at(&node, "latest --job apart"), NEWER[0].revision);
}

#[test]
fn retention_waits_for_the_upload_of_every_import() {
    let minio = Minio::start();
    let proxy = Proxy::to(&minio);
    let job = "[jobs.main]\nkeep = 1\nremote_keep = 5\n";
    let node = Node::without_etcd(&format!("{job}{}", proxy.store()));
    write(&node, "a.db", &raw(), Some(1_700_000_000));
    write(&node, "b.db", &NEWER[1].bytes(), Some(1_700_000_200));
    proxy.when(|request| request.method == "PUT", || Action::error(403, "AccessDenied"));
    node.run("import old/a.db old/b.db --job main").exits(3);
    node.run("prune").says("its upload is pending");
    assert_eq!(node.files().len(), 2);
}

#[test]
fn a_copy_for_new_keys_is_the_latest_and_pushes_out_no_other_file() {
    let node = Node::without_etcd("");
    let use_key = |file: &str| {
        let recipient = node.new_key(file);
        node.configure(&format!(
            "[encryption]\nrecipients = ['{recipient}']\nidentity_file = '{file}'"
        ));
    };
    write(&node, "high.db", &raw(), Some(1_700_000_000));
    write(&node, "low.db", &NEWER[1].bytes(), Some(1_700_000_000));
    use_key("old.txt");
    node.ok("import old/high.db old/low.db");
    node.ok("prune --job imported --keep 1");

    use_key("new.txt");
    node.ok("import old/high.db");
    assert_eq!(revision_at(&node, "latest"), NEWER[0].revision);
    node.ok("import old/low.db");
    node.ok("prune --job imported --keep 2");
    assert_eq!(node.files().len(), 3);
    node.ok("prune --job imported --keep 1");
    assert_eq!(node.files().len(), 2);
    assert_eq!(revision_at(&node, "latest"), NEWER[0].revision);
}
