//! A name is spelt in one way only, and stays in its folder.

use std::ffi::OsStr;
use std::path::Path;

use super::support::{assert_one_line, now, texts};
use crate::model::{Compression, JobName, Manifest, NodeName, PeerUrl, SnapshotName};

pub fn seeds() -> Vec<Vec<u8>> {
    texts(&[
        "etcd-snapshot-cp-1-1798174800.zip",
        "a-b.example-7.zst.age",
        "on-demand nœud_1.example",
        "HTTPS://[::1]:2380/",
    ])
}

pub fn check(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    if let Ok(name) = text.parse::<SnapshotName>().inspect_err(assert_one_line) {
        assert_eq!(name.to_string(), text);
        assert_is_file_name(&text);
        assert_eq!(Manifest::subject(&format!("{text}.json")), Some(name));
    }
    if let Some((job, node)) = text.split_once(' ')
        && let (Ok(job), Ok(node)) = (job.parse::<JobName>(), node.parse::<NodeName>())
    {
        let name = SnapshotName::new(&job, &node, now(), Compression::Zstd).encrypted();
        assert_is_file_name(&format!("{name}.tar.age"));
        assert_eq!(name.to_string().parse::<SnapshotName>().unwrap(), name);
        assert!(name.is_named_for(&job, &node) && name.job_if_node_is(&node) == Some(job));
    }
    if let Ok(url) = text.parse::<PeerUrl>().inspect_err(assert_one_line) {
        assert_one_line(&url);
        assert_eq!(url.to_string().parse(), Ok(url));
    }
}

fn assert_is_file_name(text: &str) {
    assert_one_line(&text);
    assert_eq!(Path::new(text).file_name(), Some(OsStr::new(text)));
    assert!(text.len() <= 255 && !text.starts_with('.'));
}
