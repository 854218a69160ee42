//! What `restore`, `cluster join` and `doctor` make of the etcd on this machine. The kubeadm nodes
//! have the files that the real kubeadm writes.

use std::fs;

use serde_json::{Value, json};

use crate::cluster::has_started;
use crate::discovery::{MOUNTS, bare_node, run, write};
use crate::lab::node::{Ran, entries, tree};
use crate::lab::{Etcd, Node, Pki, Version, free_port, program, samples, wait_until};

const MANIFEST: &str = "etc/kubernetes/manifests/etcd.yaml";
const UNIT: &str = "etc/systemd/system/etcd.service";
const DEBIANS_UNIT: &str = "[Service]\nEnvironment=ETCD_DATA_DIR=/var/lib/etcd/default\nEnvironmentFile=-/etc/default/%p\nExecStart=/usr/bin/etcd $DAEMON_ARGS\n";
const THREE: &str = "--bump-revision 5 --initial-cluster cp-1=https://192.0.2.1:2380,cp-2=https://192.0.2.2:2380,cp-3=https://192.0.2.3:2380";

pub fn path_of(package: &str, name: &str) -> String {
    program(package, name).get_program().to_str().unwrap().to_owned()
}

/// Runs `script` with the node's `/etc` and `/var/lib`, and a network that has only cp-2's address.
pub fn isolated(node: &Node, script: &str) -> Ran {
    let ip = format!("{} ip", path_of("busybox", "busybox"));
    let script =
        format!("{MOUNTS}; {ip} link set lo up; {ip} addr add 192.0.2.2/32 dev lo\n{script}");
    let mut command = node.environment("unshare");
    command.args([
        "--map-root-user",
        "--mount",
        "--net",
        "--pid",
        "--fork",
        "--kill-child",
        "--mount-proc",
    ]);
    command.args(["sh", "-ec", &script, crate::lab::node::BINARY]).output().unwrap().into()
}

/// The node cp-2. `cluster` is more of its `ClusterConfiguration`.
pub fn kubeadm_node(cluster: &str) -> Node {
    let node = bare_node();
    let api = "apiVersion: kubeadm.k8s.io/v1beta4";
    let config = format!(
        "{api}\nkind: InitConfiguration\nlocalAPIEndpoint: {{ advertiseAddress: 192.0.2.2 }}\n\
         nodeRegistration: {{ name: cp-2, criSocket: 'unix:///none' }}\n---\n\
         {api}\nkind: ClusterConfiguration\nkubernetesVersion: v1.34.3\nencryptionAlgorithm: ECDSA-P256\n{cluster}"
    );
    write(&node, "kubeadm.yaml", config);
    let phases = ["certs all", "control-plane all", "etcd local"].map(|phase| {
        format!("{} init phase {phase} --config kubeadm.yaml", path_of("kubernetes", "kubeadm"))
    });
    isolated(&node, &phases.join("\n")).exits(0);
    write(&node, "sample", samples::raw());
    node
}

fn stacked_node() -> Node {
    kubeadm_node("etcd: { local: { imageTag: 3.5.16-0 } }")
}

pub fn edit(node: &Node, file: &str, from: &str, to: &str) {
    let text = fs::read_to_string(node.path(file)).unwrap();
    assert!(text.contains(from), "{text}");
    write(node, file, text.replace(from, to));
}

/// A script that starts etcd with these flags, and waits until `cluster health` reaches it.
fn start(flags: &str) -> String {
    let etcd = Version::V3_5.binary();
    format!(
        "{etcd} {flags} 2>etcd.log &\ntimeout 120 sh -c \"until $0 cluster health >/dev/null 2>&1; do sleep 0.1; done\"\n"
    )
}

/// The flags in the pod's manifest, with its data where the host has it.
fn pods_flags(node: &Node, data_dir: &str) -> String {
    let manifest = fs::read_to_string(node.path(MANIFEST)).unwrap();
    let flags = manifest.lines().filter_map(|line| line.trim().strip_prefix("- --"));
    flags
        .map(|flag| format!("--{flag}"))
        .chain([format!("--data-dir={data_dir}")])
        .collect::<Vec<_>>()
        .join(" ")
}

