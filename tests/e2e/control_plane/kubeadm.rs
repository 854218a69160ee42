//! Static pods, in the files that the real kubeadm writes.

use std::fs;

use serde_json::json;

use super::add_stand_ins;
use crate::discovery::{bare_node, write};
use crate::lab::node::{Ran, entries};
use crate::lab::{Node, Version};
use crate::local_etcd::{edit, isolated, kubeadm_node, path_of};

const CLUSTER: &str = "etcd: { local: { imageTag: 3.5.16-0 } }
apiServer:
  extraArgs: [{ name: encryption-provider-config, value: /enc/keys.yaml }]
  extraVolumes: [{ name: enc, hostPath: /etc/enc, mountPath: /enc }]
";
const KEYS: &str = "resources: [{ providers: [{ aescbc: { keys: [{ name: one }] } }] }]";
const BOOT: &str = "systemctl start kubelet; $0 cluster health --wait 2m >/dev/null\n";

fn configure(node: &mut Node, name: &str, encryption: &str) {
    add_stand_ins(node, Version::V3_5, &node.path("events"));
    node.set_env("KUBEADM", path_of("kubernetes", "kubeadm"));
    node.write_config(format!(
        "node_name = '{name}'\nstate_dir = 'state'\nmin_free_space = 0\netcd_binary = '{}'\n[encryption]\nidentity_file = 'key'\n{encryption}",
        Version::V3_5.binary()
    ));
}

/// A node that saves all that a rebuild needs, and the line that names its recipient.
fn first_node() -> (Node, String) {
    let mut node = kubeadm_node(CLUSTER);
    let recipients = format!("recipients = ['{}']\n", node.new_key("key"));
    configure(&mut node, "cp-2", &format!("{recipients}include_control_plane = true"));
    write(&node, "etc/enc/keys.yaml", KEYS);
    (node, recipients)
}

/// Runs `script`, in which `ctl` is etcdctl.
fn run(node: &Node, script: &str) -> Ran {
    let (etcdctl, pki) = (path_of("etcd-3.5", "etcdctl"), "/etc/kubernetes/pki/etcd");
    let flags = format!(
        "--endpoints https://127.0.0.1:2379 --cacert {pki}/ca.crt --cert {pki}/peer.crt --key {pki}/peer.key"
    );
    isolated(node, &format!("ctl() {{ {etcdctl} {flags} \"$@\"; }}\n{script}"))
}

