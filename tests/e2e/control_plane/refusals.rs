//! What is found before anything is stopped.

use std::fs;

use super::Cluster;
use crate::discovery::write;
use crate::lab::{Version, samples};

#[test]
fn a_node_that_does_not_fit_is_found_before_anything_is_stopped() {
    let cluster = Cluster::backed_up(Version::V3_5, 3);
    let refuses = |arguments: &str, why: &str| {
        cluster.restore(&format!("latest --yes {arguments}")).exits(1).says(why);
        cluster.assert_untouched();
    };
    let refuses_with = |file: &str, change: &dyn Fn(String) -> String, why: &str| {
        let old = fs::read_to_string(cluster.nodes[1].path(file)).unwrap_or_default();
        write(&cluster.nodes[1], file, change(old.clone()));
        refuses("", why);
        write(&cluster.nodes[1], file, old);
    };
    refuses("--nodes m1=127.0.0.3", "127.0.0.3 is not the member m1");
    refuses("--without m0", "which the plan leaves out");
    refuses("--ssh /no/such/ssh", "cannot start /no/such/ssh");
    refuses_with(
        "login",
        &|_| "echo etcd-snapshotd agent 9.9.9".into(),
        "has etcd-snapshotd 9.9.9",
    );
    refuses_with("login", &|_| "PATH=/bin".into(), "etcd-snapshotd: not found");
    refuses_with("config.toml", &|old| old.replace("prod", "staging"), "is of cluster staging");
    refuses_with(
        "etc/default/etcd",
        &|old| old + "ETCD_FORCE_NEW_CLUSTER=true\n",
        "force-new-cluster",
    );
    let small_disk = "mount -t tmpfs -o size=4m none /var/lib/etcd";
    refuses_with("login", &|_| small_disk.into(), "on m1: not enough space in /var/lib/etcd");

    fs::rename(cluster.nodes[0].path("key"), cluster.nodes[0].path("moved")).unwrap();
    refuses("", "--identity");
    // It would lead to the machines of the cluster that it is from.
    write(&cluster.nodes[0], "foreign.db", samples::raw());
    cluster.restore("foreign.db --yes").exits(1).says("at other addresses than this cluster's");
    cluster.restore("latest --nodes 'm1=-oProxyCommand=touch x'").exits(2).says("is not a host");
    cluster.restore("--yes").exits(2).says("SNAPSHOT");
    cluster.assert_untouched();

    let members = cluster.etcd.initial_cluster();
    let (two, _) = members.rsplit_once(',').unwrap();
    cluster
        .restore(&format!("foreign.db --yes --initial-cluster {two}"))
        .exits(1)
        .says("--without m2");
    cluster.restore(&format!("foreign.db --yes --initial-cluster {members}")).exits(0);
    assert_ne!(cluster.keys(2), "a,b");
}

#[test]
fn a_backup_with_auth_needs_a_login_on_every_node() {
    let mut cluster = Cluster::backed_up(Version::V3_5, 2);
    cluster.etcd.enable_auth("hunter2");
    let add_login = |node: usize| {
        let old = fs::read_to_string(cluster.nodes[node].path("config.toml")).unwrap();
        cluster.nodes[node].write_config(old + "[etcd]\nusername = 'root'\npassword = 'hunter2'\n");
    };
    add_login(0);
    cluster.run(0, "save").exits(0);
    cluster.restore("latest --yes").exits(1).says("on m1: the backup has etcd's auth switched on");
    cluster.assert_untouched();
    add_login(1);
    cluster.restore("latest --yes").exits(0);
    cluster.assert_all_have("a,b");
}
