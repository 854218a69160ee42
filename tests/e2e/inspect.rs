//! `keys`, `diff` and `history`, with no running etcd.

use serde_json::{Value, json};

use crate::changelog::Recording;
use crate::lab::{Etcd, Node, repository};

fn column(rows: &Value, field: &str) -> Vec<Value> {
    rows.as_array().unwrap().iter().map(|row| row[field].clone()).collect()
}

#[test]
fn keys_are_listed_or_summed_up_and_values_stay_hidden() {
    let etcd = Etcd::start();
    for (key, value) in [("/a/x/1", "hunter2"), ("/a/y/2", "123"), ("/b/1", "1"), ("/gone", "")] {
        etcd.put(key, value);
    }
    etcd.put(b"/c\x1b[2J\n\xff\\".as_slice(), b"\x07\0".as_slice());
    etcd.ctl("del /gone");
    let node = Node::new(etcd.url(), "");
    node.save("");
    drop(etcd);

    let keys = node.ok("keys latest --json").json();
    assert_eq!(column(&keys, "key"), ["/a/x/1", "/a/y/2", "/b/1", r"/c\u{1b}[2J\n\xff\\"]);
    assert_eq!(column(&keys, "size"), [7, 3, 1, 2]);
    let text = node.ok("keys latest --prefix /c --values").says(r"\u{7}\x00").stdout;
    assert!(text.lines().count() == 2 && !text.contains('\x1b'));
    assert_eq!(node.ok("keys latest --prefix /b --values --json").json()[0]["value"], "MQ==");
    assert_eq!(
        node.ok("keys latest --depth 1 --json").json()[0],
        json!({"prefix": "/a/", "keys": 2, "size": 10, "oldVersions": 0, "oldSize": 0})
    );
    assert_eq!(
        column(&node.ok("keys latest --prefix /a --depth 1 --json").json(), "prefix"),
        ["/a/x/", "/a/y/"]
    );
}

#[test]
fn without_a_change_log_a_snapshots_own_history_is_used() {
    let etcd = Etcd::start();
    let compacted = etcd.put("/key", "hunter2");
    etcd.put("/same", "1");
    let start = etcd.put("/key", "two");
    etcd.ctl(&format!("compact {start}"));
    let node = Node::new(etcd.url(), "");
    let old = node.save("");
    etcd.put("/same", "1");
    etcd.put("/new", "hunter2");
    etcd.ctl("del /key");
    let new = node.save("");
    drop(etcd);

    for points in [format!("{old} {new}"), format!("{start} latest"), format!("{new}@{start} end")]
    {
        let diff = node.ok(&format!("diff {points} --json")).json();
        assert_eq!(
            (column(&diff, "key"), column(&diff, "change")),
            (vec![json!("/key"), json!("/new")], vec![json!("deleted"), json!("added")])
        );
    }
    assert_eq!(column(&node.ok("history /key --json").json(), "change"), ["changed", "deleted"]);
    node.run(&format!("keys {new} --to-revision {compacted}"))
        .exits(1)
        .says(&format!("holds revisions {start} to"));
    node.run("diff latest nonsense").exits(2).says("found no snapshot or file called nonsense");

    let sample = repository("tests/data/etcd-3.6.db");
    assert_eq!(
        column(&node.ok(&format!("keys {} --json", sample.display())).json(), "key").len(),
        151
    );
}

#[test]
fn the_change_log_gives_times_and_what_came_after_the_snapshot() {
    let mut rig = Recording::start("");
    let before = jiff::Timestamp::now();
    let changed = rig.put("/first", "hunter2");
    rig.etcd.ctl("del /first");
    rig.put("/other", "");
    rig.stop();
    rig.etcd.stop_all();

    let history = rig.node.ok("history /first --json").json();
    assert_eq!(column(&history, "change"), ["created", "changed", "deleted"]);
    assert_eq!(history[1]["revision"], changed);
    assert!(history[1]["time"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap() > before);
    let diff = rig.node.ok(&format!("diff {before} {changed} --json")).json();
    assert_eq!((&diff[0]["before"]["size"], &diff[0]["after"]["size"]), (&json!(1), &json!(7)));
    rig.node.ok("history /never").says("Found no change");
}
