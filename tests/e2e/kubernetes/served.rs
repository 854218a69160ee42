//! `get` and `diff --patch` on what a real API server wrote, compared with what it serves.

use std::fs;

use serde_json::{Value, json};

use super::api_server::{ApiServer, SHOP};
use crate::lab::{Etcd, Node, Pki, Version, wait_until};

const KEYS: &str = "apiVersion: apiserver.config.k8s.io/v1
kind: EncryptionConfiguration
resources:
- resources: [secrets]
  providers: [{aescbc: {keys: [{name: one, secret: MDEyMzQ1Njc4OWFiY2RlZg==}]}}]
- resources: [services]
  providers: [{aescbc: {keys: [{name: one, secret: ZmVkY2JhOTg3NjU0MzIxMGZlZGNiYTk4}]}}]
- resources: [configmaps]
  providers: [{aesgcm: {keys: [{name: one, secret: MDEyMzQ1Njc4OWFiY2RlZjAxMjM0NTY3ODlhYmNkZWY=}]}}]
- resources: [carts.example.com]
  providers: [{secretbox: {keys: [{name: two, secret: MDEyMzQ1Njc4OWFiY2RlZjAxMjM0NTY3ODlhYmNkZWY=}]}}]
";
const DEFINITIONS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
const WEB: &str = "/apis/apps/v1/namespaces/shop/deployments/web";
const DEPLOYMENT: &str = "apiVersion: apps/v1
kind: Deployment
spec:
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      containers:
      - name: web
        image: web:1
        resources: {limits: {cpu: 500m}}
        readinessProbe: {httpGet: {port: http}}
        securityContext: {privileged: false, runAsUser: 0}
      volumes: [{name: scratch, emptyDir: {}}]
";

fn secret(password: &str) -> String {
    format!("apiVersion: v1\nkind: Secret\ndata: {{user: bWU=, password: {password}}}")
}

fn definition(plural: &str, kind: &str) -> Value {
    let schema = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    let version = json!({
        "name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": schema},
        "subresources": {"status": {}},
        "additionalPrinterColumns": [{"name": "Size", "type": "integer", "jsonPath": ".spec.size"}],
    });
    let names = json!({"plural": plural, "kind": kind, "shortNames": [&plural[..2]]});
    json!({
        "metadata": {"name": format!("{plural}.example.com")},
        "spec": {"group": "example.com", "scope": "Namespaced", "names": names, "versions": [version]},
    })
}

