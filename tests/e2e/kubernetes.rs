//! A real API server on both sides of a backup.

use std::fs;

use serde_json::{Value, json};

use crate::lab::{self, Etcd, Minio, Node, Pki, Process, Version, free_port, program, wait_until};

struct ApiServer<'a> {
    port: u16,
    pki: &'a Pki,
    _process: Process,
}

impl<'a> ApiServer<'a> {
    fn start(etcd: &Etcd, pki: &'a Pki) -> Self {
        fs::write(pki.file("tokens"), "dummy-token,admin,1,system:masters\n").unwrap();
        let port = free_port();
        let mut command = program("kubernetes", "kube-apiserver");
        command.args([format!("--etcd-servers={}", etcd.url()), format!("--secure-port={port}")]);
        for (flag, file) in [
            ("tls-cert-file", "server.crt"),
            ("tls-private-key-file", "server.key"),
            ("token-auth-file", "tokens"),
            ("service-account-key-file", "client.crt"),
            ("service-account-signing-key-file", "client.key"),
        ] {
            command.arg(format!("--{flag}={}", pki.file(file)));
        }
        command.args([
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            "--service-account-issuer=https://127.0.0.1",
            "--service-cluster-ip-range=10.96.0.0/24",
            "--disable-admission-plugins=ServiceAccount",
        ]);
        let server = Self {
            port,
            pki,
            _process: Process::spawn(&mut command, etcd.dir.path().join("apiserver.log")),
        };
        wait_until("the API server", || server.call("GET", "/readyz", &Value::Null).is_some());
        server
    }

    fn call(&self, method: &str, path: &str, body: &Value) -> Option<Vec<u8>> {
        let request = http::Request::builder()
            .method(method)
            .uri(format!("https://127.0.0.1:{}{path}", self.port))
            .header("authorization", "Bearer dummy-token")
            .header("content-type", "application/json");
        let body = if body.is_null() { String::new() } else { body.to_string() };
        lab::http::send(request.body(body.into()).unwrap(), Some(&self.pki.file("ca.crt")))
    }

    fn create(&self, path: &str, object: &Value) {
        assert!(self.call("POST", path, object).is_some(), "{path}");
    }

    fn list(&self, kind: &str) -> Value {
        serde_json::from_slice(&self.call("GET", &format!("{SHOP}/{kind}"), &Value::Null).unwrap())
            .unwrap()
    }
}

const SHOP: &str = "/api/v1/namespaces/shop";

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
