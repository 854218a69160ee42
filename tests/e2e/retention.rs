//! What is pruned and deleted, and above all what is not.

use std::fs;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use crate::lab::node::seconds;
use crate::lab::{Action, Etcd, Minio, Node, Proxy, samples, wait_until};

/// A node with `count` snapshots of job `j`, all of them in the store too.
fn node_with(count: i64, etcd: &Etcd, store: &str) -> Node {
    let node = Node::new(etcd.url(), &format!("[jobs.j]\nkeep = 0\n{store}"));
    node.plant(&node.save("--job j"), 2 - count..0);
    node.save("--job j");
    node
}

#[test]
fn nodes_that_share_a_folder_each_keep_their_own_count() {
    let (etcd, minio) = (Etcd::start(), Minio::start());
    let config = format!("[jobs.j]\nschedule = '@every 1s'\nkeep = 5\n{}", minio.store());
    // One name is the start of another.
    let nodes = ["cp-1", "cp-1-1", "cp-2"].map(|name| Node::named(name, etcd.url(), &config));
    for mut daemon in nodes.each_ref().map(Node::daemon) {
        daemon.wait_for_log(": saved ", 8);
        daemon.stop();
    }
    let mut kept = Vec::new();
    for node in &nodes {
        node.save("--job j");
        assert_eq!(node.files().len(), 5);
        kept.extend(node.files());
    }
    kept.sort();
    assert_eq!(minio.snapshots(), kept);
    assert_eq!(nodes[0].listed("offsite", "successful").len(), 15);
}

#[test]
fn remote_keep_follows_keep_and_the_policy_is_printed() {
    let (etcd, minio) = (Etcd::start(), Minio::start());
    let node = node_with(15, &etcd, &minio.store());
    node.configure(&format!("[jobs.j]\nkeep = 15\n{}", minio.store()));
    node.ok("prune").says("job j, store offsite: keep 15").says("number 15 of the newest 15");
    assert_eq!(minio.snapshots().len(), 15);

    node.configure(&format!("[jobs.j]\nkeep = 7\n{}prune = false", minio.store()));
    node.ok("prune --dry-run")
        .says("would delete  older than the newest 7")
        .says("the bucket's own rules");
    node.run("status").says("15 snapshots are more than twice the limit of 7");
    assert_eq!(node.files().len(), 15);
    node.save("--job j");
    assert_eq!((node.files().len(), minio.snapshots().len()), (7, 16));

    // What the bucket's rules remove is not uploaded again.
    minio.delete(&node.files()[0]);
    node.save("--job j");
    minio.delete(&node.files()[0]);
    node.save("");
    assert_eq!(minio.snapshots().len(), 16);
}

#[test]
fn the_latest_captures_survive_whatever_their_revisions() {
    let mut etcd = Etcd::start();
    let node = Node::new(etcd.url(), "[jobs.j]\nkeep = 2\ncompression = 'none'");
    etcd.fill(96, |_| Vec::new());
    let mut names = Vec::new();
    for revision in [98, 99, 100, 99] {
        if names.len() == 3 {
            etcd.restore_with_etcdutl(0, &node.snapshot(&node.files()[0]), &[]);
            etcd.restart(0);
        } else {
            etcd.ctl("put a 1");
        }
        let saved = node.ok("save --job j --json");
        assert_eq!(saved.json()["revision"], revision);
        names.push(saved.name());
        assert_eq!(node.files(), names[names.len().saturating_sub(2)..]);
    }
}

#[test]
fn every_way_to_write_a_folder_prunes_alike() {
    let (etcd, minio) = (Etcd::start(), Minio::start());
    let folders = [("a", "a/"), ("b/", "b/"), ("/a//c", "a/c/"), ("", "")];
    let store = |(number, (folder, _))| {
        format!(
            "{}folder = '{folder}'\n",
            crate::lab::minio::store(&format!("s{number}"), &minio.url)
        )
    };
    let node = Node::new(
        etcd.url(),
        &format!(
            "[jobs.j]\nkeep = 2\n{}",
            folders.into_iter().enumerate().map(store).collect::<String>()
        ),
    );
    let names = node.save_times(5, "--job j");

    let with_manifest = |prefix: &str, name: &String| {
        [format!("{prefix}{name}"), format!("{prefix}.manifests/{name}.json")]
    };
    let mut expected: Vec<_> = folders
        .iter()
        .flat_map(|(_, prefix)| names[3..].iter().flat_map(|name| with_manifest(prefix, name)))
        .collect();
    let mut keys = minio.keys();
    expected.sort();
    keys.sort();
    assert_eq!(keys, expected);
}

