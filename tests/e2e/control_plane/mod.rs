//! `cluster restore`, `cluster join --apply` and `cluster rebuild`, with real etcd members.
//!
//! `tests/lab/bin` stands in for systemd, the kubelet and ssh. `tests/guests` and `tests/kubeadm` have
//! the real ones.

mod by_hand;
mod join;
mod kubeadm;
mod refusals;
mod restore;

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use crate::discovery::{MOUNTS, bare_node, write};
use crate::lab::node::{BINARY, Ran, entries};
use crate::lab::{Etcd, Node, Version, libfaketime, repository};

const UNIT: &str = "[Service]\nEnvironmentFile=/etc/default/etcd\nExecStart=/usr/bin/etcd\n";

/// Members under systemd, each with an API server. Only the first has the snapshots and the key.
struct Cluster {
    nodes: Vec<Node>,
    /// Only the addresses, for clients.
    etcd: Etcd,
}

/// Puts the stand-ins and the binary into the node's `PATH`.
fn add_stand_ins(node: &mut Node, version: Version, events: &Path) {
    fs::create_dir(node.path("bin")).unwrap();
    symlink(BINARY, node.path("bin/etcd-snapshotd")).unwrap();
    let path = [node.path("bin"), repository("tests/lab/bin")].map(|it| it.display().to_string());
    node.set_env("PATH", format!("{}:/usr/sbin:/usr/bin:/sbin:/bin", path.join(":")));
    node.set_env("NODE", node.path("").display().to_string());
    node.set_env("BINARY", version.binary());
    node.set_env("EVENTS", events.display().to_string());
}

impl Cluster {
    /// With the key `a` in a snapshot, and the key `b` written after it.
    fn backed_up(version: Version, size: usize) -> Self {
        let mut etcd = Etcd::plan(version, size);
        for (index, member) in etcd.members.iter_mut().enumerate() {
            member.peer_url = member.peer_url.replace("127.0.0.1", &host(index));
        }
        let mut nodes: Vec<_> = (0..size).map(|_| bare_node()).collect();
        let recipient = nodes[0].new_key("key");
        for (index, (node, member)) in nodes.iter_mut().zip(&etcd.members).enumerate() {
            let (name, url, peer) = (&member.name, &member.url, &member.peer_url);
            let key = if index == 0 { "identity_file = 'key'" } else { "" };
            node.write_config(format!(
                "node_name = '{name}'\ncluster_name = 'prod'\nstate_dir = 'state'\nmin_free_space = 0\n\
                 [encryption]\nrecipients = ['{recipient}']\n{key}\n"
            ));
            let settings = format!(
                "# Ours.\nETCD_NAME={name}\nETCD_DATA_DIR=/var/lib/etcd\nETCD_LISTEN_CLIENT_URLS={url}\n\
                 ETCD_ADVERTISE_CLIENT_URLS={url}\nETCD_LISTEN_PEER_URLS={peer}\nETCD_INITIAL_ADVERTISE_PEER_URLS={peer}\n\
                 ETCD_INITIAL_CLUSTER=\"{}\"\n",
                etcd.initial_cluster()
            );
            write(node, "etc/default/etcd", settings);
            write(node, "etc/systemd/system/etcd.service", UNIT);
            write(node, "etc/systemd/system/kube-apiserver.service", "[Service]\n");
            add_stand_ins(node, version, &etcd.dir.path().join("events"));
            node.set_env("HOSTS", etcd.dir.path().display().to_string());
            symlink(node.path(""), etcd.dir.path().join(host(index))).unwrap();
        }
        let cluster = Self { nodes, etcd };
        (0..size).for_each(|node| cluster.boot(node));
        cluster.run(0, "cluster health --wait 2m").exits(0);
        cluster.etcd.put("a", "1");
        cluster.run(0, "save").exits(0);
        cluster.etcd.put("b", "2");
        cluster.take_events();
        cluster
    }

    fn shell(&self, node: usize, script: &str) -> Ran {
        self.nodes[node].with_own_mounts(&format!("{MOUNTS}; {script}")).output().unwrap().into()
    }

    fn run(&self, node: usize, arguments: &str) -> Ran {
        self.shell(node, &format!("exec \"$0\" {arguments}"))
    }

    /// `cluster restore` on the first node.
    fn restore(&self, arguments: &str) -> Ran {
        self.run(0, &format!("cluster restore {arguments}"))
    }

    fn boot(&self, node: usize) {
        self.shell(node, "systemctl start etcd; systemctl start kube-apiserver").exits(0);
    }

    fn power_off(&self, node: usize) {
        self.shell(node, "systemctl stop kube-apiserver; systemctl stop etcd").exits(0);
    }

    fn set_reachable(&self, node: usize, is_reachable: bool) {
        let link = self.etcd.dir.path().join(host(node));
        if is_reachable { symlink(self.nodes[node].path(""), link) } else { fs::remove_file(link) }
            .unwrap();
    }

    /// Each start and stop since the last call, in order.
    fn take_events(&self) -> Vec<String> {
        let path = self.etcd.dir.path().join("events");
        let events = fs::read_to_string(&path).unwrap_or_default();
        fs::write(path, "").unwrap();
        events.lines().map(str::to_owned).collect()
    }

    /// The keys on one member, with commas between them.
    fn keys(&self, node: usize) -> String {
        self.etcd.wait_for(node);
        let listed = self.etcd.etcdctl(node).args(["get", "", "--prefix", "--keys-only"]).output();
        String::from_utf8(listed.unwrap().stdout)
            .unwrap()
            .split_whitespace()
            .collect::<Vec<_>>()
            .join(",")
    }

    #[track_caller]
    fn assert_all_have(&self, keys: &str) {
        (0..self.nodes.len()).for_each(|node| assert_eq!(self.keys(node), keys, "on node {node}"));
    }

    /// The folders in a node's data directory, without the plan's ID.
    fn folders(&self, node: usize) -> Vec<String> {
        let names = entries(&self.nodes[node].path("lib/etcd"));
        names.iter().map(|name| name.split("-20").next().unwrap().to_owned()).collect()
    }

    #[track_caller]
    fn assert_untouched(&self) {
        assert_eq!(self.take_events(), [""; 0]);
        (0..self.nodes.len()).for_each(|node| assert_eq!(self.folders(node), ["member"]));
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        for node in &self.nodes {
            let stop = "rm -f fail-*; systemctl stop kube-apiserver; systemctl stop etcd";
            node.shell(stop).status().ok();
        }
    }
}

fn host(node: usize) -> String {
    format!("127.0.0.{}", node + 1)
}

/// A script that runs the binary with its clock ahead by `offset`.
fn later(offset: &str, arguments: &str) -> String {
    let library = libfaketime().display().to_string();
    format!("LD_PRELOAD={library} FAKETIME={offset} DONT_FAKE_MONOTONIC=1 \"$0\" {arguments}")
}
