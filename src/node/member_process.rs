//! The executable of this machine's running member, which may lie inside a container.
//!
//! It will be run as root on every secret of the cluster, so being called `etcd` is not enough.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::entries;
use crate::etcd::Endpoint;

const LISTENING: &str = "0A";

/// The executable of the etcd on the first endpoint's port, if only root or we can have written it.
pub fn executable(endpoints: &[Endpoint]) -> Option<PathBuf> {
    let sockets = listening_on(endpoints.first()?.port()?);
    let us = rustix::process::geteuid().as_raw();
    let is_trusted = |file: fs::Metadata| [0, us].contains(&file.uid()) && file.mode() & 0o022 == 0;
    // Processes come and go, and most may not be looked into, so no error here means anything.
    let is_member = |process: &PathBuf| {
        fs::read_to_string(process.join("comm")).is_ok_and(|name| name == "etcd\n")
            && entries(&process.join("fd"))
                .filter_map(|fd| fd.read_link().ok())
                .any(|open| sockets.contains(&open))
            && process.join("exe").metadata().is_ok_and(is_trusted)
    };
    Some(entries(Path::new("/proc")).find(is_member)?.join("exe"))
}

/// The sockets that listen on `port`, as links in `/proc/<pid>/fd` show them.
fn listening_on(port: u16) -> Vec<PathBuf> {
    let tables = ["tcp", "tcp6"].map(|name| fs::read_to_string(format!("/proc/self/net/{name}")));
    let socket = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [_, address, _, LISTENING, _, _, _, _, _, inode, ..]
            if address.ends_with(&format!(":{port:04X}")) =>
        {
            Some(format!("socket:[{inode}]").into())
        }
        _ => None,
    };
    tables.iter().flatten().flat_map(|table| table.lines()).filter_map(socket).collect()
}
