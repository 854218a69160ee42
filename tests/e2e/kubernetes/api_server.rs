//! A real API server, and its controllers.

use std::fs;

use serde_json::{Value, json};

use crate::lab::{self, Etcd, Pki, Process, free_port, program, wait_until};

pub struct ApiServer<'a> {
    port: u16,
    pki: &'a Pki,
    _process: Process,
}

impl<'a> ApiServer<'a> {
    pub fn start(etcd: &Etcd, pki: &'a Pki) -> Self {
        Self::with_flags(etcd, pki, &[])
    }

    pub fn with_flags(etcd: &Etcd, pki: &'a Pki, flags: &[&str]) -> Self {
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
        command.args(flags);
        let server = Self {
            port,
            pki,
            _process: Process::spawn(&mut command, etcd.dir.path().join("apiserver.log")),
        };
        wait_until("the API server", || server.call("GET", "/readyz", &Value::Null).is_some());
        server
    }

    pub fn call(&self, method: &str, path: &str, body: &Value) -> Option<Vec<u8>> {
        let body = if body.is_null() { String::new() } else { body.to_string() };
        self.send(method, path, "application/json", body)
    }

    /// A server-side apply, by the field manager `manager`.
    pub fn apply(&self, path: &str, manager: &str, yaml: &str) {
        let yaml = format!("metadata: {{name: {}}}\n{yaml}", path.rsplit('/').next().unwrap());
        let path = format!("{path}?fieldManager={manager}&force=true");
        wait_until(&path, || {
            self.send("PATCH", &path, "application/apply-patch+yaml", yaml.clone()).is_some()
        });
    }

    fn send(&self, method: &str, path: &str, content_type: &str, body: String) -> Option<Vec<u8>> {
        let request = http::Request::builder()
            .method(method)
            .uri(format!("https://127.0.0.1:{}{path}", self.port))
            .header("authorization", "Bearer dummy-token")
            .header("content-type", content_type);
        lab::http::send(request.body(body.into()).unwrap(), Some(&self.pki.file("ca.crt")))
    }

    pub fn create(&self, path: &str, object: &Value) {
        assert!(self.call("POST", path, object).is_some(), "{path}");
    }

    pub fn get(&self, path: &str) -> Option<Value> {
        Some(serde_json::from_slice(&self.call("GET", path, &Value::Null)?).unwrap())
    }

    pub fn controllers(&self) -> Process {
        let config = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "lab",
            "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "lab"}}],
            "users": [{"name": "lab", "user": {"token": "dummy-token"}}],
            "clusters": [{"name": "lab", "cluster": {
                "server": format!("https://127.0.0.1:{}", self.port),
                "certificate-authority": self.pki.file("ca.crt"),
            }}],
        });
        fs::write(self.pki.file("kubeconfig"), config.to_string()).unwrap();
        let mut command = program("kubernetes", "kube-controller-manager");
        command.args([
            "--kubeconfig",
            &self.pki.file("kubeconfig"),
            "--secure-port=0",
            "--leader-elect=false",
        ]);
        command.args([
            "--controllers=namespace,garbagecollector,deployment,replicaset",
            "--kube-api-qps=1000",
        ]);
        fs::remove_file(self.pki.file("controllers.log")).ok();
        let process = Process::spawn(&mut command, self.pki.file("controllers.log").into());
        wait_until("the garbage collector", || {
            process.log().contains("Proceeding to collect garbage")
        });
        process
    }

    pub fn delete(&self, path: &str) {
        assert!(self.call("DELETE", path, &Value::Null).is_some(), "{path}");
    }

    /// Defines the custom resource `carts.example.com`.
    pub fn define_carts(&self) {
        let version = json!({"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": {"type": "object"}}});
        let carts = json!({
            "metadata": {"name": "carts.example.com"},
            "spec": {"group": "example.com", "scope": "Namespaced", "names": {"plural": "carts", "kind": "Cart"}, "versions": [version]},
        });
        self.create(DEFINITIONS, &carts);
    }

    pub fn list(&self, kind: &str) -> Value {
        self.get(&format!("{SHOP}/{kind}")).unwrap()
    }
}

pub const SHOP: &str = "/api/v1/namespaces/shop";
pub const DEFINITIONS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
