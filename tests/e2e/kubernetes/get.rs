//! `get` and `diff --patch`: points, selections, secrets and bad values.

use serde_json::json;

use crate::changelog::Recording;
use crate::lab::{Etcd, Minio, Node};

fn put(etcd: &Etcd, path: &str, kind: &str, text: &str) -> u64 {
    let name = path.rsplit('/').next().unwrap();
    let metadata = json!({"name": name, "labels": {"app": name}});
    let object =
        json!({"apiVersion": "v1", "kind": kind, "metadata": metadata, "data": {"text": text}});
    etcd.put(format!("/registry/{path}"), object.to_string())
}

#[test]
fn it_reads_the_end_of_the_log_unless_it_is_given_a_point() {
    let minio = Minio::start();
    let rig = Recording::start(&minio.store());
    let old = put(&rig.etcd, "configmaps/default/settings", "ConfigMap", "old");
    let new = put(&rig.etcd, "configmaps/default/settings", "ConfigMap", "new");
    rig.node.wait_for_log_in("offsite", new);
    for node in [&rig.node, &Node::named("spare", "unix://none", &minio.store())] {
        let get = |at: &str| node.ok(&format!("get cm/settings -o json{at}")).json();
        assert_eq!(get("")["metadata"]["resourceVersion"], new.to_string());
        assert_eq!(get(&format!(" --at {old}"))["data"]["text"], "old");
        node.run("get cm/settings --at latest").exits(1).says("configmaps \"settings\" not found");
    }
}

#[test]
fn objects_are_selected_as_in_kubectl() {
    let etcd = Etcd::start();
    let node = Node::new(etcd.url(), "");
    let empty = node.save("");
    for path in
        ["configmaps/default/a", "configmaps/shop/b", "configmaps/shop/c", "configmaps/shop2/d"]
    {
        put(&etcd, path, "ConfigMap", "a\n\n");
    }
    put(&etcd, "minions/n", "Node", "");
    put(&etcd, "example.com/policies/shop/p", "Policy", "");
    node.save("");
    for (selection, names) in [
        ("cm", "configmap/a"),
        ("ConfigMap -n shop", "configmap/b configmap/c"),
        ("configmaps -n shop2 -n default", "configmap/a configmap/d"),
        ("cm -A -l app!=b,app!=c", "configmap/a configmap/d"),
        ("cm c b -n shop", "configmap/b configmap/c"),
        ("cm/b no/n -n shop", "configmap/b node/n"),
        ("policy,nodes -A", "policy/p node/n"),
        ("all -A", ""),
    ] {
        let printed = node.ok(&format!("get {selection} -o name")).stdout;
        assert!(printed.lines().eq(names.split_terminator(' ')), "{selection}: {printed}");
    }
    for (namespace, count) in [("shop", 2), ("none", 0)] {
        let get = |format: &str| node.ok(&format!("get cm -n {namespace} -o {format}"));
        assert_eq!(get("json").json()["items"].as_array().unwrap().len(), count);
        let list = yaml_rust2::YamlLoader::load_from_str(&get("yaml").stdout).unwrap().remove(0);
        let texts = list["items"].as_vec().unwrap().iter().map(|it| it["data"]["text"].as_str());
        assert!(texts.eq(vec![Some("a\n\n"); count]) && list["kind"].as_str() == Some("List"));
    }
    assert_eq!(
        node.ok(&format!("diff {empty} latest -n shop -l app!=c --json"))
            .json()
            .as_array()
            .unwrap()
            .len(),
        2
    );
    node.run("get confimgaps").exits(2).says("did you mean configmaps?");
    node.run("get cm/a b").exits(2).says("KIND/NAME");
    node.run("get cm -l app=(").exits(2).says("key=value");
}

#[test]
fn a_bad_value_spoils_only_itself_and_no_secret_shows_unasked() {
    let etcd = Etcd::start();
    let node = Node::new(etcd.url(), "");
    let empty = node.save("");
    for (name, value) in [
        ("cut", b"k8s\0\x0a\x7f".to_vec()),
        ("deep", format!("{{\"a\":{}", "[".repeat(100_000)).into_bytes()),
        ("deep-cbor", [&b"\xd9\xd9\xf7"[..], &vec![0x81; 100_000]].concat()),
        ("kms", b"k8s:enc:kms:v2:vault:x".to_vec()),
        ("locked", b"k8s:enc:aescbc:v1:one:x".to_vec()),
        ("plain\u{1b}", b"{swordfish".to_vec()),
    ] {
        etcd.put(format!("/registry/secrets/default/{name}"), value);
    }
    put(&etcd, "secrets/default/whole", "Secret", "swordfish\u{1b}\u{9b}");
    etcd.put("/registry/billing/login", r#"{"password": "swordfish"}"#);
    etcd.put("/service/patroni/config", "ttl: 30\npassword: swordfish");
    node.save("");

    let patch = format!("diff {empty} latest --patch");
    for (command, shows) in [
        ("get secrets", false),
        ("get secrets --json", false),
        ("get secrets -o yaml", true),
        ("get secrets -o json", true),
        (&patch, false),
        (&format!("{patch} --json"), false),
        (&format!("{patch} --values"), true),
    ] {
        let ran =
            node.run(command).exits(1).says("whole").says("KMS plugin").says("--encryption-config");
        assert_eq!(ran.stderr.matches("cannot read /registry/secrets/").count(), 6, "{command}");
        assert_eq!(ran.has("swordfish"), shows, "{command}");
        assert!(!ran.has("\u{1b}") && !ran.has("\u{9b}"), "{command}");
    }
    node.ok(&format!("{patch} --key /registry/billing/login --values")).says("swordfish");
    node.ok(&format!("{patch} secret/typo")).says("neither point");
    node.ok("get secrets --etcd-prefix /other").says("no Kubernetes object at all");
    node.ok(&format!("{patch} --key /service/patroni/config --values")).says("\n+ttl: 30\n");
}