#[test]
fn only_what_is_provably_of_the_series_is_pruned() {
    let etcd = Etcd::start();
    let node = Node::new(etcd.url(), "[jobs.etcd]\nkeep = 1\n[jobs.retired]\nkeep = 2");
    let model = node.save("--job etcd");
    let mut spared =
        [node.save_times(2, "--name etcd-preupgrade"), node.save_times(2, "--job retired")]
            .concat();
    let odd = node.plant(&model, [-5, -4, -3, -2, 86_400]);
    let edit = |name: &str, from: &str, to: &str| {
        fs::write(
            node.manifest(name),
            fs::read_to_string(node.manifest(name)).unwrap().replace(from, to),
        )
        .unwrap();
    };
    fs::remove_file(node.manifest(&odd[0])).unwrap();
    edit(&odd[1], "\"prod\"", "\"staging\"");
    edit(&odd[2], "\"version\": 1", "\"version\": 99");
    edit(&odd[3], "{", "");
    spared.extend(odd.iter().cloned());
    for stranger in ["notes.txt".to_owned(), format!("{model}.bak")] {
        fs::write(node.snapshot(&stranger), "mine").unwrap();
        spared.push(stranger);
    }

    node.configure("[jobs.etcd]\nkeep = 1");
    spared.push(node.save("--job etcd"));
    spared.sort();
    assert_eq!(node.files(), spared);
    let ran = node.ok("prune").says("dated in the future").says("--adopt").says("another cluster");
    ran.says("needs a newer etcd-snapshotd").says("manifest is damaged");
    node.run(&format!("delete {}", odd[1])).exits(1).says("belongs to cluster staging");
    assert_eq!(node.files(), spared);

    node.run("prune --job etcd-preupgrade").exits(2).says("--keep");
    node.ok("prune --job etcd-preupgrade --keep 1");
    assert_eq!(node.files().len(), spared.len() - 1);
    node.ok("prune --adopt").says("not adopted: its manifest has format version 99");
    assert!(fs::read_to_string(node.manifest(&odd[2])).unwrap().contains("99"));
}

#[test]
fn one_locked_object_stops_no_other_delete_and_is_tried_again() {
    let (etcd, minio) = (Etcd::start(), Minio::start());
    let proxy = Proxy::to(&minio);
    let node = node_with(11, &etcd, &proxy.store());
    let names = node.files();
    let (locked, gone) = (format!("/backups/{}", names[4]), format!("/backups/{}", names[5]));
    proxy.rule(move |request| match request.uri.path() {
        _ if request.method != "DELETE" => Action::Pass,
        path if path == locked => Action::error(403, "ObjectLocked"),
        path if path == gone => {
            Action::Rewrite(|response| *response.status_mut() = http::StatusCode::NOT_FOUND)
        }
        _ => Action::Delay(Duration::from_millis(100)),
    });
    node.configure(&format!("[jobs.j]\nschedule = '@yearly'\nkeep = 1\n{}", proxy.store()));

    node.run("prune")
        .exits(3)
        .says(&format!("cannot delete {}: HTTP 403 Forbidden: ObjectLocked", names[4]));
    let left = [names[4].clone(), names[10].clone()];
    assert_eq!(
        (minio.snapshots(), node.listed("offsite", "successful")),
        (left.to_vec(), left.to_vec())
    );
    assert!((2..=3).contains(&proxy.most_deletes_at_once()));
    node.ok("save --job j").says("pruning failed");
    node.run("status").exits(1).says("ObjectLocked");

    proxy.heal();
    let _daemon = node.daemon();
    wait_until("the retry", || minio.keys().len() == 2 && node.run("status").code == Some(0));
}

