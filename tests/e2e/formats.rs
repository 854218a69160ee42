//! Files that released versions wrote must stay readable, so never edit `tests/data/formats`.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};

use crate::changelog::{export, restored, revision_at, segments};
use crate::lab::node::tree;
use crate::lab::{Node, Version, output_of, repository};

const FIRST: &str = "hourly-cp-1-1798208045.zst";
const SECOND: &str = "hourly-cp-1-1798208046.zst";
const INDEX: &str = "state/index.json";
const MANIFEST: &str = "state/snapshots/.manifests/hourly-cp-1-1798208046.zst.json";
const PIN: &str = "state/snapshots/.pins/hourly-cp-1-1798208045.zst.json";
const DRILL: &str = "state/snapshots/.drills/1798208045135-cp-1.json";
const NEWER: &str = r#"{"version": 2, "state": ["of", "another", "shape"]}"#;
const REFUSAL: &str = "has format version 2, which needs a newer etcd-snapshotd";

/// The node that the samples are from, moved into a temporary folder. Its store is not mounted.
fn version_1() -> Node {
    let (node, samples) = (Node::without_etcd(""), repository("tests/data/formats/v1"));
    let moved = |text: &str| {
        let here = node.path("").display().to_string();
        text.replace("/var/lib/etcd-snapshotd", "/var/lib/state").replace("/var/lib/", &here)
    };
    for (path, contents) in tree(&samples) {
        let target = node.dir.path().join(path.strip_prefix(&samples).unwrap());
        match contents.map(String::from_utf8) {
            None => fs::create_dir_all(target),
            Some(Ok(text)) => fs::write(target, moved(&text)),
            Some(Err(binary)) => fs::write(target, binary.into_bytes()),
        }
        .unwrap();
    }
    fs::rename(node.path("etcd-snapshotd.toml"), node.path("config.toml")).unwrap();
    node
}

/// With nothing but the files in the snapshot folder to go by.
fn version_1_without_index() -> Node {
    let node = version_1();
    fs::remove_file(node.path(INDEX)).unwrap();
    fs::create_dir(node.path("nas")).unwrap();
    node
}

fn read(node: &Node, file: &str) -> Value {
    serde_json::from_slice(&fs::read(node.path(file)).unwrap()).unwrap()
}

/// `found` may have gained fields, but has lost and changed none.
#[track_caller]
fn assert_holds(found: &Value, sample: &Value, place: &str) {
    match sample {
        Value::Object(fields) => {
            for (key, value) in fields {
                assert_holds(&found[key], value, &format!("{place}.{key}"));
            }
        }
        Value::Array(items) => {
            assert_eq!(found.as_array().map(Vec::len), Some(items.len()), "{place}: {found}");
            for (number, item) in items.iter().enumerate() {
                assert_holds(&found[number], item, &format!("{place}[{number}]"));
            }
        }
        _ => assert_eq!(found, sample, "{place}"),
    }
}

#[test]
fn a_configuration_of_version_1_means_what_it_meant() {
    let node = version_1();
    let expected = json!({
        "node_name": "cp-1", "cluster_name": "prod", "state_dir": node.path("state"),
        "min_free_space": "1.0 MiB", "compression_threads": 2, "warnings": [],
        "etcd": {
            "endpoints": [format!("unix://{}", node.path("etcd/client:0").display())],
            "min_available": 1,
        },
        "jobs": {"hourly": {
            "schedule": "@hourly", "timezone": "Europe/Berlin", "jitter": "45s", "timeout": "5m",
            "compression": "zstd", "compression_level": 6, "drill_schedule": "@weekly",
            "keep": 7, "remote_keep": {"hourly": 24, "daily": 7},
            "stores": ["nas"], "metadata": {"site": "Zürich"},
        }},
        "stores": {"nas": {
            "type": "dir", "path": node.path("nas"), "folder": "prod", "upload_limit": "20.0 MiB/s",
        }},
        "metrics": {"listen": "127.0.0.1:9379"},
    });
    assert_holds(&node.ok("check-config --json").json(), &expected, "settings");
}

#[test]
fn an_index_of_version_1_keeps_its_history_and_what_it_knows_of_a_store_that_is_down() {
    let node = version_1();
    let mut sample = read(&node, INDEX);
    assert_holds(&node.run("list --json").exits(3).json(), &sample["records"], "list");
    node.run("status")
        .exits(1)
        .says(sample["jobs"]["hourly"]["lastError"]["message"].as_str().unwrap());

    let rewritten = node.index();
    assert_ne!(rewritten["updatedAt"], sample["updatedAt"]);
    // The copies of the samples have other times.
    sample["stores"]["local"]["stamps"] = json!({});
    for part in ["records", "jobs", "stores", "drills"] {
        assert_holds(&rewritten[part], &sample[part], part);
    }
}

