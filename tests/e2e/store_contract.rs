//! What every kind of store must do, with the same outcome on each.

use std::collections::BTreeSet;
use std::fs;
use std::sync::{Arc, Mutex};

use serde_json::Value;

use crate::lab::node::seconds;
use crate::lab::proxy::is_upload;
use crate::lab::subject::{FOLDER, Subject};
use crate::lab::{Action, Etcd, Node, Proxy, Version, gcs, wait_until};

const LABEL: &str = "naïve 東京 \"q\" $(x) <&>";
const JOB: &str = "[jobs.j]\nkeep = 2\ncompression = 'none'\n\
    metadata = { 'é' = 'naïve 東京 \"q\" $(x) <&>' }\n";
/// Not ours, though each looks the part: no manifest, another series, a folder further down.
const FOREIGN: [&str; 3] = ["j-cp-1-1000000000", "notes über.txt", "old/j-cp-1-1000000001"];

#[test]
fn minio() {
    contract(&Subject::minio());
}

#[test]
fn garage() {
    contract(&Subject::garage());
}

#[test]
fn azurite() {
    contract(&Subject::azurite());
}

#[test]
fn gcs_stand_in() {
    contract(&Subject::gcs());
}

#[test]
fn oss_stand_in() {
    contract(&Subject::oss());
}

#[test]
fn dir() {
    contract(&Subject::dir());
}

#[test]
fn rclone() {
    contract(&Subject::rclone());
}

fn contract(subject: &Subject) {
    let etcd = Etcd::start();
    a_missing_bucket_is_an_error(subject, &etcd);
    for name in FOREIGN {
        subject.view.put(&format!("{FOLDER}/{name}"), name.as_bytes());
    }
    let node = subject.node("cp-1", etcd.url(), &format!("{JOB}{}", subject.table));
    doctor_finds_every_right(subject, &node);
    let kept = five_saves_leave_the_newest_two(subject, &etcd, &node);
    a_blank_host_lists_and_restores(subject, &etcd, &kept);
    if let Some(proxy) = &subject.proxy {
        one_unreadable_manifest_spoils_only_itself(subject, proxy, &kept);
        a_download_goes_on_for_as_long_as_it_moves(&node, proxy, &kept[1]);
        each_kind_of_request_outlasts_a_busy_store(&node, proxy);
        // Ceph answers so for a missing key, and the pins that the deletion asks for are missing.
        proxy.add_fault(|request| {
            request.uri.path().contains("pins").then(|| Action::error(403, "AccessDenied"))
        });
    }

    // Enough to be deleted in a batch, where the store has that.
    for name in node.plant(&kept[0], -116..-100) {
        let manifest = (format!(".manifests/{name}.json"), node.manifest(&name));
        for (key, file) in [manifest, (name.clone(), node.snapshot(&name))] {
            subject.view.put(&format!("{FOLDER}/{key}"), &fs::read(file).unwrap());
        }
    }
    node.ok(&format!("delete {}", kept[0]));
    node.ok("delete --job j --all --yes");
    let auditor = subject.node("auditor", "unix://none", &subject.table);
    auditor.ok("report --since 2020-01-01 --wide").says(&kept[1]).says("Failed uploads: 0");
    assert_eq!(subject.view.keys(), in_folder(&[]));
    assert_eq!(subject.view.get(&format!("{FOLDER}/{}", FOREIGN[0])), FOREIGN[0].as_bytes());
    a_rotten_file_never_arrives_whole(subject, &etcd);
    if subject.proxy.is_some() {
        a_byte_that_changes_on_the_way_fails_the_upload(subject, &etcd);
    }
}

/// The foreign files, and these snapshots with their manifests.
fn in_folder(snapshots: &[String]) -> Vec<String> {
    let ours = snapshots.iter().flat_map(|name| [name.clone(), format!(".manifests/{name}.json")]);
    let all = ours.chain(FOREIGN.map(str::to_owned));
    let mut keys: Vec<_> = all.map(|key| format!("{FOLDER}/{key}")).collect();
    keys.sort();
    keys
}

