//! The settings of each type of store, right and wrong.

use std::fs;

use serde_json::json;

use crate::lab::{Node, repository};

const AZURE: &str = "type = 'azure'\naccount = 'a'\ncontainer = 'c'\n";
const S3: &str = "type = 's3'\nbucket = 'b'\n";
const COMMAND: &str =
    "type = 'command'\nput = ['p', '{key}']\nget = ['g', '{key}']\nlist = ['l']\n";

#[test]
fn a_mistake_names_its_key_and_cause() {
    let node = Node::without_etcd("");
    let whole = format!("{COMMAND}delete = ['d', '{{key}}']\n");
    for (start, rest, error) in [
        (
            "",
            "type = 'ftp'\nhost = 'x'",
            "type: \"ftp\" is not one of: s3, azure, gcs, oss, dir, command",
        ),
        (
            AZURE,
            "bucket = 'b'",
            "bucket: belongs to type s3 or gcs or oss, and this store's type is azure",
        ),
        (S3, "path = '/x'", "path: belongs to type dir"),
        (S3, "sas_token = 'hunter2'", "sas_token: belongs to type azure"),
        (&whole, "folder = 'x'", "type is command, which takes: put, get"),
        (AZURE, "acount_key = 'hunter2'", "did you mean `account_key`?"),
        ("", "type = 'azure'\naccount = 'a'", "container: is required"),
        (AZURE, "account_key = 'hunter2'\nsas_token = 'hunter2'", "keep one of them"),
        (AZURE, "client_secret = 'hunter2'\nclient_id = 'c'", "needs tenant_id too"),
        (AZURE, "endpoint = 'https://a.example/?sig=hunter2'", "hold no '?'"),
        ("", "type = 'oss'\nbucket = 'b'", "region: is required"),
        (
            "",
            "type = 'gcs'\nbucket = 'b'\nservice_account_file = 'none'",
            "service_account_file: cannot read",
        ),
        (S3, "session_token = 'hunter2'", "needs access_key and secret_key"),
        (S3, "profile = 'p'\naccess_key = 'a'\nsecret_key = 'hunter2'", "keep one of them"),
        (S3, "sse = 'customer'", "needs sse_customer_key"),
        (S3, "sse = 's3'\nsse_kms_key_id = 'k'", "needs sse = \"kms\""),
        (S3, "sse_customer_key = 'hunter2'", "needs sse = \"customer\""),
        (S3, "checksum = 'crc32'", "is not one of: auto, md5"),
        ("", "type = 'dir'", "path: is required"),
        (
            "",
            "type = 'dir'\npath = 'state'\nfolder = 'snapshots/'",
            "store local is the same place",
        ),
        (COMMAND, "", "delete: is required"),
        (COMMAND, "delete = 'rm hunter2 {key}'", "must be a list of words"),
        (COMMAND, "delete = []", "must start with the program"),
        (COMMAND, "delete = ['rm', '-r', 'x']", "needs {key} in an argument"),
        (COMMAND, "delete = ['rm', '{key}', '{size}']", "cannot use {size}"),
        (&whole, "pass_env = ['A=hunter2']", "is not a variable's name"),
        (&whole, "env_file = { A = 'none' }", "env_file.A: cannot read"),
    ] {
        node.configure(&format!("[stores.s]\n{start}{rest}"));
        node.run("check-config").exits(2).says("stores.s.").says(error);
    }
}

#[test]
fn the_effective_settings_show_everything_but_the_secrets() {
    let node = Node::without_etcd(&format!(
        "[stores.a]\n{AZURE}sas_token = 'sig=hunter2'\n\
         [stores.d]\ntype = 'dir'\npath = '/mnt/x/'\n\
         [stores.g]\ntype = 'gcs'\nbucket = 'b'\nservice_account = 'hunter2'\n\
         [stores.o]\ntype = 'oss'\nbucket = 'b'\nregion = 'oss-cn-beijing'\n\
         [stores.s]\n{S3}access_key = 'hunter2'\nsecret_key = 'hunter2'\nsession_token = 'hunter2'\n\
         sse = 'customer'\nsse_customer_key = 'hunter2'\nstorage_class = 'glacier'"
    ));
    node.ok("check-config").says("a restore must wait hours");
    let stores = node.ok("check-config --json").json()["stores"].take();
    assert_eq!(
        stores["d"],
        json!({"type": "dir", "path": "/mnt/x", "folder": "", "min_free_space": "1.0 MiB", "timeout": "1m", "prune": true})
    );
    for (store, key, value) in [
        ("a", "container", "c"),
        ("a", "sas_token", "<hidden>"),
        ("g", "service_account", "<hidden>"),
        ("o", "endpoint", "https://oss-cn-beijing.aliyuncs.com"),
        ("s", "session_token", "<hidden>"),
        ("s", "sse", "customer"),
        ("s", "storage_class", "GLACIER"),
    ] {
        assert_eq!(stores[store][key], value);
    }
}

#[test]
fn the_examples_in_the_docs_are_valid() {
    let node = Node::without_etcd("");
    let docs = fs::read_to_string(repository("docs/stores.md")).unwrap();
    let blocks = |language: &str| -> Vec<&str> {
        let starts = docs.split(&format!("```{language}\n")).skip(1).collect::<Vec<_>>();
        starts.into_iter().map(|rest| rest.split_once("```").unwrap().0).collect()
    };
    let examples = blocks("toml").concat();
    for rest in examples.split("\"/etc/etcd-snapshotd/").skip(1) {
        fs::write(node.path(rest.split_once('"').unwrap().0), "hunter2").unwrap();
    }
    node.configure(&examples.replace("/etc/etcd-snapshotd/", ""));
    let stores = node.ok("check-config --json").json()["stores"].take();
    assert_eq!(stores.as_object().unwrap().len(), blocks("toml").len());
    for policy in blocks("json") {
        assert!(serde_json::from_str::<serde_json::Value>(policy).unwrap()["Statement"].is_array());
    }
}
