//! TLS to etcd, with the certificates that people really have.

use std::fs;

use rcgen::ExtendedKeyUsagePurpose::ServerAuth;

use crate::lab::{Etcd, Node, Pki, Version};

/// An etcd that presents `name.crt`. The test's own etcdctl accepts any.
fn serving(pki: &Pki, name: &str) -> Etcd {
    let mut etcd = Etcd::plan(Version::V3_5, 1).with_tls(pki);
    let files = [("cert", "crt"), ("key", "key")]
        .map(|(flag, end)| format!("--{flag}-file={}", pki.file(&format!("{name}.{end}"))));
    etcd.members[0].flags.extend(files);
    etcd.client_flags.extend(["--insecure-skip-tls-verify".to_owned()]);
    etcd.boot()
}

#[test]
fn tls_mistakes_are_explained() {
    let (pki, stranger) = (Pki::new(), Pki::new());
    let etcd = Etcd::plan(Version::V3_5, 1).with_tls(&pki).boot();
    let node = Node::new(etcd.url().trim_start_matches("https://"), &pki.client_keys());
    node.ok("save");

    node.configure(&pki.client_keys().replace(&pki.file("ca.crt"), &stranger.file("ca.crt")));
    node.run("save").exits(1).says("set ca_file to the CA");
    node.configure(&pki.client_keys().replace("client.key", "server.key"));
    node.run("save").exits(1).says("key_file is not the key of cert_file");
    node.configure(&pki.client_keys().replace("client.crt", "client.key"));
    node.run("save").exits(2).says("etcd.cert_file").says("holds no valid PEM certificate");
    node.configure(&format!("ca_file = '{}'", pki.file("ca.crt")));
    node.run("save").exits(1).says("cert_file");

    Node::new(&etcd.url().replace("https", "http"), "")
        .run("save")
        .exits(1)
        .says("this server speaks TLS");
    node.configure(&pki.client_keys());
    pki.reissue("client", &[], &[ServerAuth]);
    node.run("save").exits(1).says("client.crt is not for clients");
}

#[test]
fn a_server_may_present_a_certificate_that_is_itself_in_ca_file() {
    let (pki, stranger) = (Pki::new(), Pki::new());
    for name in ["ca", "server"] {
        let etcd = serving(&pki, name);
        let trusting = |other: &Pki| {
            pki.client_keys().replace(&pki.file("ca.crt"), &other.file(&format!("{name}.crt")))
        };
        Node::new(etcd.url(), &trusting(&pki)).ok("save");
        Node::new(etcd.url(), &trusting(&stranger)).run("save").exits(1).says("ca_file");

        // Its name and its dates still count.
        let mut late = Node::new(etcd.url(), &trusting(&pki));
        late.set_env("LD_PRELOAD", crate::lab::libfaketime().to_str().unwrap());
        late.set_env("FAKETIME", "@1972-01-01 00:00:00");
        late.set_env("FAKETIME_DONT_FAKE_MONOTONIC", "1");
        late.run("save").exits(1).says("invalid peer certificate");
    }
    pki.reissue("server", &["etcd.example"], &[]);
    let etcd = serving(&pki, "server");
    Node::new(etcd.url(), &pki.client_keys().replace("ca.crt", "server.crt"))
        .run("save")
        .exits(1)
        .says("not valid for name");
}

#[test]
fn server_name_stands_in_for_the_address() {
    let pki = Pki::new();
    pki.reissue("server", &["etcd.example"], &[]);
    let etcd = serving(&pki, "server");
    let with =
        |name: &str| Node::new(etcd.url(), &format!("{}{name}", pki.client_keys())).run("save");
    with("").exits(1).says("etcd.example").says("set server_name");
    with("server_name = 'etcd.example'").exits(0);
    with("server_name = 'other.example'").exits(1).says("not valid for name");
    with("server_name = 'https://etcd.example'").exits(2).says("etcd.server_name");
}

#[test]
fn a_version_1_client_certificate_works_and_a_weak_key_is_named() {
    let pki = Pki::new();
    let issue = |name: &str, bits: u32, more: &str| {
        pki.openssl(&format!(
            "req -new -config /dev/null -newkey rsa:{bits} -nodes -subj /CN={name} -keyout {name}.key -out {name}.csr"
        ));
        pki.openssl(&format!(
            "x509 -req -in {name}.csr -CA ca.crt -CAkey ca.key -days 2 -out {name}.crt{more}"
        ));
    };
    let etcd = serving(&pki, "server");
    let with = |name: &str| {
        Node::new(etcd.url(), &pki.client_keys().replace("client.", &format!("{name}.")))
    };
    issue("old", 2048, "");
    let (_, pem) =
        x509_parser::pem::parse_x509_pem(&fs::read(pki.file("old.crt")).unwrap()).unwrap();
    assert_eq!(pem.parse_x509().unwrap().version(), x509_parser::x509::X509Version::V1);
    with("old").ok("save");

    fs::write(pki.file("names"), "subjectAltName=IP:127.0.0.1").unwrap();
    issue("weak", 1024, " -extfile names");
    with("weak").run("save").exits(1).says("weak.crt has a weak RSA key of 1024 bits");
    let weak = serving(&pki, "weak");
    Node::new(weak.url(), &pki.client_keys())
        .run("save")
        .exits(1)
        .says("the server's certificate has a weak RSA key");
}