#[test]
fn a_manifest_of_version_1_vouches_for_its_snapshot() {
    let node = version_1_without_index();
    let mut manifest = read(&node, MANIFEST);
    manifest.as_object_mut().unwrap().remove("version");
    assert_holds(&node.ok("list --store local --json").json()[1], &manifest, "record");
    let verified = json!({"name": SECOND, "revision": 8, "sha256": manifest["sha256"]});
    assert_holds(&node.ok("verify latest --json").json(), &verified, "verify");
}

#[test]
fn a_pin_of_version_1_holds_and_gives_its_reason() {
    let node = version_1_without_index();
    // Otherwise the pin would be worked out from the two manifests.
    fs::remove_file(node.snapshot(SECOND)).unwrap();
    node.run("status").says(&format!("{FIRST} is pinned, since etcd's keys fell from 6 to 0"));
    node.run(&format!("delete {FIRST}")).exits(1).says("is pinned");
    assert_holds(&node.index()["stores"]["local"]["pins"][FIRST], &read(&node, PIN), "pin");
}

#[test]
fn a_drill_report_of_version_1_is_the_last_good_drill() {
    let node = version_1_without_index();
    assert_holds(&node.status()["lastGoodDrill"], &read(&node, DRILL), "drill");
}

#[test]
fn a_newer_configuration_is_refused_for_its_version_and_not_for_its_keys() {
    let node = Node::without_etcd("");
    node.write_config("a_new_key = 1\nversion = 2");
    node.run("check-config").exits(2).says(":2: version: ").says(REFUSAL);
    node.write_config("version = '0.1.0'");
    node.run("check-config").exits(2).says("write 1, or remove it");
}

#[test]
fn a_newer_index_stops_every_command_and_stays() {
    let node = version_1();
    fs::write(node.path(INDEX), NEWER).unwrap();
    for command in ["status", "prune", "drill", "verify --all", &format!("pin {FIRST}")] {
        node.run(command).exits(1).says(REFUSAL);
    }
    assert_eq!(fs::read_to_string(node.path(INDEX)).unwrap(), NEWER);
}

#[test]
fn a_newer_manifest_stays_and_so_does_its_snapshot() {
    let node = version_1_without_index();
    node.ok("verify --all --repair");
    fs::write(node.path(MANIFEST), NEWER).unwrap();
    fs::write(node.snapshot(SECOND), "cut").unwrap();
    node.ok("list").says(REFUSAL);
    node.ok("prune --adopt").says(REFUSAL);
    node.run("verify --all --repair").exits(1).says(REFUSAL);
    node.run(&format!("delete {SECOND}")).exits(1).says(REFUSAL);
    assert_eq!(fs::read_to_string(node.path(MANIFEST)).unwrap(), NEWER);
    assert_eq!(node.files(), [FIRST, SECOND]);
}

#[test]
fn a_newer_pin_holds_and_stays_even_beside_a_damaged_one() {
    let node = version_1_without_index();
    let newer = node.path(&format!("nas/prod/.pins/{FIRST}.json"));
    fs::create_dir_all(newer.parent().unwrap()).unwrap();
    fs::write(&newer, NEWER).unwrap();
    fs::write(node.path(PIN), "{").unwrap();
    for command in ["pin", "unpin"] {
        node.run(&format!("{command} {FIRST}")).exits(1).says(REFUSAL);
    }
    node.run(&format!("delete {FIRST}")).exits(1).says("is pinned");
    assert_eq!(fs::read_to_string(newer).unwrap(), NEWER);
}

#[test]
fn a_newer_drill_report_is_warned_of_until_it_can_be_read() {
    let node = version_1_without_index();
    let readable = fs::read(node.path(DRILL)).unwrap();
    fs::write(node.path(DRILL), NEWER).unwrap();
    node.ok("list").says(REFUSAL);
    assert_eq!(node.run("status --json").says(REFUSAL).json()["lastGoodDrill"], Value::Null);
    assert_eq!(fs::read_to_string(node.path(DRILL)).unwrap(), NEWER);

    // As an upgrade would make it.
    fs::write(node.path(DRILL), readable).unwrap();
    assert_eq!(node.status()["lastGoodDrill"]["result"], "passed");
}

/// A snapshot at revision 3, two segments, and an open one that a kill left.
fn change_log_of_version_1() -> Node {
    let (node, samples) = (Node::without_etcd(""), repository("tests/data/formats/v1-changelog"));
    fs::create_dir(node.path("state")).unwrap();
    output_of(Command::new("cp").arg("-r").arg(samples).arg(node.snapshot("")));
    node
}

#[test]
fn a_change_log_of_version_1_gives_its_revisions_times_and_leases() {
    let node = change_log_of_version_1();
    let etcd = restored(&node, Version::V3_5, "latest --to-revision end --bump-revision 0");
    assert_eq!((etcd.revision(), etcd.hash(0)), (7, json!(1_957_768_468)));
    assert!(etcd.ctl("lease timetolive 78e8a2adaa6c0416").contains("TTL(900s)"));
    assert_eq!(revision_at(&node, "latest --to-time 2026-12-25T14:46:00Z"), 6);
}

