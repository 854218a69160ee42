//! Reaching etcd, and picking the member to read from.

use std::fs;

use crate::lab::{Etcd, Node, Pki, Version, wait_until};

#[test]
fn a_user_and_password_need_the_root_role() {
    for version in Version::ALL {
        let mut etcd = Etcd::cluster(version, 1);
        for step in [
            "user add reader:hunter2",
            "role add all",
            "role grant-permission all --from-key read a",
            "user grant-role reader all",
        ] {
            etcd.ctl(step);
        }
        etcd.enable_auth("007");
        let mut node = Node::new(etcd.url(), "");
        node.run("save").exits(1).says("set username and password");
        node.configure("username = 'reader'\npassword = 'hunter2'");
        node.run("save").exits(1).says("root role");
        node.configure("username = 'root'\npassword_file = 'password'");
        fs::write(node.path("password"), "hunter2\n").unwrap();
        node.run("save").exits(1).says("check username and password");

        // The daemon reads the file again at each try.
        let mut daemon = node.daemon();
        daemon.wait_for_log("authentication failed", 1);
        fs::write(node.path("password"), "007\r\n").unwrap();
        daemon.wait_for_log(": saved ", 1);
        daemon.stop();
        assert!(!node.index().to_string().contains("hunter2"));

        fs::remove_file(node.path("password")).unwrap();
        node.set_env("ETCD_SNAPSHOTD_ETCD__PASSWORD", "007");
        node.ok("save");
    }
}

#[test]
fn unix_sockets_work_with_and_without_tls() {
    let pki = Pki::new();
    for (version, tls) in [(Version::V3_4, false), (Version::V3_5, false), (Version::V3_5, true)] {
        let mut etcd = Etcd::plan(version, 1);
        etcd.members[0].url = "unix://localhost:0".to_owned();
        let etcd = if tls { etcd.with_tls(&pki) } else { etcd }.boot();
        let endpoint = etcd.url().replace("://", &format!("://{}/", etcd.dir.path().display()));
        let node = Node::new(&endpoint, &if tls { pki.client_keys() } else { String::new() });
        assert_eq!(node.ok("save --json").json()["revision"], 1);
    }
}

#[test]
fn a_cluster_that_loses_members_is_read_while_it_has_a_quorum_and_then_only_on_request() {
    for version in Version::ALL {
        let mut etcd = Etcd::cluster(version, 3);
        etcd.ctl("put a 1");
        let mut node = Node::new(etcd.url(), "");
        node.endpoints = etcd.members.iter().rev().map(|member| member.url.clone()).collect();
        node.configure("");
        // It knows one member, and finds the others through it.
        let strict = Node::new(etcd.url(), "min_available = 3");
        strict.ok("save");
        assert!(!node.ok("save").stderr.contains("reading from"));

        etcd.stop(2);
        (0..2).for_each(|member| etcd.wait_for(member));
        node.ok("save").says(&format!("reading from {}", etcd.members[1].url));
        strict
            .run("save")
            .exits(1)
            .says("min_available is 3, but the number of members in sync is 2");
        strict.configure("min_available = 2");
        strict.ok("save");
        assert_eq!(node.ok("save --allow-stale --json").json()["status"], "successful");

        etcd.stop(1);
        node.run("save").exits(1).says("not in sync with a quorum").says("--allow-stale");
        let stale = node.ok("save --allow-stale --json").says("may be stale").json();
        assert_eq!((&stale["status"], &stale["revision"]), (&"suspect".into(), &2.into()));
    }
}

#[test]
fn a_learner_is_passed_over_and_alone_it_skips() {
    for version in Version::ALL {
        let mut etcd = Etcd::cluster(version, 1);
        let learner = etcd.add_learner();
        let mut node = Node::new(&etcd.members[learner].url, "");
        let mut daemon = node.daemon();
        daemon.wait_for_log(
            "WARN  job etcd-snapshot: skipped: this node's etcd member is a learner",
            1,
        );
        daemon.stop();
        assert_eq!(daemon.count("ERROR"), 0);
        node.run("save").exits(1).says("warning: job on-demand: skipped");
        assert_eq!(node.ok("list --json").stdout.trim(), "[]");

        node.endpoints.push(etcd.url().to_owned());
        node.configure("");
        node.ok("save").says("a learner");
    }
}

#[test]
fn endpoints_of_two_clusters_are_refused() {
    let (one, other) = (Etcd::start(), Etcd::start());
    let node = Node::new(&format!("{}, {}", one.url(), other.url()), "");
    node.run("save").exits(1).says("different etcd clusters");
}

#[test]
fn an_etcd_that_is_out_of_space_is_still_backed_up() {
    let mut etcd = Etcd::plan(Version::V3_5, 1);
    etcd.members[0].flags.push("--quota-backend-bytes=100000".to_owned());
    let etcd = etcd.boot();
    wait_until("the alarm", || {
        !etcd.etcdctl(0).args(["put", "a", &"x".repeat(50_000)]).output().unwrap().status.success()
    });
    Node::new(etcd.url(), "").ok("save").says("NOSPACE");
}
