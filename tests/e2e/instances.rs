//! Several etcds on one host, each with a daemon of its own.

use std::fs;

use crate::histories::{advised, paste};
use crate::lab::node::Ran;
use crate::lab::{Etcd, Node};

/// Runs `script` on a host whose `/etc/etcd-snapshotd` and `/var/lib` are folders of the node's.
fn on_the_host(node: &Node, script: &str) -> Ran {
    let mounts = "mkdir -p lib upper/etcd-snapshotd; mount --bind lib /var/lib\n\
        mount -t overlay none -o lowerdir=upper:/etc /etc";
    node.with_own_mounts(&format!("{mounts}\n{script}")).output().unwrap().into()
}

fn host(main: &Etcd, events: &str) -> Node {
    let node = Node::new(main.url(), "");
    let config = |name: &str, etcd: &str| {
        let textfile = node.path(&format!("{name}.prom"));
        format!("min_free_space = 0\nmetrics.textfile = '{}'\n{etcd}", textfile.display())
    };
    node.write_config(config("main", &format!("etcd.endpoints = '{}'", main.url())));
    fs::create_dir_all(node.path("upper/etcd-snapshotd")).unwrap();
    fs::write(node.path("upper/etcd-snapshotd/events.toml"), config("events", events)).unwrap();
    node
}

#[test]
fn an_instance_has_its_own_state_series_metrics_and_advice() {
    let (main, events) = (Etcd::start(), Etcd::start());
    events.put("/who", "events");
    let node = host(&main, &format!("etcd.endpoints = '{}'", events.url()));
    let run = |arguments: &str| on_the_host(&node, &format!("\"$0\" {arguments}"));
    let [plain, own] = ["", "--instance events"].map(|flag| run(&format!("save --json {flag}")));
    let [plain, own] = [plain, own].map(|saved| saved.exits(0).name());
    assert!(node.path(&format!("lib/etcd-snapshotd/snapshots/{plain}")).exists());
    assert!(node.path(&format!("lib/etcd-snapshotd-events/snapshots/{own}")).exists());
    assert!(own.contains("-events-") && !run("list").has(&own));
    run("--instance events keys latest").exits(0).says("/who");

    let series = |file| fs::read_to_string(node.path(file)).unwrap();
    let is_labelled =
        |line: &str| line.starts_with('#') || line.contains(r#"snapshotd_instance="events""#);
    assert!(series("events.prom").lines().all(is_labelled));
    assert!(series("main.prom").contains("\netcd_snapshotd_daemon_running 0\n"));

    run("--instance events pin a-b-1").says("`etcd-snapshotd --instance events list`");
    run("--instance events restore latest --dry-run --data-dir /srv/events")
        .says(&format!("etcd-snapshotd --instance events restore {own} --data-dir /srv/events"));
    run("--config /etc/etcd-snapshotd/events.toml save").exits(2).says("give --instance events");
}

#[test]
fn an_instance_never_falls_back_on_the_hosts_main_etcd() {
    let main = Etcd::start();
    let run = |events: &str, arguments: &str| {
        on_the_host(&host(&main, events), &format!("\"$0\" --instance {arguments}")).exits(2)
    };
    run("", "events save").says("etcd.endpoints: is required for an instance");
    run("", "other save").says("/etc/etcd-snapshotd/other.toml");
    run("", "../events save").says("letters, digits");
    let events = "etcd.endpoints = 'unix://none'";
    for command in ["restore latest --replace", "restore latest --dry-run"] {
        run(events, &format!("events {command}")).says("give --data-dir");
    }
    for command in ["restore latest --yes", "rebuild", "join --apply"] {
        run(events, &format!("events cluster {command}")).says("the host's main etcd");
    }
}

#[test]
fn status_names_the_series_that_a_host_left_behind_under_other_names() {
    let etcd = Etcd::start();
    let mut node = Node::new(etcd.url(), "");
    for name in ["pod-a", "pod-b", "pod-c"] {
        node.name = name.to_owned();
        node.configure("[jobs.main]");
        assert!(!node.run("status").has("is idle"));
        node.save("--job main");
    }
    let status =
        node.ok("status --wide").says("is idle on pod-a, pod-b, so nothing prunes 2 snapshots");
    paste(&node, &(advised(&status.stdout, "delete") + " --yes")).exits(0);
    node.ok("status").says("is idle on pod-b, so");
}
