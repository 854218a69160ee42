//! A real API server on both sides of a backup.

use serde_json::{Value, json};

use super::api_server::{ApiServer, SHOP};
use crate::lab::{Etcd, Minio, Node, Pki, Version, wait_until};

#[test]
fn an_api_server_serves_the_same_objects_after_a_round_trip_through_minio() {
    let (pki, minio, source) = (Pki::new(), Minio::start(), Etcd::start());
    let api = ApiServer::start(&source, &pki);
    api.create("/api/v1/namespaces", &json!({"metadata": {"name": "shop"}}));
    for number in 0..30 {
        let metadata = json!({"name": format!("item-{number}")});
        api.create(
            &format!("{SHOP}/secrets"),
            &json!({"metadata": metadata, "stringData": {"n": number.to_string()}}),
        );
        api.create(
            &format!("{SHOP}/pods"),
            &json!({"metadata": metadata, "spec": {"containers": [{"name": "c", "image": "i"}]}}),
        );
    }
    let objects = |api: &ApiServer| ["secrets", "pods"].map(|kind| api.list(kind)["items"].take());
    let before = objects(&api);
    Node::new(source.url(), &minio.store()).save("");
    drop((api, source));

    let mut etcd = Etcd::plan(Version::V3_5, 1);
    Node::named("spare", "unix://none", &minio.store())
        .ok(&format!("restore latest {}", etcd.restore_flags(0)));
    etcd.start_all();
    let api = ApiServer::start(&etcd, &pki);
    assert_eq!((objects(&api), before[1].as_array().unwrap().len()), (before.clone(), 30));
    api.create(&format!("{SHOP}/configmaps"), &json!({"metadata": {"name": "after"}}));
    let version = api.list("configmaps")["items"][0]["metadata"]["resourceVersion"]
        .as_str()
        .unwrap()
        .parse::<u64>();
    assert!(version.unwrap() > 1_000_000_000);
}

const KINDS: [(&str, &str); 6] = [
    ("api/v1", "secrets"),
    ("api/v1", "services"),
    ("apis/example.com/v1", "carts"),
    ("apis/apps/v1", "deployments"),
    ("apis/apps/v1", "replicasets"),
    ("api/v1", "pods"),
];

/// The `field` of a namespace's metadata, and of that of everything in it.
fn metadata(api: &ApiServer, namespace: &str, field: &str) -> Vec<Value> {
    let items = KINDS.iter().flat_map(|(group, kind)| {
        let list = api.get(&format!("/{group}/namespaces/{namespace}/{kind}")).unwrap();
        list["items"].as_array().unwrap().clone()
    });
    let all = api.get(&format!("/api/v1/namespaces/{namespace}")).into_iter().chain(items);
    all.map(|object| object["metadata"][field].clone()).collect()
}

fn open_shop(api: &ApiServer, name: &str) {
    api.create("/api/v1/namespaces", &json!({"metadata": {"name": name}}));
    let labels = json!({"app": "web"});
    let pod = json!({"metadata": {"labels": labels}, "spec": {"containers": [{"name": "c", "image": "i"}]}});
    let objects = [
        json!({"stringData": {"password": "swordfish"}}),
        json!({"spec": {"ports": [{"port": 80}]}}),
        json!({"apiVersion": "example.com/v1", "kind": "Cart"}),
        json!({"spec": {"replicas": 2, "selector": {"matchLabels": labels}, "template": pod}}),
    ];
    for ((group, kind), mut object) in KINDS.into_iter().zip(objects) {
        object["metadata"] = json!({"name": "web"});
        let path = format!("/{group}/namespaces/{name}/{kind}");
        wait_until(&path, || api.call("POST", &path, &object).is_some());
    }
    wait_until("the controllers to make its pods", || metadata(api, name, "uid").len() == 8);
}

#[test]
fn a_deleted_namespace_comes_back_with_its_uids_and_its_neighbour_is_untouched() {
    let (pki, etcd) = (Pki::new(), Etcd::start());
    let node = Node::new(etcd.url(), crate::changelog::JOB);
    let daemon = node.daemon();
    daemon.wait_for_log(": saved ", 1);
    let api = ApiServer::start(&etcd, &pki);
    api.define_carts();
    let controllers = api.controllers();
    open_shop(&api, "shop2");
    open_shop(&api, "shop");
    let uids = metadata(&api, "shop", "uid");

    let deletion = api.call("DELETE", SHOP, &Value::Null).unwrap();
    let deletion: Value = serde_json::from_slice(&deletion).unwrap();
    let terminating: u64 =
        deletion["metadata"]["resourceVersion"].as_str().unwrap().parse().unwrap();
    node.wait_for_log_in("local", terminating);
    let recover = |revision: u64, more: &str| {
        node.run(&format!("recover --namespace shop --to-revision {revision}{more}"))
    };
    let whole = terminating - 1;
    recover(terminating, "")
        .exits(1)
        .says("already terminating")
        .says(&format!("--to-revision {whole}"));
    wait_until("the namespace to go", || api.get(SHOP).is_none());
    wait_until("its objects to go", || metadata(&api, "shop", "uid").is_empty());
    let neighbour = metadata(&api, "shop2", "resourceVersion");

    node.wait_for_log_in("local", etcd.revision());
    let undo = |more: &str| node.ok(&format!("recover -n shop --before-delete{more}"));
    let plan = undo("").says("/registry/example.com/carts/shop/web");
    assert!(!plan.stdout.contains("shop2") && api.get(SHOP).is_none(), "{}", plan.stdout);
    plan.says("restart kube-controller-manager once");
    drop(controllers);
    undo(" --apply");
    wait_until("the old objects", || metadata(&api, "shop", "uid") == uids);
    let _controllers = api.controllers();
    open_shop(&api, "later");
    assert_eq!(metadata(&api, "shop", "uid"), uids);
    assert_eq!(api.list("secrets")["items"][0]["data"]["password"], "c3dvcmRmaXNo");
    assert_eq!(metadata(&api, "shop2", "resourceVersion"), neighbour);
    let again = recover(whole, " --apply --json").exits(0).json();
    assert!(
        again["keys"].as_array().unwrap().iter().all(|key| key["action"] != "created"),
        "{again}"
    );
}