fn warnings(ran: Ran) -> Value {
    ran.exits(0).json()["warnings"].take()
}

#[test]
fn a_restore_goes_where_the_host_has_the_pods_data_and_any_other_folder_is_named() {
    let node = stacked_node();
    edit(&node, MANIFEST, "path: /var/lib/etcd\n", "path: /var/lib/etcd-restored\n");
    let plan = run(&node, "restore sample --dry-run --json").exits(0).json();
    assert!(!plan["members"][0]["command"].as_str().unwrap().contains("--data-dir"), "{plan}");
    for other in ["/var/lib/etcd", "/var/lib/elsewhere/member"] {
        run(&node, &format!("restore sample --data-dir {other}")).exits(0).says(&format!(
            "etcd uses /var/lib/etcd-restored, so it will not see what is in {other}"
        ));
    }
    let restored = run(&node, "restore sample --json").exits(0).json();
    assert_eq!(
        (&restored["dataDir"], &restored["warnings"]),
        (&json!("/var/lib/etcd-restored"), &json!([]))
    );

    let etcd = start(&pods_flags(&node, "/var/lib/etcd-restored"));
    assert_eq!(
        isolated(&node, &format!("{etcd}\"$0\" save --json")).exits(0).json()["revision"],
        restored["revision"]
    );
}

#[test]
fn another_members_line_is_refused_and_ones_own_does_nothing_the_second_time() {
    let node = stacked_node();
    run(&node, &format!("restore sample {THREE} --name cp-1"))
        .exits(1)
        .says("this machine is member cp-2");
    let elsewhere = THREE.replace("cp-2=https://192.0.2.2", "cp-4=https://192.0.2.4");
    run(&node, &format!("restore sample {elsewhere} --name cp-4"))
        .exits(1)
        .says("is at https://192.0.2.2:2380");
    assert_eq!(entries(&node.path("lib/etcd")), [""; 0]);
    run(&node, &format!("restore sample {THREE} --name cp-1 --data-dir for-cp-1")).exits(0);

    let own = format!("restore sample {THREE} --name cp-2 --replace --json");
    assert_eq!(warnings(run(&node, &own)), json!([]));
    let before = tree(&node.path("lib/etcd"));
    assert_eq!(run(&node, &own).exits(0).json()["restored"], false);
    assert!(tree(&node.path("lib/etcd")) == before);
    // The same members and token, with other data.
    assert_eq!(run(&node, &format!("{own} --compact")).exits(0).json()["restored"], true);

    edit(&node, MANIFEST, "    - etcd\n", "    - etcd\n    - --force-new-cluster\n");
    run(&node, &format!("{own} --wal-dir /var/lib/wal"))
        .exits(0)
        .says("sets force-new-cluster")
        .says("keeps its WAL in /var/lib/etcd/member/wal");
}

#[test]
fn a_copy_of_the_manifest_that_the_kubelet_would_run_is_named() {
    let node = stacked_node();
    let (copy, etcd) =
        ("/etc/kubernetes/manifests/etcd.yaml.bak", start(&pods_flags(&node, "/var/lib/etcd")));
    fs::copy(node.path(MANIFEST), node.path(&copy[1..])).unwrap();
    fs::copy(node.path(MANIFEST), node.path("etc/kubernetes/manifests/.etcd.yaml.swp")).unwrap();
    let events = fs::read_to_string(node.path(MANIFEST)).unwrap().replace("2379", "4002");
    write(
        &node,
        "etc/kubernetes/manifests/events.yaml",
        events.replace("/var/lib/etcd", "/var/lib/events"),
    );
    isolated(&node, &format!("{etcd}\"$0\" doctor"))
        .exits(0)
        .says(&format!("starts etcd from {copy}, even"));

    fs::rename(node.path(MANIFEST), node.path("etc/kubernetes/etcd.yaml")).unwrap();
    isolated(&node, &format!("{etcd}\"$0\" restore sample --replace"))
        .exits(1)
        .says(&format!("stop it first: move {copy} to"));
    run(&node, "restore sample --replace").exits(0).says(copy);

    let server = "etc/kubernetes/manifests/kube-apiserver.yaml.bak";
    write(&node, server, "metadata: {name: kube-apiserver}");
    let second = "{metadata: {name: gpu}, spec: {containers: [{name: kube-scheduler}]}}";
    write(&node, "etc/kubernetes/manifests/gpu.yaml", second);
    assert!(!run(&node, "doctor").says(&format!("kube-apiserver from /{server}")).has("gpu.yaml"));
}