fn fill(api: &ApiServer) {
    api.create("/api/v1/namespaces", &json!({"metadata": {"name": "shop"}}));
    api.create(DEFINITIONS, &definition("carts", "Cart"));
    let mut converted = definition("orders", "Order");
    let client = json!({"service": {"namespace": "shop", "name": "none"}});
    converted["spec"]["conversion"] = json!({"strategy": "Webhook", "webhook": {"conversionReviewVersions": ["v1"], "clientConfig": client}});
    api.create(DEFINITIONS, &converted);
    let cart =
        "apiVersion: example.com/v1\nkind: Cart\nspec: {size: -3, price: 1.5, tags: [ü, true, {}]}";
    api.apply("/apis/example.com/v1/namespaces/shop/carts/full", "helm", cart);
    api.apply(WEB, "helm", DEPLOYMENT);
    api.apply(&format!("{SHOP}/secrets/db"), "helm", &secret("c3dvcmRmaXNo"));
    api.create("/api/v1/nodes", &json!({"metadata": {"name": "worker"}}));
    let texts = [
        "on",
        "012",
        "1e3",
        "",
        "\u{1b}[2J\u{9b}",
        " a\nb",
        "a\n\n",
        "\n",
        "\ta\nb",
        "a\r\n",
        "12:30",
    ];
    let texts: Value =
        texts.iter().enumerate().map(|(number, text)| (number.to_string(), *text)).collect();
    for (kind, mut object) in [
        ("configmaps", json!({"data": texts, "binaryData": {"b": "/wA=", "empty": ""}})),
        ("services", json!({"spec": {"type": "NodePort", "ports": [{"port": 80}]}})),
        (
            "persistentvolumeclaims",
            json!({"spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}}),
        ),
    ] {
        object["metadata"] = json!({"name": "web"});
        api.create(&format!("{SHOP}/{kind}"), &object);
    }
    let _controllers = api.controllers();
    wait_until("a pod", || api.list("pods")["items"][0].is_object());
}

/// Each resource that can be listed, as kubectl would name it, and its path.
fn resources(api: &ApiServer) -> Vec<(String, String)> {
    let groups = api.get("/apis").unwrap()["groups"].take();
    let version = |group: &Value| {
        format!("/apis/{}", group["preferredVersion"]["groupVersion"].as_str().unwrap())
    };
    let mut found = Vec::new();
    for path in groups.as_array().unwrap().iter().map(version).chain(["/api/v1".to_owned()]) {
        let group = path.strip_prefix("/apis/").and_then(|rest| rest.split('/').next());
        for resource in api.get(&path).unwrap()["resources"].as_array().unwrap() {
            // The second name of Events is a view of the first.
            if resource["storageVersionHash"].is_string() && group != Some("events.k8s.io") {
                let name = resource["name"].as_str().unwrap();
                found.push((
                    format!("{name}.{}", group.unwrap_or_default()),
                    format!("{path}/{name}"),
                ));
            }
        }
    }
    found
}

#[test]
fn get_prints_what_the_api_server_serves_and_diff_names_who_changed_it() {
    let (pki, etcd) = (Pki::new(), Etcd::start());
    let node = Node::new(etcd.url(), "");
    fs::write(node.path("keys.yaml"), KEYS).unwrap();
    let encrypted = format!(
        "[encryption]\nrecipients = '{}'\nidentity_file = 'key'\ninclude = 'keys.yaml'",
        node.new_key("key")
    );
    node.configure(&encrypted);
    let flag = format!("--encryption-provider-config={}", node.path("keys.yaml").display());
    let api =
        ApiServer::with_flags(&etcd, &pki, &[&flag, "--feature-gates=CBORServingAndStorage=true"]);
    fill(&api);
    api.apply(
        "/apis/example.com/v1/namespaces/shop/orders/first",
        "helm",
        "apiVersion: example.com/v1\nkind: Order",
    );
    let first = node.save("");
    assert!(
        node.ok(&format!("keys {first} --prefix /registry/example.com/orders --values"))
            .has(r"\xd9\xd9\xf7")
    );

    let (resources, mut compared) = (resources(&api), 0);
    let kinds: Vec<_> = resources.iter().map(|(kind, _)| kind.as_str()).collect();
    let ours = node.ok(&format!("get {} -A -o json --show-managed-fields", kinds.join(","))).json();
    for (kind, path) in &resources {
        let mut ours = ours["items"].as_array().unwrap().iter();
        // Leases and the like go on changing, so this asks for the snapshot's revision.
        let revision = &node.index()["records"][0]["revision"];
        let list = api
            .get(&format!("{path}?resourceVersion={revision}&resourceVersionMatch=Exact"))
            .expect(kind);
        for mut served in list["items"].as_array().unwrap().clone() {
            served["apiVersion"] = list["apiVersion"].clone();
            served["kind"] = list["kind"].as_str().unwrap().strip_suffix("List").into();
            let ours =
                ours.find(|it| it["metadata"]["uid"] == served["metadata"]["uid"]).expect(kind);
            assert!(*ours == served, "{ours}\nis not\n{served}");
            compared += 1;
        }
    }
    assert!(compared > 50 && compared == ours["items"].as_array().unwrap().len(), "{compared}");

    // Kubernetes reads our YAML as we meant it.
    let original = api.get(&format!("{SHOP}/configmaps/web")).unwrap();
    let yaml = node.ok("get cm web -n shop -o yaml").stdout;
    let data = yaml.split("\nmetadata:").next().unwrap();
    api.apply(&format!("{SHOP}/configmaps/copy"), "kubectl", data);
    assert_eq!(api.get(&format!("{SHOP}/configmaps/copy")).unwrap()["data"], original["data"]);
    assert_eq!(node.ok("get ca -n shop -o name").stdout, "cart.example.com/full\n");

    api.apply(WEB, "argocd", &DEPLOYMENT.replace("web:1", "web:2"));
    api.apply(&format!("{SHOP}/secrets/db"), "vault", &secret("bWFybGlu"));
    node.save("");
    let diff = |more: &str| node.ok(&format!("diff {first} latest -n shop --patch {more}"));
    let patch = diff("deploy,secret")
        .says("# .spec.template.spec.containers[web].image by argocd\n")
        .says("\n-      - image: web:1\n+      - image: web:2\n")
        .says("# .data.password by vault\n")
        .says("+  password: (hidden, and changed)\n");
    assert!(
        ["managedFields", "resourceVersion", "generation", "bWFybGlu"]
            .iter()
            .all(|it| !patch.has(it))
    );
    diff("secret/db --values").says("+  password: bWFybGlu\n");

    // A drill tries the included keys, and not those of this machine.
    let drill = format!("drill --etcd-binary {}", Version::V3_5.binary());
    node.ok(&drill);
    fs::write(
        node.path("keys.yaml"),
        KEYS.replace("MDEyMzQ1Njc4OWFiY2RlZg==", "AAAAAAAAAAAAAAAAAAAAAA=="),
    )
    .unwrap();
    node.save("");
    node.run(&drill).exits(1).says("cannot open 1 object, such as /registry/secrets/shop/db");
    node.run("get secret,svc -n shop").exits(1).says("does not open it").says("services/web");
    fs::write(node.path("right.yaml"), KEYS).unwrap();
    node.ok(&format!(
        "get secret/db -n shop -o yaml --encryption-config {}",
        node.path("right.yaml").display()
    ))
    .says("password: bWFybGlu");
}
