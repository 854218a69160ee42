//! The digest in a plan's lines, which keeps members from diverging.

use std::fs;

use super::{LOG, Offsite, for_member, job, lines_of, paste, put_offsite, record};
use crate::lab::node::{entries, tree};
use crate::lab::{Etcd, Node, Version};

#[track_caller]
fn digest_in(line: &str) -> String {
    line.split_once(" --expect ").expect(line).1.split(' ').next().unwrap().to_owned()
}

#[test]
fn each_line_has_the_digest_and_another_leaves_the_data_directory_as_it_was() {
    let mut rig = record(Etcd::start(), "cp-1", &job(LOG));
    let end = rig.put("/key", "in the log");
    rig.stop();
    let etcd = Etcd::plan(Version::V3_5, 3);
    let plans = ["latest", "latest --to-revision end"].map(|what| {
        let cluster = etcd.initial_cluster();
        let lines = lines_of(
            &rig.node.ok(&format!("restore {what} --dry-run --initial-cluster {cluster}")),
        );
        assert_eq!(lines.len(), 3);
        assert!(lines.iter().all(|line| digest_in(line) == digest_in(&lines[0])));
        for_member(&lines[0], &etcd, 0)
    });
    let digests = plans.each_ref().map(|line| digest_in(line));
    assert_ne!(digests[0], digests[1]);

    for (own, other, revision) in [(0, 1, end - 1), (1, 0, end)] {
        let before = tree(etcd.dir.path());
        paste(&rig.node, &plans[own].replace(&digests[own], &digests[other]))
            .exits(1)
            .says("not the data that the plan was made from")
            .says(&digests[own]);
        let after = tree(etcd.dir.path());
        let paths: Vec<_> = after.iter().map(|(path, _)| path).collect();
        assert!(after == before, "{paths:?}");
        let restored = paste(&rig.node, &format!("{} --json", plans[own])).exits(0).json();
        assert_eq!(restored["revision"], revision + 1_000_000_000);
    }
}

#[test]
fn the_logs_of_two_nodes_give_one_digest() {
    let offsite = Offsite::new();
    let mut rig = record(Etcd::start(), "cp-1", &offsite.config(LOG));
    let name = rig.node.files().remove(0);
    // Its segments are cut at other revisions.
    let other = Node::named("cp-2", rig.etcd.url(), &offsite.config(&LOG.replace("200ms", "1s")));
    let mut daemon = other.daemon();
    daemon.wait_for_log(" saved ", 1);
    rig.put("/key", "a");
    rig.etcd.ctl("del /first");
    let end = put_offsite(&rig, "/key", "b");
    other.wait_for_log_in("offsite", end);
    daemon.stop();
    rig.stop();

    let digest = |node: &Node, store: &str| {
        let plan = node.ok(&format!("restore {name} --from {store} --to-revision {end} --dry-run"));
        digest_in(&lines_of(&plan)[0])
    };
    for file in entries(&rig.node.snapshot(".changelog")) {
        fs::remove_file(offsite.path(".changelog").join(file)).ok();
    }
    assert_eq!(digest(&rig.node, "local"), digest(&other, "offsite"));
}