#[test]
fn doctor_names_each_file_that_a_rebuild_needs_and_include_lacks() {
    let node = kubeadm_node(
        "etcd: { external: { endpoints: ['https://192.0.2.2:1'], caFile: /etc/ssl/etcd/ca.pem, certFile: /etc/ssl/etcd/node.pem, keyFile: /etc/ssl/etcd/node-key.pem } }\n\
         apiServer: { extraArgs: [{ name: encryption-provider-config, value: /keys/enc.yaml }], \
         extraVolumes: [{ name: keys, hostPath: /etc/keys, mountPath: /keys }] }",
    );
    let pki = Pki::new();
    for (from, to) in [
        ("ca.crt", "ca.pem"),
        ("ca.key", "ca-key.pem"),
        ("client.crt", "node.pem"),
        ("client.key", "node-key.pem"),
    ] {
        write(&node, &format!("etc/ssl/etcd/{to}"), fs::read(pki.file(from)).unwrap());
    }
    write(&node, "etc/keys/enc.yaml", "");
    let key = node.new_key("key");
    let check = |include: &str| {
        node.write_config(format!(
            "state_dir = 'state'\n[encryption]\nrecipients = '{key}'\ninclude = [{include}]"
        ));
        let checks = isolated(&node, "\"$0\" doctor --json").json()["checks"].take();
        checks.as_array().unwrap().iter().find(|check| check["name"] == "include").unwrap().clone()
    };
    let partly = check("'/etc/kubernetes/pki'");
    assert_eq!(partly["status"], "failed");
    assert!(
        partly["message"].as_str().unwrap().ends_with(
            "without /etc/keys/enc.yaml, /etc/ssl/etcd/ca-key.pem, /etc/ssl/etcd/ca.pem"
        ),
        "{partly}"
    );
    assert_eq!(check("'/etc/kubernetes/pki', '/etc/keys', '/etc/ssl/etcd'")["status"], "ok");
}

#[test]
fn an_external_etcd_is_found_through_the_api_server() {
    let pki = Pki::new();
    let etcd = Etcd::plan(Version::V3_5, 1).with_tls(&pki).boot();
    let [ca, cert, key] = ["ca.crt", "client.crt", "client.key"].map(|name| pki.file(name));
    let endpoints = json!([format!("https://127.0.0.1:{}", free_port()), etcd.url()]);
    let node = kubeadm_node(&format!(
        "etcd: {{ external: {{ endpoints: {endpoints}, caFile: {ca}, certFile: {cert}, keyFile: {key} }} }}"
    ));
    assert_eq!(run(&node, "check-config --json").exits(0).json()["etcd"]["endpoints"], endpoints);
    run(&node, "save").exits(0);
    run(&node, "restore sample").exits(2).says("give --data-dir");
}

#[test]
fn a_running_etcd_that_no_file_describes_is_found_on_its_own_port() {
    let (node, pki) = (bare_node(), Pki::new());
    let [ca, cert, key] = ["ca.crt", "server.crt", "server.key"].map(|name| pki.file(name));
    let url = "https://127.0.0.1:2379";
    let etcd = start(&format!(
        "--name solo --listen-client-urls {url} --advertise-client-urls {url} --listen-peer-urls http://127.0.0.1:2380 \
         --trusted-ca-file {ca} --cert-file {cert} --key-file {key}"
    ));
    // A package that is installed, but not in use.
    write(&node, UNIT, DEBIANS_UNIT);
    write(&node, "etc/default/etcd", "");
    let script = format!("{etcd}\"$0\" save\n\"$0\" restore latest --replace");
    isolated(&node, &script).exits(1).says("saved").says("/solo.etcd; stop it first");
}

