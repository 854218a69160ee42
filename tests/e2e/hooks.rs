//! The operator's programs around a run, and the heartbeat.

use std::collections::BTreeMap;
use std::fs;

use crate::lab::node::{BINARY, assert_clean};
use crate::lab::{Action, Etcd, Minio, Node, Proxy, wait_until};

/// A hook that writes its environment to the file `$SNAPSHOT_HOOK` in the node's folder.
fn recorder(node: &Node) -> String {
    format!("['sh', '-c', 'env -0 >\"$0/$SNAPSHOT_HOOK\"', '{}']", node.dir.path().display())
}

/// What the hook got, if it has run since the last call.
fn taken(node: &Node, hook: &str) -> Option<BTreeMap<String, String>> {
    let text = fs::read_to_string(node.path(hook)).ok()?;
    fs::remove_file(node.path(hook)).unwrap();
    assert_clean(&text);
    let pairs = text.split('\0').filter_map(|pair| pair.split_once('='));
    Some(pairs.map(|(name, value)| (name.to_owned(), value.to_owned())).collect())
}

#[test]
fn hooks_get_the_facts_as_plain_text_and_only_a_full_success_beats() {
    let (mut etcd, minio) = (Etcd::start(), Minio::start());
    let (store, monitor) = (Proxy::to(&minio), Proxy::to(&minio));
    monitor.rule(|_| Action::Reply(200, String::new()));
    let mut node = Node::new(etcd.url(), "");
    node.set_env("ETCD_SNAPSHOTD_ETCD__USERNAME", "root");
    node.set_env("ETCD_SNAPSHOTD_ETCD__PASSWORD", "hunter2");
    let hook = recorder(&node);
    node.configure(&format!(
        "[jobs.j]\nbefore = {hook}\non_success = {hook}\non_failure = {hook}\n\
         heartbeat_url = '{}/ping/hunter2?a=é'\nmetadata = {{ note = \"$(touch x) `y`\\n\\u0000é\" }}\n{}",
        monitor.url,
        store.store()
    ));
    node.ok("check-config").says("heartbeat_url = \"<hidden>\"");

    let saved = node.ok("save --job j --json").json();
    let (before, after) = (taken(&node, "before").unwrap(), taken(&node, "on_success").unwrap());
    assert_eq!((&*before["SNAPSHOT_JOB"], &*before["SNAPSHOT_NODE"]), ("j", "cp-1"));
    assert_eq!(after["SNAPSHOT_NAME"], saved["name"]);
    assert_eq!(after["SNAPSHOT_SHA256"], saved["sha256"]);
    assert_eq!(after["SNAPSHOT_STORES"], "local offsite");
    assert_eq!(
        fs::metadata(&after["SNAPSHOT_PATH"]).unwrap().len().to_string(),
        after["SNAPSHOT_SIZE"]
    );
    let metadata: serde_json::Value = serde_json::from_str(&after["SNAPSHOT_METADATA"]).unwrap();
    assert_eq!(metadata["note"], "$(touch x) `y`\n\0é");
    assert!(!after.keys().any(|name| name.starts_with("AWS_") || name.starts_with("ETCD_")));
    assert_eq!(monitor.take_requests(), ["GET /ping/hunter2?a=%C3%A9"]);
    assert_eq!(taken(&node, "on_failure"), None);

    store.rule(|_| Action::error(403, "AccessDenied"));
    node.run("save --job j").exits(3);
    let partly = taken(&node, "on_failure").unwrap();
    assert!(
        partly["SNAPSHOT_ERROR"].contains("store offsite") && partly["SNAPSHOT_STORES"] == "local"
    );
    etcd.stop(0);
    node.run("save --job j").exits(1);
    let failed = taken(&node, "on_failure").unwrap();
    assert!(failed["SNAPSHOT_ERROR"].contains("etcd") && !failed.contains_key("SNAPSHOT_NAME"));
    assert_eq!((taken(&node, "on_success"), monitor.take_requests()), (None, vec![]));
}

#[test]
fn a_before_hook_that_fails_or_hangs_fails_the_run_and_leaves_no_process() {
    let etcd = Etcd::start();
    let node = Node::new(etcd.url(), "");
    let pid = node.path("pid");
    for (before, cause) in [
        ("['sh', '-c', 'echo not now >&2; exit 7']".to_owned(), "exit code 7, saying: not now"),
        ("['./missing']".to_owned(), "cannot start"),
        (
            format!("['sh', '-c', 'sleep 600 & echo $! >{}; wait']", pid.display()),
            "hook_timeout of 2s",
        ),
    ] {
        let hook = recorder(&node);
        node.configure(&format!(
            "[jobs.j]\nbefore = {before}\non_failure = {hook}\nhook_timeout = '2s'"
        ));
        node.run("save --job j").exits(1).says("the `before` hook").says(cause);
        assert!(taken(&node, "on_failure").unwrap()["SNAPSHOT_ERROR"].contains(cause));
        node.run("status").exits(1).says(cause);
    }
    assert!(node.files().is_empty());
    let stat = format!("/proc/{}/stat", fs::read_to_string(pid).unwrap().trim());
    wait_until("the hook's child to end", || {
        fs::read_to_string(&stat).map_or(true, |stat| stat.contains(") Z"))
    });
}

#[test]
fn the_daemons_hook_can_run_commands_and_trouble_after_a_run_only_warns() {
    let (etcd, minio) = (Etcd::start(), Minio::start());
    let monitor = Proxy::to(&minio);
    monitor.rule(|_| Action::Reply(500, "hunter2".to_owned()));
    let node = Node::new(etcd.url(), "");
    fs::write(node.path("url"), format!("{}/hunter2\r\n", monitor.url)).unwrap();
    let pin = format!(
        "test -z \"$NOTIFY_SOCKET\" && \"$0\" -c {} pin \"$SNAPSHOT_NAME\"",
        node.path("config.toml").display()
    );
    node.configure(&format!(
        "[jobs.j]\non_success = ['sh', '-c', '{pin}', '{BINARY}']\nheartbeat_url_file = 'url'"
    ));
    let daemon = node.daemon();
    daemon.wait_for_log("cannot call heartbeat_url: HTTP 500", 1);
    daemon.wait_until_idle();
    assert_eq!(node.ok("list --json").json()[0]["pinned"], true);
    assert_eq!(monitor.take_requests().len(), 3);
    node.ok("status").says("cannot call heartbeat_url");

    monitor.rule(|_| Action::Reply(204, String::new()));
    node.save("--job j");
    assert!(node.ok("status --json").json()["jobs"][0]["hookError"].is_null());
}

#[test]
fn a_hook_written_as_shell_text_or_a_bad_url_is_refused() {
    for (key, cause) in [
        ("before = 'echo hunter2'", "list of words"),
        ("on_success = []", "program to run"),
        ("heartbeat_url = 'monitor.example/hunter2'", "starts with https://"),
        ("heartbeat_url = 'https://me:hunter2@monitor.example/'", "user name or password"),
        ("heartbeat_url_file = 'missing'", "cannot read"),
    ] {
        Node::without_etcd(&format!("[jobs.j]\n{key}")).run("check-config").exits(2).says(cause);
    }
}
