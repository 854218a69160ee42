//! `cluster join --apply`

use std::fs;

use super::Cluster;
use crate::discovery::write;
use crate::lab::Version;
use crate::lab::node::entries;

#[test]
fn a_member_that_founded_an_empty_cluster_joins_with_one_command() {
    let cluster = Cluster::backed_up(Version::V3_5, 3);
    let (node, own) = (&cluster.nodes[2], &cluster.etcd.members[2]);
    let join = format!("cluster join --apply --endpoints {}", cluster.etcd.url());
    cluster.run(2, &join).exits(0).says("healthy member already");
    cluster.assert_untouched();

    // Like kubeadm's first node, it names only itself.
    cluster.power_off(2);
    let settings = fs::read_to_string(node.path("etc/default/etcd")).unwrap();
    let settings =
        settings.replace(&cluster.etcd.initial_cluster(), &format!("m2={}", own.peer_url));
    write(node, "etc/default/etcd", &settings);
    cluster.shell(2, "rm -r /var/lib/etcd").exits(0);
    cluster.boot(2);
    assert_eq!(cluster.keys(2), "");
    cluster.take_events();
    cluster.run(0, "cluster health").exits(1).says("runs as a cluster of its own");
    cluster.run(2, "cluster join --apply").exits(1).says("a cluster of its own");
    let wrong_way = format!("cluster join --apply --endpoints {}", own.url);
    cluster.run(1, &wrong_way).exits(1).says("if that member started empty");
    cluster.run(2, &format!("{join} --dry-run")).exits(0).says("Would edit /etc/default/etcd");
    cluster
        .run(2, &format!("{join} --peer-urls http://127.0.0.3:1"))
        .exits(1)
        .says("another name or address");
    cluster.assert_untouched();

    write(node, "fail-start-etcd", "");
    cluster.run(2, &join).exits(1).says("API server stays stopped");
    fs::remove_file(node.path("fail-start-etcd")).unwrap();
    cluster.run(2, &join).exits(0).says("is a voter");
    assert_eq!(
        cluster.take_events(),
        ["stop kube-apiserver", "stop etcd", "start etcd", "start kube-apiserver"]
    );
    cluster.assert_all_have("a,b");
    assert!(fs::read_to_string(node.path("etc/default/etcd")).unwrap().starts_with("# Ours.\n"));
    let [copy] = &entries(&node.path("state/join"))[..] else { panic!() };
    assert_eq!(fs::read_to_string(node.path("state/join").join(copy)).unwrap(), settings);
}

#[test]
fn a_member_that_answers_is_replaced_only_while_the_others_keep_the_quorum() {
    let cluster = Cluster::backed_up(Version::V3_4, 3);
    cluster.power_off(1);
    cluster.run(0, "cluster health --wait 1s").exits(1).says("did not become healthy within 1s");
    crate::lab::wait_until("a leader", || cluster.run(0, "cluster health").has("has a quorum"));
    cluster.run(0, "cluster join --apply --replace").exits(1).says("would lose quorum");
    cluster.boot(1);
    cluster.run(0, "cluster health --wait 2m").exits(0);
    cluster.run(0, "cluster join --apply --replace").exits(0);
    cluster.assert_all_have("a,b");
    assert_eq!(cluster.folders(0), ["member", "member.before-join"]);
}
