//! Files that are not the daemons' to touch, though most look like their oldest snapshots.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use serde_json::Value;

use super::config::NODES;
use crate::lab::{Minio, Node};

/// They are all dated before this, and nothing else is.
const LATEST: i64 = 2000;

pub struct Foreign {
    files: BTreeMap<String, Vec<u8>>,
}

pub fn is_planted(snapshot: &str) -> bool {
    crate::lab::node::seconds(snapshot) < LATEST
}

impl Foreign {
    /// Models them on a real snapshot of `etcd`.
    pub fn new(etcd: &str) -> Self {
        let node = Node::new(etcd, "[jobs.a]");
        // An election on a busy machine can fail one.
        let model = crate::lab::wait_for("a snapshot", || {
            Some(node.run("save --json --job a")).filter(|ran| ran.code == Some(0))
        });
        let snapshot = fs::read(node.snapshot(&model.name())).unwrap();
        let manifest: Value =
            serde_json::from_slice(&fs::read(node.manifest(&model.name())).unwrap()).unwrap();

        let mut files = BTreeMap::new();
        let mut add = |node: &str, time: i64, cluster: Option<&str>| {
            let name = format!("a-{node}-{time}.zip");
            if let Some(cluster) = cluster {
                let mut manifest = manifest.clone();
                manifest["name"] = name.as_str().into();
                manifest["nodeName"] = node.into();
                manifest["clusterName"] = cluster.into();
                files.insert(format!(".manifests/{name}.json"), manifest.to_string().into_bytes());
            }
            files.insert(name, snapshot.clone());
        };
        add(NODES[0], 1000, None);
        add(NODES[1], 1001, Some("staging"));
        add("retired", 1002, Some("prod"));
        for name in ["notes.txt", ".hidden"] {
            files.insert(name.to_owned(), b"the operator's".to_vec());
        }
        Self { files }
    }

    pub fn names(&self) -> BTreeSet<String> {
        self.files.keys().cloned().collect()
    }

    pub fn plant_in(&self, folder: &Path) {
        fs::create_dir_all(folder.join(".manifests")).unwrap();
        for (name, bytes) in &self.files {
            fs::write(folder.join(name), bytes).unwrap();
        }
    }

    pub fn plant_in_bucket(&self, minio: &Minio) {
        for (key, bytes) in &self.files {
            minio.put(key, bytes);
        }
    }

    pub fn assert_untouched_in_bucket(&self, minio: &Minio) {
        for (key, bytes) in &self.files {
            assert!(minio.get(key) == *bytes, "the foreign {key} was changed");
        }
    }
}