/// A store with two merged hours, their parts in subfolders, and a third hour only in its subfolder.
#[test]
fn a_change_log_of_version_2_gives_what_is_merged_and_what_is_in_subfolders() {
    let node = Node::without_etcd("");
    let (samples, store) = (repository("tests/data/formats/v2-changelog"), node.path("store"));
    output_of(Command::new("cp").arg("-r").arg(samples).arg(&store));
    node.configure(&format!("[stores.offsite]\ntype = 'dir'\npath = '{}'", store.display()));
    let etcd = restored(&node, Version::V3_5, "latest --to-revision end --bump-revision 0");
    assert_eq!((etcd.revision(), etcd.hash(0)), (8, json!(3_204_619_790_u32)));
    assert_eq!(revision_at(&node, "latest --to-time 2026-12-29T10:00:00Z"), 6);
}

#[test]
fn a_newer_segment_or_timeline_is_refused_and_stays() {
    let node = change_log_of_version_1();
    let mut files: Vec<_> = segments(&node).into_iter().map(|(.., path)| path).take(1).collect();
    files.push(node.snapshot(".changelog/b977c73994d84a7e.json"));
    let mut segment = fs::read(&files[0]).unwrap();
    segment[9] = 2;
    for (file, newer) in files.iter().zip([segment, NEWER.into()]) {
        fs::write(file, &newer).unwrap();
        export(&node, "latest --to-revision end").exits(1).says(REFUSAL);
        node.run("verify --all --repair");
        assert_eq!(fs::read(file).unwrap(), newer);
    }
    let open = node.snapshot(".changelog/open");
    let mut newer = fs::read(&open).unwrap();
    newer[9] = 2;
    fs::write(&open, &newer).unwrap();
    node.configure("[jobs.hourly]\nchangelog = true");
    node.daemon().wait_for_log(REFUSAL, 1);
    assert_eq!(fs::read(open).unwrap(), newer);
}

/// A wipe between two snapshots, the loss of a third, and no index.
fn ledger_of_version_1() -> Node {
    let (node, samples) =
        (Node::without_etcd("[jobs.hourly]"), repository("tests/data/formats/v1-ledger"));
    output_of(Command::new("cp").arg("-r").arg(samples).arg(node.path("state")));
    node
}

#[test]
fn a_ledger_of_version_1_keeps_a_loss_and_manifests_keep_their_histories() {
    const BEFORE: &str = "hourly-cp-1-1798236079.zst";
    let node = ledger_of_version_1();
    node.run("status")
        .exits(1)
        .says("hourly-cp-1-1798236078.zst is lost")
        .says(&format!("restore {BEFORE}"));
    assert_eq!(node.ok("verify latest --json").json()["revision"], 1);
    assert_eq!(node.ok("verify latest --cluster-id 5a88d5570ec90a09 --json").name(), BEFORE);
    let mut manifest = read(&node, "state/snapshots/.manifests/hourly-cp-1-1798236080.zst.json");
    manifest.as_object_mut().unwrap().remove("version");
    assert_holds(&node.ok("list --json").json()[1], &manifest, "record");
}

#[test]
fn a_newer_ledger_is_refused_and_stays() {
    let node = ledger_of_version_1();
    fs::write(node.path("state/ledger.json"), NEWER).unwrap();
    node.run("list").exits(1).says("ledger.json").says(REFUSAL);
    assert_eq!(fs::read_to_string(node.path("state/ledger.json")).unwrap(), NEWER);
}

#[test]
fn a_plan_and_a_journal_of_version_1_are_read_and_newer_ones_refused() {
    use crate::discovery::{bare_node, run, write};
    let (node, journal) = (bare_node(), "state/cluster-restore/journal.json");
    let samples = repository("tests/data/formats/v1-cluster-restore");
    write(&node, "plan.json", fs::read(samples.join("plan.json")).unwrap());
    write(&node, journal, fs::read(samples.join("journal.json")).unwrap());
    let release = "cluster restore --plan plan.json --phase release";
    run(&node, release).exits(0).says("was already done");
    for file in [journal, "plan.json"] {
        write(&node, file, NEWER);
        run(&node, release).exits(1).says(&format!("{file} {REFUSAL}"));
    }
}

#[test]
fn evidence_of_version_1_gives_its_figures_and_acts() {
    let sample = repository("tests/data/formats/v1-evidence");
    let node = Node::without_etcd("[stores.nas]\ntype = 'dir'\npath = 'nas'");
    output_of(Command::new("cp").arg("-r").arg(sample).arg(node.path("nas")));
    let period = "--since 2026-12-30T07:21:31Z --until 2026-12-30T07:21:47Z";
    let report = node.ok(&format!("report {period} --json")).json();
    let count = |field: &str| report[field].as_array().unwrap().len();
    assert_eq!(
        ["gaps", "problems", "drills", "manualActs", "warnings"].map(count),
        [0, 1, 1, 12, 0]
    );
    assert_eq!(report["drills"][0]["user"], json!({"name": "root", "login": "operator"}));
    let worst = report["recoveryPoint"]["worstSeconds"].as_f64().unwrap();
    assert!((5.0..5.2).contains(&worst), "{report:#}");
}