#[test]
fn many_snapshots_go_in_a_batch_but_not_one_that_has_just_been_pinned() {
    let (etcd, minio) = (Etcd::start(), Minio::start());
    let proxy = Proxy::to(&minio);
    let node = node_with(40, &etcd, &proxy.store());
    let names = node.files();
    // The scan does not see the pin, as if another node wrote it just after that.
    minio.put(&format!(".pins/{}.json", names[7]), b"{}");
    let is_first = AtomicBool::new(true);
    proxy.when(
        move |request| {
            request.uri.query().is_some_and(|query| query.contains(".pins"))
                && is_first.swap(false, Ordering::SeqCst)
        },
        || Action::Reply(200, "<ListBucketResult></ListBucketResult>".to_owned()),
    );
    proxy.take_requests();

    node.ok("prune --job j --keep 1");
    assert_eq!(minio.snapshots(), [names[7].clone(), names[39].clone()]);
    assert_eq!(minio.keys().len(), 5);
    let requests = proxy.take_requests();
    assert!(requests.len() < 15, "{requests:#?}");
}

#[test]
fn snapshots_go_one_by_one_if_the_batch_is_refused_or_the_bucket_may_have_locks() {
    let (etcd, minio) = (Etcd::start(), Minio::start());
    let proxy = Proxy::to(&minio);
    for (refused, batches) in [("delete", 1), ("object-lock", 0)] {
        let node = node_with(20, &etcd, &format!("{}folder = '{refused}'", proxy.store()));
        proxy.when(
            move |request| request.uri.query().is_some_and(|query| query.starts_with(refused)),
            || Action::error(403, "AccessDenied"),
        );
        proxy.take_requests();
        node.ok("prune --job j --keep 1");
        assert_eq!(minio.keys().iter().filter(|key| key.starts_with(refused)).count(), 2);
        assert_eq!(proxy.take_requests().concat().matches("POST").count(), batches);
    }
}

#[test]
fn a_store_that_cannot_be_listed_is_not_pruned() {
    let (etcd, minio) = (Etcd::start(), Minio::start());
    let proxy = Proxy::to(&minio);
    let node = node_with(3, &etcd, &proxy.store());
    node.configure(&format!("[jobs.j]\nkeep = 1\n{}", proxy.store()));
    proxy.when(
        |request| request.uri.query().is_some_and(|query| query.contains("manifests")),
        || Action::error(500, "InternalError"),
    );
    node.ok("save --job j").says("pruning failed");
    node.run("prune").exits(3).says("nothing was deleted");
    assert_eq!((node.files().len(), minio.snapshots().len()), (1, 4));
}

#[test]
fn k3s_snapshots_are_listed_and_pruned_only_once_checked_and_adopted() {
    let (etcd, minio) = (Etcd::start(), Minio::start());
    let node = Node::new(etcd.url(), &format!("[jobs.etcd-snapshot]\nkeep = 2\n{}", minio.store()));
    let ours = node.save("--job etcd-snapshot");
    let zip = samples::k3s_zip();
    let [old, good, cut] =
        [1, 2, 3].map(|second| format!("etcd-snapshot-cp-1-170000000{second}.zip"));
    for (name, bytes) in [(&old, &zip[..]), (&good, &zip), (&cut, &zip[..2000])] {
        fs::write(node.snapshot(name), bytes).unwrap();
        minio.put(name, bytes);
    }
    node.ok("list --job etcd-snapshot").says(&old).says("unchecked").says("prune --adopt");
    node.ok("prune");
    node.ok("prune --adopt --dry-run").says("would delete");
    assert_eq!((node.files().len(), minio.keys().len()), (4, 5));

    node.ok("prune --adopt").says("not adopted");
    let left = vec![good, cut, ours];
    assert_eq!((node.files(), minio.snapshots()), (left.clone(), left));
    assert_eq!(node.ok("list --json --store offsite").json()[0]["revision"], 204);
}

#[test]
fn delete_takes_exact_names_and_a_copy_deleted_on_purpose_stays_away() {
    let (etcd, minio) = (Etcd::start(), Minio::start());
    let node = Node::new(etcd.url(), &minio.store());
    let names = node.save_times(3, "");
    node.run(&format!("delete {} on-demand-cp-1-5.zip", names[0])).exits(1).says("deleted nothing");
    node.run("delete ../index.json").exits(2);
    assert_eq!(node.files(), names);

    node.ok(&format!("delete {}", names[0]));
    assert_eq!(
        node.ok(&format!("delete {} --store offsite --json", names[1])).json()[0]["deleted"],
        true
    );
    // The ledger remembers that without the index.
    fs::remove_file(node.path("state/index.json")).unwrap();
    node.ok("list");
    // Nobody asked for this one to go.
    minio.delete(&names[2]);
    let newest = node.ok("save --json").says("something else removed").name();
    assert_eq!(minio.snapshots(), [names[2].clone(), newest]);
    assert_eq!((node.files().len(), minio.keys().len()), (3, 4));
    assert!(node.leftovers().is_empty());
}