#[test]
fn a_kubeadm_node_is_restored_even_with_a_manifest_moved_by_hand() {
    let (node, _) = first_node();
    let manifests = entries(&node.path("etc/kubernetes/manifests"));
    let script = format!(
        "{BOOT}ctl put a 1; $0 save; ctl put b 2; old=$(cat kube-apiserver.pid)
        cd /etc/kubernetes; mkdir stopped; mv manifests/kube-scheduler.yaml stopped
        cp manifests/etcd.yaml manifests/etcd.yaml.bak; $0 cluster restore latest --yes && exit 9; rm manifests/etcd.yaml.bak
        $0 cluster restore latest --yes
        echo \"keys: $(ctl get '' --prefix --keys-only | xargs), stopped: $(ls stopped), held: $(ls held).\"
        [ \"$(cat \"$NODE/kube-apiserver.pid\")\" != $old ]
        $0 cluster restore --undo --yes; $0 cluster health --wait 2m
        echo \"then: $(ctl get '' --prefix --keys-only | xargs), stopped: $(ls stopped).\"
        mv stopped/* manifests"
    );
    let ran = run(&node, &script)
        .exits(0)
        .says("also starts etcd from /etc/kubernetes/manifests/etcd.yaml.bak");
    ran.says("keys: a, stopped: , held: .").says("then: a b, stopped: kube-scheduler.yaml.");
    assert_eq!(entries(&node.path("etc/kubernetes/manifests")), manifests);
}

#[test]
fn a_blank_machine_is_rebuilt_with_the_old_cas_and_certificates_of_its_own() {
    let (old, recipients) = first_node();
    let config = fs::read_to_string(old.path("kubeadm.yaml")).unwrap();
    let (init, cluster) = config.split_once("---\n").unwrap();
    // Encryption at rest and a flag were added to the manifest by hand, as Kubernetes' guide has it.
    let (stored, _) = cluster.split_once("apiServer:").unwrap();
    write(&old, "stored", json!({"data": {"ClusterConfiguration": stored}}).to_string());
    edit(
        &old,
        "etc/kubernetes/manifests/etcd.yaml",
        "    - --name=",
        "    - --max-txn-ops=200\n    - --name=",
    );
    let whole = fs::read_to_string(old.path("config.toml")).unwrap();
    write(
        &old,
        "pki-only.toml",
        whole.replace("include_control_plane = true", "include = ['/etc/kubernetes/pki']"),
    );
    let script = format!(
        "{BOOT}ctl put /registry/configmaps/kube-system/kubeadm-config <stored; ctl put a 1
        ctl put secret k8s:enc:aescbc:v1:one:x
        $0 -c pki-only.toml save --name partial; $0 -c pki-only.toml drill && exit 9
        ctl put b 2; ctl del secret; $0 save; $0 drill --job on-demand; $0 doctor --wide | grep include; $0 cluster rebuild || true
        ctl put secret k8s:enc:aescbc:v1:two:x; $0 save --name rotated; $0 cluster restore latest --dry-run
        ctl put secret k8s:enc:aescbc:v1:one:x; $0 save"
    );
    let ran = run(&old, &script)
        .exits(0)
        .says("cannot rebuild the control plane without /etc/enc/keys.yaml");
    ran.says("every file can be read")
        .says("this machine is not blank")
        .says("the key aescbc:two, which /etc/enc/keys.yaml lacks");

    let mut new = bare_node();
    configure(
        &mut new,
        "cp-9",
        &format!("{recipients}include_control_plane = true\n[jobs.hourly]\nchangelog = true"),
    );
    write(&new, "init.yaml", init.replace("name: cp-2", "name: cp-9"));
    let copy = format!(
        "mkdir state; cp -r {0}/state/snapshots state; cp {0}/key .",
        old.path("").display()
    );
    new.shell(&copy).status().unwrap();
    run(&new, "$0 cluster rebuild --job partial")
        .exits(1)
        .says("the key aescbc:one, which is not in");
    run(&new, "$0 cluster rebuild --job rotated")
        .exits(1)
        .says("the key aescbc:two, which is not in /etc/enc/keys.yaml");
    run(&new, "$0 cluster rebuild --dry-run").exits(0).says("/etc/kubernetes/pki/sa.key");
    assert_eq!(entries(&new.path("etc")), [""; 0]);

    let tar = "$0 export latest --job partial --included -o all.tar; tar -tf all.tar";
    let listed = run(&new, tar).exits(0).says("another node's own").stdout;
    assert!(listed.contains("pki/etcd/ca.key") && !listed.contains("pki/etcd/peer."), "{listed}");

    let rebuild = "$0 cluster rebuild --kubeadm-config init.yaml; echo \"a: $(ctl get a --print-value-only)\"; $0 cluster health";
    run(&new, rebuild)
        .exits(0)
        .says("Rebuilt the control plane on cp-9")
        .says("Saved the new snapshot")
        .says("a: 1")
        .says("lacks: etcd --max-txn-ops.");
    let manifest =
        fs::read_to_string(new.path("etc/kubernetes/manifests/kube-apiserver.yaml")).unwrap();
    assert!(
        manifest.contains("--encryption-provider-config=/etc/enc/keys.yaml")
            && manifest.contains("mountPath: /etc/enc/keys.yaml")
    );
    let is_same =
        |file: &str| fs::read(old.path(file)).unwrap() == fs::read(new.path(file)).unwrap();
    let pki = |name: &str| format!("etc/kubernetes/pki/{name}");
    assert!(is_same("etc/enc/keys.yaml"));
    assert!(
        ["ca.key", "sa.key", "etcd/ca.key", "front-proxy-ca.key"]
            .map(pki)
            .iter()
            .all(|it| is_same(it))
    );
    assert!(
        !["apiserver.key", "etcd/peer.key", "etcd/server.key"]
            .map(pki)
            .iter()
            .any(|it| is_same(it))
    );
}

#[test]
fn include_control_plane_finds_a_units_files_and_doctor_fails_if_there_are_none() {
    let mut node = bare_node();
    let recipients =
        format!("recipients = ['{}']\ninclude_control_plane = true", node.new_key("key"));
    configure(&mut node, "cp-1", &recipients);
    isolated(&node, "$0 doctor").exits(1).says("finds no control plane");

    let files = [
        (
            "etc/systemd/system/etcd.service",
            "[Service]\nExecStart=/bin/etcd --data-dir /var/lib/etcd --peer-key-file=/etc/etcd/peer.pem",
        ),
        (
            "etc/systemd/system/kube-apiserver.service",
            "[Service]\nExecStart=/bin/kube-apiserver --encryption-provider-config=/var/lib/keys.yaml --audit-log-path=/var/lib/audit",
        ),
        ("etc/etcd/peer.pem", ""),
        ("lib/keys.yaml", ""),
        ("lib/audit", ""),
    ];
    for (path, text) in files {
        write(&node, path, text);
    }
    let script = "$BINARY --data-dir /var/lib/etcd --listen-client-urls http://127.0.0.1:2379 --advertise-client-urls http://127.0.0.1:2379 \
        --listen-peer-urls http://127.0.0.1:2380 2>/dev/null &
        { $0 cluster health --wait 2m; $0 save; $0 export latest --included -o all.tar; } >&2; tar -tf all.tar";
    let listed = isolated(&node, script).exits(0).stdout;
    assert_eq!(
        listed.lines().collect::<Vec<_>>(),
        [files[2].0, files[0].0, files[1].0, "var/lib/keys.yaml"]
    );
}
