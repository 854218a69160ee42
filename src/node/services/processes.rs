//! Ends the containers of static pods. They are ordinary processes of the host, and crictl is not
//! always installed.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, bail};
use rustix::io::Errno;
use rustix::process::{Pid, Signal, kill_process};
use tokio::time::{Instant, sleep};

use crate::node::entries;

/// Each signal, and how long it is given. An API server waits a minute for its watches to end.
const SIGNALS: [(Signal, Duration); 2] =
    [(Signal::TERM, Duration::from_secs(5)), (Signal::KILL, Duration::from_mins(1))];
const POLL: Duration = Duration::from_millis(100);
/// The kernel keeps this many bytes of a program's name.
const NAME_LENGTH: usize = 15;

/// Ends the programs with these `names` that use the host's network, and have `file` open if one is
/// given. Those of a cluster that runs inside this one have networks of their own.
pub async fn end(names: &[&str], file: Option<&Path>) -> anyhow::Result<()> {
    let find = || {
        let found = entries(Path::new("/proc")).filter(|process| is_wanted(process, names, file));
        let pid = |process: &Path| Pid::from_raw(process.file_name()?.to_str()?.parse().ok()?);
        found.filter_map(|process| pid(&process)).collect::<Vec<_>>()
    };
    let mut left = Vec::new();
    for (signal, time) in SIGNALS {
        // A process that is shutting down may have closed the file already.
        left.extend(find());
        for pid in &left {
            match kill_process(*pid, signal) {
                Err(Errno::SRCH) => {}
                result => result.with_context(|| format!("cannot end process {pid}"))?,
            }
        }
        let deadline = Instant::now() + time;
        while !left.is_empty() && Instant::now() < deadline {
            sleep(POLL).await;
            left.retain(|pid| is_wanted(Path::new(&format!("/proc/{pid}")), names, None));
        }
    }
    match left.first() {
        Some(pid) => bail!("process {pid} does not end, even after SIGKILL; reboot this machine"),
        None => Ok(()),
    }
}

/// Processes come and go, so no error here means anything. A zombie has no network.
fn is_wanted(process: &Path, names: &[&str], file: Option<&Path>) -> bool {
    let inode = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
    let is_same = |a: &Path, b: &Path| inode(a).is_some_and(|a| Some(a) == inode(b));
    let is_named = |found: String| {
        names.iter().any(|name| name.get(..NAME_LENGTH).unwrap_or(name) == found.trim_end())
    };
    fs::read_to_string(process.join("comm")).is_ok_and(is_named)
        && is_same(&process.join("ns/net"), Path::new("/proc/self/ns/net"))
        && file.is_none_or(|file| entries(&process.join("fd")).any(|open| is_same(&open, file)))
}
