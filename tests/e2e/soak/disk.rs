//! A small disk under a node's `state_dir`, which outlasts its daemons.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::process::Stdio;

use crate::lab::{Node, Process, wait_until};

pub struct Disk {
    filler: PathBuf,
    /// Keeps the mount alive, and lets everyone reach it through `/proc`.
    _holder: Process,
}

impl Disk {
    pub fn under(node: &Node, mebibytes: usize) -> Self {
        let mut mount = node.with_own_mounts(&format!(
            "mkdir disk; mount -t tmpfs -o size={mebibytes}m tmpfs disk; cd disk; mkdir -m 700 state; exec cat",
        ));
        let holder = Process::spawn(mount.stdin(Stdio::piped()), node.path("disk.log"));
        let root = PathBuf::from(format!("/proc/{}/cwd", holder.child.id()));
        wait_until("the disk", || root.join("state").exists());
        std::os::unix::fs::symlink(root.join("state"), node.path("state")).unwrap();
        Self { filler: root.join("filler"), _holder: holder }
    }

    /// Leaves nothing, or less than `min_free_space`.
    pub fn fill(&self, to_the_last_byte: bool) {
        let mut filler = File::create(&self.filler).unwrap();
        let error = io::copy(&mut io::repeat(0), &mut filler).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::StorageFull);
        if !to_the_last_byte {
            filler.set_len(filler.metadata().unwrap().len() - (512 << 10)).unwrap();
        }
    }

    pub fn free(&self) {
        fs::remove_file(&self.filler).unwrap();
    }
}
