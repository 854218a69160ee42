//! `doctor`, on a healthy node and on each fault that it knows.

use std::fs;

use serde_json::Value;

use crate::discovery::{self, bare_node, write};
use crate::lab::node::Ran;
use crate::lab::{self, Action, Etcd, Minio, Node, Pki, Proxy, Version, samples, wait_until};

/// `status name` for each check that did not pass. Each of them must come with a fix.
fn findings(ran: &Ran) -> Vec<String> {
    let report = ran.json();
    assert_eq!(report["healthy"], ran.code == Some(0));
    let checks =
        report["checks"].as_array().unwrap().iter().filter(|check| check["status"] != "ok");
    let text = |check: &Value, field: &str| check[field].as_str().unwrap().to_owned();
    checks
        .inspect(|check| assert!(!text(check, "fix").is_empty()))
        .map(|check| format!("{} {}", text(check, "status"), text(check, "name")))
        .collect()
}

/// Without this machine's own etcd and kubelet.
fn examine(node: &Node) -> Ran {
    for folder in ["etc", "lib"] {
        fs::create_dir_all(node.path(folder)).unwrap();
    }
    discovery::run(node, "doctor --json")
}

#[test]
fn a_healthy_node_passes_every_check_and_keeps_no_probe() {
    let pki = Pki::new();
    let (etcd, minio) = (Etcd::plan(Version::V3_5, 1).with_tls(&pki).boot(), Minio::start());
    let node = Node::new(etcd.url(), &[pki.client_keys(), minio.store()].concat());
    assert_eq!(findings(&examine(&node).exits(0)), [""; 0]);
    assert!(minio.keys().is_empty() && node.leftovers().is_empty());
    let ran =
        discovery::run(&node, "doctor").says("with keep 5, snapshots reach back at least 2d12h");
    for name in [
        "etcd rights",
        "etcd quorum",
        "etcd alarms",
        "certificate",
        "free space",
        "store offsite: delete",
        "store offsite: clock",
    ] {
        assert!(ran.has(&format!("ok {name}")), "{name} in {}", ran.stdout);
    }
}

#[test]
fn a_store_that_denies_delete_is_named_while_saves_go_on() {
    let (etcd, minio) = (Etcd::start(), Minio::start());
    let proxy = Proxy::to(&minio);
    proxy.when(|request| request.method == "DELETE", || Action::error(403, "AccessDenied"));
    let config = format!("[jobs.j]\nkeep = 2\n{}", proxy.store());
    let node = Node::new(etcd.url(), &config);
    assert_eq!(findings(&examine(&node).says("s3:DeleteObject")), ["failed store offsite: delete"]);
    node.save_times(5, "--job j");
    node.run("status").exits(1).says("cannot delete");

    node.configure(&format!("{config}prune = false"));
    examine(&node).exits(0);
    proxy.when(|request| request.method == "GET", || Action::error(403, "AccessDenied"));
    assert_eq!(
        findings(&examine(&node)),
        ["failed store offsite: get", "failed store offsite: list"]
    );
}

#[test]
fn each_fault_of_etcd_is_told_apart() {
    assert_eq!(findings(&examine(&Node::without_etcd(""))), ["failed etcd"]);

    let mut etcd = Etcd::plan(Version::V3_5, 2);
    etcd.members[0].flags.push("--quota-backend-bytes=100000".to_owned());
    let mut etcd = etcd.boot();
    let node = Node::new(etcd.url(), "");
    // The first put is refused, so the database itself stays well below the quota.
    wait_until("the alarm", || {
        !etcd.etcdctl(0).args(["put", "a", &"x".repeat(100_000)]).output().unwrap().status.success()
    });
    assert_eq!(findings(&examine(&node).says("NOSPACE")), ["failed etcd alarms"]);
    etcd.stop(1);
    assert_eq!(findings(&examine(&node)), ["failed etcd quorum", "failed etcd alarms"]);

    let mut locked = Etcd::start();
    locked.enable_auth("hunter2");
    assert_eq!(findings(&examine(&Node::new(locked.url(), ""))), ["failed etcd rights"]);
}

