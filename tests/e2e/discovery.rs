//! Finding the local etcd. Each test gets an `/etc` and a `/var/lib` of its own.

use std::fs;

use serde_json::json;

use crate::lab::node::Ran;
use crate::lab::{Daemon, Etcd, Node, Pki, Version, samples};

/// A node with no `[etcd]`, on which the folders `etc` and `lib` stand for the real ones.
pub fn bare_node() -> Node {
    let node = Node::without_etcd("");
    node.write_config("state_dir = 'state'\nmin_free_space = 0");
    for folder in ["etc", "lib"] {
        fs::create_dir(node.path(folder)).unwrap();
    }
    node
}

pub const MOUNTS: &str = "mount --bind etc /etc; mount --bind lib /var/lib";

pub fn run(node: &Node, arguments: &str) -> Ran {
    node.with_own_mounts(&format!("{MOUNTS}; exec \"$0\" {arguments}")).output().unwrap().into()
}

pub fn write(node: &Node, path: &str, contents: impl AsRef<[u8]>) {
    fs::create_dir_all(node.path(path).parent().unwrap()).unwrap();
    fs::write(node.path(path), contents).unwrap();
}

fn install(node: &Node, pki: &Pki, folder: &str, files: &[(&str, &str)]) {
    for (from, to) in files {
        write(node, &format!("{folder}/{to}"), fs::read(pki.file(from)).unwrap());
    }
}

fn install_kubeadm(node: &Node, pki: &Pki, url: &str) {
    let files = [
        ("ca.crt", "ca.crt"),
        ("client.crt", "healthcheck-client.crt"),
        ("client.key", "healthcheck-client.key"),
    ];
    install(node, pki, "etc/kubernetes/pki/etcd", &files);
    let manifest = format!(
        "apiVersion: v1\nkind: Pod\nspec:\n  containers:\n  - name: etcd\n    command:\n    - etcd\n    - --name=cp-7\n    \
         - --cert-file=/etc/kubernetes/pki/etcd/server.crt\n    - --trusted-ca-file\n    - /etc/kubernetes/pki/etcd/ca.crt\n    \
         - \"--listen-client-urls=https://192.0.2.7:2379,{url}\"\n    - --data-dir=/var/lib/etcd\n    \
         - --initial-advertise-peer-urls=https://192.0.2.7:2380\n"
    );
    write(node, "etc/kubernetes/manifests/etcd.yaml", manifest);
}

#[test]
fn each_kind_of_installation_is_backed_up_with_nothing_configured() {
    let pki = Pki::new();
    let etcd = Etcd::plan(Version::V3_5, 1).with_tls(&pki).boot();
    let url = etcd.url();
    let [ca, cert, key] = ["ca.crt", "server.crt", "server.key"].map(|name| pki.file(name));
    let environment = format!(
        "# comment\nETCD_LISTEN_CLIENT_URLS=\"{url}\"\nETCD_TRUSTED_CA_FILE={ca}\nETCD_CERT_FILE={cert}\nETCD_KEY_FILE='{key}'\n"
    );
    let yaml = format!(
        "listen-client-urls: {url}\nclient-transport-security:\n  trusted-ca-file: {ca}\n  cert-file: {cert}\n  key-file: {key}\n"
    );
    for source in [
        "/etc/kubernetes/manifests/etcd.yaml",
        "/var/lib/rancher/k3s/server",
        "/var/lib/rancher/rke2/server",
        "/etc/default/etcd",
        "/etc/etcd/etcd.conf",
        "/etc/etcd/etcd.conf.yml",
    ] {
        let node = bare_node();
        // As Debian ships it, which must not hide a file that says more.
        write(&node, "etc/default/etcd", "## the defaults\n# ETCD_NAME=\"hostname\"\n");
        let own = source.trim_start_matches("/var").trim_start_matches('/');
        if source.contains("kubernetes") {
            install_kubeadm(&node, &pki, url);
        } else if source.contains("rancher") {
            let files = [
                ("ca.crt", "server-ca.crt"),
                ("client.crt", "client.crt"),
                ("client.key", "client.key"),
            ];
            install(&node, &pki, &format!("{own}/tls/etcd"), &files);
            write(&node, &format!("{own}/db/etcd/config"), format!("listen-client-urls: {url}"));
        } else {
            write(&node, own, if source.contains(".yml") { &yaml } else { &environment });
        }
        // Offline first, so that a wrong guess never reaches whatever else listens on this machine.
        let settings = run(&node, "check-config --json").exits(0).json();
        assert_eq!(
            (&settings["discovered_from"], &settings["etcd"]["endpoints"]),
            (&json!(source), &json!([url]))
        );
        run(&node, "save").exits(0);
    }
}

