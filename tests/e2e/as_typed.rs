//! Values, keys and certificates as people type, paste and join them. `config` has whole files.

use std::fs;

use serde_json::json;

use crate::lab::{Etcd, Node, Pki, Version, output_of, program};

const STORE: &str = "cluster_name = 'prod'\n[stores.s]\ntype = 's3'\nbucket = 'b'";
/// What `openssl ecparam -genkey` puts before a key: the name of P-256.
const CURVE: &str =
    "-----BEGIN EC PARAMETERS-----\nBggqhkjOPQMBBw==\n-----END EC PARAMETERS-----\n";

#[test]
fn each_spelling_of_a_value_gives_the_clean_result() {
    let node = Node::without_etcd("");
    let two = json!(["http://a:2379", "http://b:2379"]);
    for (table, line, clean) in [
        ("etcd", "endpoints = 'a'", json!(["http://a:2379"])),
        ("etcd", "endpoints = 'a:2379,B:2379/,'", two.clone()),
        ("etcd", "endpoints = ['a, b']", two.clone()),
        ("etcd", "endpoints = \"\"\"\r\n  a\r\n  b\r\n\"\"\"", two.clone()),
        ("etcd", "endpoints = \"['a', 'b']\"", two),
        ("etcd", "endpoints = '[::1]'", json!(["http://[::1]:2379"])),
        ("etcd", "endpoints = 'zürich.example'", json!(["http://xn--zrich-kva.example:2379"])),
        ("etcd", "endpoints = 'UNIX:///run//étcd.sock/'", json!(["unix:///run/étcd.sock"])),
        ("etcd", "min_available = '2'", json!(2)),
        ("jobs.a", "compression_level = ' 3'", json!(3)),
        ("jobs.a", "keep = { last = '2', within = '2D' }", json!({"last": 2, "within": "2d"})),
        ("jobs.a", "timeout = '90S'", json!("1m30s")),
        ("jobs.a", "timeout = '5 MIN'", json!("5m")),
        ("jobs.a", "timezone = 'europe/berlin'", json!("Europe/Berlin")),
        ("jobs.a", "metadata = { 'größe' = 7 }", json!({"größe": "7"})),
        ("metrics", "listen = 'HTTP://localhost:9379/'", json!("127.0.0.1:9379")),
        ("stores.s", "upload_limit = '20MIB/S'", json!("20.0 MiB/s")),
    ] {
        let head = if table == "stores.s" { STORE.to_owned() } else { format!("[{table}]") };
        node.write_config(format!("{head}\n{line}"));
        let key = format!("/{}/{}", table.replace('.', "/"), line.split_once(' ').unwrap().0);
        assert_eq!(node.ok("check-config --json").json().pointer(&key), Some(&clean), "{line}");
    }
}

#[test]
fn what_is_ambiguous_is_refused_with_its_cause() {
    let node = Node::without_etcd("");
    for (config, cause) in [
        ("[etcd]\nendpoints = 'a:2379 b:2379'", "must be one address"),
        ("[etcd]\nendpoints = 'a\tb'", "must be one address"),
        ("[etcd]\nendpoints = 'a;b'", "must be one address"),
        ("[etcd]\nendpoints = 2379", "needs a host before its port"),
        ("[jobs.a]\nkeep = { within = '6M' }", "write m for minutes, or months as days"),
        ("[jobs.a.metadata]\ngröße = 'x'", "letters beyond ASCII in quotes"),
        ("[jobs.a.metadata]\nrelease = 1.10", "text in quotes"),
        ("[jobs.a]\n\u{feff}[jobs.b]", "byte order mark"),
        (&format!("{STORE}\nendpoint = \"a\\nb\""), "must be one address"),
    ] {
        node.write_config(config);
        node.run("check-config").exits(2).says(cause);
    }
}

/// A private key as OpenSSL writes it, which `ssh-keygen` calls on for these formats.
fn new_key(flags: &str, passphrase: &str) -> String {
    let folder = tempfile::tempdir().unwrap();
    let (mut keygen, file) = (program("tools", "ssh-keygen"), folder.path().join("key"));
    output_of(keygen.args(flags.split(' ')).args(["-q", "-N", passphrase, "-f"]).arg(&file));
    fs::read_to_string(file).unwrap()
}

fn from_windows(text: &str) -> String {
    format!("\u{feff}{}", text.replace('\n', "\r\n"))
}