#[test]
fn a_unit_gives_its_flags_and_its_environment() {
    let node = bare_node();
    write(&node, "sample", samples::raw());
    write(
        &node,
        "etc/systemd/system/etcd.service",
        "[Service]\nEnvironment=ETCD_DATA_DIR=/var/lib/etcd\nEnvironmentFile=-/etc/sysconfig/%p\nExecStart=/usr/bin/etcd $ARGS\n",
    );
    write(
        &node,
        "etc/sysconfig/etcd",
        "ETCD_DATA_DIR=\"/var/lib/etcd/default.etcd\"\r\nARGS=\"--listen-client-urls unix:///a\"",
    );
    let found = || {
        let settings = run(&node, "check-config --json").exits(0).json();
        json!([settings["discovered_from"], settings["etcd"]["endpoints"][0]])
    };
    assert_eq!(found(), json!(["/etc/sysconfig/etcd", "unix:///a"]));
    run(&node, "restore sample --data-dir /var/lib/etcd")
        .exits(0)
        .says("etcd uses /var/lib/etcd/default.etcd");

    write(
        &node,
        "etc/systemd/system/etcd.service.d/own.conf",
        "[Service]\nWorkingDirectory=%S\nExecStart=\nExecStart=/opt/etcd \\\n  --data-dir db \\\n  --listen-client-urls=unix:///b\n",
    );
    assert_eq!(found(), json!(["/etc/systemd/system/etcd.service", "unix:///b"]));
    assert_eq!(run(&node, "restore sample --json").exits(0).json()["dataDir"], "/var/lib/db");
}

#[test]
fn a_folder_that_is_only_a_guess_is_no_default() {
    let wrapped = "[Service]\nExecStart=/usr/bin/ionice /usr/bin/etcd --data-dir /var/lib/real";
    for (unit, defaults) in
        [(wrapped, "ETCD_NAME=a"), ("", ""), (DEBIANS_UNIT, "ETCD_CONFIG_FILE=/etc/bad.yaml")]
    {
        let node = bare_node();
        write(&node, UNIT, unit);
        write(&node, "etc/default/etcd", defaults);
        write(&node, "etc/bad.yaml", "[");
        run(&node, "restore latest --if-empty").exits(2).says("give --data-dir");
    }

    let node = stacked_node();
    fs::rename(node.path("etc/kubernetes/manifests"), node.path("etc/kubernetes/stopped")).unwrap();
    run(&node, "restore sample").exits(0).says("to /var/lib/etcd.");
    write(&node, UNIT, DEBIANS_UNIT);
    write(&node, "etc/default/etcd", "ETCD_NAME=left-over");
    run(&node, "restore sample").exits(2).says("give --data-dir");
}

#[test]
fn rke2_is_found_in_a_moved_folder_and_its_data_is_no_default() {
    let node = bare_node();
    write(&node, "etc/rancher/rke2/config.yaml", "data-dir: /var/lib/old");
    write(&node, "etc/rancher/rke2/config.yaml.d/50-disk.yaml", "data-dir: /var/lib/big");
    write(
        &node,
        "lib/big/server/db/etcd/config",
        "listen-client-urls: unix:///a\ndata-dir: /var/lib/big/server/db/etcd",
    );
    write(
        &node,
        "lib/big/server/tls/etcd/server-ca.crt",
        fs::read(Pki::new().file("ca.crt")).unwrap(),
    );
    assert_eq!(
        run(&node, "check-config --json").exits(0).json()["discovered_from"],
        "/var/lib/big/server"
    );
    run(&node, "restore latest").exits(2).says("give --data-dir");
}