#[test]
fn the_last_resort_is_plain_loopback_and_an_unreadable_file_is_named() {
    let node = bare_node();
    write(&node, "etc/kubernetes/manifests/etcd.yaml", "spec: [");
    let ran = run(&node, "check-config").exits(0).says("endpoints = [\"http://127.0.0.1:2379\"]");
    ran.says("discovery could not read /etc/kubernetes/manifests/etcd.yaml");
}

#[test]
fn a_daemon_that_was_started_too_early_finds_etcd_later() {
    let (pki, node) = (Pki::new(), bare_node());
    write(&node, "etc/default/etcd", "ETCD_LISTEN_CLIENT_URLS=unix:///etc/nothing.sock");
    let daemon = Daemon::start(&node, node.daemon_command(MOUNTS));
    daemon.wait_for_log("no snapshot was saved", 1);
    let etcd = Etcd::plan(Version::V3_5, 1).with_tls(&pki).boot();
    install_kubeadm(&node, &pki, etcd.url());
    daemon.wait_for_log(
        &format!("using the etcd at {}, found in /etc/kubernetes/manifests/etcd.yaml", etcd.url()),
        1,
    );
    daemon.wait_for_log(": saved ", 1);
}

#[test]
fn once_it_has_snapshots_it_never_moves_to_another_source_or_reads_an_edit_unasked() {
    let (pki, node) = (Pki::new(), bare_node());
    let (etcd, other) = (Etcd::plan(Version::V3_5, 1).with_tls(&pki).boot(), Etcd::start());
    install_kubeadm(&node, &pki, etcd.url());
    write(&node, "etc/default/etcd", format!("ETCD_LISTEN_CLIENT_URLS={}", other.url()));
    node.write_config("state_dir = 'state'\nmin_free_space = 0\n[jobs.j]\nschedule = '@every 1s'");
    let daemon = Daemon::start(&node, node.daemon_command(MOUNTS));
    daemon.wait_for_log(": saved ", 1);

    node.write_config("half an edit");
    fs::remove_file(node.path("etc/kubernetes/manifests/etcd.yaml")).unwrap();
    drop(etcd);
    daemon.wait_for_log("no snapshot was saved", 3);
    assert_eq!(daemon.count("using the etcd at"), 1);

    let moved = Etcd::plan(Version::V3_5, 1).with_tls(&pki).boot();
    install_kubeadm(&node, &pki, moved.url());
    daemon.wait_for_log(&format!("using the etcd at {}", moved.url()), 1);
    daemon.wait_for_log(": saved ", daemon.count(": saved ") + 1);
}

#[test]
fn restore_takes_its_name_and_peer_url_from_the_stopped_pod() {
    let node = bare_node();
    install_kubeadm(&node, &Pki::new(), "https://127.0.0.1:1");
    fs::rename(node.path("etc/kubernetes/manifests"), node.path("etc/kubernetes/stopped")).unwrap();
    write(&node, "sample", samples::raw());
    let member = |flags: &str| {
        run(&node, &format!("restore sample --data-dir data --replace --json {flags}"))
            .exits(0)
            .json()["memberId"]
            .clone()
    };

    assert_eq!(
        member(""),
        member("--name cp-7 --initial-advertise-peer-urls https://192.0.2.7:2380")
    );
    assert_eq!(member("--name other"), "8e9e05c52164694d");
    assert_eq!(member("--initial-cluster default=http://localhost:2380"), "8e9e05c52164694d");
    let two = "--bump-revision 5 --initial-cluster cp-6=https://192.0.2.6:2380,cp-7=https://192.0.2.7:2380";
    assert_eq!(member(two), member(""));
}

#[test]
fn a_credential_is_found_inside_the_service_and_outside_it() {
    let mut node = bare_node();
    node.write_config("[etcd]\nusername = 'root'\npassword_file = '%d/password'");
    run(&node, "check-config").exits(2).says("cannot read /etc/credstore/password");
    write(&node, "etc/credstore/password", "hunter2");
    run(&node, "check-config").exits(0).says("/etc/credstore/password");
    write(&node, "loaded/password", "hunter2");
    node.set_env("CREDENTIALS_DIRECTORY", node.path("loaded").to_str().unwrap());
    run(&node, "check-config").exits(0).says("loaded/password");
}