fn from_yaml(text: &str) -> String {
    format!("    {}", text.replace('\n', " \n    "))
}

#[test]
fn every_kind_of_key_and_bundle_gets_into_etcd() {
    let (pki, stranger) = (Pki::new(), Pki::new());
    let etcd = Etcd::plan(Version::V3_5, 1).with_tls(&pki).boot();
    let files = "ca_file = 'ca.pem'\ncert_file = 'cert.pem'\nkey_file = 'clé.pem'";
    let node = Node::new(etcd.url(), files);
    let gets_in = |ca: &str, cert: &str, key: &str| {
        for (file, text) in [("ca.pem", ca), ("cert.pem", cert), ("clé.pem", key)] {
            fs::write(node.path(file), text).unwrap();
        }
        node.ok("cluster members").says("leader");
    };
    let read = |pki: &Pki, file| fs::read_to_string(pki.file(file)).unwrap();
    let [ca, cert, key] = ["ca.crt", "client.crt", "client.key"].map(|file| read(&pki, file));

    for (flags, label, before) in [
        ("-t rsa -b 2048 -m PEM", "BEGIN RSA PRIVATE", ""),
        ("-t rsa -b 2048 -m PKCS8", "BEGIN PRIVATE", ""),
        ("-t ecdsa -b 256 -m PEM", "BEGIN EC PRIVATE", CURVE),
        ("-t ecdsa -b 384 -m PEM", "BEGIN EC PRIVATE", ""),
        ("-t ecdsa -b 521 -m PKCS8", "BEGIN PRIVATE", ""),
    ] {
        let key = new_key(flags, "");
        assert!(key.contains(label), "{flags}");
        gets_in(&ca, &pki.certify("client", &key), &format!("{before}{key}"));
    }

    let other = read(&stranger, "ca.crt");
    for bundle in [
        format!("{ca}{other}"),
        format!("# Old\n{other}\nsubject=CN = Zürich\n{ca}"),
        format!("{}{ca}", other.trim_end()),
        from_windows(&other) + &from_windows(&ca),
        format!("{other}{}", from_yaml(&ca)),
    ] {
        gets_in(&bundle, &cert, &key);
    }
    for both in [format!("{key}{cert}{ca}"), from_windows(&cert) + &from_yaml(&key)] {
        gets_in(&ca, &both, &both);
    }

    for format in ["PEM", "PKCS8"] {
        fs::write(node.path("clé.pem"), new_key(&format!("-t ecdsa -m {format}"), "hunter2"))
            .unwrap();
        node.run("save").exits(2).says("etcd.key_file").says("no unencrypted PEM private key");
    }
    fs::write(node.path("clé.pem"), rcgen::KeyPair::generate().unwrap().serialize_der()).unwrap();
    node.run("save").exits(2).says("etcd.key_file").says("DER");
}

#[test]
fn paths_names_and_metadata_beyond_ascii_reach_a_store_and_a_drill() {
    let mut etcd = Etcd::start();
    etcd.enable_auth("päss");
    let node = Node::without_etcd("");
    node.write_config(from_windows(&format!(
        "node_name = 'nœud-1'\ncluster_name = '東京'\nstate_dir = 'état d’été/'\nmin_free_space = '0'\n\
         etcd_binary = '{}'\n[etcd]\nendpoints = '{}/'\nusername = 'root'\npassword_file = 'clé'\n\
         [jobs.'täglich']\ncompression = 'ZSTD'\nmetadata_file = 'méta.json'\n\
         [stores.nas]\ntype = 'DIR'\npath = 'общая/'\nfolder = '/备份/'\n",
        Version::V3_5.binary(),
        etcd.url().trim_start_matches("http://"),
    )));
    fs::create_dir(node.path("общая")).unwrap();
    fs::write(node.path("clé"), from_windows("päss\n")).unwrap();
    fs::write(node.path("méta.json"), from_windows("{\n\"größe\": \"✅\"\n}\n")).unwrap();

    let name = node.save("--job täglich");
    assert!(name.starts_with("täglich-nœud-1-") && node.path("общая/备份").join(&name).exists());
    fs::remove_dir_all(node.path("état d’été")).unwrap();
    let listed = node.ok("list --store nas --json").json();
    assert_eq!(listed[0]["metadata"], json!({"größe": "✅"}));
    node.ok("drill --from nas").says("drill passed");
}
