//! The evidence record, and what `report` makes of it.

use std::fs;

use jiff::Timestamp;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::changelog::{JOB, Recording};
use crate::lab::node::entries;
use crate::lab::{Action, Etcd, Minio, Node, Proxy, Version, wait_until};

const DAY: i64 = 86_400;
const LATELY: &str = "report --since 2020-01-01";

/// A folder on another filesystem, so it counts as off the node. A bucket would refuse a wrong clock.
struct Nas(TempDir);

impl Nas {
    fn new() -> Self {
        let nas = Self(tempfile::tempdir_in("/dev/shm").unwrap());
        fs::create_dir(nas.0.path().join("up")).unwrap();
        nas
    }

    fn store(&self) -> String {
        format!("[stores.nas]\ntype = 'dir'\npath = '{}/up'\n", self.0.path().display())
    }

    fn go(&self, from: &str, to: &str) {
        fs::rename(self.0.path().join(from), self.0.path().join(to)).unwrap();
    }

    fn evidence(&self) -> Vec<std::path::PathBuf> {
        let folder = self.0.path().join("up/.evidence");
        entries(&folder).iter().map(|name| folder.join(name)).collect()
    }
}

fn blank(store: &str) -> Node {
    Node::named("auditor", "unix://none", store)
}

fn second(time: &Value) -> i64 {
    time.as_str().unwrap().parse::<Timestamp>().unwrap().as_second()
}

fn events(entries: &Value) -> Vec<&str> {
    entries.as_array().unwrap().iter().map(|entry| entry["event"].as_str().unwrap()).collect()
}

/// Each command takes a moment by the clock too.
#[track_caller]
fn assert_near(seconds: impl Into<f64>, expected: i64) {
    let (seconds, expected) = (seconds.into(), f64::from(i32::try_from(expected).unwrap()));
    assert!((seconds - expected).abs() < 120.0, "{seconds} is not {expected}");
}

