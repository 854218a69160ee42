//! The process of this machine's running member, which may be inside a container.
//!
//! Its executable will be run as root on every secret of the cluster, and its flags say where a restore
//! writes them. So being called `etcd` is not enough.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::entries;
use super::flags::Flags;
use crate::etcd::Endpoint;

const FIRST_LOGIN_UID: u32 = 1000;
const LISTENING: &str = "0A";

/// The executable of the etcd on the first endpoint's port, if only root or we can have written it.
pub fn executable(endpoints: &[Endpoint]) -> Option<PathBuf> {
    Some(find(endpoints.first()?.port()?)?.join("exe"))
}

/// The settings of the etcd on `port`, if a system account or we run it, and it sees the host's files.
pub(super) fn flags(port: u16) -> Option<Flags> {
    let process = find(port)?;
    let owner = process.metadata().ok()?.uid();
    let read = |name: &str| fs::read_to_string(process.join(name)).ok();
    let (command, environment) = (read("cmdline")?, read("environ")?);
    let variables = environment.split('\0').filter_map(|variable| variable.split_once('='));
    let flags = Flags::from_command(command.split('\0').skip(1), variables);
    let inode = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
    let is_on_the_host = ["etc", "var/lib"].iter().all(|folder| {
        inode(&process.join("root").join(folder)) == inode(&Path::new("/").join(folder))
    });
    let is_trusted = owner < FIRST_LOGIN_UID || owner == rustix::process::geteuid().as_raw();
    let folder = process.join("cwd").read_link().ok()?;
    (is_trusted && is_on_the_host).then(|| flags.running_in(&folder))
}

/// The folder in `/proc` of the etcd on `port`.
fn find(port: u16) -> Option<PathBuf> {
    let sockets = Some(listening_on(port)).filter(|sockets| !sockets.is_empty())?;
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
    entries(Path::new("/proc")).find(is_member)
}

/// The sockets that listen on `port`, as links in `/proc/<pid>/fd` show them.
fn listening_on(port: u16) -> Vec<PathBuf> {
    let address_and_inode = |line: String| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [_, address, _, LISTENING, _, _, _, _, _, inode, ..] => {
            Some((address.to_owned(), format!("socket:[{inode}]").into()))
        }
        _ => None,
    };
    let tables = ["tcp", "tcp6"].map(|name| File::open(format!("/proc/self/net/{name}")));
    // The kernel lists the listening sockets first, and a busy node has thousands of others.
    let listening = tables.into_iter().flatten().flat_map(|table| {
        BufReader::new(table).lines().skip(1).map_while(|line| address_and_inode(line.ok()?))
    });
    let ending = format!(":{port:04X}");
    listening.filter(|(address, _)| address.ends_with(&ending)).map(|(_, inode)| inode).collect()
}
