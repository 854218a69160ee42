//! `changes`, and what else tells who fills etcd.

use serde_json::{Value, json};

use super::incidents::{delete, put};
use crate::changelog::Recording;
use crate::lab::{Etcd, Node, Pki, Version};

fn column(list: &Value, field: &str) -> String {
    let cells = list.as_array().unwrap().iter().map(|row| row[field].to_string());
    cells.collect::<Vec<_>>().join(" ").replace("/registry/", "").replace('"', "")
}

#[test]
fn it_tells_what_happened_when_and_who_writes_most() {
    let rig = Recording::start("");
    let (etcd, node) = (&rig.etcd, &rig.node);
    let start = put(etcd, "configmaps/shop/old", json!({"metadata": {"labels": {"app": "web"}}}));
    let managers =
        json!([{"manager": "flood\u{1b}", "time": "2027"}, {"manager": "helm", "time": "2026"}]);
    for _ in 0..3 {
        put(etcd, "leases/system/lock", json!({"metadata": {"managedFields": managers}}));
    }
    put(etcd, "events/shop/e", json!({}));
    put(etcd, "secrets/mail/key", json!({}));
    delete(etcd, "configmaps/shop/old");
    node.wait_for_log_in("local", etcd.put("/patroni/leader", "a"));

    let without_log = Node::new(etcd.url(), "");
    without_log.save("");
    for (node, has_times) in [(node, true), (&without_log, false)] {
        let changes = |more: &str| node.ok(&format!("changes --json --since {start}{more}")).json();
        let all = changes("");
        assert_eq!(
            column(&all["keys"], "key"),
            "secrets/mail/key configmaps/shop/old /patroni/leader"
        );
        assert_eq!(column(&all["keys"], "change"), "created deleted created");
        let rows = all["histogram"].as_array().unwrap();
        assert_eq!(rows.iter().map(|row| row["writes"].as_u64().unwrap()).sum::<u64>(), 2);
        assert_eq!((rows[0]["time"].is_string(), &all["bursts"]), (has_times, &json!([])));
        for (more, keys) in [
            (" --deleted", "configmaps/shop/old"),
            (" -l app=web", "configmaps/shop/old"),
            (" -n mail", "secrets/mail/key"),
            (" leases,ev", "leases/system/lock events/shop/e"),
            (&format!(" -A --until {}", start + 5), "secrets/mail/key"),
        ] {
            assert_eq!(column(&changes(more)["keys"], "key"), keys, "{more}");
        }
        for (by, most) in [
            ("key", "/registry/leases/system/lock"),
            ("kind", "leases"),
            ("namespace", "system"),
            ("manager", r"flood\u{1b}"),
        ] {
            let top = changes(&format!(" --by {by}"))["groups"][0].clone();
            assert_eq!((&top["name"], &top["writes"]), (&json!(most), &json!(3)));
        }
    }

    let long_ago = "2020-01-01T00:00:00Z";
    for command in [format!("changes --since {long_ago}"), format!("diff {long_ago} end --wide")] {
        node.ok(&command).says("does not reach back to").says("/patroni/leader");
    }
    without_log.run(&format!("changes --since {long_ago}")).exits(1).says("give a revision");
}

#[test]
fn a_period_begins_after_a_gap_and_says_so() {
    let mut rig = Recording::start("");
    let before = rig.put("/before", "1");
    rig.break_by_compaction();
    rig.daemon().wait_for_log(" saved ", 1);
    rig.put("/after", "1");
    let changes = |more: &str| rig.node.ok(&format!("changes --json --since 2{more}"));
    let late = changes("").says("does not reach back to revision 2");
    assert_eq!(column(&late.json()["keys"], "key"), "/after");
    assert_eq!(column(&changes(&format!(" --until {before}")).json()["keys"], "key"), "/before");
}

#[test]
fn etcd_near_its_quota_gives_a_warning_a_metric_and_the_culprit() {
    for version in Version::ALL {
        let pki = Pki::new();
        let mut etcd = Etcd::plan(version, 1).with_tls(&pki).boot();
        let config = format!(
            "{}[metrics]\ntextfile = 'metrics.prom'\n[jobs.main]\nschedule = 'manual'\n",
            pki.client_keys()
        );
        let node = Node::new(etcd.url(), &config);
        let put = |key: &str, size| etcd.ctl(&format!("put {key} {}", "x".repeat(size)));
        put("/quiet/a", 120_000);
        (0..10).for_each(|_| _ = put("/busy/a", 110_000));
        let size = node.ok("save --job main --json").json()["databaseSize"].as_u64().unwrap();
        assert!(!node.ok("status --wide").has("quota"));
        etcd.members[0].flags.push(format!("--quota-backend-bytes={}", size * 100 / 95));
        etcd.restart(0);
        node.save("--job main");

        node.ok("status --wide").says("% of its quota of");
        let doctor = node.run("doctor --json").json();
        let mut checks = doctor["checks"].as_array().unwrap().iter();
        assert_eq!(
            checks.find(|check| check["name"] == "etcd quota").unwrap()["status"],
            "warning"
        );
        let metric = |name| node.metric(&format!("{name}{{backup_job=\"main\"}}"));
        assert!(metric("last_database_size_bytes") / metric("last_quota_bytes") >= 0.8);
        let sums = node.ok("keys latest --depth 1 --json").json();
        assert_eq!(
            [column(&sums, "prefix"), column(&sums, "oldVersions")],
            ["/busy/ /quiet/", "9 0"]
        );
    }
}
