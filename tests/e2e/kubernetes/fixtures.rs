//! Kubernetes' own sample of each kind, with every field set, in protobuf and in JSON.

use std::fs;

use serde_json::Value;

use crate::lab::node::entries;
use crate::lab::{Etcd, Node, installed};

/// The newest version in `src/kubernetes/schema.txt`. A later package keeps its samples in this folder.
const NEWEST: &str = "v1.36.0";

#[test]
fn every_kind_of_two_releases_decodes_to_its_own_json() {
    let (etcd, mut expected) = (Etcd::start(), Vec::new());
    for release in ["forky", "trixie"] {
        let samples = installed("kubernetes-types")
            .join(release)
            .join("usr/share/gocode/src/k8s.io/api/testdata");
        let folder =
            Some(samples.join(NEWEST)).filter(|it| it.exists()).unwrap_or(samples.join("HEAD"));
        for name in entries(&folder).iter().filter_map(|file| file.strip_suffix(".pb")) {
            let read = |suffix: &str| fs::read(folder.join(format!("{name}.{suffix}"))).unwrap();
            let mut object: Value = serde_json::from_slice(&read("json")).unwrap();
            // The others are requests and their options, which are never stored.
            if object["metadata"]["name"].is_string() {
                let key = format!("/registry/samples/{:03}-{name}", expected.len());
                object["metadata"]["resourceVersion"] =
                    etcd.put(key, read("pb")).to_string().into();
                expected.push(object);
            }
        }
    }
    let node = Node::new(etcd.url(), "");
    node.save("");
    let ran = node.ok("get samples -o json --show-managed-fields");
    let decoded = ran.json()["items"].take();
    assert!(expected.len() >= 300 && decoded.as_array().unwrap().len() == expected.len());
    for (decoded, expected) in decoded.as_array().unwrap().iter().zip(&expected) {
        assert!(decoded == expected, "{decoded}\nis not\n{expected}");
    }
    assert!(!ran.has("does not know"));
}
