//! The phases, run on one node at a time from a plan file.

use std::fs;

use super::Cluster;
use crate::discovery::write;
use crate::lab::Version;
use crate::lab::node::Ran;
use crate::store_versions::locked_bucket;

impl Cluster {
    fn write_plan(&self, arguments: &str) {
        self.restore(&format!("latest --write-plan $HOSTS/plan.json {arguments}"))
            .exits(0)
            .says("--phase stage");
    }

    fn phase(&self, node: usize, phase: &str) -> Ran {
        self.run(node, &format!("cluster restore --plan $HOSTS/plan.json --json --phase {phase}"))
    }
}

#[test]
fn each_phase_can_be_repeated_and_none_can_come_too_early() {
    let cluster = Cluster::backed_up(Version::V3_5, 3);
    let twice = |node: usize, phase: &str| {
        assert_eq!(cluster.phase(node, phase).exits(0).json()["changed"], true);
        assert_eq!(cluster.phase(node, phase).exits(0).json()["changed"], false);
    };
    cluster.write_plan("--data $HOSTS/data");
    cluster.assert_untouched();
    cluster.phase(0, "stop").exits(1).says("run the phase `stage` first");
    twice(0, "stage");
    cluster.phase(1, "stage").exits(1);
    cluster
        .phase(1, "stage --data config.toml")
        .exits(1)
        .says("not the data that the plan was made from");
    (1..3).for_each(|node| twice(node, "stage --data $HOSTS/data"));

    cluster.phase(0, "swap").exits(1).says("has not finished the phase `stop`");
    (0..2).for_each(|node| twice(node, "stop"));
    cluster.phase(0, "swap").exits(1).says("m2 (").says("still runs");
    twice(2, "stop");
    (0..3).for_each(|node| twice(node, "swap"));
    (0..2).for_each(|node| twice(node, "start"));
    twice(0, "verify");
    cluster.phase(0, "release").exits(1).says("m2 is not restored yet");
    twice(2, "start");
    (1..3).for_each(|node| twice(node, "verify"));
    assert!(!cluster.take_events().contains(&"start kube-apiserver".to_owned()));
    (0..3).for_each(|node| twice(node, "release"));
    cluster.assert_all_have("a");

    // The whole playbook again changes nothing.
    cluster.etcd.put("c", "3");
    cluster.take_events();
    for phase in ["stage", "stop", "swap", "start", "verify", "release"] {
        assert_eq!(cluster.phase(1, phase).exits(0).json()["changed"], false);
    }
    assert_eq!(cluster.take_events(), [""; 0]);
    for node in 0..3 {
        cluster.run(node, "cluster restore --plan $HOSTS/plan.json --undo --yes").exits(0);
    }
    cluster.assert_all_have("a,b");
}

#[test]
fn a_stale_or_edited_plan_is_refused_and_one_saved_by_another_editor_is_not() {
    let cluster = Cluster::backed_up(Version::V3_5, 1);
    let path = cluster.etcd.dir.path().join("plan.json");
    cluster.write_plan("");
    let first = fs::read_to_string(&path).unwrap();

    fs::write(&path, first.replace("\"bumpRevision\": 1", "\"bumpRevision\": 2")).unwrap();
    cluster.phase(0, "stage").exits(1).says("was edited");
    fs::write(&path, &first[..first.len() / 2]).unwrap();
    cluster.phase(0, "stage").exits(1).says("is damaged");
    fs::write(&path, format!("\u{feff}{}", first.replace('\n', "\r\n"))).unwrap();
    let later = super::later("+2d", "cluster restore");
    cluster
        .shell(0, &format!("{later} --plan $HOSTS/plan.json --phase stage"))
        .exits(1)
        .says("this plan is stale");
    cluster.assert_untouched();
    cluster.phase(0, "stage").exits(0);

    cluster.restore("latest --yes").exits(0);
    assert_eq!(cluster.folders(0), ["member", "member.before-restore"]);
    cluster.phase(0, "stage").exits(1).says("another one has come after it");
    cluster
        .shell(0, &format!("{later} --undo --yes"))
        .exits(1)
        .says("an undo would drop all of that");
    cluster.shell(0, "rm -r /var/lib/etcd/member.before-*").exits(0);
    cluster.take_events();
    cluster.restore("--undo --yes").exits(1).says("is gone");
    cluster.assert_untouched();

    write(
        &cluster.nodes[0],
        "etc/default/etcd",
        "ETCD_DATA_DIR=/var/lib/etcd\nETCD_INITIAL_ADVERTISE_PEER_URLS=http://192.0.2.9:2380",
    );
    fs::remove_dir_all(cluster.nodes[0].path("state/cluster-restore")).unwrap();
    cluster.phase(0, "stage").exits(1).says("the plan has no member there");
}

#[test]
fn a_plan_as_of_an_earlier_time_is_staged_from_that_time() {
    let (cluster, minio) = (Cluster::backed_up(Version::V3_5, 1), locked_bucket());
    let config = fs::read_to_string(cluster.nodes[0].path("config.toml")).unwrap();
    cluster.nodes[0].write_config(config + &minio.store());
    let name = cluster.run(0, "save --json").exits(0).name();
    let before = jiff::Timestamp::now();
    minio.delete(&name);
    cluster.etcd.put("c", "3");

    cluster.write_plan(&format!("--as-of {before}"));
    for phase in ["stage", "stop", "swap", "start", "verify", "release"] {
        cluster.phase(0, phase).exits(0);
    }
    cluster.assert_all_have("a,b");
}