#[test]
fn a_renamed_nodes_series_stays_until_it_is_deleted_whole() {
    let (etcd, minio) = (Etcd::start(), Minio::start());
    let mut node = node_with(3, &etcd, &minio.store());
    node.name = "cp-9".to_owned();
    node.configure(&format!("[jobs.j]\nkeep = 1\n{}", minio.store()));
    let new = node.save_times(2, "--job j").split_off(1);
    node.run("delete --job j --node cp-1 --all").exits(2).says("--yes");
    assert_eq!(minio.snapshots().len(), 4);
    node.ok("delete --job j --node cp-1 --all --yes");
    assert_eq!((node.files(), minio.snapshots()), (new.clone(), new));
}

#[test]
fn calendar_rules_keep_each_local_day_across_a_clock_change_and_say_why() {
    let (etcd, minio) = (Etcd::start(), Minio::start());
    let config = |keep| format!("[jobs.j]\ntimezone = 'Europe/Berlin'\n{keep}\n{}", minio.store());
    let node = Node::new(etcd.url(), &config("keep = 0"));
    let model = node.save("--job j");
    // The clocks went forward on the 30th. An hour before each midnight, and at each midnight.
    let times = ["28T22", "28T23", "29T22", "29T23", "30T21", "30T22", "31T21"].map(|time| {
        format!("2025-03-{time}:00:00Z").parse::<jiff::Timestamp>().unwrap().as_second()
    });
    let names = node.plant(&model, times.map(|time| time - seconds(&model)));
    node.ok(&format!("delete {}", node.save("--job j")));
    node.ok(&format!("delete {model}"));

    node.configure(&config(
        "keep = { last = 1, daily = 3 }\nremote_keep = { last = 0, within = '25h' }",
    ));
    node.ok("check-config").says("daily = 3").says("within = \"1d1h\"");
    node.ok("prune --dry-run")
        .says("store local: keep last 1, 3 daily")
        .says("number 1 of the newest 1; daily 1 of 3")
        .says("would delete  no rule keeps it")
        .says("within 1d1h of the newest");
    assert_eq!(node.files(), names);
    node.ok("prune");
    assert_eq!(node.files(), [2, 4, 6].map(|index| names[index].clone()));
    // Long after the last snapshot, `within` has still not emptied the bucket.
    assert_eq!(minio.snapshots(), names[4..]);
}

#[test]
fn a_policy_that_keeps_nothing_or_is_misspelt_is_refused() {
    for (keep, cause) in [
        ("keep = { last = 0 }", "keeps nothing"),
        ("remote_keep = { last = 0, daily = 0, within = '0s' }", "remote_keep = 0 to keep all"),
        ("keep = { dayly = 7 }", "daily"),
        ("keep = { daily = -1 }", "whole number"),
        ("keep = { within = 48 }", "not a duration"),
    ] {
        Node::without_etcd(&format!("[jobs.j]\n{keep}")).run("prune").exits(2).says(cause);
    }
    Node::without_etcd("[jobs.j.keep]\ndaily = '7'").ok("check-config").says("last = 5\ndaily = 7");
}

#[test]
fn prune_spares_a_snapshot_whose_upload_is_pending() {
    let (etcd, minio) = (Etcd::start(), Minio::start());
    let node = Node::new(etcd.url(), "[jobs.j]");
    let newest = node.save("--job j");
    let older = node.plant(&newest, [-2, -1]);
    node.configure(&format!("[jobs.j]\nkeep = 1\nremote_keep = 5\n{}", minio.store()));
    node.ok("prune")
        .says("upload is pending")
        .says(&format!("{}, which store offsite never got", older[0]));
    assert_eq!(node.files(), [older[1].clone(), newest]);
}
