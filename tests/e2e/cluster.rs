//! The repairs that need no restore.

use std::fs::{self, File};
use std::process::Stdio;

use serde_json::Value;

use crate::lab::node::{Ran, entries, tree};
use crate::lab::{Etcd, Node, Pki, Process, Version, free_port, program, wait_for, wait_until};

fn members(node: &Node) -> Vec<Value> {
    node.ok("cluster members --json").json()["members"].as_array().unwrap().clone()
}

/// Whether an etcd has locked its database and begun its WAL. It may not answer yet.
pub fn has_started(data_dir: &std::path::Path) -> bool {
    data_dir.join("member/wal").exists()
}

fn column(node: &Node, field: &str) -> Vec<String> {
    members(node).iter().map(|member| member[field].as_str().unwrap().to_owned()).collect()
}

/// The member that leads, once the running ones agree.
fn leader(node: &Node) -> usize {
    wait_for("a leader", || {
        members(node)
            .iter()
            .position(|member| member["role"] == "leader" && member["healthy"] == true)
    })
}

#[test]
fn health_shows_each_member_and_counts_a_permission_error_as_healthy() {
    for version in Version::ALL {
        let pki = Pki::new();
        let mut etcd = Etcd::plan(version, 3).with_tls(&pki).boot();
        let node = Node::new(etcd.url(), &pki.client_keys());
        node.ok("cluster health")
            .says("leader")
            .says("follower")
            .says(version.number())
            .says("has a quorum");
        assert_eq!(column(&node, "name"), ["m0", "m1", "m2"]);
        assert!(
            members(&node)
                .iter()
                .all(|member| member["size"].as_u64() > Some(0) && member["lag"].is_u64())
        );

        // The certificate's name is no user's, so everything but the member list is refused.
        etcd.enable_auth("hunter2");
        node.ok("cluster health");
        etcd.stop(2);
        etcd.wait_for(0);
        node.run("cluster health")
            .exits(1)
            .says("m2: ")
            .says("Connection refused")
            .says("has a quorum");
        etcd.stop(1);
        node.run("cluster health").exits(1).says("no quorum");
    }
}

#[test]
fn join_brings_a_member_back_with_all_the_data() {
    for version in Version::ALL {
        let mut etcd = Etcd::cluster(version, 3);
        etcd.fill(50, |number| vec![1; number]);
        let mut node = Node::named("m2", &etcd.members[2].url, "");
        node.endpoints.push(etcd.url().to_owned());
        node.configure("");
        let data_dir = etcd.members[2].data_dir.clone();
        let join = format!("cluster join --data-dir {}", data_dir.display());
        node.run(&format!("{join} --replace")).exits(1).says("still answers");

        etcd.stop(2);
        (0..2).for_each(|member| etcd.wait_for(member));
        let (ids, data) = (column(&node, "id"), tree(&data_dir));
        node.run(&join).exits(1).says("add --replace");
        node.ok(&format!("{join} --replace --dry-run"))
            .says("would remove the old membership m2")
            .says("would add m2 as a learner");
        assert!((column(&node, "id"), tree(&data_dir)) == (ids.clone(), data));

        let flags = node.ok(&format!("{join} --replace")).says("run this again with --wait").stdout;
        assert!(entries(&data_dir).iter().all(|name| name.starts_with("member.before-join-")));
        assert_eq!(column(&node, "role")[2], "learner");
        // Running it again changes nothing, and so is safe after an interruption.
        let again = format!("{join} --peer-urls {}", etcd.members[2].peer_url);
        let learner = column(&node, "id")[2].clone();
        node.ok(&format!("{again} --format env")).says("ETCD_INITIAL_CLUSTER_STATE=existing");
        node.run(&format!("{again} --wait --timeout 1s")).exits(1).says("it has not started");

        let log = node.path("join.log");
        let waiting = node
            .command(&format!("{again} --wait"))
            .stdout(Stdio::piped())
            .stderr(File::create(&log).unwrap())
            .spawn()
            .unwrap();
        wait_until("the settings", || fs::read_to_string(&log).unwrap().contains("waiting for it"));
        etcd.members[2].flags.extend(flags.split_whitespace().map(str::to_owned));
        etcd.launch(2);
        Ran::from(waiting.wait_with_output().unwrap()).exits(0);

        etcd.wait_for(2);
        assert_eq!((etcd.keys(2), &column(&node, "id")[2]), (etcd.keys(0), &learner));
        assert_ne!(learner, ids[2]);
        node.ok("cluster health");
    }
}

#[test]
fn a_new_node_joins_and_is_promoted_by_a_later_wait() {
    let mut etcd = Etcd::start();
    etcd.plan_member();
    let node = Node::named("m1", "unix://none", "");
    let join = format!(
        "cluster join --endpoints {} --data-dir {}",
        etcd.url(),
        etcd.members[1].data_dir.display()
    );
    node.run(&join).exits(1).says("--peer-urls");
    let flags = node.ok(&format!("{join} --peer-urls {}", etcd.members[1].peer_url)).stdout;
    etcd.members[1].flags.extend(flags.split_whitespace().map(str::to_owned));
    etcd.launch(1);
    wait_until("the learner", || {
        node.run(&format!("cluster health --endpoints {}", etcd.url())).code == Some(0)
    });

    node.run(&join).exits(1).says("add --wait");
    node.ok(&format!("{join} --wait")).says("is a voter");
    etcd.wait_for(1);
}