#[test]
fn a_quarter_with_an_outage_has_the_right_figures() {
    let (etcd, nas) = (Etcd::start(), Nas::new());
    let config = format!("[jobs.daily]\nschedule = '@daily'\nkeep = 5\n{}", nas.store());
    let node = Node::new(etcd.url(), &config).with_a_clock();
    let start = (Timestamp::now().as_second() / DAY - 92) * DAY;
    for day in 0..=90 {
        match day {
            40 => nas.go("up", "down"),
            43 => nas.go("down", "up"),
            _ => {}
        }
        node.set_clock(start + day * DAY + 2 - Timestamp::now().as_second());
        node.run("save --job daily").exits(if (40..43).contains(&day) { 3 } else { 0 });
    }
    assert_eq!(nas.evidence().len(), 91);

    let date = |day| Timestamp::from_second(start + day * DAY).unwrap().strftime("%F").to_string();
    let (auditor, quarter) =
        (blank(&nas.store()), format!("report --since {} --until {}", date(1), date(90)));
    let report = auditor.ok(&format!("{quarter} --json")).json();
    // 85 days have an age from 0 to 1 day, and the other four count only for the first of theirs.
    let points = &report["recoveryPoint"];
    assert_near(points["usualSeconds"].as_f64().unwrap(), DAY * 89 / 2 / 86);
    assert_near(points["worstSeconds"].as_f64().unwrap(), 4 * DAY);
    let [gap] = &report["gaps"].as_array().unwrap()[..] else { panic!("{report:#}") };
    assert_eq!([&gap["from"], &gap["until"]].map(|at| (second(at) - start) / DAY), [39, 43]);
    assert!(gap["causes"][0].as_str().unwrap().starts_with("cp-1: store nas: cannot upload"));
    assert_eq!([&report["snapshotsSaved"], &report["uploadsFailed"]], [89, 3]);
    let rule = "job daily (keep 5): older than the newest 5";
    let pruned = |store| json!({"store": store, "rule": rule, "copies": 85});
    assert_eq!(report["pruned"], json!([pruned("local"), pruned("nas")]));
    assert_eq!([&report["manualActs"], &report["problems"], &report["warnings"]], [&json!([]); 3]);
    auditor.ok(&quarter).says("off the node: 12h25m").says("Gaps in coverage FROM");

    // A period that begins in the outage finds the last recovery point before it.
    let inside = auditor.ok(&format!("report --since {} --until {} --json", date(41), date(42)));
    assert_near(inside.json()["recoveryPoint"]["worstSeconds"].as_f64().unwrap(), 3 * DAY);

    // An auditor may have another name for the store.
    let renamed = blank(&nas.store().replace("stores.nas", "stores.audit"));
    let alone = renamed.ok(&format!("{quarter} --json --from audit")).json();
    assert_eq!(alone["pruned"], json!([pruned("audit")]));
    assert_eq!(alone["recoveryPoint"], report["recoveryPoint"]);

    let files = nas.evidence();
    fs::remove_file(&files[10]).unwrap();
    fs::write(&files[20], "{").unwrap();
    fs::write(&files[30], r#"{"version": 2}"#).unwrap();
    let flawed = auditor.ok(&quarter).says("the record of node cp-1 lacks 1 file");
    flawed.says("is damaged").says("needs a newer etcd-snapshotd");
}

#[test]
fn every_manual_act_is_in_the_store_at_once_with_the_user_behind_sudo() {
    let (etcd, minio) = (Etcd::start(), Minio::start());
    let mut node = Node::new(etcd.url(), &minio.store());
    let user = "<script>alert(1)</script>\u{1b}[2J";
    node.set_env("SUDO_USER", user);
    node.set_env("ETCD_SNAPSHOTD_ETCD_BINARY", Version::V3_5.binary());
    etcd.put("/<b>key", "");
    let names = node.save_times(3, "");
    etcd.ctl("del /<b>key");
    for command in [
        &format!("pin {}", names[0]),
        &format!("unpin {}", names[0]),
        "drill",
        "restore latest --dry-run",
        "restore latest --data-dir new",
        "recover --snapshot latest --prefix /<b>",
        "recover --snapshot latest --prefix /<b> --apply",
        "prune --job on-demand --keep 2",
        &format!("delete {} {}", names[1], names[2]),
    ] {
        node.ok(command);
    }
    assert!(minio.snapshots().is_empty());

    let auditor = blank(&minio.store());
    let report = auditor.ok(&format!("{LATELY} --json --html page.html")).json();
    let mut acts = events(&report["manualActs"]);
    acts.dedup();
    assert_eq!(acts, ["saved", "pinned", "unpinned", "restored", "recovered", "pruned", "deleted"]);
    let (last, drill) = (report["manualActs"].as_array().unwrap().last(), &report["drills"][0]);
    assert_eq!([&last.unwrap()["node"], &last.unwrap()["user"]["login"]], ["cp-1", user]);
    assert!(drill["result"] == "passed" && drill["tookMs"].as_u64() > Some(0), "{drill}");
    let [gap] = &report["gaps"].as_array().unwrap()[..] else { panic!("{report:#}") };
    assert_eq!([&gap["worstSeconds"], &gap["ended"]], [&Value::Null, &json!(false)]);

    let text =
        auditor.ok(LATELY).says(&format!("deleted {}, {} from local, offsite", names[1], names[2]));
    let text = text.says("Worst: no backup existed").says("recovered --prefix=/<b>: 1 created");
    let page = fs::read_to_string(auditor.path("page.html")).unwrap();
    assert!(page.contains("&lt;script&gt;alert(1)") && page.contains("<circle"));
    for raw in ["<script", "<b>", "\u{1b}", "src=", "href="] {
        assert!(!page.contains(raw), "{raw}");
    }
    assert!(!text.stdout.contains('\u{1b}'));
}

#[test]
fn the_change_log_gives_seconds_and_its_outage_is_a_gap() {
    let (etcd, nas) = (Etcd::start(), Nas::new());
    let node = Node::new(etcd.url(), &format!("{JOB}{}", nas.store())).with_a_clock();
    node.set_clock(-2 * DAY);
    let mut rig = Recording::of(etcd, node);
    let report = |node: &Node| node.ok(&format!("{LATELY} --json")).json();
    for _ in 0..3 {
        rig.node.wait_for_log_in("nas", rig.put("/key", "before"));
    }
    let steady = report(&rig.node);
    assert!(steady["recoveryPoint"]["worstSeconds"].as_f64().unwrap() < 60.0, "{steady:#}");
    assert_eq!(steady["gaps"], json!([]));

    nas.go("up", "down");
    rig.put("/key", "during");
    rig.daemon().wait_for_log("it will be tried again", 1);
    rig.node.set_clock(-2 * DAY + 7200);
    let revision = rig.put("/key", "later");
    nas.go("down", "up");
    rig.node.wait_for_log_in("nas", revision);
    wait_until("the gap to end", || report(&rig.node)["gaps"][0]["ended"] == true);
    rig.break_by_compaction();
    rig.daemon().wait_for_log(" saved ", 1);
    rig.stop();

    // Nothing has come since the daemon stopped, almost two days ago.
    let whole = report(&blank(&nas.store()));
    let [outage, silence] = &whole["gaps"].as_array().unwrap()[..] else { panic!("{whole:#}") };
    assert_near(outage["worstSeconds"].as_f64().unwrap(), 7200);
    assert!(outage["causes"].to_string().contains("change log: store nas"), "{outage}");
    assert_near(silence["worstSeconds"].as_f64().unwrap(), 2 * DAY - 7200);
    assert!(silence["causes"].to_string().contains("the daemon was stopped"), "{silence}");
    assert_eq!(events(&whole["problems"]), ["log-broke"]);
    assert_eq!(nas.evidence().len(), 2);
}

#[test]
fn the_record_fails_no_command_and_catches_up() {
    let (etcd, minio) = (Etcd::start(), Minio::start());
    let proxy = Proxy::to(&minio);
    let node = Node::new(etcd.url(), &proxy.store());
    let is_evidence = |request: &http::request::Parts| request.uri.path().contains(".evidence");
    proxy.when(is_evidence, || Action::error(403, "AccessDenied"));
    let first = node.ok("save --json").says("the evidence record waits on this node").name();
    blank(&minio.store()).run(LATELY).exits(1).says("found no evidence");

    proxy.heal();
    node.ok("prune --dry-run");
    blank(&minio.store()).ok(LATELY).says(&format!("saved {first}"));

    proxy.when(|request| request.method == "DELETE", || Action::error(403, "AccessDenied"));
    node.run(&format!("delete {first}")).exits(3);
    proxy.heal();
    // Neither does a disk that takes no entry keep an act from the stores.
    fs::remove_dir_all(node.path("state/evidence")).unwrap();
    fs::write(node.path("state/evidence"), "").unwrap();
    node.ok(&format!("pin {first}"));
    let report = blank(&minio.store()).ok(&format!("{LATELY} --json")).json();
    let mut acts = events(&report["manualActs"]);
    acts.dedup();
    assert_eq!(acts, ["saved", "deleted", "not-removed", "pinned"]);
    assert_eq!(report["gaps"], json!([]));
}

#[test]
fn a_copy_that_something_else_removed_is_a_problem_and_secret_names_stay_out() {
    let (etcd, minio) = (Etcd::start(), Minio::start());
    let node = Node::new(etcd.url(), "");
    let keys = format!("recipients = '{}'\nidentity_file = 'key'", node.new_key("key"));
    node.configure(&format!("[encryption]\n{keys}\n{}", minio.store()));
    etcd.put("/takeover-plans", "");
    let name = node.save("");
    etcd.ctl("del /takeover-plans");
    node.ok("recover --snapshot latest --key /takeover-plans --apply");
    minio.delete(&name);

    let report = node.ok(LATELY).says(&format!("something else removed {name} from offsite"));
    assert!(!report.says("recovered keys: 1 created").has("takeover"));
    node.run("report --since 2030-01-01").exits(2).says("which is not before");
    node.run(&format!("{LATELY} --from nowhere")).exits(2);
}

#[test]
fn a_report_does_not_depend_on_where_it_starts_or_on_a_mount_that_was_missing() {
    let (etcd, nas) = (Etcd::start(), Nas::new());
    let config = format!("[jobs.j]\nschedule = '@every 100d'\nkeep = 1\n{}", nas.store());
    let node = Node::new(etcd.url(), &config).with_a_clock();
    node.set_clock(-25 * DAY);
    let old = node.save("--job j");
    nas.go("up", "down");
    fs::create_dir(nas.0.path().join("up")).unwrap();
    node.ok("list");
    nas.go("down", "up");
    node.ok("list");
    // More files than are read at once.
    for hour in 0..10 {
        node.set_clock(-20 * DAY + hour * 3600);
        node.ok(&format!("delete {}", node.save("")));
    }
    node.set_clock(-DAY);
    node.save("--job j");
    assert!(!node.files().contains(&old));

    let auditor = blank(&nas.store());
    for (since, gaps) in [("2020-01-01", 1), ("5dago", 0), ("24dago", 0)] {
        let report = auditor.ok(&format!("report --since {since} --json")).json();
        assert_eq!(report["gaps"].as_array().unwrap().len(), gaps);
        assert!(report["gaps"].as_array().unwrap().iter().all(|gap| gap["ended"] == true));
    }
    fs::remove_file(nas.0.path().join("up").join(&node.files()[0])).unwrap();
    auditor.ok(LATELY).says("no longer has a good copy");
}

#[test]
fn what_a_hook_prints_stays_out_and_a_wrong_clock_is_named() {
    let (etcd, nas) = (Etcd::start(), Nas::new());
    let hook = "before = ['sh', '-c', 'echo token=swordfish >&2; exit 1']";
    let node = Node::new(etcd.url(), &format!("[jobs.j]\n{hook}\n{}", nas.store())).with_a_clock();
    node.run("save --job j").exits(1).says("swordfish");
    node.set_clock(2 * DAY);
    node.save("");
    let record: String = nas.evidence().iter().map(|it| fs::read_to_string(it).unwrap()).collect();
    assert!(
        record.contains("failed with exit code 1") && !record.contains("swordfish"),
        "{record}"
    );
    blank(&nas.store()).ok(LATELY).says("Failed runs: 1").says("a node's clock was 2d ahead");
}

#[test]
fn damage_to_the_change_log_and_its_repair_are_on_record() {
    let nas = Nas::new();
    let mut rig = Recording::start(&nas.store());
    let revision = rig.put("/key", "");
    rig.node.wait_for_log_in("nas", revision);
    rig.stop();
    // One from after the snapshot, since retention does not miss the others.
    let segment =
        nas.0.path().join("up/.changelog").join(rig.segment(revision).file_name().unwrap());
    fs::write(&segment, vec![0; fs::read(&segment).unwrap().len()]).unwrap();
    rig.node.run("verify --all").exits(1);
    rig.node.ok("verify --all --repair");
    // Damage that one command both finds and repairs is a problem too.
    fs::write(&segment, "x").unwrap();
    rig.node.ok("verify --all --repair");
    fs::remove_file(&segment).unwrap();
    rig.resume();
    rig.daemon().wait_for_log("lacked the segment", 1);
    rig.stop();

    let report = blank(&nas.store()).ok(&format!("{LATELY} --json")).json();
    assert_eq!(events(&report["problems"]), ["log-damaged"; 3]);
    assert_eq!(events(&report["manualActs"]), ["log-repaired"; 2]);
}