fn a_missing_bucket_is_an_error(subject: &Subject, etcd: &Etcd) {
    let table = subject.table.replace("backups'", "missing'").replace(":backups", ":missing");
    let node = subject.node("cp-1", etcd.url(), &table);
    node.run("list").exits(3).says("store offsite: cannot list");
    node.run("save").exits(3).says("store offsite: cannot upload");
    node.run("list").exits(3);
}

fn doctor_finds_every_right(subject: &Subject, node: &Node) {
    let report = node.run("doctor --json").json();
    let multipart = subject.proxy.as_ref().map(|_| "multipart");
    for right in ["put", "get", "list", "delete"].into_iter().chain(multipart) {
        let name = format!("store offsite: {right}");
        let check = report["checks"].as_array().unwrap().iter().find(|check| check["name"] == name);
        assert_eq!(check.unwrap()["status"], "ok", "{report:#}");
    }
}

fn five_saves_leave_the_newest_two(subject: &Subject, etcd: &Etcd, node: &Node) -> Vec<String> {
    let mut names = node.save_times(4, "--job j");
    // Enough for an upload in parts.
    etcd.fill_with_noise(6);
    names.push(node.save("--job j"));
    let kept = names.split_off(3);
    assert_eq!(subject.view.keys(), in_folder(&kept));
    let stored = subject.view.get(&format!("{FOLDER}/{}", kept[1]));
    assert!(stored.len() > 6 << 20 && stored == fs::read(node.snapshot(&kept[1])).unwrap());
    kept
}

fn a_blank_host_lists_and_restores(subject: &Subject, etcd: &Etcd, kept: &[String]) {
    let blank = subject.node("spare", "unix://none", &subject.table);
    let records = blank.ok("list --json").json();
    let is_ours =
        |record: &&Value| record["metadata"]["é"] == LABEL && record["status"] == "successful";
    let ours = records.as_array().unwrap().iter().filter(is_ours);
    assert_eq!(ours.map(|record| record["name"].as_str().unwrap()).collect::<Vec<_>>(), kept);

    let mut restored = Etcd::plan(Version::V3_5, 1);
    blank.ok(&format!("restore latest {}", restored.restore_flags(0)));
    restored.start_all();
    assert!(restored.keys(0) == etcd.keys(0));
}

fn one_unreadable_manifest_spoils_only_itself(subject: &Subject, proxy: &Proxy, kept: &[String]) {
    let second = seconds(&kept[0]).to_string();
    for (status, code, mark) in [
        (403, "InvalidObjectState", "unchecked,archived"),
        (409, "BlobArchived", "unchecked,archived"),
        (403, "AccessDenied", "may not be read"),
    ] {
        let second = second.clone();
        proxy.add_fault(move |request| {
            request.uri.path().contains(&second).then(|| Action::error(status, code))
        });
        let blank = subject.node("cp-1", "unix://none", &format!("{JOB}{}", subject.table));
        let listed = blank.ok("list --wide").says(mark);
        assert!(
            listed.stdout.lines().any(|it| it.contains(&kept[1]) && it.ends_with("successful"))
        );
    }
    proxy.add_fault(|_| None);
}

fn a_download_goes_on_for_as_long_as_it_moves(node: &Node, proxy: &Proxy, name: &str) {
    proxy.cut_answers_after(1 << 20);
    proxy.take_requests();
    node.ok(&format!("verify {name} --from offsite"));
    let second = seconds(name).to_string();
    assert!(proxy.take_requests().iter().filter(|request| request.contains(&second)).count() > 6);
    proxy.cut_answers_after(usize::MAX);
}

