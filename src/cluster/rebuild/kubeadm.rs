//! Runs kubeadm.

use std::path::Path;
use std::process::Stdio;

use anyhow::{Context, ensure};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;
use tracing::info;

use crate::sys::text;

/// Runs `kubeadm init` with these arguments. Its errors go to our stderr, and its progress to the log.
pub async fn init(arguments: &[&str], config: &Path) -> anyhow::Result<()> {
    let mut command = Command::new("kubeadm");
    command.arg("init").args(arguments).arg("--config").arg(config);
    let started = command.stdin(Stdio::null()).stdout(Stdio::piped()).kill_on_drop(true).spawn();
    let mut kubeadm =
        started.context("cannot start kubeadm; install it, in the cluster's version")?;
    let mut lines =
        BufReader::new(kubeadm.stdout.take().context("kubeadm has no pipe")?).split(b'\n');
    while let Some(line) = lines.next_segment().await? {
        // The other lines are advice for a new cluster.
        if line.starts_with(b"[") {
            info!("kubeadm: {}", text::one_line(&String::from_utf8_lossy(&line)));
        }
    }
    ensure!(kubeadm.wait().await?.success(), "`kubeadm init {}` failed", arguments.join(" "));
    Ok(())
}