#[test]
fn discovery_picks_a_name_and_a_client_certificate_that_the_server_accepts() {
    let (node, pki) = (bare_node(), Pki::new());
    pki.reissue(
        "server",
        &["*.example", "etcd.example"],
        &[rcgen::ExtendedKeyUsagePurpose::ServerAuth],
    );
    let mut etcd = Etcd::plan(Version::V3_5, 1).with_tls(&pki);
    etcd.client_flags.push("--insecure-skip-tls-verify".to_owned());
    let etcd = etcd.boot();
    let tls = |prefix: &str, name: &str| {
        let [ca, cert, key] =
            ["ca.crt", &format!("{name}.crt"), &format!("{name}.key")].map(|name| pki.file(name));
        format!(
            "{prefix}_TRUSTED_CA_FILE={ca}\n{prefix}_CERT_FILE={cert}\n{prefix}_KEY_FILE={key}\n"
        )
    };
    let own = format!("ETCD_LISTEN_CLIENT_URLS={}\n{}", etcd.url(), tls("ETCD", "server"));
    write(&node, "etc/default/etcd", &own);
    run(&node, "save").exits(1).says("server.crt is not for clients");
    write(&node, "etc/default/etcd", own + &tls("ETCD_PEER", "client"));
    run(&node, "save").exits(0);
}

#[test]
fn a_blank_machine_is_told_the_snapshots_own_address() {
    let etcd = Etcd::start();
    let node = bare_node();
    etcd.ctl(&format!("snapshot save {}", node.path("saved").display()));
    run(&node, "restore saved --data-dir data")
        .exits(0)
        .says(&format!("etcd was at {}", etcd.members[0].peer_url));
    let asked =
        "restore saved --data-dir other --initial-advertise-peer-urls http://localhost:2380 --json";
    assert_eq!(warnings(run(&node, asked)), json!([]));
}

#[test]
fn a_first_member_that_founds_a_cluster_of_its_own_fails_every_check_until_it_joins() {
    let mut etcd = Etcd::cluster(Version::V3_5, 3);
    etcd.fill(5, |_| Vec::new());
    let (node, first) = (bare_node(), &etcd.members[0]);
    let alone = format!("--initial-cluster=m0={}", first.peer_url);
    let flags = format!(
        "--name m0 --data-dir {} --listen-client-urls {} --initial-advertise-peer-urls {} {alone}",
        first.data_dir.display(),
        first.url,
        first.peer_url
    );
    write(&node, UNIT, DEBIANS_UNIT);
    write(&node, "etc/default/etcd", format!("DAEMON_ARGS='{flags}'"));
    let all_exit = |code: i32| {
        ["doctor", "status", "cluster health"].map(|command| run(&node, command).exits(code))
    };
    run(&node, "save --job etcd-snapshot").exits(0);
    all_exit(0);

    etcd.stop(0);
    fs::remove_dir_all(&etcd.members[0].data_dir).unwrap();
    etcd.members[0].flags.push(alone);
    etcd.restart(0);
    assert!(all_exit(1).iter().all(|ran| ran.has("not of the cluster that was backed up")));
    // A scheduled snapshot of the empty etcd hides nothing.
    run(&node, "save --job etcd-snapshot").exits(0);
    all_exit(1);

    etcd.stop(0);
    etcd.wait_for(1);
    let join = format!("cluster join --replace --endpoints {}", etcd.members[1].url);
    let settings = run(&node, &join)
        .exits(0)
        .says("correct initial-cluster, initial-cluster-state in /etc/default/etcd")
        .stdout;
    etcd.members[0].flags = settings.split_whitespace().map(str::to_owned).collect();
    write(&node, "etc/default/etcd", format!("DAEMON_ARGS='{flags} {}'", settings.trim()));
    assert_eq!(warnings(run(&node, &format!("{join} --json"))), json!([]));
    etcd.launch(0);
    wait_until("etcd to open its data", || has_started(&etcd.members[0].data_dir));
    run(&node, &format!("{join} --wait")).exits(0);
    etcd.wait_for(0);
    run(&node, "cluster health").exits(0);
    run(&node, "save --job etcd-snapshot").exits(0);
    all_exit(0);
}