fn each_kind_of_request_outlasts_a_busy_store(node: &Node, proxy: &Proxy) {
    let refused = Arc::new(Mutex::new(BTreeSet::new()));
    let seen = Arc::clone(&refused);
    proxy.add_fault(move |request| {
        let is_first = seen.lock().unwrap().insert(request.method.to_string());
        is_first.then(|| Action::error(503, "SlowDown"))
    });
    node.ok(&format!("delete {}", node.save("")));
    proxy.add_fault(|_| None);
    assert!(
        ["GET", "HEAD", "PUT", "DELETE"].iter().all(|it| refused.lock().unwrap().contains(*it))
    );
}

fn a_rotten_file_never_arrives_whole(subject: &Subject, etcd: &Etcd) {
    let node = subject.node("cp-2", etcd.url(), JOB);
    let rotten = node.save("--job j");
    let mut bytes = fs::read(node.snapshot(&rotten)).unwrap();
    bytes[100] ^= 1;
    fs::write(node.snapshot(&rotten), &bytes).unwrap();

    node.configure(&format!("{JOB}{}", subject.table));
    node.ok("save --job j").says("no longer matches");
    assert!(!node.listed("offsite", "successful").contains(&rotten));
    assert!(!subject.view.keys().iter().any(|key| key.contains(".etcd-snapshotd")));
}

fn a_byte_that_changes_on_the_way_fails_the_upload(subject: &Subject, etcd: &Etcd) {
    // The GCS client escapes the dot.
    let is_part = |request: &_| is_upload(request) && !request.uri.path().contains("manifests");
    subject.proxy.as_ref().unwrap().rule(move |request| match gcs::bearer(request) {
        Some(_) if is_part(request) => Action::Amend(|request, body| {
            gcs::anonymous_with_short_pages(request);
            body[0] ^= 1;
        }),
        Some(_) => gcs::rule(request),
        None if is_part(request) => Action::Amend(|_, body| body[0] ^= 1),
        None => Action::Pass,
    });
    let node = subject.node("cp-3", etcd.url(), &format!("{JOB}{}", subject.table));
    let name = node.run("save --job j --json").exits(3).says("HTTP 400").name();
    assert!(!subject.view.keys().contains(&format!("{FOLDER}/{name}")));
}

#[test]
fn a_dead_store_and_a_hung_one_neither_delay_nor_spoil_the_others() {
    let etcd = Etcd::start();
    let subjects =
        [("gcs", Subject::gcs()), ("dir", Subject::dir()), ("rclone", Subject::rclone())];
    subjects[2].1.view.run(&["mkdir", &format!("lab:backups/{FOLDER}")], b"");
    let good = subjects.iter().map(|(name, subject)| subject.table.replace("offsite", name));
    // Both come before the others by name. The hung one goes on once the file `go` exists.
    let wait = "['sh', '-c', 'until [ -e \"$GO\" ]; do sleep 0.1; done; exit 1', '{key}']";
    let node = Node::new(etcd.url(), "");
    node.configure(&format!(
        "{}[stores.a-dead]\ntype = 'dir'\npath = 'gone'\n\
         [stores.a-hung]\ntype = 'command'\nput = {wait}\nget = {wait}\ndelete = {wait}\n\
         list = ['true']\ntimeout = '1h'\nenv = {{ GO = '{}' }}",
        good.collect::<String>(),
        node.path("go").display(),
    ));

    std::thread::scope(|scope| {
        let save = scope.spawn(|| node.run("save --json"));
        let arrived = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            wait_until("the good stores' copies", || {
                subjects.iter().all(|(name, _)| node.indexed(name, "successful").len() == 1)
            });
            assert!(!save.is_finished());
        }));
        fs::write(node.path("go"), "").unwrap();
        arrived.unwrap();
        let name = save.join().unwrap().exits(3).says("store a-dead").says("store a-hung").name();
        for (_, subject) in &subjects {
            assert!(
                subject.view.get(&format!("{FOLDER}/{name}"))
                    == fs::read(node.snapshot(&name)).unwrap()
            );
        }
    });
}