#[test]
fn certificates_that_run_out_and_a_skewed_clock_are_found() {
    let (etcd, minio, pki) = (Etcd::start(), Minio::start(), Pki::new());
    let mut node = Node::new(etcd.url(), &format!("{}ca_file = 'ca.crt'", minio.store()));
    for (days, expected) in [(-1, "failed certificate"), (9, "warning certificate")] {
        let mut params = rcgen::CertificateParams::default();
        params.not_after = rcgen::date_time_ymd(1970, 1, 1)
            + std::time::Duration::from_secs(
                (jiff::Timestamp::now().as_second() + days * 86_400).unsigned_abs(),
            );
        fs::write(
            node.path("ca.crt"),
            params.self_signed(&rcgen::KeyPair::generate().unwrap()).unwrap().pem(),
        )
        .unwrap();
        assert_eq!(findings(&examine(&node)), [expected]);
    }
    fs::copy(pki.file("ca.crt"), node.path("ca.crt")).unwrap();
    node.set_env("LD_PRELOAD", lab::libfaketime().to_str().unwrap());
    node.set_env("DONT_FAKE_MONOTONIC", "1");
    for (offset, expected) in
        [("+5m", "warning store offsite: clock"), ("+1h", "failed store offsite: put")]
    {
        node.set_env("FAKETIME", offset);
        assert_eq!(findings(&examine(&node).says("set the clock"))[0], expected);
    }
}

#[test]
fn shared_folders_and_a_short_history_are_warned_of() {
    let (etcd, minio) = (Etcd::start(), Minio::start());
    let mut node = Node::new(etcd.url(), &minio.store());
    node.save("");
    let other = Etcd::start();
    let namesake = Node::named("cp-2", other.url(), &minio.store());
    assert_eq!(findings(&examine(&namesake).says("on cp-1")), ["warning histories"]);
    fs::remove_dir_all(node.path("state")).unwrap();
    node.top = "cluster_name = 'staging'\nmin_free_space = 0".to_owned();
    node.configure(&format!("[jobs.j]\nschedule = '@every 1m'\n{}", minio.store()));
    write(&node, "state/snapshots/etcd-snapshot-cp-1-5.zip", samples::k3s_zip());
    let expected = [
        "warning store local: sharing",
        "warning store offsite: sharing",
        "warning job j: retention",
    ];
    assert_eq!(findings(&examine(&node).exits(0).says("cluster prod").says("k3s")), expected);
}

#[test]
fn a_small_disk_that_etcd_and_the_kubelet_share_is_found() {
    let (etcd, node) = (Etcd::start(), bare_node());
    etcd.fill_with_noise(2);
    write(&node, "etc/default/etcd", format!("ETCD_LISTEN_CLIENT_URLS={}", etcd.url()));
    let on_disk_of = |size: &str| {
        node.write_config(
            "state_dir = '/var/lib/state'\nmin_free_space = '1MiB'\n[jobs.j]\ncompression = 'none'",
        );
        let script = format!(
            "mount --bind etc /etc; mount -t tmpfs -o size={size} tmpfs /var/lib; mkdir -p /var/lib/kubelet /var/lib/etcd/default
            echo 'evictionHard: {{nodefs.available: 50%}}' >/var/lib/kubelet/config.yaml; exec \"$0\" doctor --json"
        );
        findings(&node.with_own_mounts(&script).output().unwrap().into())
    };
    assert_eq!(on_disk_of("100m"), ["warning etcd's disk"]);
    assert_eq!(on_disk_of("20m"), ["warning kubelet", "warning etcd's disk"]);
    assert_eq!(on_disk_of("8m")[0], "warning free space");
    assert_eq!(on_disk_of("2m")[0], "failed free space");
}

#[test]
fn a_kubeadm_node_without_include_and_a_key_that_does_not_fit_are_named() {
    let etcd = Etcd::start();
    let node = Node::new(etcd.url(), "");
    fs::create_dir_all(node.path("etc/kubernetes/pki")).unwrap();
    assert_eq!(findings(&examine(&node).exits(0)), ["warning include"]);

    let table = format!(
        "[encryption]\nrecipients = '{}'\ninclude = '/etc/kubernetes'",
        node.new_key("key")
    );
    node.new_key("other");
    node.configure(&format!("{table}\nidentity_file = 'other'"));
    assert_eq!(findings(&examine(&node)), ["failed encryption"]);
    node.configure(&format!("{table}\nidentity_file = ['other', 'key']"));
    assert_eq!(findings(&examine(&node)), [""; 0]);
}