#[test]
fn remove_dead_acts_only_on_the_leader_and_only_on_members_that_stay_away() {
    for version in Version::ALL {
        let mut etcd = Etcd::cluster(version, 5);
        let leader = leader(&Node::new(etcd.url(), ""));
        let [follower, stranger, dead, sleeper] = [1, 2, 3, 4].map(|step| (leader + step) % 5);
        let [on_leader, on_follower] =
            [leader, follower].map(|member| Node::new(&etcd.members[member].url, ""));
        etcd.stop(dead);
        etcd.stop(sleeper);
        let remove = format!("cluster remove-dead --expected m{follower}");

        on_follower
            .ok(&format!("{remove} --grace 0"))
            .says("only the leader")
            .says("Removed no member");
        on_leader
            .run("cluster remove-dead --expected nobody --grace 0")
            .exits(1)
            .says("none of this cluster's members");
        on_leader
            .ok(&format!("{remove} --dry-run"))
            .says(&format!("m{stranger} ("))
            .says("Would remove, after 1m");
        assert_eq!(members(&on_leader).len(), 5);

        // It ends as soon as the only candidate has answered.
        let log = on_leader.path("remove.log");
        let watching = on_leader
            .command(&format!("{remove},m{dead} --grace 1h"))
            .stdout(Stdio::piped())
            .stderr(File::create(&log).unwrap())
            .spawn()
            .unwrap();
        wait_until("the grace period", || fs::read_to_string(&log).unwrap().contains("waiting 1h"));
        etcd.restart(sleeper);
        Ran::from(watching.wait_with_output().unwrap()).exits(0).says("Removed no member");

        let on_leader = Node::new(&etcd.members[self::leader(&on_leader)].url, "");
        on_leader.ok(&format!("{remove} --grace 1s")).says(&format!("Removed m{dead} "));
        assert_eq!(members(&on_leader).len(), 4);
    }
}

#[test]
fn no_change_is_made_without_a_quorum_or_at_its_cost() {
    let mut etcd = Etcd::cluster(Version::V3_5, 3);
    let node = Node::new(etcd.url(), "");
    let urls =
        || members(&node).iter().map(|member| member["peerUrls"].clone()).collect::<Vec<_>>();
    let before = urls();
    let update = "cluster update-peer-urls --peer-urls http://127.0.0.1:1";
    etcd.stop(2);
    etcd.wait_for(0);
    node.run(update).exits(1).says("would lose quorum");
    etcd.stop(1);
    for command in [
        update,
        "cluster remove-dead --expected m0 --grace 0",
        "cluster join --name m1 --data-dir data",
    ] {
        node.run(command).exits(1).says("no quorum");
    }
    assert_eq!(urls(), before);
}

#[test]
fn a_member_moves_to_a_new_peer_url() {
    for version in Version::ALL {
        let mut etcd = Etcd::cluster(version, 3);
        let node = Node::new(&etcd.members[1].url, "");
        let new = format!("http://127.0.0.1:{}", free_port());
        let update = format!("cluster update-peer-urls --peer-urls {new}");
        node.ok(&format!("{update} --dry-run")).says("Would move m1");
        assert!(!etcd.ctl("member list").contains(&new));

        node.ok(&update).says("Moved m1");
        node.run("cluster update-peer-urls --name m0 --peer-urls http://127.0.0.1:1")
            .exits(1)
            .says("would lose quorum");
        etcd.members[1].peer_url.clone_from(&new);
        etcd.restart(1);
        etcd.stop(2);
        (0..2).for_each(|member| etcd.wait_for(member));
        assert!(etcd.ctl("member list").contains(&new));
    }
}

#[test]
fn a_newer_etcd_lets_one_of_two_lost_members_join() {
    let mut etcd = Etcd::cluster(Version::V3_5_30, 5);
    etcd.stop(3);
    etcd.stop(4);
    (0..3).for_each(|member| etcd.wait_for(member));
    let node = Node::named("m4", etcd.url(), "");
    let join = format!("cluster join --replace --data-dir {}", etcd.members[4].data_dir.display());
    etcd.members[4].flags = node.ok(&join).stdout.split_whitespace().map(str::to_owned).collect();
    etcd.launch(4);
    wait_until("etcd to open its data", || has_started(&etcd.members[4].data_dir));
    node.ok(&format!("{join} --wait --peer-urls {}", etcd.members[4].peer_url));
    assert_eq!(
        members(&node)
            .iter()
            .filter(|member| member["healthy"] == true && member["role"] != "learner")
            .count(),
        4
    );
}

#[test]
fn health_through_a_grpc_proxy_says_that_it_is_one() {
    let (etcd, address) = (Etcd::start(), format!("127.0.0.1:{}", free_port()));
    let mut proxy = program("etcd-3.5", "etcd");
    proxy.current_dir(etcd.dir.path()).args(["grpc-proxy", "start", "--endpoints", etcd.url()]);
    proxy.args(["--listen-addr", &address, "--advertise-client-url", &address]);
    let _proxy = Process::spawn(&mut proxy, etcd.dir.path().join("proxy.log"));
    let node = Node::new(&address, "");
    wait_until("the proxy", || node.run("save").code == Some(0));
    node.run("cluster health").exits(1).says("is a gRPC proxy");
}
