//! The scratch space that the consistency check takes.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use crate::lab::{Node, Process};
use crate::measure::mebibytes;
use crate::rig::Rig;
use crate::table;

const SAMPLE_INTERVAL: Duration = Duration::from_millis(10);

/// Compacts etcd, as Kubernetes would have, and saves a snapshot that checks the log of `node`.
pub fn run(rig: &Rig, node: &Node) {
    rig.etcd.ctl(&format!("compact --physical {} --command-timeout 5m", rig.etcd.revision()));
    let (scratch, log) = (node.path("scratch"), node.path("check.log"));
    fs::create_dir(&scratch).unwrap();
    let mut save = node.command("save --job bench");
    let mut save = Process::spawn(save.env("ETCD_SNAPSHOTD_SCRATCH_DIR", &scratch), log.clone());
    let mut most = 0;
    while save.child.try_wait().unwrap().is_none() {
        most = most.max(open_bytes(save.child.id(), &scratch));
        std::thread::sleep(SAMPLE_INTERVAL);
    }
    assert!(most > 0 && fs::read_to_string(log).unwrap().contains("matches etcd's own hash"));

    let database = mebibytes(rig.size());
    table::heading(
        "The consistency check",
        &["Scratch space, MiB", "etcd's database, MiB", "Ratio"],
    );
    let most = mebibytes(most);
    table::row(&[
        &format!("{most:.0}"),
        &format!("{database:.0}"),
        &format!("{:.2}", most / database),
    ]);
}

/// What the files that a process has open in `folder` take on the disk. They have no names there.
fn open_bytes(pid: u32, folder: &Path) -> u64 {
    let links = fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
    let files = links
        .filter(|link| fs::read_link(link.path()).is_ok_and(|path| path.starts_with(folder)))
        .filter_map(|link| fs::metadata(link.path()).ok());
    files.map(|file| (file.ino(), file.blocks() * 512)).collect::<BTreeMap<_, _>>().values().sum()
}
